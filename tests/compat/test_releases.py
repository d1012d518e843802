"""What users stored with a release still predicts the same boxes and resumes. `releases/write.py` made the archives."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from uav_detr import Detector
from uav_detr.cli import main
from uav_detr.compat.migration import detect_format_version
from uav_detr.engine.checkpoints import read_resumable
from uav_detr.engine.loop import TrainLoop
from uav_detr.structures.targets import Targets

RELEASES = Path(__file__).with_name("releases")
# For each archive: its checkpoint format, its interrupted runs, and the run that is also exported.
ARCHIVES = {"0.1.0": (1, ["plus", "zy", "rtdetr"], "plus"), "0.1.0-format-2": (2, ["plus", "nano", "rtdetr"], "nano")}
RUNS = [(release, run) for release, (_, runs, _) in ARCHIVES.items() for run in runs]
MODELS = [(release, f"{run}/best.pth") for release, run in RUNS] + [
    (release, model)
    for release, (*_, run) in ARCHIVES.items()
    for model in ("plus/last.pth", f"{run}/best.onnx", f"{run}/best.xml")
]


@pytest.fixture
def expected(release, tmp_path, monkeypatch):
    """Unpack a release's files into the current directory."""
    with tarfile.open(RELEASES / f"{release}.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_every_archive_is_tested():
    assert {path.name.removesuffix(".tar.xz") for path in RELEASES.glob("*.tar.xz")} == ARCHIVES.keys()


@pytest.mark.parametrize(("release", "model"), MODELS)
def test_a_stored_model_gives_the_same_boxes(release, model, expected):
    if model.endswith(".pth"):
        assert detect_format_version(torch.load(model, weights_only=True)) == ARCHIVES[release][0]
    detector = Detector(model, threshold=0, device="cpu")
    assert detector.names == ("drone",)
    results = detector(sorted(Path("scenes/val/img").iterdir()))
    for result, rows in zip(results, expected["detections"][model], strict=True):
        rows = np.array(rows)
        assert len(result) == len(rows) > 3
        np.testing.assert_allclose(result.scores, rows[:, 4], rtol=1e-3)
        # Detections with nearly equal scores may swap.
        assert np.abs(result.boxes[:, None] - rows[:, :4]).max(2).min(0).max() < 0.02


def read_raw_weights(run):
    return read_resumable(f"{run}/last.pth").content["hooks"]["ema"]["raw_weights"]


def replay_mosaics(path, monkeypatch):
    """Give the next step the mosaics that the release sampled for it."""
    stored, step = {name: torch.from_numpy(x) for name, x in np.load(path).items()}, TrainLoop.run_iter

    def run_first_step(loop, index, batch):
        monkeypatch.setattr(TrainLoop, "run_iter", step)
        assert batch["inputs"].shape == stored["inputs"].shape
        step(loop, index, batch | {"inputs": stored.pop("inputs"), "data_samples": Targets(**stored)})

    monkeypatch.setattr(TrainLoop, "run_iter", run_first_step)


@pytest.mark.parametrize(("release", "run"), RUNS)
def test_an_interrupted_run_continues_as_it_would_have(release, run, expected, capsys, monkeypatch):
    if run == "plus":
        replay_mosaics(RELEASES / f"{release}-mosaics.npz", monkeypatch)
    before, history = read_raw_weights(run), Path(run, "history.jsonl").read_text()
    command = ["train"] if run in ("zy", "nano") else expected["commands"][run]  # options may be omitted
    assert main([*command, f"--work-dir={run}", "--resume", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == expected["steps"]
    assert Path(run, "history.jsonl").read_text().startswith(history)
    # The optimizer's moments set the direction of the last three steps, and the schedule their length.
    after, finished = read_raw_weights(run), np.load(f"{run}-finished.npz")
    now, then = (
        np.concatenate([(np.asarray(end[key]) - before[key].numpy()).ravel() for key in finished])
        for end in (after, finished)
    )
    assert np.linalg.norm(now) == pytest.approx(np.linalg.norm(then), rel=0.15)
    assert now @ then > 0.8 * np.linalg.norm(now) * np.linalg.norm(then)
