"""The two-dimensional discrete wavelet transform as depthwise convolutions. It equals PyWavelets in mode "zero"."""

import pywt
import torch
import torch.nn.functional as F
from torch import Tensor


def make_wavelet_filters(name: str) -> tuple[Tensor, Tensor]:
    """Return analysis and synthesis filters, each (4, 1, k, k) float64, in PyWavelets' band order: cA, cH, cV, cD."""
    dec_low, dec_high, rec_low, rec_high = torch.tensor(pywt.Wavelet(name).filter_bank, dtype=torch.float64)

    def make_bank(low: Tensor, high: Tensor) -> Tensor:
        return torch.stack([torch.outer(y, x) for x in (low, high) for y in (low, high)]).unsqueeze(1)

    return make_bank(dec_low.flip(0), dec_high.flip(0)), make_bank(rec_low, rec_high)


def dwt(x: Tensor, analysis: Tensor) -> Tensor:
    """Transform (B, C, H, W) to (B, 4C, (H + k - 1) // 2, (W + k - 1) // 2), with each channel's bands adjacent."""
    _, channels, height, width = x.shape
    margin = analysis.shape[-1] - 2
    x = F.pad(x, (margin, margin + width % 2, margin, margin + height % 2))
    return F.conv2d(x, analysis.to(x.dtype).repeat(channels, 1, 1, 1), stride=2, groups=channels)


def idwt(bands: Tensor, synthesis: Tensor, height: int, width: int) -> Tensor:
    """Invert `dwt` for an input of this size."""
    channels = bands.shape[1] // 4
    filters = synthesis.to(bands.dtype).repeat(channels, 1, 1, 1)
    x = F.conv_transpose2d(bands, filters, stride=2, padding=synthesis.shape[-1] - 2, groups=channels)
    return x[..., :height, :width]
