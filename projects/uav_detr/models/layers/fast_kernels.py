"""PyTorch's layers with the kernels of `ops`. They have the same weights and results, and are faster on a CPU."""

import mmcv.cnn
from torch import Tensor, nn

from ...ops import depthwise_conv2d, pointwise_conv2d
from ...ops.linear import linear


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class PointwiseConv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return pointwise_conv2d(x, self.weight, self.bias)


class DepthwiseConv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return depthwise_conv2d(x, self.weight, self.bias, self.stride[0], int(self.padding[0]))


def _select_conv_class(layer: nn.Conv2d) -> type[nn.Conv2d]:
    if layer.padding_mode != "zeros" or layer.dilation != (1, 1):
        return nn.Conv2d
    if (layer.kernel_size, layer.stride, layer.padding, layer.groups) == ((1, 1), (1, 1), (0, 0), 1):
        return PointwiseConv2d
    is_square = all(len(set(pair)) == 1 for pair in (layer.kernel_size, layer.stride, layer.padding))
    return DepthwiseConv2d if is_square and layer.groups == layer.in_channels == layer.out_channels else nn.Conv2d


def use_fast_kernels(network: nn.Module) -> None:
    """Change the class of each plain layer that has a faster one. Subclasses are skipped: they may differ."""
    for layer in network.modules():
        if type(layer) in (nn.Linear, mmcv.cnn.Linear):
            layer.__class__ = Linear
        elif type(layer) is nn.Conv2d:
            layer.__class__ = _select_conv_class(layer)
