"""Any hierarchical network of timm as a backbone."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...errors import UserError
from ...geometry import round_up_to_stride, to_height_width
from ..layers.conv import Conv
from ..layers.conv_bn_fusion import fuse_traced_conv_bn
from ..layers.fast_kernels import use_fast_kernels
from ..options import format_list
from .base import STRIDES, Backbone
from .timm_weights import create_network, create_pretrained_network

log = logging.getLogger(__name__)
# The names that timm's families give to the layers before their first stage.
STEM_PATTERN = re.compile(r"body\.(model\.)?(conv_stem|stem\w*|patch_embed|conv1|bn1)\b")


@MODELS.register_module()
class TimmBackbone(Backbone):
    """Returns the maps at strides 4, 8, 16 and 32 of the timm model `name`.

    Args:
        channels: The expected channels of the four maps. If given, they are checked.
        pretrained: True for timm's weights of `name`, or a file of them. `init_weights` loads them, so `flops` and
            `test` download nothing.
        top_channels: Widen the last map by a 1x1 convolution, as some networks do before their classifier.
        normalize: Standardize RGB from 0 to 1 with the mean and standard deviation that `name` was trained with.
            Disable it if the data preprocessor normalizes.
        options: Further arguments of `timm.create_model`, such as `drop_path_rate` or `img_size`.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        channels: Sequence[int] | None = None,
        pretrained: bool | str = False,
        top_channels: int | None = None,
        normalize: bool = True,
        options: dict[str, Any] | None = None,
        **backbone_options: Any,
    ) -> None:
        super().__init__(**backbone_options)
        self.name = name
        self.pretrained = pretrained
        self.normalize = normalize
        self.options = dict(options or {})
        self.body = create_network(name, features_only=True, **self.options)
        use_fast_kernels(self.body)  # MMDetection's detectors do not call it
        strides = self.body.feature_info.reduction()
        index_by_stride = {stride: index for index, stride in enumerate(strides)}
        if not index_by_stride.keys() >= set(STRIDES):
            raise UserError(f"timm's {name} has maps at strides {strides}; a backbone needs {list(STRIDES)}")
        self.indices = [index_by_stride[stride] for stride in STRIDES]
        widths = [self.body.feature_info.channels(index) for index in self.indices]
        self.top = Conv(widths[-1], top_channels, act="ReLU") if top_channels else nn.Identity()
        self.out_channels = [*widths[:-1], top_channels or widths[-1]]
        if channels is not None and list(channels) != self.out_channels:
            actual = format_list(self.out_channels)
            raise UserError(f"timm's {name} needs model.backbone.channels={actual} and model.neck.in_channels={actual}")
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.body.pretrained_cfg[key]).view(3, 1, 1), persistent=False)
        self.to(memory_format=torch.channels_last)  # faster, and a stock neck and head then compute in it too
        self.freeze()

    def init_weights(self) -> None:
        if self.pretrained and not self.is_init:
            self._load_pretrained()
        super().init_weights()

    def _load_pretrained(self) -> None:
        file = None if self.pretrained is True else str(self.pretrained)
        self.body.load_state_dict(
            create_pretrained_network(self.name, file, features_only=True, **self.options).state_dict()
        )
        log.info("Loaded pretrained weights into the backbone %s", self.name)

    def stage_modules(self, stage: int) -> Sequence[nn.Module]:
        """Return the layers that the stage's gradient reaches, since timm has no common names for stages."""
        layers = {name: layer for name, layer in self.named_modules() if list(layer.parameters(recurse=False))}
        if stage == 0:
            return [layer for name, layer in layers.items() if STEM_PATTERN.match(name)]
        was_training = self.training
        with torch.enable_grad():
            self.eval().features(self._make_probe().requires_grad_())[stage - 1].sum().backward()
        self.train(was_training)
        reached = [
            layer
            for layer in layers.values()
            if all(parameter.grad is not None for parameter in layer.parameters() if parameter.requires_grad)
        ]
        self.zero_grad()
        return reached

    @property
    def probe_shape(self) -> tuple[int, int]:
        """The (height, width) of an input that the network accepts. Some accept only one."""
        size = self.options.get("img_size") or self.body.pretrained_cfg["input_size"][1:]
        height, width = map(round_up_to_stride, to_height_width(size))
        return height, width

    def _make_probe(self) -> Tensor:
        return self.mean.new_zeros(1, 3, *self.probe_shape)

    def features(self, images: Tensor) -> Sequence[Tensor]:
        all_maps = self.body((images - self.mean) / self.std if self.normalize else images)
        maps = [all_maps[index] for index in self.indices]
        if getattr(self.body, "output_fmt", None) == "NHWC":
            maps = [x.permute(0, 3, 1, 2) for x in maps]
        return *maps[:-1], self.top(maps[-1])

    def fold(self) -> nn.Module:
        """Fuse parallel branches and batch norms in place."""
        from timm.utils import reparameterize_model

        self.body = reparameterize_model(self.body, inplace=True).eval()
        probe = self._make_probe()
        fuse_traced_conv_bn(self.body, lambda: self.body(probe))
        return self
