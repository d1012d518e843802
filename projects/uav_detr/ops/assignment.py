"""Optimal one-to-one assignment of objects to queries."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor


def solve_assignment(costs: Tensor, counts: Tensor) -> Tensor:
    """Solve every layer's and image's assignment with one transfer to the host and one back.

    Args:
        costs: (layers, batch, objects, queries), finite. Rows past an image's count are padding.
        counts: (batch,) objects in each image.

    Returns:
        (layers, batch, queries) int64: each query's object, or -1. Where objects outnumber queries, some are left out.
    """
    host_counts = counts.to("cpu", non_blocking=True)  # complete once the next, blocking copy is
    host_costs = costs.cpu().numpy()
    layer_count, _, _, query_count = host_costs.shape
    matches = np.full((layer_count, len(host_counts), query_count), -1, np.int64)
    for image, count in enumerate(host_counts.tolist()):
        for layer in range(layer_count):
            gt_indices, query_indices = linear_sum_assignment(host_costs[layer, image, :count])
            matches[layer, image, query_indices] = gt_indices
    return torch.from_numpy(matches).to(costs.device, non_blocking=True)
