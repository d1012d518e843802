"""`predict`: a detector over images, videos, a camera or a stream."""

import time
from collections.abc import Sequence
from contextlib import closing
from itertools import groupby

from ..errors import UserError
from ..inference import CocoIds, Detector, PredictionLoop, PredictionWriter, PredictOptions, PredictSummary
from ..media import Source
from ..utils import Progress, create_work_dir


def predict(detector: Detector, sources: Sequence[Source], options: PredictOptions) -> PredictSummary:
    """Write the results of every source, and return a summary. An unreadable source is reported and skipped."""
    images = [source for source in sources if source.kind == "image"]
    if images and options.optics and options.optics.span and options.fps is None:
        raise UserError("images have no timestamps, so their closing speed needs --fps")
    if options.data is None:
        ids = CocoIds.from_names(images, detector.names)
    else:
        ids = CocoIds.from_dataset(images, detector.names, options.data, options.rename)
    directory = options.out or create_work_dir("predict")
    summary = PredictSummary(str(directory), detector.threshold)
    start_time = time.perf_counter()
    progress = Progress("Predicting", len(sources), "image" if len(images) == len(sources) else "frame")

    def get_sequence_key(source: Source) -> object:
        """Return a key that is equal within one video or, for tracking, within the images of one directory."""
        return source if source.kind != "image" else options.track and source.path.parent

    writer = PredictionWriter(
        directory,
        sources,
        ids,
        draw=options.draw,
        show_labels=options.show_labels,
        overwrite=options.overwrite,
        data=options.data,
    )
    with writer, closing(progress):
        loop = PredictionLoop(detector, options, writer, summary, progress)
        for key, group in groupby(sources, get_sequence_key):
            if options.stop.is_set():
                break
            if isinstance(key, Source):
                loop.process_video(key)
            else:
                loop.process_images(list(group))
    summary.seconds = time.perf_counter() - start_time
    summary.stopped_early = options.stop.is_set() and sources[0].is_file
    return summary
