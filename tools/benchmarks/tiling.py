"""Time tiled detection of a generated 4K frame beside SAHI, with the same weights and tiles, and require 2x its speed.

The peer is SAHI as its users run an MMDetection checkpoint. The other rows show where the difference comes from: SAHI
around our runtime leaves only its slicing and merging. Every row is timed from a decoded frame to boxes, in turns.
The target is met by the fastest of our rows that computes in fp32, as the peer does.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from sahi import AutoDetectionModel, DetectionModel, ObjectPrediction
from sahi.predict import get_sliced_prediction
from sahi.slicing import get_slice_bboxes

import uav_detr.register  # noqa: F401
from uav_detr import Detector
from uav_detr.compat.checkpoint import read_checkpoint
from uav_detr.datasets.synthetic.scenes import make_scene
from uav_detr.geometry.resize import PAD_VALUE
from uav_detr.geometry.tiling import box_area, intersect_boxes

HEIGHT = 2160
WIDTH = 3840
MIN_SPEEDUP = 2
PEER = "SAHI, its MMDetection wrapper, fp32"


class SahiAdapter(DetectionModel):
    """Our runtime as a SAHI model."""

    def set_model(self, model: Detector, **_: Any) -> None:
        self.model = model

    def perform_inference(self, image: np.ndarray) -> None:
        self._original_predictions = self.model(image[..., ::-1].copy())

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: Any, full_shape_list: Any
    ) -> None:
        geometry = {
            "shift_amount": np.ravel(shift_amount_list).tolist(),
            "full_shape": np.ravel(full_shape_list).tolist(),
        }
        rows = self._original_predictions.as_dicts()
        self._object_prediction_list_per_image = [
            [ObjectPrediction(row["box"], row["label"], row["name"], score=row["score"], **geometry) for row in rows]
        ]


def open_mmdet_wrapper(path: Path, detector: Detector) -> DetectionModel:
    """Return SAHI's wrapper. It requires mmdet's `Resize`, so the resize rule is restated with stock transforms."""
    rule = detector.resize
    pipeline = [
        {"type": "LoadImageFromFile"},
        {"type": "Resize", "scale": (rule.width, rule.height), "keep_ratio": rule.keep_ratio},
        {"type": "Pad", "size": (rule.width, rule.height), "pad_val": {"img": (PAD_VALUE,) * 3}},
        {"type": "PackDetInputs", "meta_keys": ("ori_shape", "img_shape", "scale_factor")},
    ]
    loader = {"dataset": {"type": "CocoDataset", "pipeline": pipeline}}
    parts = {"model": read_checkpoint(path).config["model"], "test_dataloader": loader, "train_dataloader": loader}
    with tempfile.TemporaryDirectory() as directory:
        config = f"{directory}/config.py"
        Config(parts | {"default_scope": "mmdet", "visualizer": {"type": "DetLocalVisualizer"}}).dump(config)
        return AutoDetectionModel.from_pretrained(
            "mmdet",
            str(path),
            config_path=config,
            device=detector.runtime.device,
            confidence_threshold=detector.threshold,
        )


def make_sliced_runner(model: DetectionModel, detector: Detector, rgb: np.ndarray) -> Callable[[], np.ndarray]:
    tiling = detector.tiling
    tiles = {"slice_height": tiling.height, "slice_width": tiling.width}
    # SAHI rounds the overlap down to pixels; half a pixel more makes its tiles ours.
    tiles["overlap_height_ratio"] = (round(tiling.overlap * tiling.height) + 0.5) / tiling.height
    tiles["overlap_width_ratio"] = (round(tiling.overlap * tiling.width) + 0.5) / tiling.width
    if get_slice_bboxes(HEIGHT, WIDTH, **tiles) != tiling.compute_tiles(HEIGHT, WIDTH).tolist():
        sys.exit("SAHI's tiles are not ours")

    def run() -> np.ndarray:
        predictions = get_sliced_prediction(rgb, model, verbose=0, **tiles).object_prediction_list
        return np.reshape([each.bbox.to_xyxy() for each in predictions], (-1, 4))

    return run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="trained on generated scenes, if the boxes are to mean anything")
    parser.add_argument("exports", type=Path, nargs="*", help="exports of that checkpoint, as further rows")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precisions", nargs="+", default=["fp32", "bf16"])
    args = parser.parse_args()

    frame, ground_truth = make_scene(np.random.default_rng(0), HEIGHT, WIDTH, (12, 50), max_drones=40)
    rgb = frame[..., ::-1].copy()
    paths = [args.checkpoint, *args.exports]
    opened = [Detector(path, tile=True, precision=precision) for path in paths for precision in args.precisions]
    detectors = {f"ours, {each.runtime.name}, {each.runtime.precision}": each for each in opened}
    ours = opened[0]
    adapter = SahiAdapter(model=Detector(ours.runtime), confidence_threshold=ours.threshold, device="cpu")
    peers = {
        PEER: open_mmdet_wrapper(args.checkpoint, ours),
        f"SAHI around ours, pytorch, {ours.runtime.precision}": adapter,
    }
    rows = {name: make_sliced_runner(model, ours, rgb) for name, model in peers.items()}
    rows |= {name: lambda detector=detector: detector(frame).boxes for name, detector in detectors.items()}

    corner = np.s_[: ours.tiling.height, : 2 * ours.tiling.width]
    for model in peers.values():
        model.perform_inference(rgb[corner])
    for detector in detectors.values():
        detector([frame[corner]] * detector.batch_size)
    seconds = {name: [] for name in rows}
    boxes = {}
    for _ in range(args.rounds):
        for name, run in rows.items():
            start = time.perf_counter()
            boxes[name] = run()
            seconds[name].append(time.perf_counter() - start)

    print(f"{len(ours.compute_windows(HEIGHT, WIDTH))} windows of {ours.tiling.height}x{ours.tiling.width}")
    median = {name: statistics.median(times) for name, times in seconds.items()}
    for name, predictions in boxes.items():
        intersections = box_area(intersect_boxes(ground_truth[:, None], predictions))
        true_positive_count = (
            (intersections >= 0.5 * (box_area(ground_truth)[:, None] + box_area(predictions) - intersections))
            .any(1)
            .sum()
        )
        print(
            f"{name:40} {median[name]:6.2f} s {median[PEER] / median[name]:5.2f}x   "
            f"{len(predictions)} boxes, {true_positive_count} of {len(ground_truth)} drones"
        )
    fast = [name for name in detectors if name.endswith("fp32") and median[PEER] >= MIN_SPEEDUP * median[name]]
    return int(not fast)


if __name__ == "__main__":
    sys.exit(main())
