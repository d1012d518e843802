"""The results files that the VisDrone and DOTA toolkits and evaluation servers accept."""

import logging
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ...datasets import CLASSES as VISDRONE_CLASSES
from ...datasets import DROPPED, match_classes
from ...errors import UserError
from ...utils import OutputManifest
from ..box_table import BoxTable, to_xywh
from ..scoring import Evaluation
from .writer import FLOAT_FORMAT

log = logging.getLogger(__name__)


def write_submission(manifest: OutputManifest, evaluation: Evaluation) -> Path | None:
    """Write the protocol's files to `submission-<protocol>-<split>` in the manifest's directory, and return that path.

    Returns None for a protocol that takes the COCO results file and, with a warning, for a dataset that the format
    cannot express.
    """
    conditions = evaluation.scores.conditions
    if conditions.protocol not in FORMATTERS:
        return None
    try:
        if len({record.path.stem for record in evaluation.records}) < len(evaluation.records):
            raise UserError("they identify an image by its file stem, and two images share one")
        texts = dict(FORMATTERS[conditions.protocol](evaluation))
    except UserError as error:
        log.warning("No submission files: %s", error)
        return None
    directory = get_submission_directory(manifest.directory, conditions.protocol, conditions.split)
    paths = [directory / name for name in texts]
    manifest.check(paths)
    manifest.remove(set(manifest.list_files(directory)) - set(paths))
    with manifest.write_files(paths):
        directory.mkdir(exist_ok=True)
        for path, text in zip(paths, texts.values(), strict=True):
            path.write_bytes(text.encode(errors="surrogateescape"))
    log.info("Submission: %s", directory)
    return directory


def get_submission_directory(parent: Path, protocol: str, split: str | None) -> Path:
    return parent / _quote_file_name("-".join(filter(None, ["submission", protocol, split])))


def _format_visdrone(evaluation: Evaluation) -> Iterator[tuple[str, str]]:
    """Yield each file's name and text.

    Rows are sorted by score, because the toolkit truncates without sorting. None is dropped here, because it truncates
    after it has applied the ignored regions.
    """
    labels = match_classes(evaluation.classes, VISDRONE_CLASSES)
    if DROPPED in labels:
        raise UserError(f"VisDrone has no class {evaluation.classes[labels.index(DROPPED)]!r}")
    category_ids = np.array(labels) + 1
    row_format = ",".join([FLOAT_FORMAT] * 5) + ",%d,-1,-1\n"
    for record, detections in zip(evaluation.records, evaluation.detections, strict=True):
        ranked = detections.sort_by_score()
        rows = np.column_stack([to_xywh(ranked.boxes), ranked.scores, category_ids[ranked.labels]])
        yield f"{record.path.stem}.txt", "".join(row_format % tuple(values) for values in rows.tolist())


def _format_dota(evaluation: Evaluation) -> Iterator[tuple[str, str]]:
    """Yield each file's name and text."""
    stems = [record.path.stem for record in evaluation.records]
    if invalid_stems := [stem for stem in stems if stem.split() != [stem]]:
        raise UserError(f"DOTA's rows are split at spaces, and the image name {invalid_stems[0]!r} has one")
    table = BoxTable.from_detections(evaluation.detections).select_top(evaluation.scores.conditions.max_dets)
    row_format = " ".join(["%s", *[FLOAT_FORMAT] * 5]) + "\n"
    for label, name in enumerate(evaluation.classes):
        selected = table.select(table.labels == label)
        values = np.column_stack([selected.scores, selected.boxes]).tolist()
        rows = zip(selected.image_indices.tolist(), values, strict=True)
        yield f"Task2_{_quote_file_name(name)}.txt", "".join(row_format % (stems[index], *row) for index, row in rows)


def _quote_file_name(text: str) -> str:
    """Percent-encode the characters of a class or split name that a path would interpret."""
    return quote(text, safe=" ")


FORMATTERS = {"visdrone": _format_visdrone, "dota": _format_dota}
