import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from uav_detr import Detector
from uav_detr.api.evaluate import evaluate
from uav_detr.compat.checkpoint import read_checkpoint
from uav_detr.geometry.resize import ResizeRule

pytestmark = pytest.mark.usefixtures("skip_html_report")

SCRIPT = Path(__file__).with_name("two_ranks.py")
TOOLS = Path(__file__).parents[2] / "tools"
DECODER = {"channels": 32, "num_layers": 1, "heads": 2, "hidden": 32}
NARROW = {
    "fur-detr": {
        "data_preprocessor": {"type": "DetDataPreprocessor", "mean": [120] * 3, "std": [60] * 3, "bgr_to_rgb": True},
        "backbone": {"width": 16, "depth": 1},
        "neck": {"in_channels": [16, 32, 64, 128], "channels": 32, "depth": 1, "attention": {"heads": 4, "hidden": 32}},
        "decoder": DECODER | {"in_channels": [32] * 3},
    },
    "zy-detr": {
        "backbone": {"widths": [4, 8, 12, 12], "depths": [1] * 4},
        "neck": {"in_channels": [4, 8, 12, 12], "channels": 8, "context_channels": 8, "hidden": 8},
        "decoder": DECODER | {"in_channels": [8] * 4},
    },
}


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def launch(*command):
    environment = os.environ | {"PYTHON": sys.executable, "PORT": find_free_port()}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SCRIPT.parent), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_stock_based_config(name, model, coco_scenes, directory):
    """Write the config of a narrow detector of ours, on MMDetection's dataset, schedule and runtime."""
    bases = ["datasets/coco_detection.py", "schedules/schedule_1x.py", "default_runtime.py"]
    load, boxes, pack = ({"type": kind} for kind in ("LoadImageFromFile", "LoadAnnotations", "PackDetInputs"))
    scales = {"type": "RandomChoiceResize", "scales": [(50, 70), (80, 110)], "keep_ratio": True}
    flip, resize = {"type": "RandomFlip", "prob": 0.5}, {"type": "Resize", "scale": (110, 80), "keep_ratio": True}
    workers = {"num_workers": 0, "persistent_workers": False}
    settings = {
        "_base_": [f"uav_detr::_base_/models/{name}.py", *(f"mmdet::_base_/{base}" for base in bases)],
        "model": model | {"num_queries": 20, "train_cfg": {"denoising": {"budget": 10}}},
        "train_dataloader": workers
        | {"dataset": coco_scenes["train"] | {"pipeline": [load, boxes, scales, flip, pack]}},
    }
    for stage in ("val", "test"):
        settings[f"{stage}_dataloader"] = workers | {"dataset": coco_scenes["val"] | {"pipeline": [load, resize, pack]}}
        settings[f"{stage}_evaluator"] = {"ann_file": coco_scenes["val"]["ann_file"]}
    (directory / f"{name}.py").write_text("\n".join(f"{key} = {value!r}" for key, value in settings.items()))


@pytest.fixture(scope="module")
def two_ranks(small_scenes, coco_scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("two_ranks")
    for name, model in NARROW.items():
        write_stock_based_config(name, model, coco_scenes, out)
    slurm = os.environ | {"SLURM_NTASKS": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": find_free_port()}
    ranks = [
        subprocess.Popen(
            [sys.executable, SCRIPT, small_scenes, out], env=slurm | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return out


@pytest.mark.parametrize("name", NARROW)
def test_our_detectors_train_and_test_on_mmdetections_bases_on_one_rank_and_two(name, two_ranks):
    config = two_ranks / f"{name}.py"
    one, two = (
        runpy.run_path(str(SCRIPT))["train_and_test"](config, "none"),
        json.loads(config.with_suffix(".json").read_text()),
    )
    assert (one[0]["steps"], two[0]["steps"]) == (5, 3)
    for trained, tested in (one, two):
        assert tested == {key: value for key, value in trained.items() if key.startswith("coco/")} and tested
        # AP may be 0 after one epoch, so compare the detections too.
        validated, detected = (Path(trained["work_dir"], f"{stage}.bbox.json").read_text() for stage in ("val", "test"))
        assert validated == detected and len({row["score"] for row in json.loads(detected)}) > 20
        assert all(x.isfinite().all() for x in read_checkpoint(trained["weights"]).state_dict.values())
    assert Detector(one[0]["weights"]).resize == ResizeRule(96, 128, keep_ratio=True)


def test_two_ranks_give_the_gradients_of_one_at_twice_the_batch(two_ranks, small_scenes):
    runpy.run_path(str(SCRIPT))["train_for_gradients"](small_scenes, two_ranks, 4, "none")
    two, one = (torch.load(two_ranks / name) for name in ("slurm.pt", "none.pt"))
    assert max(gradient.abs().max() for gradient in one.values()) > 0.1
    torch.testing.assert_close(two, one, atol=1e-4, rtol=1e-3)


def test_a_rank_without_objects_or_with_a_bad_step_keeps_equal_parameters(two_ranks):
    (start, first, skipped, ranks), (_, second, skipped_too, _) = (
        torch.load(two_ranks / f"rank{rank}.pt") for rank in (0, 1)
    )
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert skipped == skipped_too == 1 and ranks == "2"
    assert not torch.equal(start["backbone.stem.enter.conv.weight"], first["backbone.stem.enter.conv.weight"])


def test_the_scripts_train_and_score_an_odd_number_of_images_as_one_process_does(tiny_config, small_scenes, tmp_path):
    config = tmp_path / "config.py"
    config.write_text(tiny_config.read_text() + "custom_imports = {'imports': ['tiny_detector']}")
    best = tmp_path / "run" / "best.pth"
    shared = "--device=cpu", f"--data={small_scenes}", "--img-size=64", "--json"
    small = "--epochs=30", "--batch-size=2", "--cfg-options", "train_cfg.val_interval=100"
    trained = json.loads(launch(TOOLS / "dist_train.sh", config, 2, *shared, f"--work-dir={best.parent}", *small))
    two = json.loads(launch(TOOLS / "dist_test.sh", config, best, 2, *shared, f"--work-dir={tmp_path / 'two'}"))
    one = evaluate(best, device="cpu", work_dir=tmp_path / "one", cfg_options={"test_cfg.fp16": False})
    assert trained["steps"] == 30 * 3 and one["images"] == two["images"] == 7 and one["AP50"] > 0
    for key in ("AP", "AP50", "AP75", "AR100"):
        assert two[key] == pytest.approx(one[key], abs=1e-9) == trained[key]
