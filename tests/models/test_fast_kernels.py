import copy

import pytest
import torch
from torch import nn

from uav_detr.models.layers.fast_kernels import DepthwiseConv2d, PointwiseConv2d, use_fast_kernels


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kernel_size": 1}, PointwiseConv2d),
        ({"kernel_size": 1, "stride": 2}, nn.Conv2d),
        ({"kernel_size": 1, "padding": 1}, nn.Conv2d),
        ({"kernel_size": 1, "groups": 2}, nn.Conv2d),
        ({"kernel_size": 1, "groups": 8}, DepthwiseConv2d),
        ({"kernel_size": 5, "groups": 8, "padding": 2}, DepthwiseConv2d),
        ({"kernel_size": 5, "groups": 8, "padding": "same"}, nn.Conv2d),
        ({"kernel_size": 5, "groups": 8, "padding": 2, "padding_mode": "reflect"}, nn.Conv2d),
        ({"kernel_size": 3, "groups": 8, "dilation": 2}, nn.Conv2d),
        ({"kernel_size": (1, 5), "groups": 8}, nn.Conv2d),
    ],
)
def test_only_layers_that_a_kernel_covers_get_it(settings, expected):
    plain = nn.Conv2d(8, 8, **settings)
    x = torch.randn(2, 8, 9, 11)
    fast = copy.deepcopy(plain)
    use_fast_kernels(fast)
    assert type(fast) is expected
    torch.testing.assert_close(fast(x), plain(x))


def test_a_subclass_keeps_its_forward_method():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layer = Doubled(4, 4)
    use_fast_kernels(layer)
    assert type(layer) is Doubled
