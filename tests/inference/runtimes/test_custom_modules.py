"""A checkpoint with a custom module, which its config imports."""

import json
import sys

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import MODELS

from uav_detr.api import benchmark
from uav_detr.cli import main
from uav_detr.compat.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from uav_detr.config.resolve import load_config
from uav_detr.errors import UserError
from uav_detr.inference.runtimes.loading import open_runtime

MODULE = """
from mmdet.registry import MODELS
from uav_detr.models.necks.amfpn import AMFPN

@MODELS.register_module()
class CustomNeck(AMFPN):
    pass
"""
CONFIG = """
_base_ = {base!r}
custom_imports = dict(imports=["uav_detr.register", "custom_neck"])
model = dict(neck=dict(type="CustomNeck"))
"""


@pytest.fixture
def unregister(checkpoint, untrained_work_dir, tmp_path, monkeypatch):
    """Writes custom.pth and custom.py to the current directory, and yields a function that unregisters the module."""

    def unregister():
        sys.modules.pop("custom_neck", None)
        MODELS.module_dict.pop("CustomNeck", None)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "custom_neck.py").write_text(MODULE)
    (tmp_path / "custom.py").write_text(CONFIG.format(base=str(untrained_work_dir / "config.py")))
    stored = read_checkpoint(checkpoint)
    stored.config["model"]["neck"]["type"] = "CustomNeck"
    write_checkpoint(stored, tmp_path / "custom.pth")
    yield unregister
    unregister()


def test_it_is_refused_without_its_config_and_runs_with_it(unregister, images, reference):
    with pytest.raises(UserError, match=r"'CustomNeck'.*--config FILE"):
        open_runtime("custom.pth")
    np.testing.assert_allclose(
        open_runtime("custom.pth", "cpu", config="custom.py")(images)[0], reference[0], atol=1e-4
    )


def test_every_command_takes_the_config(unregister, images, small_scenes, exporter, monkeypatch, capsys):
    monkeypatch.setattr(
        "uav_detr.deploy.onnx_export.export_onnx_graph", lambda *_: exporter.get_graph(exporter.info, "grid", False)
    )  # traced already
    monkeypatch.setattr(
        benchmark, "_measure_in_subprocess", lambda *args: unregister() or benchmark._measure_model(*args)
    )
    cv2.imwrite("a.png", images[0])
    commands = {
        "pictures": ["heatmap", "a.png", "--model=custom.pth"],
        "validation": ["export", "custom.pth", f"--data={small_scenes}"],
        "rows": [
            "benchmark",
            "custom.pth",
            "--runtimes=pytorch",
            "--precisions=fp32",
            "--seconds=0.01",
            "--frame-size=64",
        ],
    }
    for key, command in commands.items():
        unregister()
        assert main([*command, "--config=custom.py", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)[key]


def test_the_config_describes_a_checkpoint_that_another_tool_wrote(unregister, checkpoint, images, reference):
    stored = read_checkpoint(checkpoint)
    torch.save({"state_dict": stored.state_dict, "meta": {"dataset_meta": {"classes": stored.classes}}}, "stock.pth")
    with pytest.raises(UserError, match="needs its config file"):
        open_runtime("stock.pth")
    np.testing.assert_allclose(open_runtime("stock.pth", "cpu", config="custom.py")(images)[0], reference[0], atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update(model=[1]), "no model that can be built"),
        (lambda config: config["model"].update(decoder=None), "no model that can be built"),
        (lambda config: config["model"]["backbone"].update(width=-1), "no model that can be built"),
        (lambda config: config.update(test_dataloader={"type": "FitImage"}), "no usable input size"),
        (lambda config: config.update(test_dataloader=None, val_dataloader=None), "no usable input size"),
    ],
)
def test_a_damaged_config_is_a_message_that_names_the_file(change, message, checkpoint, tmp_path):
    stored = read_checkpoint(checkpoint)
    change(stored.config)
    write_checkpoint(stored, tmp_path / "bad.pth")
    with pytest.raises(UserError, match=rf"bad\.pth: .*{message}"):
        open_runtime(tmp_path / "bad.pth")


def test_a_checkpoint_with_too_few_class_names_is_refused(checkpoint, untrained_work_dir, tmp_path):
    config = load_config(untrained_work_dir / "config.py").to_dict()
    write_checkpoint(Checkpoint(read_checkpoint(checkpoint).state_dict, ("drone",), config), tmp_path / "a.pth")
    with pytest.raises(UserError, match="has 3 classes, but it names 1"):
        open_runtime(tmp_path / "a.pth")
