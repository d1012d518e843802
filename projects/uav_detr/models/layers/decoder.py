"""RT-DETR's decoder."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.models.layers import DeformableDetrTransformerDecoderLayer, DetrTransformerDecoderLayer
from torch import Tensor, nn

from ...ops import concatenate
from .attention import SelfAttention
from .basic import MLP, to_tokens
from .box_coding import get_coding
from .conv import Conv
from .deformable_attention import DeformableAttention, Memory

# The logit penalty between boxes that are one box length apart, in the first and last head of a local decoder.
MAX_LOCALITY_SLOPE = 16.0
MIN_LOCALITY_SLOPE = 0.25
# In squared box lengths. The limit keeps the logits within the range of fp16.
MAX_SQUARED_DISTANCE = 1000.0


class DecoderLayer(DeformableDetrTransformerDecoderLayer):
    """MMDetection's decoder layer with `SelfAttention` and `DeformableAttention`."""

    def __init__(self, channels: int, heads: int, levels: int, points: int, hidden: int) -> None:
        attention = {"embed_dims": channels, "num_heads": heads}
        super().__init__(attention, attention, {"embed_dims": channels, "feedforward_channels": hidden})
        self.self_attn = SelfAttention(channels, heads)
        self.cross_attn = DeformableAttention(channels, heads, levels, points)

    def _init_layers(self) -> None:
        DetrTransformerDecoderLayer._init_layers(self)  # skips mmcv's deformable attention, which would be replaced


def compute_locality_bias(boxes: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    """Return a (B, heads, Q, Q) attention bias: 0 between equal cxcywh `boxes`, and lower the more they differ.

    The first head attends only to boxes on the same object, and the last one as far as a few box lengths.
    """
    x, y, width, height = boxes.unbind(2)
    distance = boxes.new_zeros(())
    for centers, sides in ((x, width), (y, height)):
        query_sides = sides[:, :, None]
        key_sides = sides[:, None]
        shifts = (centers[:, :, None] - centers[:, None]).square() + (query_sides - key_sides).square() / 4
        distance = distance + shifts / (query_sides * key_sides).clamp(min=1e-10)
    distance = distance.clamp(max=MAX_SQUARED_DISTANCE)
    if mask is not None:
        distance = distance.masked_fill(~mask[:, 0], torch.inf)
    slopes = torch.logspace(math.log10(MAX_LOCALITY_SLOPE), math.log10(MIN_LOCALITY_SLOPE), heads, device=boxes.device)
    return -slopes[:, None, None] * distance[:, None]


class Decoder(nn.Module):
    """Layers that each refine the boxes of the previous one.

    Args:
        in_channels: The channels of the neck's outputs.
        local: Bias self-attention toward neighboring boxes, and leave box centers out of the position embedding.
            The decoder then gives the same result in a crop as in the whole frame.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 256,
        num_layers: int = 3,
        heads: int = 8,
        points: int = 4,
        hidden: int = 1024,
        coding: str = "logit",
        local: bool = False,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.local = local
        self.channels = channels
        self.coding = get_coding(coding)
        self.projections = nn.ModuleList(Conv(width, channels, act=None) for width in in_channels)
        self.position = MLP(4, 2 * channels, channels)
        self.layers = nn.ModuleList(
            DecoderLayer(channels, heads, len(in_channels), points, hidden) for _ in range(num_layers)
        )
        self.box_heads = nn.ModuleList(MLP(channels, channels, channels, 4, zero=True) for _ in range(num_layers))
        for parameter in self.position.parameters():
            if parameter.dim() == 2:
                nn.init.xavier_uniform_(parameter)

    def build_memory(self, maps: Sequence[Tensor], input_shape: tuple[int, int]) -> Memory:
        """Project the neck's `maps` to `channels` and flatten them."""
        tokens = [to_tokens(project(x)) for project, x in zip(self.projections, maps, strict=True)]
        return Memory(concatenate(tokens), [(x.shape[2], x.shape[3]) for x in maps], input_shape)

    def forward(
        self, query: Tensor, boxes: Tensor, memory: Memory, mask: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Refine `query` (B, Q, channels) and normalized cxcywh `boxes` (B, Q, 4), and return both for every layer."""
        layer_states = []
        layer_boxes = []
        for layer, box_head in zip(self.layers, self.box_heads, strict=True):
            reference = boxes.detach()
            encoded = self.coding.encode_position(reference, memory.input_shape)
            attention_mask = mask
            if self.local:
                encoded = F.pad(encoded[..., 2:], (2, 0))
                attention_mask = compute_locality_bias(reference, self.heads, mask).to(query.dtype)
            position = self.position(encoded.to(query.dtype))
            query = layer(query, value=memory, query_pos=position, self_attn_mask=attention_mask, reference=reference)
            deltas = box_head(query).to(boxes.dtype)
            refined = self.coding.apply_deltas(reference, deltas)
            # DINO's "look forward twice": the same value, but its gradient also reaches the previous box head.
            layer_boxes.append(self.coding.apply_deltas(boxes, deltas) if self.training else refined)
            layer_states.append(query)
            boxes = refined
        return layer_states, layer_boxes
