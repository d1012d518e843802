"""`data browse`: draw annotated images before and after a config's training augmentation."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..compat import find_sections, iter_dataset_chains
from ..config import load_config
from ..datasets import DatasetSpec, DroneDataset, get_glob_root, get_report_directory
from ..errors import UserError
from ..geometry import scale_image
from ..media import encode_image, read_image
from ..utils import OutputManifest, track_progress
from ..visualization import draw_boxes

PANEL_HEIGHT_RANGE = (640, 1080)
MAX_PANEL_WIDTH = 2560
PANEL_GAP = 8
MIX_TRANSFORMS = ("Mosaic", "CachedMosaic", "MixUp", "CachedMixUp")
# Mosaics sample their crops from at least this many images.
MIN_MOSAIC_SOURCES = 64


def browse_dataset(
    spec: DatasetSpec, config: str, split: str | None, count: int, seed: int, out: Path | None, show_labels: bool = True
) -> list[Path]:
    """Draw `count` random images, each as annotated and after `config`'s training pipeline. Return the files' paths.

    If the config trains on mosaics, a third panel shows one that is built around the image.
    """
    if count < 1 or seed < 0:
        raise UserError(f"--count must be >= 1 and --seed >= 0, got {count} and {seed}")
    index = spec.scan()
    index.findings.raise_or_warn()
    split = split or next(iter(index.splits))
    records = index.require_split(split)
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(records))
    selected = [records[position] for position in sorted(order[:count])]
    root = get_glob_root(spec.path)
    manifest = OutputManifest(out or get_report_directory(root, "browse"), "data browse")
    paths = [manifest.directory / f"{rank:03d}_{record.path.stem}.jpg" for rank, record in enumerate(selected, 1)]
    manifest.check(paths, data=root, images=[record.path for record in index.get_records()])

    # The first dataset, followed by its wrappers.
    sections = next(iter_dataset_chains(load_config(config).train_dataloader))[::-1]
    section = sections[0]
    pipeline = [transform for item in sections for transform in item.get("pipeline", ())]
    mosaic = section.get("mosaic")
    pool = list(selected)
    if mosaic is not None or find_sections(pipeline, *MIX_TRANSFORMS):
        pool += [records[position] for position in order[count:MIN_MOSAIC_SOURCES]]
    dataset = DroneDataset(replace(index, splits={split: pool}), split, pipeline, section.get("tile"), mosaic)

    # A tiled image is represented by its tile with the most objects.
    by_box_count = sorted(enumerate(dataset.records), key=lambda item: len(item[1].boxes))
    sample_indices = {record.source or record: position for position, record in by_box_count}
    draw_panel = partial(_draw_panel, names=(*index.classes, "(ignored)"), show_labels=show_labels)
    for path, record in zip(paths, track_progress(selected, "Drawing"), strict=True):
        image = _draw_sample(dataset, sample_indices[record], rng, draw_panel)
        manifest.write(path, encode_image(image, ".jpg"))
    return paths


def _draw_sample(
    dataset: DroneDataset, index: int, rng: np.random.Generator, draw_panel: Callable[..., np.ndarray]
) -> np.ndarray:
    """Return the panels of one sample, side by side."""
    record = dataset.records[index]
    max_height = max(1, MAX_PANEL_WIDTH * record.height // record.width)
    height = min(int(np.clip(record.height, *PANEL_HEIGHT_RANGE)), max_height)
    boxes = np.concatenate([record.boxes, record.ignored])
    labels = np.concatenate([record.labels, np.full(len(record.ignored), len(dataset.metainfo["classes"]))])
    panels = [draw_panel(read_image(record.path), boxes, labels, height)]
    for as_mosaic in [False] if dataset.mosaic is None else [False, True]:
        dataset.mosaic_enabled = as_mosaic
        sample = dataset[index, int(rng.integers(2**32))]
        instances = sample["data_samples"].gt_instances
        image = np.ascontiguousarray(sample["inputs"].permute(1, 2, 0).numpy().clip(0, 255), np.uint8)
        panels.append(np.full((height, PANEL_GAP, 3), 255, np.uint8))
        panels.append(draw_panel(image, instances.bboxes.numpy(), instances.labels.numpy(), height))
    return np.hstack(panels)


def _draw_panel(
    image: np.ndarray, boxes: np.ndarray, labels: np.ndarray, height: int, names: tuple[str, ...], show_labels: bool
) -> np.ndarray:
    """Return `image` resized to `height`, with the boxes drawn afterward so that lines and text stay sharp."""
    scale = height / len(image)
    return draw_boxes(scale_image(image, scale), boxes * scale, labels, names, show_labels=show_labels)
