"""Parsing the results files of this and other tools. `conversion` maps their images and classes to a dataset's."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from ...datasets import numbers, read_lines
from ...errors import UserError
from .categorical import Categorical
from .safe_pickle import read_pickle

T = TypeVar("T")
MAX_BYTES = 2 << 30
PICKLE_SUFFIXES = (".pkl", ".pickle")
Key = int | float | str


class ResultsMetadata(msgspec.Struct):
    """What `test` stores in the first entry of its file, so that `score` gives the same metrics without options."""

    classes: list[str]
    threshold: float | None = None
    input_size: Sequence[int] | str | None = None
    held_out: dict[str, Any] | None = None


class _CocoResult(msgspec.Struct, gc=False):
    """Decoding into this type is several times faster than into dicts, and takes less memory."""

    image_id: Key
    category_id: Key
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None  # written by Ultralytics
    category_name: str | None = None  # written by SAHI and by us
    uav_detr: ResultsMetadata | None = None


class _PredInstances(msgspec.Struct):
    """MMDetection's `pred_instances` of one image."""

    bboxes: list[tuple[float, float, float, float]]
    scores: list[float]
    labels: list[int]


class _ImagePredictions(NamedTuple):
    image_id: Key | None
    file_name: str | None
    instances: _PredInstances


@dataclass(frozen=True, eq=False)
class ResultRows:
    """One row per detection, as written in the file. None marks a value that the file omits.

    Attributes:
        images, categories: The id and the name of each row's image, and of its class.
        boxes: (n, 4) xyxy, in pixels or, if `is_normalized`, in fractions of the image size.
        default_numbering: How the tool that writes this format numbers classes.
        format_location: Returns the location of a row for an error message.
    """

    path: Path
    images: Categorical[tuple[Key | None, str | None]]
    categories: Categorical[tuple[Key, str | None]]
    boxes: np.ndarray
    scores: np.ndarray
    default_numbering: str
    format_location: Callable[[int], str]
    is_normalized: bool = False
    metadata: ResultsMetadata | None = None

    def make_error(self, row: int, cause: str) -> UserError:
        return UserError(f"{self.format_location(row)}: {cause}")

    def list_class_names(self) -> list[str]:
        """Return the sorted class names in the file, from `category_name` or a string `category_id`."""
        keys = (name or category_id for category_id, name in self.categories.values)
        return sorted({key for key in keys if isinstance(key, str)})


def read_result_rows(path: Path) -> ResultRows:
    """Read a COCO results file, MMDetection's pickle, or a directory with one file per image."""
    if path.is_dir():
        rows = _read_directory(path)
    elif not path.is_file():
        raise UserError(f"{path}: no such file or directory")
    elif path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path}: a results file may have {MAX_BYTES >> 30} GiB at most; keep fewer detections")
    elif path.suffix.lower() == ".txt":
        raise UserError(f"{path}: a txt file holds the detections of one image; pass the directory of all of them")
    elif path.suffix.lower() in PICKLE_SUFFIXES:
        rows = _read_data_samples(path)
    else:
        rows = _read_coco(path)
    if len(nonfinite_rows := np.flatnonzero(~np.isfinite(rows.boxes.sum(1) + rows.scores))):
        raise rows.make_error(nonfinite_rows[0], "its bbox or score is not finite")
    if len(inverted_rows := np.flatnonzero((rows.boxes[:, 2:] < rows.boxes[:, :2]).any(1))):
        raise rows.make_error(inverted_rows[0], "its bbox has a negative width or height")
    return rows


