"""Keeping the model's numbers of classes and queries consistent with the training set."""

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...compat import Content, get_class_counts
from ...config import fit_queries
from ...datasets import find_drone_datasets
from ...errors import UserError
from ...models import DroneDetector
from ..runner_state import get_classes, get_network, is_training


class DatasetFitHook(Hook):
    """Checks `num_classes`, and applies `queries_from_data` under MMEngine's runner, which builds the model first."""

    def before_run(self, runner: Runner) -> None:
        if is_training(runner):
            _check_class_count(runner)
            if runner.cfg.get("queries_from_data") and not hasattr(runner, "sources"):
                _fit_built_model(runner)

    def after_load_checkpoint(self, runner: Runner, checkpoint: Content) -> None:
        """Keep the checkpoint's number of queries from replacing one that this run fitted or its config fixes."""
        if is_training(runner) or not runner.cfg.get("queries_from_data"):
            getattr(checkpoint.get("state_dict"), "_metadata", {}).get("", {}).pop("num_queries", None)


def _check_class_count(runner: Runner) -> None:
    counts = get_class_counts(runner.cfg.get("model"))
    classes = get_classes(runner.train_dataloader)
    has_drone_dataset = any(find_drone_datasets(runner.train_dataloader.dataset))
    is_stock_run = not has_drone_dataset and not isinstance(get_network(runner), DroneDetector)
    if not is_stock_run and counts and classes and len(classes) not in counts:
        raise UserError(
            f"the model's num_classes is {min(counts)}, but the dataset has {len(classes)}: {', '.join(classes[:8])}. "
            "Set num_classes, or a stock dataset's metainfo.classes"
        )


def _fit_built_model(runner: Runner) -> None:
    """Set the number of queries and the denoising budget. No weight's shape depends on them."""
    config = runner.cfg.model
    datasets = find_drone_datasets(runner.train_dataloader.dataset)
    fit_queries(config, [len(record.labels) for dataset in datasets for record in dataset.records])
    network = get_network(runner)
    network.num_queries = config.num_queries
    if network.with_bbox and (denoising := getattr(network.bbox_head, "denoising", None)) is not None:
        denoising.budget = config.train_cfg.denoising.budget
