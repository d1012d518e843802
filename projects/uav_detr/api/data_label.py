"""`data label`: select frames of unlabeled footage, and write them with a model's detections as pre-annotations."""

import copy
import importlib
import json
import logging
import os
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from ..datasets import MODEL_LABELS_FILE, DatasetIndex, LabeledImages, compute_digest, find_label_outputs, writers
from ..errors import UserError
from ..inference import (
    KIND_FRACTIONS,
    Detector,
    FrameCandidate,
    FrameSelector,
    Result,
    Runtime,
    resolve_threshold,
    tee_lockstep,
)
from ..media import Frame, Source, encode_image, find_sources, make_output_names, read_image_size, read_source_frames
from ..structures import Record
from ..utils import Paths, check_output_directory, make_unique_names, stage_directory, to_path_list, track_progress
from ..weights import DEFAULT_CHECKPOINT

log = logging.getLogger(__name__)
FORMATS = ("cvat", "labelstudio", "coco", "yolo", "voc")
MAX_COUNT = 5_000
MAX_STEM_LENGTH = 80


@dataclass(frozen=True)
class LabelSummary:
    """The result of `label`, and the command's JSON.

    Attributes:
        looked_at: The number of analyzed frames.
        already_labeled: How many of those were skipped.
        kinds: The number of `images` by the reason for their selection.
        failures: A message for each unreadable source.
    """

    out: str
    format: str
    looked_at: int
    already_labeled: int
    images: int
    boxes: int
    kinds: dict[str, int]
    failures: list[str]


def label(
    sources: str | Path | Sequence[str | Path],
    out: str | Path,
    to: str = "cvat",
    *,
    count: int = 100,
    model: str | Path | Runtime | Detector | None = None,
    threshold: float | None = None,
    tile: bool | int = False,
    device: str = "auto",
    frame_step: int | None = None,
    minutes: float | None = None,
    exclude: Paths = None,
    include_labeled: bool = False,
    stop: threading.Event | None = None,
) -> LabelSummary:
    """Write `count` frames of any source that `predict` takes to `out`, a new or empty directory, in the format `to`.

    Frames are skipped if an earlier call wrote them to a directory beside `out` or in the current directory.

    Args:
        model, threshold, tile, device: As for `Detector`. A `Detector` keeps its threshold and tiling by default.
        frame_step: Analyze every Nth frame of a video. The default is three frames a second.
        minutes, stop: End the search, as a camera needs. The best frames so far are written.
        exclude: Further datasets whose images are skipped.
        include_labeled: Do not search for the outputs of earlier calls.
    """
    if to not in FORMATS:
        raise UserError(f"--to must be one of {', '.join(FORMATS)}, got {to}")
    if not 1 <= count <= MAX_COUNT:
        raise UserError(f"--count must be from 1 to {MAX_COUNT:,}, got {count}")
    if frame_step is not None and frame_step < 1:
        raise UserError(f"--frame-step must be >= 1, got {frame_step}")
    out = Path(out)
    specs = [sources] if isinstance(sources, str | Path) else sources
    footage = find_sources(specs)
    directories = [Path(spec).resolve() for spec in specs if Path(spec).is_dir()]
    check_output_directory(out, data=[path for path in directories if not Path.cwd().is_relative_to(path)])
    failures: list[str] = []
    with stage_directory(out) as staged:
        labeled = _load_labeled_images(out, exclude, include_labeled)
        model = DEFAULT_CHECKPOINT if model is None else model
        detector = _build_detector(model, threshold, tile, device)
        selector = FrameSelector(int(count), detector.threshold)
        candidate_directory = Path(mkdtemp(dir=staged.parent))
        with _set_after_timeout(stop or threading.Event(), minutes) as stop_event:
            frames = _iter_frames(footage, frame_step, stop_event, failures)
            _collect_candidates(frames, detector, selector, labeled, candidate_directory)
        selected = selector.select()
        if not selected and selector.labeled_count:
            raise UserError(f"all {selector.frame_count:,} frames are labeled already; see --include-labeled")
        if not selected:
            raise UserError(failures[0] if len(failures) == 1 else "no frame could be read")
        model_name = Path(model).name if isinstance(model, str | os.PathLike) else detector.runtime.name
        _write_dataset(staged, to, selected, candidate_directory, detector, model_name)
    kind_counts = Counter(candidate.kind for candidate in selected)
    return LabelSummary(
        out=str(out),
        format=to,
        looked_at=selector.frame_count,
        already_labeled=selector.labeled_count,
        images=len(selected),
        boxes=sum(len(candidate.detections) for candidate in selected),
        kinds={kind: kind_counts[kind] for kind in KIND_FRACTIONS},
        failures=failures,
    )


