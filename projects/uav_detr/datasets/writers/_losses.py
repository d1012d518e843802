"""Count the information that a format cannot store."""

from ..annotations.index import DatasetIndex
from ..discovery.split_names import infer_scene


def count_lost_regions_and_scenes(dataset: DatasetIndex) -> dict[str, int]:
    """Return the counts, by description, of what neither YOLO nor VOC stores."""
    records = dataset.get_records()
    return {
        "ignored regions left out": sum(len(record.ignored) for record in records),
        "images whose scene their new name does not tell": sum(
            bool(record.scene) and record.scene != infer_scene((), record.path.stem) for record in records
        ),
    }
