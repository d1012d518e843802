"""Testing a checkpoint through MMEngine's runner: with any config, its metrics and hooks, on one or more ranks."""

import copy
import logging
import tempfile
from math import isfinite
from numbers import Real
from pathlib import Path
from typing import Any

from mmdet.evaluation import DumpDetResults
from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict
from mmengine.dataset import BaseDataset
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from ...compat import (
    Checkpoint,
    find_drone_sections,
    find_fit_transforms,
    find_leaf_datasets,
    find_metrics,
    get_held_out,
    get_resize_rule,
    get_type_name,
)
from ...config import CONFIG_DIRECTORY, Overrides, read_config, sanitize_config, sanitize_model_config
from ...engine import build_runner, create_shared_work_dir, get_network, init_process_group
from ...errors import UserError
from ...evaluation import DEFAULT_SCALES, AugmentedModel, DroneMetric, Evaluation, get_drone_metrics
from ...inference import resolve_threshold
from ...models import DroneDetector, read_weights
from ...utils import to_path_list
from .options import ScoringOptions, get_test_dataset, open_results_manifest

log = logging.getLogger(__name__)
TRAINING_SECTIONS = ("train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler")
VALIDATION_SECTIONS = ("val_dataloader", "val_cfg", "val_evaluator")
# The weights are already averaged, and early stopping needs a training loop.
TRAINING_HOOKS = ("EMAHook", "EarlyStoppingHook")
# With these keys, a stored metric would write files to a path that the checkpoint chooses.
METRIC_OUTPUT_KEYS = ("outfile_prefix", "format_only")
# The test-time augmentation that MMDetection's tools/test.py applies to a config without `tta_model`.
FLIP_MODEL = {"type": "DetTTAModel", "tta_cfg": {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100}}
FLIP_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "flip", "flip_direction", "record")
FLIP_TRANSFORMS = [
    [{"type": "RandomFlip", "prob": 1.0}, {"type": "RandomFlip", "prob": 0.0}],
    [{"type": "PackDetInputs", "meta_keys": FLIP_KEYS}],
]


