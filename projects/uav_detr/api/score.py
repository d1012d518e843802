"""Scoring any tool's results against a dataset."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..compat import read_format_1_holdout
from ..datasets import DROPPED, DatasetIndex, match_classes, normalize_class_name
from ..errors import UserError
from ..evaluation import (
    NUMBERED_FORMATS,
    ClassMap,
    Evaluation,
    Numbering,
    ResultRows,
    ResultsMetadata,
    UnknownImageError,
    convert_results,
    evaluate,
    read_result_rows,
)
from .evaluate.options import ScoringOptions
from .run_outputs import RESULTS_FILE, SCORES_FILE, read_json

log = logging.getLogger(__name__)


def score_results(
    results: Path,
    options: ScoringOptions,
    *,
    numbering: Numbering | None = None,
    image_ids: str | None = None,
    input_size: str | None = None,
) -> Evaluation:
    """Score a results file, or a directory of them. `numbering` and `image_ids` are as for `convert_results`."""
    rows = read_result_rows(results)
    metadata = rows.metadata or ResultsMetadata([])
    options = options.replace_dataset(held_out=metadata.held_out or options.dataset.held_out)
    options, results_rename = _split_renames(rows, options)
    options = replace(options, metric_options={"threshold": metadata.threshold, **options.metric_options})
    format_1_classes = _read_format_1_classes(rows)

    def score_split(options: ScoringOptions) -> Evaluation:
        dataset, records = options.read_split(images=False)
        if options.split_name in dataset.unlabeled_splits:
            raise UserError(f"{dataset.name}: split {options.split_name} has no labels to score against")
        has_ids = dataset.format in (*NUMBERED_FORMATS, "dota")
        file_numbering = numbering or (None if has_ids else format_1_classes)
        classes = _build_class_map(rows, dataset, options, file_numbering, results_rename)
        detections = convert_results(
            rows,
            dataset,
            records,
            classes.names,
            numbering=file_numbering,
            image_ids=image_ids,
            rename=results_rename,
            drop_unknown=bool(options.classes),
        )
        return evaluate(
            records,
            detections,
            classes.names,
            scored_classes=classes.scored,
            category_ids=classes.ids,
            split=options.split_name,
            input_size=input_size or metadata.input_size,
            format=dataset.format,
            **options.metric_options,
        )

    # Format 1 numbered the checkpoint's classes where a dataset has no ids, and held out other images.
    paths = options.dataset.paths
    format_1_options = options.replace_dataset(held_out=read_format_1_holdout(paths[0].resolve(), results.parent))
    try:
        evaluation = score_split(format_1_options if format_1_classes else options)
    except UnknownImageError as error:
        if rows.metadata or format_1_classes or len(paths) > 1:
            raise
        try:
            evaluation = score_split(format_1_options)
        except UserError:
            raise error from None
        log.warning("%s: scored on the validation split as version 0.1.0 made it, whose images it names", results)
    if not rows.metadata:
        _warn_on_undetected_classes(results, evaluation)
    return evaluation


def _split_renames(rows: ResultRows, options: ScoringOptions) -> tuple[ScoringOptions, dict[str, str]]:
    """Return the options with the dataset's renames, and the renames of classes that only the results have."""
    rename = options.dataset.rename or {}
    result_names = [*rows.list_class_names(), *(rows.metadata.classes if rows.metadata else ())]
    candidates = [name for name in rename if match_classes([name], result_names) != [DROPPED]]
    if not candidates:
        return options, {}
    dataset_names = options.replace_dataset(rename=None).dataset.read([options.split_name], images=False).classes
    results_rename = {name: rename[name] for name in candidates if match_classes([name], dataset_names) == [DROPPED]}
    dataset_rename = {old: new for old, new in rename.items() if old not in results_rename}
    return options.replace_dataset(rename=dataset_rename), results_rename


def _build_class_map(
    rows: ResultRows,
    dataset: DatasetIndex,
    options: ScoringOptions,
    numbering: Numbering | None,
    results_rename: Mapping[str, str],
) -> ClassMap:
    """Return the class map. Only our files list their detector's classes; other detectors get the dataset's."""
    if rows.metadata:
        names = rows.metadata.classes
    elif dataset.classes and options.classes is None:
        names = []  # so that a class which the dataset lacks is rejected
    elif isinstance(numbering, Mapping):
        names = list(numbering.values())
    else:  # on background images, any detection is a false positive
        names = [] if dataset.classes else rows.list_class_names()
    new_names = {normalize_class_name(old): new for old, new in results_rename.items()}
    names = [new_names.get(normalize_class_name(name), name) for name in names]
    if not rows.metadata:
        names += dataset.classes
    model_classes = list({normalize_class_name(name): name for name in names if name}.values())
    selected_classes = options.classes or (None if rows.metadata else model_classes)
    return ClassMap.build(dataset, model_classes, selected_classes, options.dataset.rename)


def _read_format_1_classes(rows: ResultRows) -> dict[int, str] | None:
    """Return the checkpoint's classes numbered from 1, if the adjacent scores show that the file is in format 1."""
    if rows.metadata or rows.path.name != RESULTS_FILE:
        return None
    with suppress(UserError, LookupError, TypeError):
        scores = read_json(rows.path.with_name(SCORES_FILE))
        if "hit" not in scores and scores["detections"] == len(rows.scores):
            return dict(enumerate(scores["classes"], 1))
    return None


def _warn_on_undetected_classes(results: Path, evaluation: Evaluation) -> None:
    labels = {label for detections in evaluation.detections for label in detections.labels.tolist()}
    detected = [name for label, name in enumerate(evaluation.classes) if label in labels]
    undetected = [name for name, row in evaluation.scores.classes.items() if row["boxes"] and name not in detected]
    if not detected:
        log.warning("%s: has no detection of the scored classes", results)
    elif undetected:
        log.warning(
            "%s: has no detection of %s, which then scores 0. If the detector has only the others, add --classes %s",
            *(results, ", ".join(undetected), ",".join(detected)),
        )
