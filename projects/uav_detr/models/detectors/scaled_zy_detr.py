"""ZY-DETR's neck and head on a pretrained backbone, in three sizes."""

from typing import Any, NamedTuple

from mmdet.registry import MODELS

from ...errors import UserError
from ..options import add_defaults
from .rtdetr import RTDETR


class SizePreset(NamedTuple):
    backbone: str
    fusion_channels: int
    context_channels: int
    decoder_channels: int
    decoder_heads: int
    # The width of the neck's feed-forward layer, as a multiple of `context_channels`.
    expansion: int


# Checkpoints store only the name of their size, so these values must not change. "l" has the paper's widths.
SIZES = {
    "s": SizePreset("mobilenetv4_conv_small.e2400_r224_in1k", 64, 128, 64, 4, 2),
    "m": SizePreset("mobilenetv4_conv_medium.e500_r256_in1k", 128, 256, 192, 6, 4),
    "l": SizePreset("resnet50.a1_in1k", 216, 512, 256, 8, 4),
}


@MODELS.register_module()
class ScaledZYDETR(RTDETR):
    """`RTDETR` whose `size` sets the defaults of the backbone's `name` and of the neck's and decoder's widths.

    A backbone or neck of any type gets only the defaults that its constructor has parameters for.
    """

    def __init__(
        self, size: str, backbone: dict[str, Any], neck: dict[str, Any], decoder: dict[str, Any], **options: Any
    ) -> None:
        if size not in SIZES:
            raise UserError(f"model.size must be one of {', '.join(SIZES)}, got {size!r}")
        preset = SIZES[size]
        neck_defaults = {
            "channels": preset.fusion_channels,
            "context_channels": preset.context_channels,
            "hidden": preset.expansion * preset.context_channels,
        }
        decoder_defaults = {
            "channels": preset.decoder_channels,
            "heads": preset.decoder_heads,
            "hidden": 4 * preset.decoder_channels,
        }
        super().__init__(
            add_defaults(backbone, {"name": preset.backbone}),
            neck and add_defaults(neck, neck_defaults),
            decoder_defaults | dict(decoder),
            **options,
        )
