"""Lazy iteration over a detector's results for images, videos, directories, cameras and streams."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np

from ..errors import UserError
from ..media import Frame, ImageLike, Source, SourceSpec, find_sources, read_source_frames, to_bgr
from .prefetch import tee_lockstep
from .result import Result

Streamable = SourceSpec | ImageLike | Iterable[SourceSpec | ImageLike]
# Takes BGR images, and whether they are live, in which case none may wait for a later one.
Detect = Callable[[Iterable[np.ndarray], bool], Iterator[Result]]


def stream_results(source: Streamable, detect: Detect, keep_images: bool = False) -> Generator[Result, None, None]:
    """Yield a result for each image or frame. A read error is raised after the results of all earlier frames."""
    items = _resolve_items(source)
    first_item = next(items, None)
    if first_item is None:
        return
    is_live = isinstance(first_item, Source) and not first_item.is_file
    errors: list[UserError] = []
    with closing(_iter_frames(chain([first_item], items), errors)) as frames:
        leading, trailing = tee_lockstep(frames)
        for result, frame in zip(detect(map(_get_image, leading), is_live), trailing, strict=True):
            if isinstance(frame, Frame):
                result = replace(result, source=frame.source.name, frame=frame.index, time=frame.time)
            yield replace(result, image=_get_image(frame)) if keep_images else result
    if errors:
        raise errors[0]


def _get_image(frame: Frame | np.ndarray) -> np.ndarray:
    return frame.image if isinstance(frame, Frame) else frame


def _resolve_items(source: Streamable) -> Iterator[Source | np.ndarray]:
    is_single_item = isinstance(source, str) or (isinstance(source, np.ndarray) and source.ndim != 4)
    for item in source if isinstance(source, Iterable) and not is_single_item else [source]:
        if isinstance(item, str | os.PathLike | int):
            yield from find_sources([item])
        else:
            yield to_bgr(item)


def _iter_frames(
    items: Iterable[Source | np.ndarray], errors: list[UserError]
) -> Generator[Frame | np.ndarray, None, None]:
    """Yield frames until a read error, which goes to `errors`: raising it would drop the frames of a partial batch."""
    try:
        for item in items:
            yield from read_source_frames(item) if isinstance(item, Source) else [item]
    except UserError as error:
        errors.append(error)
