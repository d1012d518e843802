from .annotations.class_names import (
    DRONE_SYNONYMS,
    DROPPED,
    SourceClass,
    are_classes_equal,
    assign_category_ids,
    check_class_match,
    find_alerting_labels,
    match_classes,
    normalize_class_name,
    parse_renames,
    remap_labels,
)
from .annotations.index import DatasetIndex
from .annotations.model_labels import MODEL_LABELS_FILE
from .annotations.validation import compute_box_sizes, compute_split_statistics, validate_dataset
from .catalog import read_dataset
from .collate import collate_padded, get_image_paths, pad_targets, stack_images
from .dataset import DroneDataset, find_drone_datasets
from .digest import compute_records_digest
from .discovery.file_index import get_glob_root
from .discovery.path_matching import PathSuffixIndex, split_path
from .disk_cache import get_report_directory
from .findings import (
    OTHERS_CLASS,
    OUTSIDE_IMAGE,
    UNLABELED_DIRECTORY,
    UNLABELED_MEDIA,
    UNLISTED_IMAGE,
    ZERO_AREA,
    Findings,
)
from .labeled_images import LabeledImages, compute_digest, find_label_outputs
from .readers._text import numbers, read_lines
from .readers.visdrone import CLASSES
from .sampler import SeededBatches, SeededDataset, seed_generators
from .sources import ConfigDatasets
from .spec import DatasetSpec
from .splits.holdout import anonymize_holdout
from .splits.scene_split import split_at_random, split_by_scene
from .synthetic.scenes import make_scene, write_scenes
from .tiling import get_default_tiling, get_input_records, is_dota, write_tiles
from .transforms.corruptions import CORRUPTIONS, apply_corruption
from .transforms.hard_examples import find_error_boxes
from .transforms.pipeline import paint_regions

__all__ = [
    "CLASSES",
    "CORRUPTIONS",
    "DRONE_SYNONYMS",
    "DROPPED",
    "MODEL_LABELS_FILE",
    "OTHERS_CLASS",
    "OUTSIDE_IMAGE",
    "UNLABELED_DIRECTORY",
    "UNLABELED_MEDIA",
    "UNLISTED_IMAGE",
    "ZERO_AREA",
    "ConfigDatasets",
    "DatasetIndex",
    "DatasetSpec",
    "DroneDataset",
    "Findings",
    "LabeledImages",
    "PathSuffixIndex",
    "SeededBatches",
    "SeededDataset",
    "SourceClass",
    "anonymize_holdout",
    "apply_corruption",
    "are_classes_equal",
    "assign_category_ids",
    "check_class_match",
    "collate_padded",
    "compute_box_sizes",
    "compute_digest",
    "compute_records_digest",
    "compute_split_statistics",
    "find_alerting_labels",
    "find_drone_datasets",
    "find_error_boxes",
    "find_label_outputs",
    "get_default_tiling",
    "get_glob_root",
    "get_image_paths",
    "get_input_records",
    "get_report_directory",
    "is_dota",
    "make_scene",
    "match_classes",
    "normalize_class_name",
    "numbers",
    "pad_targets",
    "paint_regions",
    "parse_renames",
    "read_dataset",
    "read_lines",
    "remap_labels",
    "seed_generators",
    "split_at_random",
    "split_by_scene",
    "split_path",
    "stack_images",
    "validate_dataset",
    "write_scenes",
    "write_tiles",
]
