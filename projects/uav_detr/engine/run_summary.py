"""The final evaluation and the summary of a run."""

from pathlib import Path
from typing import Any

import torch
from mmengine.dist import barrier
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from ..compat import read_checkpoint
from ..evaluation import Evaluation, get_drone_metrics, get_last_evaluation
from ..models import load_strict
from .hooks.checkpoint import BestAndLastHook
from .hooks.nonfinite import SkippedStepsHook
from .runner_state import LATEST_SCORES, STARTING_SCORES, get_hooks, get_network
from .work_dir import BEST_FILE


def evaluate_best_weights(runner: Runner) -> Evaluation | None:
    """Return the evaluation of `best.pth`, or of the latest weights under CheckpointHook. None except on rank 0."""
    if runner.val_loop is None or not get_drone_metrics(runner.val_evaluator):
        return None
    for checkpoint_hook in get_hooks(runner, BestAndLastHook):
        if checkpoint_hook.improved:
            return checkpoint_hook.best_evaluation
        barrier()  # the best weights predate a resume, so their detections must be recomputed
        best = read_checkpoint(checkpoint_hook.best_path)
        load_strict(get_network(runner), best)
        get_drone_metrics(runner.val_evaluator)[0].options["threshold"] = best.threshold
        _validate_without_hooks(runner)
    return get_last_evaluation(runner.val_evaluator)


@torch.no_grad()
def _validate_without_hooks(runner: Runner) -> None:
    runner.model.eval()
    for batch in runner.val_dataloader:
        runner.val_evaluator.process(data_samples=runner.model.val_step(batch), data_batch=batch)
    runner.val_evaluator.evaluate(len(runner.val_dataloader.dataset))


def summarize_run(runner: Runner, work_dir: Path, evaluation: Evaluation | None) -> dict[str, Any]:
    """Return the run's results as plain data. The metrics are those of the checkpoint `weights`, from `best_step`."""
    weights = None
    scores = runner.message_hub.get_info(LATEST_SCORES, {})
    for checkpoint_hook in get_hooks(runner, BestAndLastHook):
        weights = str(work_dir / BEST_FILE)
        scores = checkpoint_hook.best_scores
    for stock_hook in get_hooks(runner, CheckpointHook):
        weights = stock_hook.last_ckpt or runner.message_hub.get_info("last_ckpt")
    result = {key: value for key, value in scores.items() if key != "step"}
    if evaluation is not None:
        result |= evaluation.scores.as_dict()
    if before := runner.message_hub.get_info(STARTING_SCORES):
        result["before"] = {key: value for key, value in before.items() if key != "step"}
    skipped = sum(hook.skipped for hook in get_hooks(runner, SkippedStepsHook))
    outputs = {"work_dir": str(work_dir), "weights": weights, "best_step": scores.get("step")}
    return result | outputs | {"steps": runner.iter, "skipped": skipped}
