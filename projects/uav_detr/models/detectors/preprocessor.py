"""The data preprocessor, which moves a batch to the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mmdet.registry import MODELS
from mmengine.model import BaseDataPreprocessor, ImgDataPreprocessor
from torch import Tensor, nn

from ...datasets import pad_targets, stack_images
from ...errors import UserError
from ...structures import Targets


class Normalization(NamedTuple):
    """A backbone reads (pixel - `mean`) / `std`, with pixels from 0 to 255, in RGB order if `rgb` and else in BGR."""

    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (255.0, 255.0, 255.0)
    rgb: bool = True


# RT-DETR's, and the default: RGB from 0 to 1.
UNIT_RGB = Normalization()


@MODELS.register_module()
class Uint8Preprocessor(BaseDataPreprocessor):
    """Returns (B, H, W, 3) uint8 BGR images, a quarter of the size of floats, and padded targets in training.

    Images of any sizes are padded to one whose sides are multiples of 32. The detector normalizes them, with `mean`
    and `std` in RGB order and on the scale of 0 to 255.
    """

    def __init__(self, mean: Sequence[float] = UNIT_RGB.mean, std: Sequence[float] = UNIT_RGB.std) -> None:
        super().__init__()
        self.normalization = Normalization(tuple(mean), tuple(std))

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        images = data["inputs"]
        samples = data.get("data_samples")
        if not isinstance(images, Tensor) or images.shape[1] == 3:  # not yet stacked by `collate_padded`
            images = stack_images(images)
        if training:
            assert samples is not None
            if not isinstance(samples, Targets):
                samples = pad_targets(samples, images.shape[1], images.shape[2])
            samples = Targets(*(field.to(self.device, non_blocking=True) for field in samples))
        return {"inputs": images.to(self.device, non_blocking=True), "data_samples": samples}


def get_normalization(preprocessor: nn.Module) -> Normalization:
    """Return the normalization that a `Uint8Preprocessor` or a `DetDataPreprocessor` is configured with."""
    if isinstance(preprocessor, Uint8Preprocessor):
        return preprocessor.normalization
    if not isinstance(preprocessor, ImgDataPreprocessor):
        raise UserError(
            f"model.data_preprocessor is a {type(preprocessor).__name__}; "
            "this detector takes a Uint8Preprocessor, a DetDataPreprocessor or a subclass of either"
        )
    mean = (0.0,) * 3
    std = (1.0,) * 3
    if preprocessor._enable_normalize:
        mean, std = (tuple(x.flatten().expand(3).tolist()) for x in (preprocessor.mean, preprocessor.std))
    return Normalization(mean, std, bool(preprocessor._channel_conversion))
