"""Building a backbone and a neck, and finding the channels and strides of their feature pyramid."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...errors import UserError
from ..options import add_defaults, format_list

# The side of the image on which the outputs are measured, unless the backbone has a `probe_shape`.
PROBE_SIZE = 128


class FeaturePyramid(NamedTuple):
    """The modules, and the channels and strides of the maps that the decoder reads."""

    backbone: nn.Module
    neck: nn.Module | None
    channels: list[int]
    strides: list[int]


@torch.no_grad()
def _run_in_eval_mode(module: nn.Module, inputs: Any) -> Sequence[Tensor]:
    modes = {child: child.training for child in module.modules()}
    try:
        module.eval()
        return module(inputs)
    finally:
        for child, mode in modes.items():
            child.training = mode


def build_pyramid(
    backbone_config: dict[str, Any], neck_config: dict[str, Any] | None, decoder_channels: Sequence[int] | None
) -> FeaturePyramid:
    """Build both modules and measure their outputs on a small image, so that any registered module works.

    `neck.in_channels` defaults to the channels of the backbone's outputs. `decoder_channels` is the config's
    `decoder.in_channels`, which must equal those of the neck's outputs if it is given.
    """
    backbone = MODELS.build(backbone_config)
    height, width = getattr(backbone, "probe_shape", None) or (PROBE_SIZE, PROBE_SIZE)
    neck = None
    try:
        maps = _run_in_eval_mode(backbone, torch.zeros(1, 3, height, width))
    except Exception as error:
        return _use_declared_channels(backbone, neck_config and MODELS.build(neck_config), decoder_channels, error)
    if neck_config is not None:
        backbone_channels = [x.shape[1] for x in maps]
        neck = MODELS.build(add_defaults(neck_config, {"in_channels": backbone_channels}))
        try:
            maps = _run_in_eval_mode(neck, maps)
        except Exception as error:
            _check_channels("neck", neck_config.get("in_channels"), "backbone", backbone_channels)
            return _use_declared_channels(backbone, neck, decoder_channels, error)
    channels = [x.shape[1] for x in maps]
    _check_channels("decoder", decoder_channels, "backbone" if neck is None else "neck", channels)
    # Rounded to a power of two, because a map coarser than stride 32 need not divide the image.
    strides = [2 ** round(math.log2(width / x.shape[3])) for x in maps]
    return FeaturePyramid(backbone, neck, channels, strides)


def _check_channels(consumer: str, declared: Any, producer: str, actual: list[int]) -> None:
    if isinstance(declared, Sequence) and list(declared) != actual:
        raise UserError(
            f"model.{consumer}.in_channels={format_list(declared)} does not match model.{producer}, whose outputs have "
            f"{format_list(actual)} channels. Set it to that list, or to None to infer it"
        )


def _use_declared_channels(
    backbone: nn.Module, neck: Any, channels: Sequence[int] | None, error: Exception
) -> FeaturePyramid:
    """Describe modules that need a GPU or a fixed input size by the config, with the last level at stride 32."""
    if channels is None:
        raise UserError(
            f"model.backbone and model.neck failed on a test image ({error!r}). If they need a "
            "GPU or a fixed input size, set model.neck.in_channels and model.decoder.in_channels"
        ) from error
    return FeaturePyramid(backbone, neck, list(channels), [32 >> level for level in reversed(range(len(channels)))])
