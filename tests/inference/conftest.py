import json

import av
import cv2
import numpy as np
import pytest

from uav_detr.geometry.resize import ResizeRule
from uav_detr.inference import detector
from uav_detr.inference.runtimes.base import ModelInfo, Runtime


class BlobRuntime(Runtime):
    """Detects color patches: red is a drone and blue is a bird. The score is the color's contrast."""

    name = "blobs"
    device = "cpu"
    precision = "fp32"
    QUERIES = 20

    def __init__(self, rule=None, threshold=0.5):
        self.info = ModelInfo(("drone", "bird"), rule or ResizeRule(64, 64), threshold)
        self.batches = []

    def run(self, images):
        self.batches.append(len(images))
        boxes = np.zeros((len(images), self.QUERIES, 4), np.float32)
        scores = np.zeros((len(images), self.QUERIES, 2), np.float32)
        for row, image in enumerate(images):
            contrast = (image[..., [2, 0]].astype(np.float32) - image[..., 1:2]).clip(0) / 255
            stats = cv2.connectedComponentsWithStats((contrast.max(2) > 0.25).astype(np.uint8))[2]
            for query, (x, y, width, height, _) in enumerate(stats[1 : self.QUERIES + 1]):
                boxes[row, query] = x, y, x + width, y + height
                scores[row, query] = contrast[y : y + height, x : x + width].max((0, 1))
        return boxes, scores


@pytest.fixture
def blob_runtime():
    return BlobRuntime


@pytest.fixture
def draw_patches():
    def draw_patches(height, width, *boxes, color=(0, 0, 255)):
        image = np.zeros((height, width, 3), np.uint8)
        for left, top, right, bottom in np.array(boxes, int).reshape(-1, 4).clip(0):
            image[top:bottom, left:right] = color
        return image

    return draw_patches


@pytest.fixture
def write_clip():
    def write_clip(path, images, rate=10, codec="libx264", rotation=0, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(f"file:{path}", "w", container_options=options) as container:
            stream = container.add_stream(codec, rate)
            encoder = stream.codec_context
            encoder.height, encoder.width = images[0].shape[:2]
            encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            if rotation:
                stream.set_display_rotation(rotation)
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
            container.mux(stream.encode(None))
        return path

    return write_clip


@pytest.fixture
def predict(cli, monkeypatch):
    """`cli` for the `predict` command, with a `BlobRuntime`."""
    monkeypatch.setattr(detector, "open_runtime", lambda *_: BlobRuntime())
    return lambda *args: cli("predict", *args, "--model", "blobs")


@pytest.fixture
def read_detections(tmp_path):
    def read_detections(directory="work_dirs/predict"):
        return [json.loads(line) for line in (tmp_path / directory / "detections.jsonl").read_text().splitlines()]

    return read_detections


@pytest.fixture(scope="session")
def untrained_work_dir(tmp_path_factory):
    """config.py and best.pth of an untrained, narrow FUR-DETR with three classes and a padded input."""
    import torch

    from uav_detr.compat.checkpoint import Checkpoint, write_checkpoint
    from uav_detr.compat.configs import find_fit_transforms, set_class_count
    from uav_detr.config.resolve import load_config
    from uav_detr.models.loading import build_model

    directory = tmp_path_factory.mktemp("work")
    cfg = load_config("fur-detr-demo_scenes")
    set_class_count(cfg.model, 3)
    cfg.model.neck.kernels = [[1, 3], [3], [3]]  # export time is proportional to the number of layers
    for step in find_fit_transforms(cfg.test_dataloader):
        step.update(height=64, width=96, keep_ratio=True)
    cfg.dump(str(directory / "config.py"))
    torch.manual_seed(0)
    model = build_model(cfg.model)
    with torch.no_grad():
        # Without batch norm statistics, all cells would have the same score and an arbitrary order.
        for module in model.modules():
            module.momentum = 0.95
        model.train().pre_transformer(torch.randint(256, (8, 64, 96, 3), dtype=torch.uint8))
    checkpoint = Checkpoint(model.state_dict(), ("drone", "bird", "kite"), cfg.to_dict(), {"threshold": 0.02})
    write_checkpoint(checkpoint, directory / "best.pth")
    return directory
