"""Box coders: how four predicted deltas change a box. Boxes are normalized cxcywh in fp32."""

import torch
from mmdet.models.layers import inverse_sigmoid
from torch import Tensor

from ...errors import UserError
from ...geometry import STRIDE

# The logit of an invalid prior's coordinates. Its sigmoid is 1, and it fits in fp16.
INVALID_LOGIT = 1e4


def make_size_tensor(height: int, width: int, device: torch.device) -> Tensor:
    """Return (w, h, w, h), created on `device`: a copy from the host could not be captured in a CUDA graph."""
    return torch.where(torch.arange(4, device=device) % 2 == 0, float(width), float(height))


class LogitCoding:
    """RT-DETR's coding: deltas are added to the box's logits, and prior sizes are fractions of the input.

    The effect of a delta in pixels therefore depends on the input size and on the box's position.
    """

    def get_default_prior_size(self, stride: int) -> float:
        """Return the prior size for a level of this `stride`: RT-DETR's 0.05, 0.1 and 0.2 at 8, 16 and 32."""
        return min(stride / 160, 0.8)

    def normalize_prior_size(self, size: float, input_shape: tuple[int, int]) -> tuple[float, float]:
        """Return the normalized width and height of a prior of this `size`, for an input of (height, width)."""
        return size, size

    def encode_sizes(self, sizes: Tensor) -> Tensor:
        """Return values whose differences are the size deltas between priors of these `sizes`."""
        return sizes.logit()

    def decode_proposals(self, priors: Tensor, valid_mask: Tensor, deltas: Tensor) -> Tensor:
        """Return the boxes that `deltas` make of `priors`."""
        return (deltas + torch.where(valid_mask, (priors / (1 - priors)).log(), INVALID_LOGIT)).sigmoid()

    def apply_deltas(self, boxes: Tensor, deltas: Tensor) -> Tensor:
        """Return `boxes` refined by `deltas`."""
        return (deltas + inverse_sigmoid(boxes)).sigmoid()

    def encode_position(self, boxes: Tensor, input_shape: tuple[int, int]) -> Tensor:
        """Return the four inputs of the position embedding for each box."""
        return boxes


class RelativeCoding(LogitCoding):
    """Deltas shift a box by a fraction of its size and scale it, and prior sizes are pixels.

    A delta has the same meaning for tiny and large boxes, and in a crop and a whole frame.
    """

    DELTA_SCALE = 0.5
    MAX_DELTA = 6.0

    def get_default_prior_size(self, stride: int) -> float:
        return 4.0 * stride

    def normalize_prior_size(self, size: float, input_shape: tuple[int, int]) -> tuple[float, float]:
        return size / input_shape[1], size / input_shape[0]

    def encode_sizes(self, sizes: Tensor) -> Tensor:
        return sizes.log() / self.DELTA_SCALE

    def decode_proposals(self, priors: Tensor, valid_mask: Tensor, deltas: Tensor) -> Tensor:
        return self.apply_deltas(priors, deltas)

    def apply_deltas(self, boxes: Tensor, deltas: Tensor) -> Tensor:
        center, size = boxes.chunk(2, -1)
        shift, log_scale = (self.DELTA_SCALE * deltas.clamp(-self.MAX_DELTA, self.MAX_DELTA)).chunk(2, -1)
        return torch.cat([center + shift * size, size * log_scale.exp()], -1)

    def encode_position(self, boxes: Tensor, input_shape: tuple[int, int]) -> Tensor:
        in_strides = boxes * (make_size_tensor(*input_shape, boxes.device) / STRIDE)
        return torch.cat([boxes[..., :2], 0.5 * in_strides[..., 2:].clamp(min=1 / STRIDE).log()], -1)


CODINGS = {"logit": LogitCoding(), "relative": RelativeCoding()}


def get_coding(name: str) -> LogitCoding:
    """Return the coder for the config value `decoder.coding`."""
    if name not in CODINGS:
        raise UserError(f"model.decoder.coding must be one of {', '.join(CODINGS)}, got {name!r}")
    return CODINGS[name]
