"""Convolution, batch norm and activation, as one block that folds itself."""

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


class Conv(ConvModule):
    """A k x k convolution without bias, batch norm, and `act` (a registered activation, or None).

    Odd kernels keep the size at stride 1; even ones are not padded.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        act: str | None = "SiLU",
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            stride,
            padding=kernel // 2 if kernel % 2 else 0,
            groups=groups,
            norm_cfg={"type": "BN"},
            act_cfg={"type": act} if act else None,
            # SiLU's backward pass needs its input, so in place it would copy it first.
            inplace=act == "ReLU",
        )

    def init_weights(self) -> None:
        """Keep PyTorch's initialization, as RT-DETR does. mmcv's is larger, which slows learning before a norm."""

    def fold(self) -> nn.Module:
        if self.with_norm:
            self.conv: nn.Conv2d = fuse_conv_bn_eval(self.conv, self.norm)
            delattr(self, self.norm_name)
            self.norm_name: str = ""
            self.with_norm: bool = False
        return self


def build_depthwise_conv(channels: int, kernel: int, act: str | None = "SiLU") -> Conv:
    return Conv(channels, channels, kernel, groups=channels, act=act)


class RepConv(nn.Module):
    """act(3x3 + 1x1), each branch with its own batch norm. It folds into one 3x3."""

    def __init__(self, channels: int, act: type[nn.Module] = nn.SiLU) -> None:
        super().__init__()
        self.wide = Conv(channels, channels, 3, act=None)
        self.point = Conv(channels, channels, 1, act=None)
        self.act = act()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.wide(x) + self.point(x))

    @torch.no_grad()
    def fold(self) -> nn.Module:
        wide = self.wide.conv
        point = self.point.conv
        assert wide.bias is not None and point.bias is not None, "the branches fold first"
        wide.weight += F.pad(point.weight, (1, 1, 1, 1))
        wide.bias += point.bias
        return nn.Sequential(wide, self.act)