def _read_coco(path: Path) -> ResultRows:
    hint = "A results file is one list of {image_id, category_id, bbox: [x, y, w, h], score}"
    entries = _decode_json(path, list[_CocoResult], hint)
    boxes = np.fromiter(chain.from_iterable([entry.bbox for entry in entries]), float, 4 * len(entries)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    scores = np.array([entry.score for entry in entries])
    if metadata := next((entry.uav_detr for entry in entries if entry.uav_detr), None):
        # Restore the model's exact values, since its threshold may equal one of these scores.
        boxes = boxes.astype(np.float32)
        scores = scores.astype(np.float32)
    images = Categorical.from_rows(map(attrgetter("image_id", "file_name"), entries))
    return ResultRows(
        path,
        images,
        Categorical.from_rows(map(attrgetter("category_id", "category_name"), entries)),
        boxes,
        scores,
        # Every version of Ultralytics that writes `file_name` counts from 1.
        "from-1" if any(name for _, name in images.values) else "dataset",
        lambda row: f"{path}: entry `$[{row}]`",
        metadata=metadata,
    )


def _read_json_text(path: Path) -> str:
    """Return the file's text. JSON may be UTF-8, UTF-16 or UTF-32."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content))


def _decode_json(path: Path, schema: type[T], hint: str) -> T:
    try:
        text = _read_json_text(path)
        return msgspec.json.decode(text, type=schema, strict=False)
    except msgspec.ValidationError as error:
        if "got `null`" in str(error) and "image_id" in str(error):
            hint += ". SAHI writes image_id only when it is given dataset_json_path"
        raise UserError(f"{path}: {error}. {hint}") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        if not (match := re.search(r"\(byte (\d+)\)", str(error))):
            raise UserError(f"{path}: not a JSON file: {error}") from None
        offset = int(match[1])
        content = text.encode()
        line_number = content.count(b"\n", 0, offset) + 1
        context = content[max(0, offset - 20) : offset + 20].decode(errors="replace")
        raise UserError(f"{path}:{line_number}: {error}, near {context!r}") from None


def _read_directory(directory: Path) -> ResultRows:
    """Read the output of Ultralytics' `save_txt`, or the `preds` of MMDetection's DetInferencer."""

    def list_files(suffix: str) -> list[Path]:
        files = [file for file in directory.rglob("*") if file.suffix.lower() == suffix and file.is_file()]
        return sorted(file for file in files if file.name[0] != "." and file.name != "classes.txt")

    if files := list_files(".txt"):
        return _read_yolo_files(directory, files)
    if files := list_files(".json"):
        hint = "In a directory, each JSON file is one image's {labels, scores, bboxes}; else pass the results file"
        images = [_ImagePredictions(None, str(file), _decode_json(file, _PredInstances, hint)) for file in files]
        return _convert_predictions(directory, images)
    raise UserError(f"{directory}: contains no txt or JSON file of detections")


def _read_yolo_files(directory: Path, files: Sequence[Path]) -> ResultRows:
    lines = [(file, line_number, values) for file in files for line_number, values in iter_yolo_rows(file)]
    table = np.array([values for _, _, values in lines]).reshape(-1, 6)
    names = {file: str(file) for file in files}
    return ResultRows(
        directory,
        Categorical.from_rows((None, names[file]) for file, _, _ in lines),
        Categorical.from_rows((int(values[0]), None) for _, _, values in lines),
        convert_yolo_boxes(table),
        table[:, 5],
        "from-0",
        lambda row: f"{lines[row][0]}:{lines[row][1]}",
        is_normalized=True,
    )


def convert_yolo_boxes(table: np.ndarray) -> np.ndarray:
    """Return the (n, 4) normalized xyxy boxes of (n, 6) rows from `iter_yolo_rows`."""
    centers = table[:, 1:3]
    half_sizes = table[:, 3:5] / 2
    return np.hstack([centers - half_sizes, centers + half_sizes])


def iter_yolo_rows(file: Path) -> Iterator[tuple[int, list[float]]]:
    """Yield each line's number and its class, center, size and confidence. A trailing track id is dropped."""
    for line_number, line in read_lines(file):
        fields = line.split()
        try:
            if len(fields) not in (5, 6, 7):
                raise ValueError(f"expected `class x y width height confidence`, got {line!r:.60}")
            values = numbers(fields)
            if len(values) == 5 or not 0 <= values[5] <= 1:
                raise ValueError("it has no confidence from 0 to 1. Ultralytics writes one with save_conf=True")
            if not values[0].is_integer() or not 0 <= values[0] < 2**31:
                raise ValueError(f"the class must be an integer >= 0, got {fields[0]}")
            if max(values[1:5]) > 2:
                raise ValueError("its center and size must be fractions of the image size, not pixels")
        except ValueError as error:
            raise UserError(f"{file}:{line_number}: {error}") from None
        yield line_number, values[:6]


def _read_data_samples(path: Path) -> ResultRows:
    """Read the output of MMDetection 3's `tools/test.py --out`: one data sample, as a dict, per image."""
    images = []
    try:
        for sample in read_pickle(path):
            instances = {key: sample["pred_instances"][key].tolist() for key in _PredInstances.__struct_fields__}
            image_id = sample["img_id"] if isinstance(sample.get("img_id"), Key) else None
            file_name = sample["img_path"] if isinstance(sample.get("img_path"), str) else None
            images.append(_ImagePredictions(image_id, file_name, msgspec.convert(instances, _PredInstances)))
    except (TypeError, LookupError, AttributeError, msgspec.ValidationError):
        raise UserError(
            f"{path}: not the list of data samples with pred_instances that MMDetection 3 writes with --out. "
            "Version 2's pickles name no images: write JSON there, with --format-only"
        ) from None
    return _convert_predictions(path, images)


def _convert_predictions(path: Path, images: Sequence[_ImagePredictions]) -> ResultRows:
    for image_id, file_name, instances in images:
        if not len(instances.bboxes) == len(instances.scores) == len(instances.labels):
            raise UserError(f"{path}: {file_name or image_id} has unequal numbers of bboxes, scores and labels")
    keys = Categorical.from_rows((image.image_id, image.file_name) for image in images for _ in image.instances.scores)
    return ResultRows(
        path,
        keys,
        Categorical.from_rows((label, None) for image in images for label in image.instances.labels),
        np.array([box for image in images for box in image.instances.bboxes], np.float64).reshape(-1, 4),
        np.array([score for image in images for score in image.instances.scores], np.float64),
        "from-0",
        lambda row: f"{path}: image {keys[row][1] or keys[row][0]!r}",
    )
