"""Linear layers and 1x1 convolutions, through oneDNN on a CPU.

In fp32 PyTorch gives every linear layer to MKL, and on one thread every 1x1 convolution too. MKL leaves AVX-512 unused
on AMD's processors, where oneDNN is then twice as fast. PyTorch gives a dilated convolution to oneDNN, and dilation
changes nothing about a 1x1 kernel.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .dispatch import is_eager_on_cpu

# For fewer multiply-adds, oneDNN's call overhead can cost more than it gains.
MIN_MULTIPLY_ADDS = 2**24
HAS_MKL_AND_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def _is_onednn_faster(x: Tensor, weight: Tensor) -> bool:
    if not (HAS_MKL_AND_ONEDNN and is_eager_on_cpu(x)) or torch.is_autocast_enabled("cpu"):
        return False
    return x.dtype == torch.float32 and x.numel() * len(weight) >= MIN_MULTIPLY_ADDS


def pointwise_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `F.conv2d` with a 1x1 kernel."""
    return F.conv2d(x, weight, bias, dilation=2 if _is_onednn_faster(x, weight) else 1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `F.linear`."""
    if x.dim() != 3 or not _is_onednn_faster(x, weight):
        return F.linear(x, weight, bias)
    one_row = x.contiguous().unsqueeze(1).permute(0, 3, 1, 2)
    return pointwise_conv2d(one_row, weight[..., None, None], bias).permute(0, 2, 3, 1).squeeze(1)
