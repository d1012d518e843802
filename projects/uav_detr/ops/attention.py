"""Scaled dot-product attention."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return `F.scaled_dot_product_attention`. `mask` is True where attention is allowed, or is added to the logits."""
    if not (q.requires_grad and q.device.type == "cpu" and q.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(q, k, v, mask)
    # The fused CPU kernel gains nothing from bf16, and for a few hundred tokens it trains at half the speed of this.
    logits = (q * q.shape[3] ** -0.5) @ k.mT
    if mask is not None:
        logits += (mask if mask.is_floating_point() else torch.where(mask, 0, -torch.inf)).to(q.dtype)
    return logits.softmax(3) @ v
