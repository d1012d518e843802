"""The switch from mosaics to whole frames."""

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...datasets import DroneDataset, find_drone_datasets
from ..runner_state import get_progress


@HOOKS.register_module()
class MosaicHook(Hook):
    """Enables the `mosaic` of each DroneDataset for the first fraction `mosaic.until` of the run."""

    def __init__(self) -> None:
        self._datasets: list[DroneDataset] = []

    def before_train(self, runner: Runner) -> None:
        self._datasets = list(find_drone_datasets(runner.train_dataloader.dataset))
        self._update_datasets(runner, runner.iter)

    def after_train_iter(self, runner: Runner, *_: object, **__: object) -> None:
        self._update_datasets(runner, runner.iter + 1)

    def _update_datasets(self, runner: Runner, step_count: int) -> None:
        for dataset in self._datasets:
            if (mosaic := dataset.mosaic) is None:
                continue
            is_enabled = get_progress(runner, step_count) < mosaic.until
            if dataset.mosaic_enabled != is_enabled:
                dataset.mosaic_enabled = is_enabled
                runner.train_loop.pixel_fraction = mosaic.pixel_fraction if is_enabled else 1.0
                runner.train_loop.refetch = True
