"""Every command that scores a checkpoint uses the validation images that its training held out."""

from types import SimpleNamespace

import pytest
import torch

from uav_detr.api import benchmark, compare, export
from uav_detr.api.evaluate.options import ScoringOptions
from uav_detr.api.evaluate.runtime import SplitEvaluator
from uav_detr.compat.checkpoint import Checkpoint, write_checkpoint
from uav_detr.datasets import DatasetSpec, read_dataset, write_scenes


class SplitWasRead(Exception):
    """Carries the image paths of the split, and stops the command before it runs a model."""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A checkpoint that held out other images than a new read of its dataset does."""
    data = tmp_path / "data"
    write_scenes(data, {"train": 12}, 48, 48, (12, 20))
    records = read_dataset(data).split("train")[:3]
    held_out = {"path": str(data), "by": "scene", "images": [str(record.path) for record in records]}
    config = {"val_dataloader": {"dataset": {"type": "DroneDataset", "held_out": held_out}}}
    write_checkpoint(Checkpoint({"weight": torch.zeros(1)}, ("drone",), config), tmp_path / "best.pth")

    def read_split(options, _info):
        raise SplitWasRead([record.path for record in options.read_split()[1]])

    monkeypatch.setattr(SplitEvaluator, "from_options", read_split)
    return SimpleNamespace(model=tmp_path / "best.pth", data=data, expected=[record.path for record in records])


def test_compare_scores_the_held_out_images(run, monkeypatch):
    monkeypatch.setattr(compare, "open_runtime", lambda *_: SimpleNamespace(info=None))
    with pytest.raises(SplitWasRead) as raised:
        compare.compare_models([run.model, run.model], ScoringOptions.from_arguments(run.data))
    assert raised.value.args[0] == run.expected


def test_export_scores_the_held_out_images(run, monkeypatch):
    monkeypatch.setattr(export, "choose_format", lambda *_: (export.get_export_formats()["onnx"], "fp32"))
    monkeypatch.setattr(export, "Exporter", lambda *_: SimpleNamespace(info=None))
    with pytest.raises(SplitWasRead) as raised:
        export.export(run.model, data=run.data)
    assert raised.value.args[0] == run.expected


def test_benchmark_scores_the_held_out_images(run, monkeypatch):
    def measure(_path, _precision, options):
        SplitEvaluator.from_options(ScoringOptions(options.split, options.dataset), None)

    monkeypatch.setattr(benchmark, "_measure_in_subprocess", measure)
    with pytest.raises(SplitWasRead) as raised:
        benchmark.benchmark(
            [run.model], benchmark.BenchmarkOptions(dataset=DatasetSpec(run.data), runtimes=["pytorch"])
        )
    assert raised.value.args[0] == run.expected
