"""`write_heatmaps`: heat maps and sampling points of one or more checkpoints, side by side."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..inference import Explainer, open_output_manifest
from ..media import Source, encode_image, make_output_names, read_image
from ..utils import create_work_dir, track_progress
from ..visualization import PANEL_SIZE, HeatmapColumn, draw_heatmap_grid, draw_panels

log = logging.getLogger(__name__)
# The files that `panels` adds for each image and model.
PANEL_FILES = ("heat.jpg", "points.jpg", "data.npz")
MAX_PANEL_SIZE = 4096


def write_heatmaps(
    explainers: Sequence[Explainer],
    sources: Sequence[Source],
    out: Path | None = None,
    overwrite: bool = False,
    panels: bool = False,
    show_labels: bool = True,
) -> tuple[list[Path], list[str]]:
    """Write one grid for each image and, with `panels`, each model's `PANEL_FILES`.

    Returns the paths written, and an error message for each source that could not be read.
    """
    out = out or create_work_dir("heatmap")
    suffixes = ["heatmap.jpg"]
    if panels:
        suffixes += [f"model{index + 1}-{name}" for index in range(len(explainers)) for name in PANEL_FILES]
    paths_by_source = {
        source: [out / f"{name}-{suffix}" for suffix in suffixes] for source, name in make_output_names(sources).items()
    }
    all_paths = [path for paths in paths_by_source.values() for path in paths]
    manifest = open_output_manifest(out, "heatmap", all_paths, sources, overwrite)
    written = []
    failures = []
    for source in track_progress(sources, "Heat maps"):
        try:
            if source.kind != "image":
                raise UserError(f"{source.name}: heat maps are drawn for images, not for a {source.kind}")
            image = read_image(source.location)
        except UserError as error:
            log.error("%s", error)
            failures.append(str(error))
            continue
        columns = [explain(image) for explain in explainers]
        contents = [encode_image(draw_heatmap_grid(image, columns, show_labels), ".jpg")]
        if panels:
            contents += [content for column in columns for content in _encode_panels(image, column)]
        for path, content in zip(paths_by_source[source], contents, strict=True):
            manifest.write(path, content)
            written.append(path)
    return written, failures


def _encode_panels(image: np.ndarray, column: HeatmapColumn) -> list[bytes]:
    """Return the contents of `PANEL_FILES`."""
    size = int(np.clip(max(image.shape[:2]), PANEL_SIZE, MAX_PANEL_SIZE))
    arrays = io.BytesIO()
    np.savez_compressed(
        arrays, heat=column.heat, points=column.points, weights=column.weights, **vars(column.detections)
    )
    return [*(encode_image(panel, ".jpg") for panel in draw_panels(image, column, size)), arrays.getvalue()]
