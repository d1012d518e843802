"""Suppression of the MMDetection messages that users cannot act on."""

import importlib
import io
import warnings
from contextlib import redirect_stdout


def import_mmdet_quietly() -> None:
    # The OneDL fork reports each missing optional package. We use none of them.
    warnings.filterwarnings("ignore", "faster_coco_eval is not installed", UserWarning, r"mmdet\.")
    with redirect_stdout(io.StringIO()):
        for name in ("mmdet.datasets", "mmdet.models"):
            importlib.import_module(name)

    # Stock detectors call APIs that torch, or mmdet itself, has deprecated.
    warnings.filterwarnings("ignore", r"`torch\.cuda\.amp\.autocast", FutureWarning, r"mmdet\.")
    warnings.filterwarnings("ignore", r"torch\.meshgrid: in an upcoming release", UserWarning)
    warnings.filterwarnings("ignore", r"DeprecationWarning: (pos_bboxes|`num_anchors`) is", UserWarning, r"mmdet\.")
