"""Store what a release writes for its users, so that every later version is tested on it.

    python tests/compat/releases/write.py tests/compat/releases/VERSION.tar.xz

Run it in a checkout of that release. The archive holds generated scenes, runs of tiny detectors that a signal stopped
three steps before their end, two exports, and the release's own detections and final weights. A file beside it holds
the batch of mosaics that the "plus" run takes next, because later versions may sample mosaics differently. To keep
the archive small, the interrupted runs' matrices are rounded as the release saves them; all results start from those.
"""

import copy
import json
import lzma
import os
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from uav_detr import Detector, register
from uav_detr.cli import main
from uav_detr.datasets.synthetic.scenes import write_scenes
from uav_detr.engine.loop import TrainLoop

EPOCH_COUNT = 10
STEP_COUNT = 40
INTERRUPTED_STEP = 37
COMMON_OPTIONS = [
    *(f"{stage}_dataloader.dataset.data_root=scenes" for stage in ("train", "val", "test")),
    *("train_cfg.val_interval=3", "visualizer.vis_backends=[]", "model.num_queries=10"),
]
DETR_OPTIONS = [
    *("model.decoder.channels=16", "model.decoder.heads=2", "model.decoder.hidden=16", "model.decoder.num_layers=1"),
    "model.train_cfg.denoising.budget=6",
]
PAPER_OPTIONS = [*DETR_OPTIONS, "optim_wrapper.optimizer.lr=0.002", "ema.ramp_steps=50"]
RESNET_OPTIONS = ["model.backbone.width=2", "model.backbone.depths=[1,1,1,1]"]
RUNS = {
    # Mosaics, Muon and the dense head.
    "plus": [
        *("fur-detr-plus_dut", "model.backbone._delete_=True", "model.backbone.type=ResNetVD", *RESNET_OPTIONS),
        *("model.neck.in_channels=[2,4,8,16]", "model.neck.channels=12", "model.neck.kernels=[[3],[3],[5]]"),
        *("model.neck.depth=1", "model.neck.attention.heads=2", "model.neck.attention.hidden=16"),
        *("model.decoder.in_channels=[12,12,12]", "schedule.warmup_steps=5", *DETR_OPTIONS),
        *("train_dataloader.dataset.mosaic.side=64", "train_dataloader.dataset.mosaic.until=0.95"),
        "train_dataloader.dataset.mosaic.grid=[1,2]",
    ],
    # SecondLook.
    "nano": [
        *("fur-detr-nano_dut", "model.backbone._delete_=True", "model.backbone.type=ResNetVD", *RESNET_OPTIONS),
        *("model.in_channels=[2,4,8,16]", "model.finder.widths=[4,4,8,8,8]", "model.finder.depths=[0,0,0,0,1]"),
        "model.finder.head_width=8",
        *("model.crop_size=32", "model.training_crops=4", "train_dataloader.dataset.mosaic=None"),
    ],
    # The papers' recipe: AdamW at a constant learning rate.
    "rtdetr": [
        *("rtdetr-r18_dut", *RESNET_OPTIONS, "model.neck.depth=1", "model.neck.in_channels=[2,4,8,16]"),
        *("model.neck.channels=8", "model.neck.attention.heads=2", "model.neck.attention.hidden=8"),
        *("model.decoder.in_channels=[8,8,8]", *PAPER_OPTIONS),
    ],
}
EXPORTS = ["nano/best.onnx", "nano/best.xml"]
RUN_ITER = TrainLoop.run_iter
SAVE = torch.save
ARCHIVE = Path(sys.argv[1]).absolute()
MOSAICS = ARCHIVE.with_name(ARCHIVE.name.replace(".tar.xz", "-mosaics.npz"))


def run_iter_and_interrupt(loop, index, batch):
    if loop.iter == INTERRUPTED_STEP and loop.runner.cfg.train_dataloader.dataset.get("mosaic"):
        targets = {name: x.numpy() for name, x in batch["data_samples"]._asdict().items()}
        np.savez_compressed(MOSAICS, inputs=batch["inputs"].numpy(), **targets)
    RUN_ITER(loop, index, batch)
    if loop.iter == INTERRUPTED_STEP:
        os.kill(os.getpid(), signal.SIGTERM)


def round_matrices(content):
    """Round every fp32 matrix and kernel in `content` to 3 mantissa bits, in place, so that it compresses well."""
    if isinstance(content, torch.Tensor):
        if content.dtype == torch.float32 and content.dim() > 1:
            mantissa, exponent = torch.frexp(content)
            content.copy_(torch.ldexp((16 * mantissa).round() / 16, exponent))
    elif isinstance(content, dict | list | tuple):
        for value in content.values() if isinstance(content, dict) else content:
            round_matrices(value)


def save_rounded(content, file):
    content = copy.deepcopy(content)
    round_matrices(content)
    SAVE(content, file)


def train(name):
    """Leave the interrupted run in the directory `name`. Return its command and the finished run's backbone."""
    config, *options = RUNS[name]
    command = ["train", config, f"--epochs={EPOCH_COUNT}", "--batch-size=2", "--img-size=64x96", "--device=cpu"]
    command += ["--precision=fp32", "--cfg-options", *COMMON_OPTIONS, *options]
    with mock.patch("torch.save", save_rounded):
        assert main([*command, f"--work-dir={name}"]) == 128 + signal.SIGTERM
    shutil.copytree(name, "finished")
    assert main([*command, "--work-dir=finished", "--resume"]) == 0
    weights = torch.load("finished/last.pth", weights_only=True)["hooks"]["ema"]["raw_weights"]
    shutil.rmtree("finished")
    for path in Path(name).iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name in ("report.html", "train.log", "last_checkpoint"):  # large, or with local paths
            path.unlink()
    notes = Path(name, "data.json")
    notes.write_text(notes.read_text().replace(f"{Path.cwd()}/", ""))
    return command, {key: x.numpy() for key, x in weights.items() if key.startswith("backbone.") and x.dim() == 4}


def detect(model):
    detector = Detector(model, threshold=0, device="cpu")
    results = detector(sorted(Path("scenes/val/img").iterdir()))
    return [np.column_stack([result.boxes, result.scores]).tolist() for result in results]


def anonymize_entry(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write_archive(archive):
    write_scenes(Path("scenes"), {"train": 8, "val": 2}, 72, 96, (16, 40))
    TrainLoop.run_iter = run_iter_and_interrupt
    commands = {}
    for name in RUNS:
        commands[name], finished = train(name)
        np.savez(f"{name}-finished.npz", **finished)
    for path in EXPORTS:
        assert main(["export", "nano/best.pth", f"--out={path}"]) == 0
    models = [*(f"{name}/best.pth" for name in RUNS), "plus/last.pth", *EXPORTS]
    expected = {"steps": STEP_COUNT, "commands": commands, "detections": {model: detect(model) for model in models}}
    Path("expected.json").write_text(json.dumps(expected))
    local_paths = Path.cwd(), sys.prefix, Path(register.__file__).parents[2]
    for file in filter(Path.is_file, Path().rglob("*")):
        assert not any(os.fsencode(path) in file.read_bytes() for path in local_paths), f"{file} has a local path"
    with tarfile.open(archive, "w:xz", preset=9 | lzma.PRESET_EXTREME) as tar:
        for path in sorted(Path().iterdir()):
            tar.add(path, filter=anonymize_entry)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_archive(ARCHIVE)
