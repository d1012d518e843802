"""The measured and published values of a table's rows."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from .definition import SCORE_KEYS, TINY_SCORE_KEYS, TableDefinition, TableRow
from .runs import TrainingCost

# The keys of size bins and of classes, such as "AP_8-16" and "AP/car".
SIZE_BIN_PREFIX = "AP_"
CLASS_PREFIX = "AP/"


@dataclass
class RowResult:
    """One row's values.

    Attributes:
        input_size: Such as 640x640; empty if it is not known.
        scores: The scores of each finished seed. A row that is not trained has one entry, under None.
        remarks: Sentences on the model, or on why a value is missing.
        errors: The cause of each failure. These may contain local paths, so they are not for publication.
        training_costs: Of the finished seeds, where known.
        trials: The validation AP of each learning rate that has been tried.
        learning_rate, trial_summary: The chosen rate, and a sentence on the choice.
        architecture: The `type` of the model, if it is known.
    """

    row: TableRow
    input_size: str = ""
    costs: dict[str, float] = field(default_factory=dict)
    scores: dict[int | None, dict[str, Any]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    training_costs: dict[int, TrainingCost] = field(default_factory=dict)
    trials: dict[float, float] = field(default_factory=dict)
    learning_rate: float | None = None
    trial_summary: str = ""
    architecture: str = ""

    @property
    def seeds(self) -> list[int]:
        return [seed for seed in self.scores if seed is not None]

    @property
    def measured(self) -> dict[str, float]:
        """Costs, and the means of scores and training costs over the seeds. Unmeasured values have no key."""
        samples = self._collect_score_samples()
        for cost in self.training_costs.values():
            for key, value in cost._asdict().items():
                samples[key].append(value)
        return self.costs | {key: statistics.mean(values) for key, values in samples.items()}

    @property
    def deviations(self) -> dict[str, float]:
        """The sample standard deviation of each score that has two or more seeds."""
        return {key: statistics.stdev(values) for key, values in self._collect_score_samples().items() if values[1:]}

    @property
    def published(self) -> dict[str, str]:
        """The values as printed, but with GFLOPs in our unit."""
        values = dict(self.row.published)
        if self.row.multiply_adds and "GFLOPs" in values:
            values["GFLOPs"] = f"{2 * float(values['GFLOPs']):g}"
        return values

    def format_note(self, with_errors: bool = True) -> str:
        row = self.row
        sentences = [] if row.model else ["Only quoted."]
        sentences += [row.note, describe_training(row.recipe, row.compute), self.trial_summary, *self.remarks]
        if row.multiply_adds and "GFLOPs" in row.published:
            sentences.append(f"Published as {row.published['GFLOPs']} G multiply-adds, doubled here.")
        if self.errors:
            sentences += self.errors if with_errors else ["A measurement failed."]
        return " ".join(filter(None, sentences))

    def _collect_score_samples(self) -> defaultdict[str, list[float]]:
        samples = defaultdict(list)
        for scores in self.scores.values():
            values = {key: scores.get(key) for key in (*SCORE_KEYS, *TINY_SCORE_KEYS)}
            values |= {SIZE_BIN_PREFIX + name: ap for name, ap in scores.get("AP_by_size", {}).items()}
            values |= {CLASS_PREFIX + name: row["AP"] for name, row in scores.get("classes", {}).items()}
            for key, value in values.items():
                if value is not None:
                    samples[key].append(value)
        return samples


def describe_training(recipe: str, compute: str) -> str:
    """Return a sentence for each of the two descriptions that is not empty."""
    descriptions = {"Recipe": recipe, "Compute": compute}
    return " ".join(f"{name}: {text.rstrip('.')}." for name, text in descriptions.items() if text)


@dataclass(frozen=True)
class TableResults:
    """`conditions` are sentences on how the values were measured."""

    table: TableDefinition
    rows: list[RowResult]
    conditions: list[str]

    def list_extra_score_keys(self) -> list[str]:
        """Return the keys of the measured size bins and, if the table asks for them, of the classes."""
        keys = dict.fromkeys(key for result in self.rows for key in result.measured)
        prefixes = [SIZE_BIN_PREFIX, CLASS_PREFIX] if self.table.per_class else [SIZE_BIN_PREFIX]
        return [key for prefix in prefixes for key in keys if key.startswith(prefix)]

    def get_baseline(self, result: RowResult) -> RowResult | None:
        """Return the row that `result` is compared with: the table's baseline, if it is another row on that split."""
        baseline = next((item for item in self.rows if item.row.name == self.table.baseline), None)
        return baseline if baseline and baseline is not result and baseline.row.split == result.row.split else None

    def compute_differences(self, result: RowResult) -> dict[str, float]:
        """Return each measured score of `result` minus the baseline's."""
        baseline = self.get_baseline(result)
        reference = baseline.measured if baseline else {}
        measured = self._select_columns(result.measured)
        return {key: value - reference[key] for key, value in measured.items() if is_score(key) and key in reference}

    def as_dict(self) -> dict[str, Any]:
        rows = [
            {
                "name": result.row.name,
                "model": result.row.model or None,
                "architecture": result.architecture or None,
                "modules": list(result.row.modules),
                "input_size": result.input_size or None,
                "split": result.row.split,
                "seeds": result.seeds,
                "measured": self._select_columns(result.measured),
                "deviations": self._select_columns(result.deviations),
                "differences": self.compute_differences(result),
                "learning_rate": result.learning_rate,
                "trials": [{"learning_rate": rate, "AP": ap} for rate, ap in result.trials.items()],
                "published": {key: float(value) for key, value in result.published.items()},
                "note": result.format_note(),
                "failed": bool(result.errors),
            }
            for result in self.rows
        ]
        return {"table": self.table.name, "title": self.table.title, "conditions": self.conditions, "rows": rows}

    def _select_columns(self, values: dict[str, float]) -> dict[str, float]:
        return {key: value for key, value in values.items() if self.table.per_class or not key.startswith(CLASS_PREFIX)}


def is_score(key: str) -> bool:
    return key.startswith("AP")
