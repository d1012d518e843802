"""A neck's stride-2 downsamplers. Each is built from `channels` and has `out_channels`."""

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...ops import depthwise_conv2d, dwt, idwt, make_wavelet_filters
from .conv import Conv


@MODELS.register_module()
class StridedConv(Conv):
    """The baseline: a 3x3 convolution of stride 2."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, 2)


@MODELS.register_module()
class WTFORM(nn.Module):
    """FUR-DETR's wavelet downsampler (equations 5 to 7): the even rows and columns of s dw(x) + IWT(t dw'(WT(x))).

    Each further level filters the unfiltered low band of the one before. `wavelet` is any discrete one of PyWavelets.
    """

    analysis: Tensor
    synthesis: Tensor

    def __init__(self, channels: int, kernel: int = 5, levels: int = 1, wavelet: str = "haar") -> None:
        super().__init__()
        self.out_channels = channels
        bands = 4 * channels
        self.spatial = nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)
        self.spatial_scale = nn.Parameter(torch.ones(channels))
        self.bands = nn.ModuleList(
            nn.Conv2d(bands, bands, kernel, padding=kernel // 2, groups=bands, bias=False) for _ in range(levels)
        )
        self.band_scales = nn.Parameter(torch.full((levels, bands), 0.1))
        for name, filters in zip(("analysis", "synthesis"), make_wavelet_filters(wavelet), strict=True):
            self.register_buffer(name, filters.float(), persistent=False)
        self.is_single_conv = levels == 1 and self.analysis.shape[-1] == 2

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.is_single_conv:
            return self._convolve(x)
        y = self.spatial(x) * self.spatial_scale.view(-1, 1, 1).to(x.dtype) + self._filter_bands(x, 0)
        return y[..., ::2, ::2]

    def _filter_bands(self, x: Tensor, level: int) -> Tensor:
        bands = dwt(x, self.analysis)
        filtered = self.bands[level](bands) * self.band_scales[level].view(-1, 1, 1).to(bands.dtype)
        if level + 1 < len(self.bands):
            deeper = self._filter_bands(bands[:, ::4], level + 1)
            filtered = filtered + F.pad(deeper.unsqueeze(2), (0, 0, 0, 0, 0, 3)).flatten(1, 2)
        return idwt(filtered, self.synthesis, x.shape[2], x.shape[3])

    def _compute_kernel(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of the 2k x 2k stride-2 depthwise convolution that one-level Haar equals."""
        channels, _, k, _ = self.spatial.weight.shape
        # An even row and column take only the first tap of each synthesis filter.
        gains = self.band_scales.view(channels, 4) * self.synthesis[:, 0, 0, 0]
        band_weight = self.bands.get_parameter("0.weight").reshape(channels, 4, k, 1, k, 1)
        taps = band_weight * gains.view(channels, 4, 1, 1, 1, 1)
        weight = (taps * self.analysis.reshape(4, 1, 2, 1, 2)).sum(1).reshape(channels, 1, 2 * k, 2 * k)
        spatial = self.spatial.weight * self.spatial_scale.view(-1, 1, 1, 1)
        assert self.spatial.bias is not None
        return weight + F.pad(spatial, (k // 2, k - k // 2) * 2), self.spatial.bias * self.spatial_scale

    def _convolve(self, x: Tensor) -> Tensor:
        weight, bias = self._compute_kernel()
        if x.shape[2] % 2 or x.shape[3] % 2:
            x = F.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2))
        return depthwise_conv2d(x, weight, bias, 2, weight.shape[-1] // 2 - 1)

    def deploy(self) -> nn.Module:
        """Return the equivalent convolution for maps with even sides, which all necks have."""
        if not self.is_single_conv:
            return self
        weight, bias = self._compute_kernel()
        channels = self.out_channels
        size = weight.shape[-1]
        conv = nn.Conv2d(channels, channels, size, 2, size // 2 - 1, groups=channels)
        conv.weight = nn.Parameter(weight.detach())
        conv.bias = nn.Parameter(bias.detach())
        return conv
