"""Cutting annotated images into tiles, and deciding which datasets are tiled."""

import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..geometry import PixelSize, box_area, compute_tile_windows, extend_border_sides, intersect_boxes
from ..media import encode_image, read_image
from ..structures import Record
from ..utils import atomic_write, map_in_threads
from .annotations.class_names import normalize_class_name
from .annotations.index import DatasetIndex
from .disk_cache import compute_files_digest, get_cache_directory
from .readers import dota

MIN_VISIBLE_FRACTION = 0.25
# Images with more pixels are decoded one at a time, since eight threads could otherwise hold 10 GB.
MAX_CONCURRENT_PIXELS = 50_000_000
# The ZY-DETR paper gives no tile size. These values are standard for DOTA.
DOTA_TILING = {"size": 1024, "overlap": 200}
DOTA_CLASSES = {normalize_class_name(name) for name in (*dota.CLASSES, *dota.V2_CLASSES)}


def is_dota(format: str | None, classes: Sequence[str], records: Sequence[Record]) -> bool:
    """Return whether a dataset has DOTA's format or, by its class and file names, is DOTA in another format."""
    if format and "dota" in format.split("+"):
        return True
    if not classes or not {normalize_class_name(name) for name in classes} <= DOTA_CLASSES:
        return False
    # A dataset of only planes and helicopters may as well be taken from the ground.
    return len(classes) > 2 or all(re.match(r"P\d{4}", record.path.name) for record in records)


def get_default_tiling(dataset: DatasetIndex, records: Sequence[Record]) -> dict[str, Any] | None:
    """Return the meaning of `tile="auto"`: DOTA is tiled, and no other dataset."""
    return DOTA_TILING if is_dota(dataset.format, dataset.classes, records) else None


def get_input_records(dataset: DatasetIndex, split: str, tile: Mapping[str, Any] | str | None = "auto") -> list[Record]:
    """Return the records that the network sees for `split`: its images, or their tiles.

    `tile` has `size` and `overlap` in pixels, and optionally `whole_frame` to keep each tiled image as well.
    "auto" stands for `get_default_tiling`, and None disables tiling.
    """
    records = dataset.require_split(split)
    if isinstance(tile, str):
        tile = get_default_tiling(dataset, records)
    if not tile:
        return records
    tiles = load_cached_tiles(records, tile["size"], tile["overlap"])
    if tile.get("whole_frame"):
        tiles += [record for record in records if np.greater((record.height, record.width), tile["size"]).any()]
    return tiles


def load_cached_tiles(records: Sequence[Record], size: PixelSize, overlap: PixelSize) -> list[Record]:
    """Return the result of `write_tiles` in the cache directory."""
    return write_tiles(records, size, overlap, get_cache_directory("tiles"))


def write_tiles(records: Sequence[Record], size: PixelSize, overlap: PixelSize, directory: Path) -> list[Record]:
    """Return the tiles of every record in row-major order, empty ones included, each with `source` and `offset`.

    Missing tile images are written under `directory`. An image that fits into one tile is used as it is.
    """
    large_image_lock = threading.Lock()
    size_name = "x".join(map(str, np.ravel(size)))

    def write_record_tiles(record: Record) -> list[Record]:
        tiles = tile_record(record, size, overlap, directory / compute_files_digest([record.path]) / size_name)
        if missing := [tile for tile in tiles if not tile.path.exists()]:
            with large_image_lock if record.width * record.height > MAX_CONCURRENT_PIXELS else nullcontext():
                image = read_image(record.path)
                for tile in missing:
                    x, y = tile.offset
                    with atomic_write(tile.path, shared=True) as file:
                        file.write(encode_image(image[y : y + tile.height, x : x + tile.width], tile.path.suffix))
        return tiles

    return [tile for tiles in map_in_threads(write_record_tiles, records, "Cutting tiles") for tile in tiles]


def tile_record(record: Record, size: PixelSize, overlap: PixelSize, directory: Path) -> list[Record]:
    """Return a record for each tile of `record`, with an image path in `directory`. Nothing is written.

    Boxes are clipped at tile seams, but not at the image border. A fragment with less than a quarter of its box's area
    becomes an ignored region if another tile contains it and more, so every part of a box is an object in some tile.
    """
    windows = compute_tile_windows(record.height, record.width, size, overlap)
    clip_windows = extend_border_sides(windows, record.height, record.width)
    tiles = []
    for window, clip_window in zip(windows, clip_windows, strict=True):
        x, y, right, bottom = window.tolist()
        visible = np.flatnonzero(box_area(intersect_boxes(record.boxes, window)) > 0)
        boxes = record.boxes[visible]
        fragments = intersect_boxes(boxes, clip_window)
        is_sliver = box_area(fragments) < MIN_VISIBLE_FRACTION * box_area(boxes)
        is_sliver[is_sliver] = _has_larger_fragment(boxes[is_sliver], fragments[is_sliver], clip_windows)
        regions = intersect_boxes(record.ignored, window)
        suffix = f"__{x}_{y}"
        tile = replace(
            record,
            image_id=f"{record.image_id}{suffix}",
            path=record.path if len(windows) == 1 else directory / f"{record.path.stem}{suffix}.png",
            width=right - x,
            height=bottom - y,
            boxes=fragments[~is_sliver] - [x, y, x, y],
            labels=record.labels[visible[~is_sliver]],
            difficult=record.difficult[visible[~is_sliver]],
            ignored=np.concatenate([regions[box_area(regions) > 0], fragments[is_sliver]]) - [x, y, x, y],
            source=record,
            offset=(x, y),
        )
        tiles.append(tile)
    return tiles


def _has_larger_fragment(boxes: np.ndarray, fragments: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return an (n,) mask: whether one of `windows` cuts from `boxes[i]` a strict superset of `fragments[i]`."""
    other_fragments = intersect_boxes(boxes[:, None], windows)
    fragments = fragments[:, None]
    contains = (intersect_boxes(other_fragments, fragments) == fragments).all(2)
    return (contains & (box_area(other_fragments) > box_area(fragments))).any(1)
