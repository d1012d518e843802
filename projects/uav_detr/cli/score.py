"""Score the results of any tool, such as Ultralytics, SAHI or MMDetection, against a dataset."""

import argparse
import logging
from pathlib import Path

from ._output import CommandOutput, add_json_option
from ._scoring import add_matching_options, add_scoring_options, build_scoring_options

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("results", type=Path, help="a COCO results file, MMDetection's .pkl, or a directory of YOLO txt files")
    add_scoring_options(parser, multiple_datasets=True, data_required=True)
    add_matching_options(parser, "the one that `test` used, or else the one with the best F1")
    add_argument(
        "--numbering", help="what the category ids are: dataset, from-0, from-1, or names, as in 1=drone,2=bird"
    )
    add_argument("--image-ids", choices=("id", "stem"), help="whether an integer image_id is an id or a file stem")
    add_argument("--img-size", metavar="HxW", help="the detector's input size, to be recorded with the scores")
    add_argument("--out", type=Path, metavar="DIR", help="also write scores, submission files and a report here")
    add_json_option(parser)


def run(args: argparse.Namespace) -> CommandOutput:
    from ..api.report import write_outputs
    from ..api.run_outputs import RunInfo, check_run_outputs, choose_output_directory, write_run_info
    from ..api.score import score_results
    from ..evaluation import parse_numbering

    evaluation = score_results(
        args.results,
        build_scoring_options(args),
        numbering=args.numbering and parse_numbering(args.numbering),
        image_ids=args.image_ids,
        input_size=args.img_size,
    )
    if args.out:
        directory = choose_output_directory("score", args.out)
        check_run_outputs(directory, "score", args.data, [record.path for record in evaluation.records])
        write_run_info(directory, RunInfo("score", str(args.results), data=[str(path) for path in args.data]))
        log.info("Report: %s", write_outputs(directory, evaluation, results=False))
    return CommandOutput(evaluation.scores.as_text(), evaluation.scores.as_dict())
