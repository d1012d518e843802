"""Small YOLO datasets for `write_files`, and a summary of how a dataset was split."""

from uav_detr.datasets.catalog import scan_dataset

YOLO_ROW = "0 0.5 0.5 0.2 0.2\n"


def make_flat_yolo(*stems):
    return {f"{stem}.{suffix}": content for stem in stems for suffix, content in [("jpg", None), ("txt", YOLO_ROW)]}


def make_nested_yolo(*stems, prefix=""):
    images = {f"{prefix}images/{stem}.jpg": None for stem in stems}
    return images | {f"{prefix}labels/{stem}.txt": YOLO_ROW for stem in stems}


def get_stems(root, **options):
    """Return the concatenated file stems of each split."""
    data = scan_dataset(root, **options)
    data.findings.raise_or_warn()
    return {split: "".join(record.path.stem for record in records) for split, records in data.splits.items()}
