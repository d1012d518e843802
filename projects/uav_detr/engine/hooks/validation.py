"""Hooks that configure and record the validations during training."""

import logging
from collections.abc import Mapping

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...evaluation import DroneMetric, get_drone_metrics, get_last_evaluation
from ..runner_state import (
    ALERTING_CLASSES,
    LATEST_SCORES,
    STARTING_SCORES,
    STARTING_THRESHOLD,
    filter_scalars,
    has_validation_objects,
)

log = logging.getLogger(__name__)


class ScoresHook(Hook):
    """Stores the metrics of the first and the latest validation in the message hub, and so in checkpoints."""

    def __init__(self) -> None:
        self._is_training = False

    def before_train(self, runner: Runner) -> None:
        self._is_training = True
        if runner.val_loop is not None and not has_validation_objects(runner):
            log.warning("The validation split has no objects, so AP cannot rank weights: best.pth will hold the latest")

    def after_train(self, runner: Runner) -> None:
        self._is_training = False

    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, object] | None = None) -> None:
        if not self._is_training:
            return
        scores: dict[str, float | None] = {**filter_scalars(metrics), "step": runner.iter}
        if (evaluation := get_last_evaluation(runner.val_evaluator)) is not None:
            scores["threshold"] = evaluation.scores.threshold
        runner.message_hub.update_info(LATEST_SCORES, scores)
        if runner.iter == 0:
            runner.message_hub.update_info(STARTING_SCORES, scores)


class FineTuningMetricHook(Hook):
    """Makes each `DroneMetric` score a fine-tuned model as it is deployed, unless the config sets these options.

    The initial weights are scored at their stored threshold, and later thresholds stay near it. A drone detector is
    scored on its alerting classes only, so a new class such as "bird" decides neither the threshold nor `best.pth`.
    """

    def __init__(self) -> None:
        self._metrics_without_threshold: list[DroneMetric] = []

    def before_train(self, runner: Runner) -> None:
        for metric in get_drone_metrics(runner.val_evaluator) if runner.val_loop is not None else ():
            metric.classes = metric.classes or runner.message_hub.get_info(ALERTING_CLASSES)
            metric.options["initial_threshold"] = runner.message_hub.get_info(STARTING_THRESHOLD)
            if metric.options.get("threshold") is None:
                self._metrics_without_threshold.append(metric)

    def before_val_epoch(self, runner: Runner) -> None:
        for metric in self._metrics_without_threshold:
            metric.options["threshold"] = metric.options["initial_threshold"] if runner.iter == 0 else None
