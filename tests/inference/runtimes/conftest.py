import numpy as np
import pytest
import torch

from uav_detr.compat.checkpoint import read_checkpoint, write_checkpoint
from uav_detr.datasets.spec import DatasetSpec
from uav_detr.inference.exporter import Exporter
from uav_detr.inference.runtimes.loading import get_export_formats, open_runtime


@pytest.fixture(scope="session")
def checkpoint(untrained_work_dir, tmp_path_factory):
    """A checkpoint with no zero layer. Box heads and sampling offsets start at zero, which would hide export errors."""
    stored = read_checkpoint(untrained_work_dir / "best.pth")
    generator = torch.Generator().manual_seed(0)
    for value in stored.state_dict.values():
        if value.dim() > 1 and not value.any():
            value.normal_(0, 0.02, generator=generator)
    write_checkpoint(stored, path := tmp_path_factory.mktemp("trained") / "best.pth")
    return path


@pytest.fixture(scope="session")
def exporter(checkpoint, small_scenes):
    return Exporter(checkpoint, dataset=DatasetSpec(small_scenes), device="cpu")


@pytest.fixture(scope="session")
def exported(exporter, tmp_path_factory):
    """A function that returns the checkpoint's export in a format and precision. Each is written once."""
    directory = tmp_path_factory.mktemp("Zoë's exports")

    def get_export(name, precision="fp32"):
        runtime = get_export_formats()[name]
        path = directory / precision / f"model.v2{runtime.suffix}"
        return path if path.exists() else exporter.write(runtime, precision, path).path

    return get_export


@pytest.fixture(scope="session")
def images():
    return np.random.default_rng(0).integers(0, 256, (5, 64, 96, 3), np.uint8)


@pytest.fixture(scope="session")
def reference(checkpoint, images):
    return open_runtime(checkpoint, "cpu")(images)