def _load_labeled_images(out: Path, exclude: Paths, include_labeled: bool) -> LabeledImages:
    labeled = LabeledImages()
    for directory in () if include_labeled else find_label_outputs([out.absolute().parent, Path.cwd()]):
        log.info("Skipping the frames that are in %s", directory)
        labeled.add_label_output(directory)
    for path in to_path_list(exclude):
        labeled.add_dataset(path)
    return labeled


def _build_detector(
    model: str | Path | Runtime | Detector, threshold: float | None, tile: bool | int, device: str
) -> Detector:
    if not isinstance(model, Detector):
        return Detector(model, threshold=threshold, tile=tile, device=device)
    detector = copy.copy(model) if not tile else Detector(model, tile=tile)
    detector.threshold = resolve_threshold(threshold, model.threshold)
    return detector


@contextmanager
def _set_after_timeout(event: threading.Event, minutes: float | None) -> Iterator[threading.Event]:
    timer = threading.Timer(min(60 * float(minutes or 0), threading.TIMEOUT_MAX), event.set)
    if minutes:
        timer.start()
    try:
        yield event
    finally:
        timer.cancel()


def _iter_frames(
    sources: list[Source], step: int | None, stop: threading.Event, failures: list[str]
) -> Iterator[Frame]:
    """Yield the frames of all sources. An unreadable source is added to `failures`, and the others are still read."""
    for source in sources:
        try:
            for frame in read_source_frames(source, step, stop):
                yield frame
                if stop.is_set():
                    return
        except UserError as error:
            failures.append(str(error))
            if len(sources) > 1:
                log.error("%s", error)


def _collect_candidates(
    frames: Iterator[Frame], detector: Detector, selector: FrameSelector, labeled: LabeledImages, directory: Path
) -> None:
    """Pass every frame to `selector`, and keep its candidates in `directory` as `INDEX.jpg`."""
    leading, trailing = tee_lockstep(frames)
    views = ((frame.image, detector.compute_windows(*frame.image.shape[:2])) for frame in leading)
    results = track_progress(detector.detect_windows(views, selector.min_score), "Selecting frames", unit="frame")
    for detections, frame in zip(results, trailing, strict=True):
        digest = compute_digest(frame.image)
        jpeg = encode_image(frame.image, ".jpg")
        is_labeled = labeled.contains(digest, jpeg, frame.source.path if frame.source.kind == "image" else None)
        if candidate := selector.add(frame, detections, digest, is_labeled):
            (directory / f"{candidate.index}.jpg").write_bytes(jpeg)
        for candidate in selector.prune():
            (directory / f"{candidate.index}.jpg").unlink()


def _write_dataset(
    out: Path, to: str, selected: list[FrameCandidate], candidate_directory: Path, detector: Detector, model_name: str
) -> None:
    writer = importlib.import_module(f".{to}", writers.__name__)
    image_directory = out / writer.IMAGES.format(split="train")
    image_directory.mkdir(parents=True)
    stems = _make_source_stems([candidate.source for candidate in selected])
    names = make_unique_names(
        stems[item.source] + ("" if item.frame_index is None else f"_{item.frame_index:06d}") for item in selected
    )
    records = []
    frames = []
    for candidate, name in zip(selected, names, strict=True):
        path = image_directory / f"{name}.jpg"
        (candidate_directory / f"{candidate.index}.jpg").rename(path)
        detections = candidate.detections
        is_video = candidate.frame_index is not None
        boxes = detections.boxes.astype(np.float64).round(2)
        difficult = np.zeros(len(detections), bool)
        scene = stems[candidate.source] if is_video else ""
        records.append(Record(name, path, *read_image_size(path), boxes, detections.labels, difficult, scene=scene))
        frames.append(
            {
                "image": path.relative_to(out).as_posix(),
                "source": candidate.source.name,
                "frame": candidate.frame_index,
                "time": round(candidate.time, 3) if is_video else None,
                "kind": candidate.kind,
                "digest": candidate.digest,
                "detections": Result(detections.boxes, detections.scores, detections.labels, detector.names).as_dicts(),
            }
        )
    category_ids = tuple(range(1, len(detector.names) + 1))
    writer.write(out, DatasetIndex(out, to, detector.names, category_ids, {"train": records}, {"model": model_name}))
    provenance = {
        "labels": "model-labelled",
        "model": model_name,
        "threshold": detector.threshold,
        "frames": frames,
    }
    (out / MODEL_LABELS_FILE).write_text(json.dumps(provenance, indent=2), encoding="utf-8")


def _make_source_stems(sources: list[Source]) -> dict[Source, str]:
    """Return a unique file stem for each source, of characters that annotation tools accept in uploads."""
    names = make_output_names(list(dict.fromkeys(sources)))
    stems = [
        re.sub(r"[^-\w]+", "_", name.as_posix())[-MAX_STEM_LENGTH:].strip("_") or source.kind
        for source, name in names.items()
    ]
    return dict(zip(names, make_unique_names(stems), strict=True))
