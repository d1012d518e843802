"""`test` and `score` agree on labeled video and on the exports of annotation tools."""

import json
import shutil

import numpy as np
import pytest

from uav_detr.api import evaluate as testing
from uav_detr.api.evaluate.options import ScoringOptions
from uav_detr.api.score import score_results
from uav_detr.geometry.resize import ResizeRule
from uav_detr.inference.runtimes.base import ModelInfo, Runtime
from uav_detr.weights import DEFAULT_CHECKPOINT

from .labeled_video import (
    FRAME_COUNT,
    GT_BOXES,
    HEIGHT,
    LAYOUTS,
    WIDTH,
    encode_frames,
    format_cvat_video,
    format_track_box,
    make_keyframe,
    read_clips,
)


class NoisyOracleRuntime(Runtime):
    """Infer the frame from its brightness, and return its jittered ground truth and one false positive."""

    name, device, precision = "nearly right", "cpu", "fp32"

    def __init__(self, gt_boxes, classes, seed):
        self.gt_boxes = gt_boxes
        self.seed = seed
        self.info = ModelInfo(classes, ResizeRule(HEIGHT, WIDTH), 0.5)

    def run(self, images):
        frames = [round((image.mean() - 20) / 8) for image in images]
        rng = np.random.default_rng([self.seed, *frames])
        boxes = np.array([[*(self.gt_boxes[frame] or GT_BOXES[0]), [60, 30, 90, 60]] for frame in frames])
        return np.float32(boxes + rng.uniform(-1, 1, boxes.shape)), rng.random((len(frames), 2, 1), np.float32)


def make_labeled_images(gt_boxes, label_file, format_labels):
    return {label_file.format(frame): format_labels(frame, boxes) for frame, boxes in gt_boxes.items()} | encode_frames(
        "{}.png", 0
    )


def format_labelme_file(frame, boxes):
    shapes = [{"label": "UAV", "shape_type": "rectangle", "points": [box[:2], box[2:]]} for box in boxes]
    return json.dumps({"shapes": shapes, "imagePath": f"{frame}.png"})


def format_cvat_file(frame, boxes):
    shapes = "".join(format_track_box(frame, box, extra='label="UAV"') for box in boxes)
    return format_cvat_video(f'<image name="{frame}.png">{shapes}</image>', meta="")


def format_studio_file(frame, boxes):
    regions = [make_keyframe(1, box) | {"rectanglelabels": ["UAV"]} for box in boxes]
    return json.dumps([{"image": f"{frame}.png", "annotation_id": 1, "label": regions}])


ALL_LAYOUTS = {
    **{name: LAYOUTS[name] for name in ("matlab", "labelstudio", "mot", "visdrone_vid", "uavdt", "antiuav of 2020")},
    "cvat of video": LAYOUTS["cvat with its video"],
    "cvat of images": lambda gt_boxes: make_labeled_images(gt_boxes, "{}.xml", format_cvat_file),
    "labelme": lambda gt_boxes: make_labeled_images(gt_boxes, "{}.json", format_labelme_file),
    "labelstudio of images": lambda gt_boxes: make_labeled_images(gt_boxes, "{}.json", format_studio_file),
}


@pytest.mark.usefixtures("skip_html_report")
@pytest.mark.parametrize(("seed", "layout"), list(enumerate(sorted([*ALL_LAYOUTS] * 3))))
def test_a_results_file_scores_the_same_under_score(write_files, tmp_path, monkeypatch, layout, seed):
    """Without a split directory, both must hold out the same frames."""
    step, prefix = [(1, ""), (2, "val/"), (2, ""), (1, "val/")][seed % 4]
    corners = np.random.default_rng(seed).integers(0, 25, (FRAME_COUNT, 2)).tolist()
    gt_boxes = {frame: [[x, y, x + 20, y + 16]] for frame, (x, y) in enumerate(corners)} | {6: []}
    root = write_files({prefix + name: content for name, content in ALL_LAYOUTS[layout](gt_boxes).items()})
    data = read_clips(root)
    name = data.classes[data.get_records()[0].labels[0]]
    monkeypatch.setattr(testing, "open_runtime", lambda *_: NoisyOracleRuntime(gt_boxes, (name,), seed))
    results = tmp_path / "results.json"
    tested = testing.evaluate(DEFAULT_CHECKPOINT, root, frame_step=step, out=results, work_dir=tmp_path / "run")
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    scored = score_results(results, ScoringOptions.from_arguments(root, frame_step=step)).scores.as_dict()
    assert tested["AP50"] > 0
    assert {key: scored[key] for key in ("AP", "AP50", "AP75")} == pytest.approx(
        {key: tested[key] for key in ("AP", "AP50", "AP75")}
    )