class RunnerTest:
    """A test through the runner. `cfg` may be changed until `load`, which loads the model and the annotations once.

    Attributes:
        data_paths: The datasets' roots.
        protected_paths: Those that outputs must stay out of.
        image_paths: Set by `load`.
        pickle_path: Where to write the data samples that MMDetection's analysis scripts read, if anywhere.
    """

    pickle_path: Path | None = None

    def __init__(self, model: Path, config: str | Path | None, overrides: Overrides, options: ScoringOptions) -> None:
        self._model_path = model
        self.cfg = build_test_config(model, config, overrides)
        if options.split is not None:
            self._get_drone_dataset("--split")["split"] = options.split
        if options.tile:
            self._get_drone_dataset("--tile")["tile"] = options.get_tiling(get_resize_rule(self.cfg))
        self._options = options.fill_defaults(self.cfg)
        self._tta_model = self._configure_mmdet_tta() if options.tta else None
        dataset = find_leaf_datasets(self.cfg.test_dataloader)[0]
        self.data_paths = to_path_list(dataset.get("data_root") or None)
        # A stock dataset's `data_root` may be any ancestor of its files, so only its image directories are protected.
        self.protected_paths = self.data_paths if get_type_name(dataset) == "DroneDataset" else []
        self.held_out = dataset.get("held_out")

    def enable_corruptions(self) -> None:
        # The image cache would keep the clean images, and persistent workers their first corruption.
        self._get_drone_dataset("--corruptions")["cache_bytes"] = 0
        self.cfg.test_dataloader["persistent_workers"] = False

    def enable_display(self, wait_time: float) -> None:
        """Apply MMDetection's `--show`, which displays each image in a window."""
        hook = self.cfg.default_hooks.get("visualization") or {"type": "DetVisualizationHook"}
        self.cfg.default_hooks["visualization"] = {**hook, "draw": True, "show": True, "wait_time": wait_time}

    def load(self, work_dir: Path | None, stored_threshold: float | None) -> Path:
        """Build the runner and load the weights. Return the work directory, which is new if `work_dir` is None."""
        self._runner = build_test_runner(self.cfg, self._model_path, work_dir)
        self._runner.load_or_resume()
        self._dataset = self._runner.test_dataloader.dataset
        self.image_paths = _list_image_paths(self._dataset)
        self._prepare_model()

        evaluator = self._runner.test_evaluator
        if not get_drone_metrics(evaluator):  # it provides the command's metrics and the report
            evaluator.metrics.append(DroneMetric(prefix="uav-detr", collect_device="gpu"))
            evaluator.metrics[-1].dataset_meta = evaluator.dataset_meta
        self._metric = get_drone_metrics(evaluator)[0]
        self._metric.set_dataset(self._dataset)
        self._metric.classes = self._options.classes
        self._metric.options |= self._options.metric_options
        self._metric.options["threshold"] = resolve_threshold(self._metric.options["threshold"], stored_threshold)
        return Path(self._runner.work_dir)

    def run(self, corruption: str | None = None) -> tuple[Evaluation | None, dict[str, float]]:
        """Return the evaluation, which only rank 0 gets, and the values of the config's other metrics."""
        if corruption is not None:
            self._dataset.corruption = corruption
            # The files that metrics write must remain those of the clean images.
            self._runner.test_evaluator.metrics = [self._metric]
            self._metric.outfile_prefix = None
        values = self._test_and_dump(self.pickle_path) if self.pickle_path and not corruption else self._runner.test()
        evaluation = self._metric.last_evaluation
        if evaluation is None:
            return None, {}
        prefix = f"{self._metric.prefix}/" if self._metric.prefix else ""
        size_keys = [f"AP_{name}" for name in evaluation.scores.by_size.get("AP", ())]
        reported_keys = {prefix + key for key in (*evaluation.scores.summary, *size_keys)}
        return evaluation, {
            key: float(value)
            for key, value in values.items()
            if isinstance(value, Real) and isfinite(value) and key not in reported_keys
        }

    def _configure_mmdet_tta(self) -> dict[str, Any] | None:
        """Set up MMDetection's test-time augmentation and return its `tta_model`, or return None if ours applies."""
        assert self._options.tta is not None
        dataset = find_leaf_datasets(self.cfg.test_dataloader)[0]
        is_drone_dataset = get_type_name(get_test_dataset(self.cfg)) == "DroneDataset"
        if "tta_pipeline" not in self.cfg and is_drone_dataset and find_fit_transforms(dataset):
            return None
        if tuple(self._options.tta.scales) != DEFAULT_SCALES:
            raise UserError(
                "--tta-scales requires a DroneDataset with FitImage; set this config's tta_pipeline instead"
            )
        if "tta_pipeline" not in self.cfg and get_type_name(dataset["pipeline"][-1]) != "PackDetInputs":
            raise UserError("--tta requires tta_pipeline in the config, or a test pipeline that ends in PackDetInputs")
        flip_pipeline = [*dataset["pipeline"][:-1], {"type": "TestTimeAug", "transforms": FLIP_TRANSFORMS}]
        dataset["pipeline"] = self.cfg.get("tta_pipeline", flip_pipeline)
        return self.cfg.get("tta_model", FLIP_MODEL)

    def _prepare_model(self) -> None:
        runner = self._runner
        detector = get_network(runner)
        if isinstance(detector, DroneDetector) and self._options.max_detections:
            detector.test_cfg = {"max_per_img": self._options.max_detections, **detector.test_cfg}
        if self._tta_model is not None:
            runner.model = MODELS.build(ConfigDict(copy.deepcopy(self._tta_model), module=runner.model))
        elif self._options.tta is not None:
            runner.model = AugmentedModel(detector, self._dataset, get_resize_rule(self.cfg), self._options.tta)

    def _test_and_dump(self, path: Path) -> dict[str, Any]:
        metrics = self._runner.test_evaluator.metrics
        with tempfile.TemporaryDirectory() as directory:
            temporary_path = Path(directory, "results.pkl")
            metrics.append(DumpDetResults(str(temporary_path), collect_device="gpu"))
            values = self._runner.test()
            metrics.pop()
            if is_main_process():
                with open_results_manifest(path).open(path) as file:
                    file.write(temporary_path.read_bytes())
        return values

    def _get_drone_dataset(self, option: str) -> dict[str, Any]:
        dataset = get_test_dataset(self.cfg)
        if get_type_name(dataset) != "DroneDataset":
            raise UserError(f"{option} needs --data, as this config's test set is a {get_type_name(dataset)}")
        return dataset


