import numpy as np
import pytest
import pywt
import torch

from uav_detr.ops.wavelets import dwt, idwt, make_wavelet_filters


@pytest.mark.parametrize("name", ["haar", "db2", "sym4", "bior2.2"])
@pytest.mark.parametrize("size", [(8, 12), (7, 10), (9, 5), (1, 3)])
def test_equals_pywavelets_and_inverts(name, size):
    x = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 3, *size)))
    analysis, synthesis = make_wavelet_filters(name)
    bands = dwt(x, analysis)
    low, details = pywt.dwt2(x.numpy(), name, mode="zero")
    np.testing.assert_allclose(bands.unflatten(1, (3, 4)), np.stack([low, *details], 2), atol=1e-12)
    np.testing.assert_allclose(idwt(bands, synthesis, *size), x, atol=1e-10)
