"""YOLO: `images/<split>`, `labels/<split>` and `data.yaml`."""

from pathlib import Path

import numpy as np
import yaml

from ..annotations.index import DatasetIndex
from ._losses import count_lost_regions_and_scenes

IMAGES = "images/{split}"


def write(directory: Path, dataset: DatasetIndex) -> dict[str, int]:
    clipped_count = 0
    for split, records in dataset.splits.items():
        if split in dataset.unlabeled_splits:  # Empty label files would mark its images as backgrounds.
            continue
        label_directory = directory / "labels" / split
        label_directory.mkdir(parents=True)
        for record in records:
            normalized = record.boxes / ([record.width, record.height] * 2)
            boxes = normalized.clip(0, 1)
            clipped_count += int((np.abs(boxes - normalized) > 1e-6).any(1).sum())
            rows = np.column_stack([record.labels, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
            text = "".join("{:.0f} {:.9f} {:.9f} {:.9f} {:.9f}\n".format(*row) for row in rows.tolist())
            (label_directory / f"{record.path.stem}.txt").write_text(text, encoding="utf-8")
    image_directories = {split: IMAGES.format(split=split) for split in dataset.splits}
    content = {**image_directories, "names": dict(enumerate(dataset.classes))}
    (directory / "data.yaml").write_text(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), encoding="utf-8")
    difficult_count = sum(int(record.difficult.sum()) for record in dataset.get_records())
    return count_lost_regions_and_scenes(dataset) | {
        "difficult boxes written as ordinary ones": difficult_count,
        "boxes clipped to their image": clipped_count,
    }
