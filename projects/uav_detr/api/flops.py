"""Counting the parameters and FLOPs of a config's or a checkpoint's model."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.registry import DefaultScope

from ..compat import CHECKPOINT_SUFFIXES, find_fit_transforms, get_resize_rule, read_checkpoint
from ..config import Overrides, load_config, sanitize_config, sanitize_model_config
from ..errors import UserError
from ..evaluation import Complexity, count_complexity
from ..models import build_model
from ..weights import resolve_weights_path

Size = tuple[int, int]
FLOP_KEYS = ("gflops_paper", "gflops", "gflops_deployed")


@dataclass(frozen=True)
class FlopCount:
    """The FLOPs in `complexity` are the mean over `input_sizes`, the number of images of each (height, width)."""

    complexity: Complexity
    input_sizes: Counter[Size]


def count_flops(
    model: str | Path, overrides: Overrides, shape: Size | None = None, num_images: int | None = None
) -> FlopCount:
    """Count a config or a checkpoint at `shape`, on the first `num_images` validation images, or at its input size."""
    if resolve_weights_path(model).suffix in CHECKPOINT_SUFFIXES:
        cfg = load_checkpoint_config(model)
        overrides.apply(cfg)
    else:
        cfg = load_config(model, overrides)
    if shape is not None:
        input_sizes = Counter([shape])
    elif num_images is not None and not find_fit_transforms(cfg.get("val_dataloader")):
        input_sizes = _count_validation_sizes(cfg, num_images)
    else:
        rule = get_resize_rule(cfg)
        input_sizes = Counter([(rule.height, rule.width)])
    network = build_model(cfg.model)
    counts = [count_complexity(network, *size) for size in input_sizes]
    means: dict[str, Any] = {
        key: float(np.average([getattr(count, key) for count in counts], weights=list(input_sizes.values())))
        for key in FLOP_KEYS
    }
    return FlopCount(replace(counts[0], **means), input_sizes)


def load_checkpoint_config(path: str | Path) -> Config:
    """Return the model and the evaluation data loaders of a checkpoint's config, sanitized for building."""
    checkpoint = read_checkpoint(path)
    if "model" not in checkpoint.config:
        raise UserError(f"{path}: not written by uav-detr, so it has no config; pass the config instead")
    loaders = {name: checkpoint.config.get(name) for name in ("val_dataloader", "test_dataloader")}
    cfg = sanitize_config(loaders, checkpoint.source)
    cfg.model = sanitize_model_config(checkpoint.config["model"], checkpoint.source)
    return cfg


def _count_validation_sizes(cfg: Config, image_count: int) -> Counter[Size]:
    """Return the sizes that the pipeline gives, before the preprocessor pads them."""
    if not cfg.get("val_dataloader"):
        raise UserError("--num-images requires a val_dataloader in the config; pass --shape instead")
    with DefaultScope.overwrite_default_scope("mmdet"):
        dataset = DATASETS.build(cfg.val_dataloader.dataset)
        images = (dataset[index]["inputs"] for index in range(min(image_count, len(dataset))))
        sizes = Counter((image.shape[1], image.shape[2]) for image in images)
    if not sizes:
        raise UserError("--num-images: the validation set has no images")
    return sizes
