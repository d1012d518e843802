"""The images that are labeled already, which `data label` does not select again."""

import hashlib
import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..media import read_image
from ..utils import map_in_threads
from .annotations.model_labels import MODEL_LABELS_FILE, read_predicted_frames
from .catalog import scan_dataset

log = logging.getLogger(__name__)


def compute_digest(content: np.ndarray | bytes) -> str:
    """Return the digest of an image's pixels, or of a file's bytes."""
    data = content if isinstance(content, bytes) else np.ascontiguousarray(content).data
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def find_label_outputs(directories: Iterable[Path]) -> list[Path]:
    """Return the output directories of `data label` that are directly inside any of `directories`."""
    return sorted(
        {path.parent for directory in directories for path in directory.resolve().glob(f"*/{MODEL_LABELS_FILE}")}
    )


class LabeledImages:
    """A set of images, identified by their pixels, their files' bytes and their paths."""

    def __init__(self) -> None:
        self._digests: set[str] = set()
        self._paths: set[Path] = set()

    def add_label_output(self, directory: Path) -> None:
        """Add the frames that an earlier `data label` wrote to `directory`, whatever became of their annotations."""
        try:
            frames = read_predicted_frames(directory / MODEL_LABELS_FILE)
        except UserError as error:
            log.warning("The frames of %s may be selected again: %s", directory, error)
            return
        for frame in frames:
            path = directory / frame.image
            self._paths.add(path.resolve())
            if frame.digest:
                self._digests.add(frame.digest)
            elif path.is_file():
                self._digests.add(compute_digest(path.read_bytes()))

    def add_dataset(self, path: Path) -> None:
        """Add the images of the annotated splits of any dataset. Every image is decoded."""
        if (path / MODEL_LABELS_FILE).is_file():
            self.add_label_output(path)
            return
        dataset = scan_dataset(path)
        dataset.findings.raise_or_warn()
        splits = [records for name, records in dataset.splits.items() if name not in dataset.unlabeled_splits]
        files = [record.path for records in splits for record in records]
        for digests in map_in_threads(_compute_file_digests, files, "Reading labeled images"):
            self._digests.update(digests)

    def contains(self, pixel_digest: str, jpeg: bytes, path: Path | None) -> bool:
        """Return whether a frame is in the set. `jpeg` is its encoding by `data label`, and `path` its image file."""
        if pixel_digest in self._digests or (path is not None and path.resolve() in self._paths):
            return True
        return compute_digest(jpeg) in self._digests


def _compute_file_digests(path: Path) -> tuple[str, str]:
    return compute_digest(read_image(path)), compute_digest(path.read_bytes())
