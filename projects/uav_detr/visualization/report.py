"""The HTML report: one file without scripts or links, built from plain data."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from tqdm import tqdm

from ..errors import UserError
from ..evaluation import (
    COCO_RECALL_POINTS,
    HIT_CRITERIA,
    PROTOCOLS,
    ErrorAnalysis,
    ErrorExample,
    Evaluation,
    Metrics,
    Scores,
    compute_ap_loss,
    format_size_range,
)
from ..media import read_image
from ..utils import format_metric
from .report_plots import LineChart, render_error_crop

log = logging.getLogger(__name__)
GALLERY_SIZE = 12
MAX_MATRIX_CLASSES = 40
SECOND_LOOK_NOTE = (
    "SecondLook is this project's two-stage detector. It is not the FUR-DETR of the paper, even where its weights or "
    "config are named fur-detr-nano."
)


@dataclass(frozen=True)
class RunData:
    """The contents of a work directory, as plain data. The page omits what is missing.

    Attributes:
        info: Any of `model`, `config`, `data` and `seed`.
        scores: From `Scores.as_dict`.
        error_analysis: From `analyze_errors`.
    """

    name: str
    info: Mapping[str, Any]
    history: Sequence[Mapping[str, float]]
    scores: Mapping[str, Any] | None
    error_analysis: Mapping[str, Any] | None

    @property
    def best_validation(self) -> Mapping[str, float] | None:
        return max((entry for entry in self.history if "AP" in entry), key=lambda entry: entry["AP"], default=None)

    def get_series(self, x_key: str, y_key: str) -> np.ndarray:
        """Return the (n, 2) values of the history entries that have `y_key`."""
        points = [(entry[x_key], entry[y_key]) for entry in self.history if y_key in entry]
        return np.array(points, np.float64).reshape(-1, 2)


def analyze_errors(evaluation: Evaluation) -> dict[str, Any]:
    """Return all that the page shows besides the scores, as JSON data, so it can be rebuilt without the dataset."""
    analysis = ErrorAnalysis(evaluation)
    false_negatives = analysis.find_worst_false_negatives(GALLERY_SIZE)
    false_positives = analysis.find_worst_false_positives(GALLERY_SIZE)
    crops = _render_crops([*false_negatives, *false_positives])
    ap_loss = compute_ap_loss(evaluation)

    def to_card(example: ErrorExample) -> dict[str, str | None]:
        file_name = example.record.path.name
        return {"title": example.title, "cause": example.cause, "file": file_name, "jpeg": crops.get(example)}

    return {
        "precision": analysis.compute_precision_curves(),
        "confusion": analysis.compute_confusion_matrix().tolist(),
        "ap_loss": ap_loss and asdict(ap_loss),
        "misses": list(map(to_card, false_negatives)),
        "false_alarms": list(map(to_card, false_positives)),
    }


def list_run_charts(run: RunData) -> list[LineChart]:
    """Return the training curves and the precision-recall curves, as far as the run has their data."""
    keys = dict.fromkeys(key for entry in run.history for key in entry)
    groups = {
        "Loss": ["loss"],
        "Validation AP": ["AP", "AP50", "AP75"],
        "Loss terms": [key for key in keys if key.startswith("loss_")],
        "Validation AP by object size": ["APvt", "APt", "APs", "APm", "APl"],
        "Learning rate": ["lr"],
    }
    charts = [
        LineChart(title, {key: run.get_series("step", key) for key in names if key in keys}, "step")
        for title, names in groups.items()
    ]
    if run.scores and run.error_analysis:
        precision = run.error_analysis["precision"]
        box_counts = {name: run.scores["classes"][name]["boxes"] for name in precision}
        names = sorted(precision, key=lambda name: -box_counts[name])
        curves = {name: np.column_stack([COCO_RECALL_POINTS, precision[name]]) for name in names}
        charts.append(LineChart("Precision and recall", curves, "recall", "precision"))
    return [chart for chart in charts if chart.lines]


def render_report(run: RunData, charts: Sequence[LineChart]) -> str:
    context: dict[str, Any] = {
        "title": run.name,
        "info": run.info,
        "architecture_note": get_architecture_note([run.info.get("model")]),
        "scores": run.scores,
        "errors": run.error_analysis,
        "charts": charts,
    }
    if run.history:
        context["progress"] = _describe_progress(run)
    if run.scores:
        scores = Scores.from_dict(run.scores)
        size_rows = scores.get_size_rows().items()
        context["conditions"] = scores.conditions.as_text()
        context["hit"] = HIT_CRITERIA[scores.conditions.hit]
        context["alarms"] = scores.describe_alarm_rates()
        context["ap_by_size"] = _label_ap_by_size(scores)
        context["recall_by_size"] = {f"{name} px ({row['boxes']:,} boxes)": row["recall"] for name, row in size_rows}
    if run.scores and run.error_analysis:
        context["matrix"] = _build_matrix(np.array(run.error_analysis["confusion"]), list(run.scores["classes"]))
        if ap_loss := run.error_analysis.get("ap_loss"):
            context["ap_loss"] = {
                f"{name} ({ap_loss['counts'][name]:,})": gain for name, gain in ap_loss["gains"].items()
            }
    return render_template("report_run.html", **context)


def get_architecture_note(model_descriptions: Iterable[str | None]) -> str:
    """Return the note that tells SecondLook from FUR-DETR if one of the models is a SecondLook, or else ""."""
    return SECOND_LOOK_NOTE if any("SecondLook" in (text or "") for text in model_descriptions) else ""


def render_template(template: str, **context: object) -> str:
    """Render one of this package's templates. Strings in `context` are escaped."""
    loader = jinja2.FunctionLoader(lambda name: (files(__package__) / name).read_text("utf-8"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["metric"] = format_metric
    return environment.get_template(template).render(context)


def _render_crops(examples: Sequence[ErrorExample]) -> dict[ErrorExample, str]:
    crops = {}
    for path in dict.fromkeys(example.record.path for example in examples):
        try:
            image = read_image(path)
        except (UserError, OSError) as error:
            log.warning("The report omits an image: %s", error)
            continue
        for example in examples:
            if example.record.path == path:
                crops[example] = render_error_crop(image, example.box, example.context_boxes)
    return crops


def _describe_progress(run: RunData) -> str:
    last = run.history[-1]
    text = f"Step {last['step']:,.0f}, epoch {last['epoch']:.4g}, after {tqdm.format_interval(last['seconds'])}."
    if best := run.best_validation:
        text += f" Best validation AP {best['AP']:.4f} at step {best['step']:,.0f}, epoch {best['epoch']:.4g}."
    return text


def _label_ap_by_size(scores: Scores) -> Metrics:
    rows = {"all": scores.summary["AP"]}
    for suffix, size_range in PROTOCOLS[scores.conditions.protocol].size_ranges.items():
        rows[f"AP{suffix}, {format_size_range(size_range)}"] = scores.summary[f"AP{suffix}"]
    return rows | {f"{name} px": ap for name, ap in scores.by_size.get("AP", {}).items()}


def _build_matrix(counts: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """Return the confusion matrix of the most frequent classes. Each cell has its count and its fraction of the row."""
    frequencies = (counts.sum(0) + counts.sum(1))[:-1]
    class_count = np.count_nonzero(frequencies)
    labels = sorted(np.argsort(-frequencies, kind="stable")[: min(MAX_MATRIX_CLASSES, class_count)].tolist())
    fractions = counts / np.maximum(1, counts.sum(1, keepdims=True))
    indices = [*labels, -1]
    return {
        "classes": [classes[label] for label in labels],
        "rows": [[(int(counts[row, column]), float(fractions[row, column])) for column in indices] for row in indices],
        "omitted_count": class_count - len(labels),
    }