def build_test_config(
    model: str | Path, config: str | Path | None = None, overrides: Overrides | None = None
) -> Config:
    """Return the config for testing the checkpoint `model`, without the training and validation sections.

    With a `config`, the data and the input size are its own, as in MMDetection. Without one, they are the checkpoint's.
    The classes, a query count derived from the data, and a held-out validation split are always the checkpoint's.
    """
    checkpoint = read_weights(model)
    cfg = _restore_test_config(checkpoint) if config is None else read_config(config)
    cfg.update(dict.fromkeys(TRAINING_SECTIONS + VALIDATION_SECTIONS))
    cfg.custom_hooks = [hook for hook in cfg.get("custom_hooks") or () if get_type_name(hook) not in TRAINING_HOOKS]
    hooks = cfg.get("default_hooks") or {}
    cfg.default_hooks = {name: hook for name, hook in hooks.items() if get_type_name(hook) not in TRAINING_HOOKS}
    if not cfg.get("test_dataloader"):
        raise UserError(f"{config or checkpoint.source}: its config has no test_dataloader")
    if cfg.get("queries_from_data") and "num_queries" in checkpoint.config.get("model", {}):
        cfg.model.num_queries = checkpoint.config["model"]["num_queries"]
    (overrides or Overrides()).apply(cfg)
    if config is not None and (overrides is None or overrides.img_size is None):
        _warn_on_input_size_change(cfg, checkpoint)
    for dataset in find_drone_sections(cfg.test_dataloader):
        cfg.classes = checkpoint.classes or cfg.get("classes")
        # It is matched by image name, so it is valid for any dataset.
        dataset["held_out"] = dataset.get("held_out") or get_held_out(checkpoint.config)
    return cfg


def build_test_runner(cfg: Config, model: str | Path, work_dir: Path | None = None) -> Runner:
    """Return a runner whose `test()` loads `model` strictly and scores it. `work_dir` defaults to a new directory."""
    init_process_group(cfg)
    cfg.update(work_dir=str(work_dir or create_shared_work_dir("test")), load_from=str(model), resume=False)
    runner = build_runner(cfg)
    runner.prints_scores = False
    return runner


def _restore_test_config(checkpoint: Checkpoint) -> Config:
    """Return only the stored sections that testing needs. The others could name any hook and write to any path."""
    stored = checkpoint.config
    if "model" not in stored:
        raise UserError(f"{checkpoint.source}: not written by uav-detr, so give its config too: test CONFIG MODEL")
    metrics = [
        {key: value for key, value in metric.items() if key not in METRIC_OUTPUT_KEYS}
        for metric in find_metrics(stored, "test")
        if get_type_name(metric).endswith("Metric")
    ]
    loader = stored.get("test_dataloader") or {}
    if find_drone_sections(loader):
        loader = {key: value for key, value in loader.items() if key in ("dataset", "batch_size")}
    sections = {"test_dataloader": loader, "test_evaluator": metrics[0] if len(metrics) == 1 else metrics}
    cfg = Config.fromfile(str(CONFIG_DIRECTORY / "_base_" / "default_runtime.py"))
    cfg.update(sanitize_config(sections, checkpoint.source).to_dict())
    cfg.update(model=sanitize_model_config(stored["model"], checkpoint.source), test_cfg={"type": "TestLoop"})
    return cfg


def _warn_on_input_size_change(cfg: Config, checkpoint: Checkpoint) -> None:
    sizes = [
        f"{transform['height']}x{transform['width']}"
        for config in (cfg, checkpoint.config)
        for transform in find_fit_transforms(config.get("test_dataloader"))[:1]
    ]
    if len(set(sizes)) > 1:
        message = "The config's input is %s, but %s was validated at %s: --img-size sets it"
        log.warning(message, sizes[0], checkpoint.source, sizes[1])


def _list_image_paths(dataset: BaseDataset) -> list[Path]:
    """Return the path of each source image once."""
    if records := getattr(dataset, "records", None):
        return list(dict.fromkeys((record.source or record).path for record in records))
    infos = (dataset.get_data_info(index) for index in range(len(dataset)))
    return [Path(info["img_path"]) for info in infos if info.get("img_path")]
