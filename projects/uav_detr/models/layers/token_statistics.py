"""The two attentions of linear cost called TSSA: the one in ZY-DETR's text and the one that its tables count."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from .attention import AIFI
from .basic import to_map, to_tokens


class TSSA(nn.Module):
    """Token weights from the mean and standard deviation of all tokens, as the paper describes.

    Unlike the paper's formulas, the weights have mean 1 rather than sum 1, the root is taken before standardizing, and
    the `grid` x `grid` weight map is resized to the input. docs/papers.md gives the reasons.
    """

    def __init__(self, channels: int, rank: int = 64, grid: int = 20) -> None:
        super().__init__()
        self.grid = grid
        self.project = nn.Linear(channels, rank, bias=False)
        self.weigh = nn.Linear(2 * rank, grid * grid, bias=False)
        self.restore = nn.Linear(rank, channels, bias=False)
        nn.init.zeros_(self.weigh.weight)

    def forward(self, tokens: Tensor, height: int, width: int) -> Tensor:
        projected = self.project(tokens)
        mean = projected.float().mean(1)
        std = ((projected.float() - mean[:, None]).square().mean(1) + 1e-6).sqrt()
        statistics = torch.cat([mean, F.layer_norm(std, std.shape[1:])], 1).to(projected.dtype)
        logits = self.weigh(statistics).float().view(-1, 1, self.grid, self.grid)
        logits = F.interpolate(logits, (height, width), mode="bilinear")
        weights = height * width * F.gelu(logits).flatten(1).softmax(1)
        return self.restore(projected * weights[..., None].to(projected.dtype))


class TSSALayer(nn.Module):
    """A post-norm transformer layer around `TSSA`, on a (B, channels, H, W) map."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.attention = TSSA(channels)
        self.ffn = nn.Sequential(nn.Linear(channels, hidden), nn.GELU(), nn.Linear(hidden, channels))
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        tokens = to_tokens(x)
        tokens = self.norms[0](tokens + self.attention(tokens, height, width))
        return to_map(self.norms[1](tokens + self.ffn(tokens)), height, width)


class TokenStatisticsAttention(nn.Module):
    """query + the operator of the Token Statistics Transformer (Wu et al.). It uses no positions."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, channels, bias=False)
        self.temperature = nn.Parameter(torch.ones(heads))
        self.restore = nn.Linear(channels, channels)

    def forward(self, query: Tensor, **_: Any) -> Tensor:
        w = self.project(query).float().unflatten(2, (len(self.temperature), -1))
        energy = F.normalize(w, dim=1).square().sum(3)
        membership = (energy * self.temperature).softmax(2)[..., None]
        moment = (membership * w.square()).sum(1, keepdim=True) / (membership.sum(1, keepdim=True) + 1e-8)
        return query + self.restore((-w * membership / (1 + moment)).flatten(2).to(query.dtype))


@MODELS.register_module()
class TokenStatisticsAIFI(AIFI):
    """AIFI with `TokenStatisticsAttention`."""

    def __init__(self, channels: int, heads: int = 8, hidden: int = 1024) -> None:
        super().__init__(channels, heads, hidden)
        self.self_attn = TokenStatisticsAttention(channels, heads)
