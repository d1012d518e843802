from .classes import ClassMap, remap_detections
from .complexity import UNCOUNTED_OPERATORS, Complexity, count_complexity, count_paper_complexity, make_forward_pass
from .disagreement import BoxKind, ImageComparison, OutcomeBox, compare_evaluations
from .error_analysis import ErrorAnalysis, ErrorExample
from .metric import DroneMetric, get_drone_metrics, get_last_evaluation
from .protocols import PROTOCOLS
from .protocols.precision_recall import COCO_RECALL_POINTS
from .results.category_ids import NUMBERED_FORMATS, Numbering, parse_numbering
from .results.conversion import convert_results
from .results.image_ids import UnknownImageError
from .results.readers import (
    PICKLE_SUFFIXES,
    ResultRows,
    ResultsMetadata,
    convert_yolo_boxes,
    iter_yolo_rows,
    read_result_rows,
)
from .results.submissions import FORMATTERS, get_submission_directory, write_submission
from .results.writer import CocoResultsWriter, encode_ground_truth, write_results
from .scores import HIT_CRITERIA, Metrics, Scores
from .scoring import OPTION_NAMES, Evaluation, check_options, evaluate
from .size_bins import format_size_range
from .tide import compute_ap_loss
from .tta import DEFAULT_SCALES, TestTimeAugmentation
from .tta_model import AugmentedModel

__all__ = [
    "COCO_RECALL_POINTS",
    "DEFAULT_SCALES",
    "FORMATTERS",
    "HIT_CRITERIA",
    "NUMBERED_FORMATS",
    "OPTION_NAMES",
    "PICKLE_SUFFIXES",
    "PROTOCOLS",
    "UNCOUNTED_OPERATORS",
    "AugmentedModel",
    "BoxKind",
    "ClassMap",
    "CocoResultsWriter",
    "Complexity",
    "DroneMetric",
    "ErrorAnalysis",
    "ErrorExample",
    "Evaluation",
    "ImageComparison",
    "Metrics",
    "Numbering",
    "OutcomeBox",
    "ResultRows",
    "ResultsMetadata",
    "Scores",
    "TestTimeAugmentation",
    "UnknownImageError",
    "check_options",
    "compare_evaluations",
    "compute_ap_loss",
    "convert_results",
    "convert_yolo_boxes",
    "count_complexity",
    "count_paper_complexity",
    "encode_ground_truth",
    "evaluate",
    "format_size_range",
    "get_drone_metrics",
    "get_last_evaluation",
    "get_submission_directory",
    "iter_yolo_rows",
    "make_forward_pass",
    "parse_numbering",
    "read_result_rows",
    "remap_detections",
    "write_results",
    "write_submission",
]
