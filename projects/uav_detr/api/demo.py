"""The demo: generate synthetic scenes, train a small FUR-DETR on them, and score it on a test split."""

import logging
import math
from pathlib import Path

from ..config import load_config
from ..datasets import DatasetSpec, write_scenes
from ..evaluation import Evaluation
from ..inference import open_runtime
from ..utils import check_new_directory, stage_directory
from ..visualization import write_prediction_images
from .evaluate.options import ScoringOptions
from .evaluate.runtime import SplitEvaluator
from .report import write_outputs
from .train import train

log = logging.getLogger(__name__)
CONFIG = "fur-detr-demo_scenes"
SCENES = {"train": 1000, "val": 60, "test": 200}
# The scenes are downscaled to the config's 128 px, as camera frames would be.
IMAGE_SIZE = 256
DRONE_SPANS = (22, 80)
DRAWN_IMAGE_COUNT = 12


def run_demo(directory: Path, minutes: float, device: str | None = None) -> Evaluation:
    """Write `scenes`, `train`, `test` and `pictures` to the new `directory`, and return the test split's evaluation.

    Training ends within `minutes`.
    """
    check_new_directory(directory)
    scenes = directory / "scenes"
    with stage_directory(scenes) as staged:
        write_scenes(staged, SCENES, IMAGE_SIZE, IMAGE_SIZE, DRONE_SPANS)
    result = train(CONFIG, data=scenes, minutes=minutes, device=device, work_dir=directory / "train")
    assert result is not None, "the demo runs in one process"
    _warn_if_truncated(result["steps"], minutes)
    runtime = open_runtime(Path(result["weights"]), device or "auto")
    evaluation = SplitEvaluator.from_options(ScoringOptions("test", DatasetSpec(scenes)), runtime.info).score(runtime)
    write_outputs(directory / "test", evaluation)
    write_prediction_images(directory / "pictures", evaluation, DRAWN_IMAGE_COUNT)
    return evaluation


def _warn_if_truncated(step_count: int, minutes: float) -> None:
    cfg = load_config(CONFIG)
    planned_count = cfg.train_cfg.max_epochs * math.ceil(SCENES["train"] / cfg.train_dataloader.batch_size)
    if step_count < planned_count:
        required_minutes = math.ceil(1.2 * minutes * planned_count / max(step_count, 1))
        log.warning(
            "This machine ran %d of the demo's %d steps in %g minutes, so the scores will be lower than usual. "
            "`uav-detr demo --minutes %d` runs all of them",
            step_count,
            planned_count,
            minutes,
            required_minutes,
        )
