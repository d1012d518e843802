import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from uav_detr.compat.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from uav_detr.config.resolve import Overrides, load_config
from uav_detr.models.loading import build_model, load_model

SCRIPT = Path(__file__).parents[2] / "tools" / "strip_weights.py"
LARGE = "finder.stages.0.0.bn.running_var"


@pytest.fixture
def strip(tmp_path, monkeypatch):
    options = {"model.num_classes": 3, "model.backbone.name": "test_resnet", "model.in_channels": [32, 48, 192, 96]}
    config = load_config("fur-detr-nano_dut", Overrides(options=options, pretrained=False)).to_dict()
    config["work_dir"] = str(tmp_path)
    config["model"]["backbone"]["pretrained"] = str(tmp_path / "backbone.safetensors")
    config["visualizer"] = {"vis_backends": [{"type": "WandbVisBackend", "init_kwargs": {"entity": "secret"}}]}
    torch.manual_seed(0)
    weights = build_model(config["model"]).state_dict()
    weights[LARGE][0] = 9e4
    write_checkpoint(Checkpoint(weights, ("bird", "UAV", "kite"), config, {"threshold": 0.3}), tmp_path / "in.pth")

    def run_script(*options):
        monkeypatch.setattr(sys, "argv", [SCRIPT.name, str(tmp_path / "in.pth"), str(tmp_path / "out.pth"), *options])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return read_checkpoint(tmp_path / "in.pth"), read_checkpoint(tmp_path / "out.pth")

    return run_script


def test_the_kept_class_scores_as_before(strip, tmp_path):
    before, after = strip("--keep", "UAV", "--threshold", "0.45")
    assert (after.classes, after.threshold) == (("UAV",), 0.45) and str(tmp_path) not in repr(after.config)
    crops = 255 * torch.rand(1, 64, 64, 3)
    priors = torch.tensor([[0.3, 0.3, 0.7, 0.7, 0.9]])
    with torch.no_grad():
        whole, kept = (load_model(checkpoint).refine(crops, priors)[1] for checkpoint in (before, after))
    np.testing.assert_allclose(kept, whole[:, 1:2], rtol=0.01)


def test_no_private_value_is_published(strip, tmp_path):
    strip()
    content = (tmp_path / "out.pth").read_bytes()
    assert b"secret" not in content and tmp_path.name.encode() not in content


def test_only_what_does_not_fit_stays_in_fp32(strip):
    weights = strip()[1].state_dict
    assert [name for name, x in weights.items() if x.dtype == torch.float32] == [LARGE] and weights[LARGE][0] == 9e4


def test_an_unknown_class_is_refused(strip):
    with pytest.raises(SystemExit, match="bird, UAV, kite"):
        strip("--keep", "drone")
