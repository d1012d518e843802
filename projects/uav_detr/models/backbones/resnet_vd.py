"""RT-DETR's backbone."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import MODELS
from torch import Tensor, nn

from ..layers.conv import Conv
from .base import StagedBackbone


class BasicBlock(nn.Module):
    def __init__(self, in_channels: int, channels: int, stride: int, project: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Conv(in_channels, channels, 3, stride, act="ReLU"), Conv(channels, channels, 3, act=None)
        )
        self.pool = nn.AvgPool2d(2) if stride == 2 else nn.Identity()
        self.shortcut = Conv(in_channels, channels, act=None) if project else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(self.pool(x))).relu_()


@MODELS.register_module()
class ResNetVD(StagedBackbone):
    """ResNet-vd with basic blocks; `depths` (2, 2, 2, 2) is ResNet-18 and (3, 4, 6, 3) ResNet-34.

    It returns maps at strides 4, 8, 16 and 32, with 1, 2, 4 and 8 times `width` channels.
    `stem` is the config of a module that replaces the whole stem, and `pool` of one that replaces its max pooling.
    `project_first` gives the first block a 1x1 shortcut, as RT-DETR's has and timm's `resnet18d` has not.
    """

    def __init__(
        self,
        depths: Sequence[int] = (2, 2, 2, 2),
        width: int = 64,
        stem: dict[str, Any] | None = None,
        pool: dict[str, Any] | None = None,
        project_first: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if stem:
            self.stem = MODELS.build({"channels": width, **stem})
        else:
            self.stem = nn.Sequential(
                Conv(3, width // 2, 3, 2, act="ReLU"),
                Conv(width // 2, width // 2, 3, act="ReLU"),
                Conv(width // 2, width, 3, act="ReLU"),
                MODELS.build({"channels": width, **pool}) if pool else nn.MaxPool2d(3, 2, 1),
            )
        self.stages = nn.ModuleList()
        for index, depth in enumerate(depths):
            channels = width << index
            first = BasicBlock(
                max(width, channels // 2), channels, 2 if index else 1, project=bool(index) or project_first
            )
            rest = (BasicBlock(channels, channels, 1, project=False) for _ in range(depth - 1))
            self.stages.append(nn.Sequential(first, *rest))
        self.freeze()
