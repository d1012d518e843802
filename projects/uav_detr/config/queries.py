"""Fitting a detector's number of queries to the dataset."""

import logging
from collections.abc import Sequence

import numpy as np
from mmdet.registry import MODELS
from mmengine.config import ConfigDict

from ..errors import UserError

log = logging.getLogger(__name__)
# The minimum and maximum, for a detector class without `query_limits`.
DEFAULT_QUERY_LIMITS = (50, 900)
DENOISING_LIMITS = (20, 100)


def fit_queries(model: ConfigDict, object_counts: Sequence[int]) -> None:
    """Give the `model` config two queries and one denoising pair per object, at the 99th percentile of the counts.

    On sparse data, that saves most of the decoder's time.
    """
    if not object_counts:
        raise UserError("queries_from_data needs a DroneDataset; set queries_from_data=False for this dataset")
    object_count = np.percentile(object_counts, 99)
    detector_class = MODELS.get(model.type) if isinstance(model.type, str) else model.type
    model.num_queries = int(np.clip(2 * object_count, *getattr(detector_class, "query_limits", DEFAULT_QUERY_LIMITS)))
    if (model.get("train_cfg") or {}).get("denoising") is not None:
        model.train_cfg.denoising.budget = int(np.clip(object_count, *DENOISING_LIMITS))
    log.info("Using %d queries, which is the maximum number of detections per image", model.num_queries)
