import pytest
import pywt
import torch
import torch.nn.functional as F

from uav_detr.models.layers.compared_downsampling import LDConv
from uav_detr.models.layers.downsampling import WTFORM


@pytest.mark.parametrize("size", [(8, 12), (7, 9)])
def test_one_level_haar_wtform_trains_as_one_convolution(size, perturb_weights):
    block = perturb_weights(WTFORM(6))
    x = torch.randn(2, 6, *size, requires_grad=True)
    outputs = [block.train(mode)(x) for mode in (True, False)]
    torch.testing.assert_close(*outputs)
    gradients = (torch.autograd.grad(y.square().sum(), [x, *block.parameters()]) for y in outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("levels", "wavelet"), [(1, "db2"), (2, "haar"), (3, "sym4")])
def test_wtform_with_identity_filters_adds_each_level_s_low_pass(levels, wavelet):
    block = WTFORM(2, levels=levels, wavelet=wavelet)
    x = torch.randn(1, 2, 11, 14)
    with torch.no_grad():
        block.spatial_scale.zero_()
        block.band_scales.fill_(1)
        for conv in block.bands:
            conv.weight.zero_()[..., 2, 2] = 1

    def compute_expected(image, depth):
        low, details = pywt.dwt2(image, wavelet, mode="zero")
        low = low + compute_expected(low, depth - 1) if depth > 1 else low
        return pywt.idwt2((low, details), wavelet, mode="zero")[..., : image.shape[2], : image.shape[3]]

    torch.testing.assert_close(
        block(x), torch.from_numpy(compute_expected(x.numpy(), levels))[..., ::2, ::2], atol=1e-4, rtol=0
    )


def test_ldconv_starts_as_a_plain_convolution_and_follows_its_offsets():
    layer = LDConv(4).eval()
    x = torch.rand(2, 4, 8, 12)
    kernel = layer.mix.conv.weight.view(4, 3, 2, 4).permute(0, 3, 1, 2)

    def convolve(x):
        return F.silu(layer.mix.norm(F.conv2d(F.pad(x, (0, 1, 0, 1), "replicate"), kernel, stride=2)))[..., :6]

    torch.testing.assert_close(layer(x), convolve(x))
    layer.offsets.bias.data[::2] = 1  # every point one pixel to the right
    torch.testing.assert_close(layer(x), convolve(x[..., 1:]))
