"""Hard example mining for mosaics."""

import math
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.runner import Runner
from torch import nn

from ...datasets import DroneDataset, find_drone_datasets, find_error_boxes
from ...structures import Detections
from ..runner_state import get_device, get_network
from .base import StatefulHook

INTERVAL_STEPS = 100
# The pixels that are searched for errors, as a fraction of those that are trained on.
SEARCHED_FRACTION = 0.6


class HardExampleHook(StatefulHook):
    """Runs the model on random whole training images, and gives its errors to each mosaic that has a `hard` fraction.

    A mosaic shows little background, so without this a model rarely sees the lamps and treetops that it mistakes for
    objects. All ranks search the same images.
    """

    name = "hard_examples"

    def __init__(self) -> None:
        self._datasets: list[DroneDataset] = []
        self._resumed_rows: list[torch.Tensor] = []

    def state_dict(self) -> dict[str, Any]:
        return {"rows": [dataset.mosaic.hard_examples.rows.clone() for dataset in self._datasets if dataset.mosaic]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._resumed_rows = state["rows"]

    def before_train(self, runner: Runner) -> None:
        datasets = find_drone_datasets(runner.train_dataloader.dataset)
        self._datasets = [dataset for dataset in datasets if dataset.mosaic and dataset.mosaic.hard_probability]
        for dataset, rows in zip(self._datasets, self._resumed_rows, strict=False):
            assert dataset.mosaic is not None
            dataset.mosaic.hard_examples.rows.copy_(rows)

    def after_train_iter(self, runner: Runner, *_: object, **__: object) -> None:
        datasets = [dataset for dataset in self._datasets if dataset.mosaic_enabled]
        if (runner.iter + 1) % INTERVAL_STEPS or not datasets:
            return
        network = get_network(runner).eval()
        rng = np.random.default_rng([runner.seed, runner.iter])
        batch_size = runner.train_dataloader.batch_sampler.batch_size
        # A GPU needs batches, and a CPU is fastest with single images.
        chunk_size = batch_size if get_device(runner).type == "cuda" else 1
        for dataset in datasets:
            assert dataset.mosaic is not None
            image_count = SEARCHED_FRACTION * INTERVAL_STEPS * batch_size * dataset.mosaic.pixel_fraction
            indices = rng.permutation(len(dataset))[: math.ceil(image_count / len(datasets))].tolist()
            for start in range(0, len(indices), chunk_size):
                with torch.no_grad(), runner.optim_wrapper.optim_context(runner.model):
                    _add_errors(network, dataset, indices[start : start + chunk_size])
        network.train()
        # Batches that workers have prefetched would make the run depend on timing.
        runner.train_loop.refetch = True


def _add_errors(network: nn.Module, dataset: DroneDataset, indices: list[int]) -> None:
    assert dataset.fit is not None and dataset.mosaic is not None
    rule = dataset.fit.rule
    shape = rule.height, rule.width
    metainfo = {"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)}
    images = [torch.tensor(dataset.get_resized_image(index)).permute(2, 0, 1) for index in indices]
    batch = {"inputs": images, "data_samples": [DetDataSample(metainfo=metainfo) for _ in indices]}
    for index, sample in zip(indices, network.test_step(batch), strict=True):  # type: ignore[operator]
        record = dataset.records[index]
        instances = sample.pred_instances.cpu()
        boxes = rule.restore_boxes(instances.bboxes.float().numpy(), record.height, record.width)
        detections = Detections(boxes, instances.scores.float().numpy(), instances.labels.numpy())
        dataset.mosaic.hard_examples.add(index, find_error_boxes(detections, record))
