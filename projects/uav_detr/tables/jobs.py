"""A row's runs: a trial for each of its learning rates, then a run for each seed at the best rate."""

import copy
from collections.abc import Sequence

from mmengine.config import Config
from msgspec.structs import replace

from .definition import TableRow
from .results import RowResult
from .runs import RunStore, TableRun


class TrainingJob:
    """The trials use the first seed. Without `trial_minutes` they are full runs, so the best one is not repeated."""

    def __init__(
        self, result: RowResult, cfg: Config, store: RunStore, seeds: Sequence[int], trial_minutes: float | None
    ) -> None:
        self.result = result
        self.cfg = cfg
        self.store = store
        self._seeds = seeds
        self._trial_minutes = trial_minutes
        self.trial_split: str = cfg.val_dataloader.dataset.split
        trial_row = replace(result.row, split=self.trial_split)
        self.trials = {rate: self._plan(trial_row, seeds[0], rate, trial_minutes) for rate in trial_row.learning_rates}

    def plan_run(self, seed: int) -> TableRun | None:
        """Return the run of `seed`, or None while a trial is unfinished, since it may be the best."""
        rate = self._find_best_rate()
        return None if self.trials and rate is None else self._plan(self.result.row, seed, rate)

    def collect_results(self) -> None:
        """Update `result` from the finished runs."""
        result = self.result
        result.trials = self._read_trial_scores()
        result.learning_rate = self._find_best_rate()
        result.trial_summary = self._describe_trials() if self.trials else ""
        for run in filter(None, map(self.plan_run, self._seeds)):
            if (scores := run.read_scores()) is not None:
                result.scores[run.seed] = scores
                if cost := run.read_training_cost():
                    result.training_costs[run.seed] = cost

    def _plan(self, row: TableRow, seed: int, rate: float | None, minutes: float | None = None) -> TableRun:
        cfg = copy.deepcopy(self.cfg)
        if minutes:
            cfg.train_cfg.minutes = minutes
        if rate and row.yolo:  # with optimizer=auto, Ultralytics would also choose the rate
            row = replace(row, options={"optimizer": "AdamW", "warmup_bias_lr": 0.0, **row.options, "lr0": rate})
        elif rate:
            cfg.optim_wrapper.optimizer.lr = rate
        return self.store.plan_run(row, cfg, seed)

    def _read_trial_scores(self) -> dict[float, float]:
        return {rate: scores["AP"] or 0.0 for rate, run in self.trials.items() if (scores := run.read_scores())}

    def _find_best_rate(self) -> float | None:
        scores = self._read_trial_scores()
        return max(scores, key=scores.__getitem__) if scores and len(scores) == len(self.trials) else None

    def _describe_trials(self) -> str:
        outcomes = dict.fromkeys(self.trials, "unfinished")
        outcomes |= {rate: f"AP {ap:.3f}" for rate, ap in self.result.trials.items()}
        rates = ", ".join(f"{rate:g} ({outcome})" for rate, outcome in outcomes.items())
        length = f"runs of {self._trial_minutes:g} minutes" if self._trial_minutes else "full runs"
        choice = "" if self.result.learning_rate is None else f" The row uses {self.result.learning_rate:g}."
        return f"Learning rates tried in {length}, on {self.trial_split}: {rates}.{choice}"
