import pytest
import torch
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

from uav_detr.ops.deformable import compute_bilinear_corners, sample_cells, sample_grids

SHAPES = [(6, 10), (3, 5), (1, 2)]


def sample_with_corners(values, shapes, locations, weights):
    return sample_cells(values, *compute_bilinear_corners(shapes, locations, weights))


@pytest.mark.parametrize("sample", [sample_grids, sample_with_corners])
def test_values_and_gradients_equal_mmcv(sample):
    torch.manual_seed(0)
    values = torch.randn(2, 77, 4, 8)
    weights = torch.rand(2, 150, 4, 3, 2)
    locations = torch.rand(2, 150, 4, 3, 2, 2) * 1.6 - 0.3  # some fall outside the maps
    inputs = [x.double().requires_grad_() for x in (values, locations, weights)]
    expected = multi_scale_deformable_attn_pytorch(inputs[0], torch.tensor(SHAPES), *inputs[1:])
    actual = sample(inputs[0], SHAPES, *inputs[1:]).flatten(2)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, upstream) for y in (actual, expected)))


def test_a_nan_location_gives_nan_and_no_crash():
    locations = torch.full((1, 1, 1, 3, 2, 2), torch.nan)
    assert sample_with_corners(torch.ones(1, 77, 1, 4), SHAPES, locations, torch.ones(1, 1, 1, 3, 2)).isnan().all()
