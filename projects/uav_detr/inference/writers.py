"""The output files of `predict`. They are written as results arrive, so memory does not grow with the input."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..evaluation import CocoResultsWriter
from ..media import DETECTIONS_FILE, DRAWN_DIRECTORY, Frame, Source, encode_image, make_output_names
from ..utils import THREAD_COUNT, OutputManifest, Paths
from .prefetch import BoundedExecutor
from .result import Result

COCO_FILE = "results.json"
JPEG_MAX_SIDE = 65_500
VIDEO_QUEUE_DEPTH = 4


def open_output_manifest(
    directory: Path, owner: str, paths: Sequence[Path], sources: Sequence[Source], overwrite: bool, data: Paths = None
) -> OutputManifest:
    """Return the manifest of `directory`, after checking `paths`. Only `overwrite` replaces earlier outputs."""
    manifest = OutputManifest(directory, owner)
    manifest.check(paths, inputs=[source.path for source in sources if source.is_file], data=data)
    if not overwrite and (existing := next(filter(Path.exists, paths), None)):
        raise UserError(f"{existing} exists; choose another --out, or add --overwrite")
    return manifest


@dataclass(frozen=True)
class CocoIds:
    """The `image_id` of each source and the `category_id` of each class, for the COCO results file."""

    images: Mapping[Source, int | str]
    categories: Sequence[int | str]

    @staticmethod
    def from_names(images: Sequence[Source], classes: Sequence[str]) -> "CocoIds":
        """Return file stems, or relative paths if stems repeat, and class names. `uav-detr score` accepts both."""
        stems = {source: source.path.stem for source in images}
        if len(set(stems.values())) < len(stems):
            stems = {source: name.as_posix() for source, name in make_output_names(images).items()}
        return CocoIds(stems, classes)

    @staticmethod
    def from_dataset(images: Sequence[Source], classes: Sequence[str], data: Path, rename: Sequence[str]) -> "CocoIds":
        """Return the ids of the dataset at `data`. `rename` holds `OLD=NEW` pairs of class names."""
        from ..datasets import parse_renames, read_dataset

        dataset = read_dataset(data, classes=classes, rename=parse_renames(rename))
        ids_by_path = {record.path.resolve(): record.image_id for split in dataset.splits.values() for record in split}
        ids = {}
        for source in images:
            if source.path.resolve() not in ids_by_path:
                raise UserError(f"{source.name}: not an image of {data}, so it has no image id")
            ids[source] = ids_by_path[source.path.resolve()]
        if len(set(ids.values())) < len(ids):
            raise UserError(f"{data}: its splits use the same image ids, so give the images of one split")
        return CocoIds(ids, dataset.category_ids)


class PredictionWriter(ExitStack):
    """Writes `detections.jsonl`, `results.json` for the images, and with `draw` an annotated copy of each source.

    Leaving the `with` block completes the files, also after an error.
    """

    def __init__(
        self,
        directory: Path,
        sources: Sequence[Source],
        ids: CocoIds,
        *,
        draw: bool,
        show_labels: bool,
        overwrite: bool,
        data: Paths = None,
    ) -> None:
        super().__init__()
        self._ids = ids
        self._show_labels = show_labels
        self._drawn_paths = {
            source: directory / DRAWN_DIRECTORY / f"{name}{'.jpg' if source.kind == 'image' else '.mp4'}"
            for source, name in (make_output_names(sources).items() if draw else ())
        }
        lines_path = directory / DETECTIONS_FILE
        coco_path = directory / COCO_FILE
        paths = [lines_path, coco_path, *self._drawn_paths.values()]
        manifest = open_output_manifest(directory, "predict", paths, sources, overwrite, data)
        manifest.remove(coco_path)
        self._is_empty = True
        # A run that read nothing leaves no files that would block the next one.
        self.callback(lambda: manifest.remove([lines_path, coco_path] if self._is_empty else []))
        self.enter_context(manifest.write_files(paths))
        # Line-buffered, so that another program can follow a live source through this file.
        self._lines = self.enter_context(lines_path.open("w", buffering=1, encoding="utf-8"))
        if ids.images:
            self._coco = CocoResultsWriter(self.enter_context(coco_path.open("wb")), ids.categories)
            self.callback(self._coco.finish)
        self._image_executor = self.enter_context(closing(BoundedExecutor(THREAD_COUNT, THREAD_COUNT)))
        self._video_stack = self.enter_context(ExitStack())

    def start_video(self, source: Source, fps: float, is_live: bool) -> None:
        """Complete the previous annotated video, and start that of `source`."""
        self._video_stack.close()
        if source in self._drawn_paths:
            from ..media import VideoWriter

            self._video = self._video_stack.enter_context(closing(VideoWriter(self._drawn_paths[source], fps, is_live)))
            self._video_executor = self._video_stack.enter_context(closing(BoundedExecutor(VIDEO_QUEUE_DEPTH)))

    def write(self, frame: Frame, result: Result) -> None:
        line: dict[str, Any] = {"source": frame.source.name}
        if frame.time is not None:
            line |= {"frame": frame.index, "time": round(frame.time, 6)}
        line |= {"width": frame.image.shape[1], "height": frame.image.shape[0], "detections": result.as_dicts()}
        self._lines.write(json.dumps(line) + "\n")
        self._is_empty = False
        is_drawn = frame.source in self._drawn_paths
        if frame.source.kind == "image":
            self._coco.write(self._ids.images[frame.source], result)
            if is_drawn:
                self._image_executor.submit(self._write_image, frame, result)
        elif is_drawn:
            self._video_executor.submit(self._write_video_frame, frame, result)

    def _write_image(self, frame: Frame, result: Result) -> None:
        image = result.draw(frame.image, show_labels=self._show_labels)
        step = math.ceil(max(image.shape) / JPEG_MAX_SIDE)
        path = self._drawn_paths[frame.source]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_image(image[::step, ::step], ".jpg"))

    def _write_video_frame(self, frame: Frame, result: Result) -> None:
        image = result.draw(frame.image, show_labels=self._show_labels)
        self._video.write(image, frame.time or 0.0, frame.pixel_aspect)
