"""The options that `test`, `score`, `compare` and `table` share."""

import argparse
from typing import TYPE_CHECKING

from ._options import add_data_options, add_reader_options, select_arguments

if TYPE_CHECKING:
    from ..api.evaluate.options import ScoringOptions


def add_scoring_options(
    parser: argparse.ArgumentParser,
    *,
    multiple_datasets: bool = False,
    data_required: bool = False,
    split_help: str = "the split to score (default: val); `all` is train and val together",
) -> None:
    """Declare the data and protocol options. Each is None unless given. With `multiple_datasets`, --data is a list."""
    group = parser.add_argument_group("data and scoring")
    add_data_options(group, multiple=multiple_datasets, required=data_required)
    add_argument = group.add_argument
    add_argument("--split", help=split_help)
    add_argument("--protocol", choices=("coco", "aitod", "visdrone", "dota"), help="the scoring rules (default: coco)")
    add_argument(
        "--max-dets",
        type=int,
        metavar="N",
        help="maxDets (default: per image and class, 100 for coco and 1500 for aitod; 500 per image for visdrone; "
        "none on DOTA)",
    )
    add_argument(
        "--size-bins",
        type=float,
        nargs="+",
        metavar="PIXELS",
        help="also give AP between these object sizes, such as 8 16 32; a size is the square root of the area",
    )
    add_argument(
        "--coco-backend", choices=("hotcoco", "pycocotools"), help="the library for coco and aitod (default: hotcoco)"
    )


def add_matching_options(parser: argparse.ArgumentParser, default_threshold: str) -> None:
    """Declare which objects are scored, and what counts as a true positive."""
    group = parser.add_argument_group("classes and matching")
    add_reader_options(group)
    add_argument = group.add_argument
    add_argument("--classes", metavar="A,B", help="score only these; a detection on another object is a false positive")
    add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help=f"for precision, recall and false positives (default: {default_threshold})",
    )
    add_argument(
        "--hit",
        choices=("iou", "centre", "center"),
        metavar="{iou,center}",
        help="the criterion of a true positive for those: IoU 0.5 (default), or a center inside the ground-truth box",
    )


def build_scoring_options(args: argparse.Namespace) -> "ScoringOptions":
    from ..api.evaluate.options import ScoringOptions

    return ScoringOptions.from_arguments(**select_arguments(args, ScoringOptions.from_arguments))
