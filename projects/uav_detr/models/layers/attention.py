"""Multi-head self-attention, and AIFI, the transformer layer on a neck's coarsest map."""

from typing import Any

import torch
from mmdet.models.layers import DetrTransformerEncoderLayer
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...ops import compute_attention
from .basic import to_map, to_tokens


class SelfAttention(nn.Module):
    """query + attention(query), with the signature of mmcv's attention but without materializing attention maps.

    `attn_mask` broadcasts to (B, heads, Q, Q) and is True where attending is allowed, or is added to the logits.
    """

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(channels, channels) for _ in range(4))
        for linear in (self.q_proj, self.k_proj, self.v_proj):
            nn.init.xavier_uniform_(linear.weight, gain=0.5**0.5)  # as for the three stacked in one matrix
        for linear in (self.q_proj, self.k_proj, self.v_proj, self.out_proj):
            nn.init.zeros_(linear.bias)

    def forward(self, query: Tensor, query_pos: Tensor, attn_mask: Tensor | None = None, **_: Any) -> Tensor:
        with_position = query + query_pos
        projected = self.q_proj(with_position), self.k_proj(with_position), self.v_proj(query)
        q, k, v = (x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in projected)
        return query + self.out_proj(compute_attention(q, k, v, attn_mask).transpose(1, 2).flatten(2))


def compute_sine_embedding(height: int, width: int, channels: int, device: torch.device) -> Tensor:
    """Return (height * width, channels) positions, row-major, as [sin y, cos y, sin x, cos x]."""
    frequencies = 10000.0 ** -(torch.arange(channels // 4, device=device) / (channels // 4))
    y, x = torch.meshgrid(torch.arange(height, device=device), torch.arange(width, device=device), indexing="ij")
    y = y.reshape(-1, 1) * frequencies
    x = x.reshape(-1, 1) * frequencies
    return torch.cat([y.sin(), y.cos(), x.sin(), x.cos()], 1)


@MODELS.register_module()
class AIFI(DetrTransformerEncoderLayer):
    """One post-norm transformer layer over the cells of a (B, channels, H, W) map."""

    def __init__(self, channels: int, heads: int = 8, hidden: int = 1024) -> None:
        super().__init__(
            self_attn_cfg={"embed_dims": channels, "num_heads": heads},
            ffn_cfg={"embed_dims": channels, "feedforward_channels": hidden, "act_cfg": {"type": "GELU"}},
        )
        self.self_attn: nn.Module = SelfAttention(channels, heads)

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        positions = compute_sine_embedding(height, width, channels, x.device).to(x.dtype)
        return to_map(super().forward(to_tokens(x), positions, None), height, width)
