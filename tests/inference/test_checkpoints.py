"""A real network behind `Detector`, MMDetection's inferencer and the heat maps."""

import json

import cv2
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import uav_detr.register  # noqa: F401
from uav_detr import Detector
from uav_detr.cli import main
from uav_detr.errors import UserError
from uav_detr.inference.explainer import Explainer
from uav_detr.structures.detections import Detections
from uav_detr.visualization.heatmaps import PANEL_SIZE, HeatmapColumn, draw_heatmap_grid


@pytest.fixture(scope="module")
def image():
    return np.random.default_rng(0).integers(0, 256, (100, 192, 3), np.uint8)


@pytest.fixture(scope="module")
def detector(untrained_work_dir):
    return Detector(untrained_work_dir / "best.pth", precision="fp32")


def assert_same_detections(ours, prediction):
    """Compare in any order, because near ties may swap, also across the top-k boundary."""
    a = np.column_stack([ours.boxes, 1000 * ours.scores, ours.labels])
    b = np.column_stack([prediction["bboxes"], 1000 * np.array(prediction["scores"]), prediction["labels"]])
    distances = np.abs(a[:, None] - b).max(2)
    assert a.shape == b.shape and (distances[linear_sum_assignment(distances > 0.05)] > 0.05).sum() <= 2


@pytest.mark.parametrize("palette", ["none", "random"])
def test_mmdets_inferencer_agrees(untrained_work_dir, detector, image, tmp_path, palette):
    from mmdet.apis import DetInferencer  # only after uav_detr.register

    files = str(untrained_work_dir / "config.py"), str(untrained_work_dir / "best.pth")
    inferencer = DetInferencer(*files, device="cpu", palette=palette, show_progress=False)
    cv2.imwrite(str(tmp_path / "a.png"), image)
    (ours,) = detector.for_scoring([image])
    for given in (image, str(tmp_path / "a.png")):
        assert_same_detections(ours, inferencer(given, out_dir=str(tmp_path / "out"))["predictions"][0])
    assert inferencer.model.dataset_meta["classes"] == detector.names == ("drone", "bird", "kite")
    assert (tmp_path / "out/vis/a.png").exists() and detector.threshold == 0.02


@pytest.mark.parametrize(("layer", "method"), [("neck", "gradcam"), ("backbone", "activation")])
def test_a_heat_map_explains_the_detectors_boxes(untrained_work_dir, detector, image, layer, method):
    best = Detector(detector.runtime, threshold=0)(image).select(slice(3))
    column = Explainer(untrained_work_dir / "best.pth", layer, method, float(best.scores[-1]) - 1e-6, "cpu")(image)
    np.testing.assert_allclose(column.detections.boxes[:3], best.boxes, atol=0.05)
    assert column.heat.shape == (50, 96) and 0 <= column.heat.min() < column.heat.max() <= 1
    np.testing.assert_allclose(column.weights.sum(1), 1, rtol=1e-5)
    # Before training, points lie evenly around the middle of their box, and no layer moves the box.
    centers = column.points[:3].mean(1)
    assert ((best.boxes[:, :2] < centers) & (centers < best.boxes[:, 2:])).all()


@pytest.mark.parametrize(("layer", "message"), [("neck.nothing", r"It has neck\."), ("decoder", "no feature map")])
def test_a_layer_without_a_map_is_refused(untrained_work_dir, image, layer, message):
    with pytest.raises(UserError, match=message):
        Explainer(untrained_work_dir / "best.pth", layer, "gradcam", None, "cpu")(image)


def test_heat_is_drawn_where_it_is(draw_patches):
    heat = np.zeros((10, 20), np.float32)
    detections = Detections(np.array([[5.0, 5, 9, 9]]), np.ones(1), np.zeros(1, int))
    heat[6:9, 14:17] = 1
    column = HeatmapColumn("m", ["drone"], detections, heat, np.full((1, 4, 2), 7.0), np.full((1, 4), 0.25))
    panel = draw_heatmap_grid(draw_patches(100, 200), [column])[:520].astype(int)
    rows, columns = np.nonzero((panel[..., 2] > 60) & (panel[..., :2].sum(2) == 0))
    assert abs(columns.mean() - 15.5 / 20 * PANEL_SIZE) < 5 and 0 < rows.mean() - 7.5 / 20 * PANEL_SIZE < 35


def test_the_heatmap_command(untrained_work_dir, image, tmp_path, capsys):
    cv2.imwrite(str(tmp_path / "a.png"), image)
    (tmp_path / "broken.jpg").write_text("not an image")
    model = str(untrained_work_dir / "best.pth")
    command = ["heatmap", str(tmp_path), "--model", model, model, "--out", str(tmp_path / ".out"), "--json"]
    assert main(command) == 1
    summary = json.loads(capsys.readouterr().out)
    assert "broken.jpg" in summary["failures"][0]
    grid = cv2.imread(summary["pictures"][0])
    assert grid.shape[1] // PANEL_SIZE == 2
    assert main(command) == 1 and "--overwrite" in capsys.readouterr().err


def test_panels_and_arrays_are_written_and_replace_only_earlier_outputs(untrained_work_dir, image, run_cli):
    cv2.imwrite("a.png", image)
    command = "heatmap", "a.png", "--model", untrained_work_dir / "best.pth", "--panels", "--out=out", "--overwrite"
    _, heat, points, arrays = run_cli(*command)["pictures"]
    assert cv2.imread(heat).shape == cv2.imread(points).shape == (500, PANEL_SIZE, 3)
    column = Explainer(untrained_work_dir / "best.pth", "neck", "gradcam", None, "auto")(image)
    with np.load(arrays) as stored:
        np.testing.assert_allclose(stored["heat"], column.heat, atol=1e-3)
        assert stored["points"].shape == (*stored["weights"].shape, 2) and len(stored["boxes"]) == len(
            column.detections
        )
    assert run_cli(*command)["pictures"][-1] == arrays
    np.savez(arrays, mine=np.ones(1))
    assert "was not written by this command" in run_cli(*command)
