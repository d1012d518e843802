"""Drawing several models side by side on the images where they differ most."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..datasets import PathSuffixIndex
from ..errors import UserError
from ..evaluation import PICKLE_SUFFIXES, BoxKind, Evaluation, ImageComparison, Numbering, compare_evaluations
from ..inference import get_export_formats, open_runtime
from ..utils import OutputManifest, check_output_directory, create_work_dir
from ..visualization import ComparisonStyle, plot_comparison
from ..weights import DEFAULT_CHECKPOINT, resolve_weights_path
from .evaluate import DEFAULT_ARCHITECTURE
from .evaluate.options import ScoringOptions
from .evaluate.runtime import SplitEvaluator, restore_held_out
from .score import score_results

MAX_MODEL_COUNT = 8
MAX_IMAGE_COUNT = 200
# The combined figure has the first images, up to this many.
MAX_GRID_ROWS = 6
SUMMARY_KEYS = ("AP", "AP50", "threshold", "precision", "recall", "false_alarms")


def compare_models(
    models: Sequence[Path],
    options: ScoringOptions,
    out: Path | None = None,
    *,
    names: Sequence[str] | None = None,
    count: int = MAX_GRID_ROWS,
    images: Sequence[str] | None = None,
    style: ComparisonStyle | None = None,
    device: str = "auto",
    numbering: Numbering | None = None,
) -> dict[str, Any]:
    """Write a figure for each selected image and one that combines them. Return what `compare --json` prints.

    Args:
        models: Checkpoints, exported models or results files.
        names: The column title of each model.
        count: The number of images to select by disagreement.
        images: The file names or stems of the images to draw instead.
        numbering: The meaning of the category ids in results files, as for `score_results`.
    """
    style = style or ComparisonStyle()
    if not 2 <= len(models) <= MAX_MODEL_COUNT:
        raise UserError(f"compare takes 2 to {MAX_MODEL_COUNT} models, got {len(models)}")
    if names is not None and len(names) != len(models):
        raise UserError(f"--names must give one name for each of the {len(models)} models, got {len(names)}")
    if (image_count := len(images) if images else count) > MAX_IMAGE_COUNT:
        raise UserError(f"compare draws at most {MAX_IMAGE_COUNT} images, got {image_count}")
    if missing_models := [model for model in models if not resolve_weights_path(model).exists()]:
        raise UserError(f"{missing_models[0]}: no such model or results file")
    data_paths = options.dataset.paths
    if out is not None:
        check_output_directory(out, data=data_paths)
        OutputManifest(out, "compare").check(out / f"comparison.{style.plot_format}")

    evaluations = [_evaluate_model(model, options, device, numbering) for model in models]
    comparisons = compare_evaluations(evaluations)
    if not comparisons:
        raise UserError("the models were scored on different images; choose a split that all share with --split")
    selected = _select_images(comparisons, images) if images else comparisons[:count]
    titles = list(names or _make_model_names(models))

    out = out or create_work_dir("compare")
    grid_path = out / f"comparison.{style.plot_format}"
    paths = [out / f"{rank:03d}-{item.record.path.stem}.{style.plot_format}" for rank, item in enumerate(selected, 1)]
    manifest = OutputManifest(out, "compare")
    manifest.check([grid_path, *paths], data=data_paths, images=[item.record.path for item in comparisons])
    manifest.remove(path for path in manifest.list_files() if path.suffix == grid_path.suffix)
    for path, comparison in zip(paths, selected, strict=True):
        manifest.write(path, plot_comparison([comparison], titles, style))
    manifest.write(grid_path, plot_comparison(selected[:MAX_GRID_ROWS], titles, style))
    return {
        "figure": str(grid_path),
        "models": [
            {"name": title} | {key: evaluation.scores.summary[key] for key in SUMMARY_KEYS}
            for title, evaluation in zip(titles, evaluations, strict=True)
        ],
        "images": [
            {
                "image": str(item.record.path),
                "figure": str(path),
                "disagreement": item.disagreement,
                "false_positives": item.count_boxes(BoxKind.FALSE_POSITIVE),
                "false_negatives": item.count_boxes(BoxKind.FALSE_NEGATIVE),
            }
            for path, item in zip(paths, selected, strict=True)
        ],
    }


def _evaluate_model(model: Path, options: ScoringOptions, device: str, numbering: Numbering | None) -> Evaluation:
    if _is_results(model):
        return score_results(model, options, numbering=numbering)
    runtime = open_runtime(model, device)
    options = replace(options, dataset=restore_held_out(options.dataset, model))
    return SplitEvaluator.from_options(options, runtime.info).score(runtime)


def _is_results(path: Path) -> bool:
    """Return whether `path` is an input of `score`, rather than a model's file or directory."""
    if not path.is_dir():
        return path.suffix.lower() in (".json", *PICKLE_SUFFIXES)
    model_suffixes = {".pth", ".safetensors", *(runtime.suffix for runtime in get_export_formats().values())}
    return not any(file.suffix.lower() in model_suffixes for file in path.iterdir())


def _make_model_names(models: Sequence[Path]) -> list[str]:
    """Return the file names or, if two are equal, the paths below the models' common directory."""
    names = [model.name for model in models]
    if len(set(names)) < len(names):
        root = os.path.commonpath([model.absolute().parent for model in models])
        names = [model.absolute().relative_to(root).as_posix() for model in models]
    return [
        f"{name} ({DEFAULT_ARCHITECTURE})" if resolve_weights_path(model) == DEFAULT_CHECKPOINT else name
        for name, model in zip(names, models, strict=True)
    ]


def _select_images(comparisons: Sequence[ImageComparison], names: Sequence[str]) -> list[ImageComparison]:
    suffix_index = PathSuffixIndex(item.record.path for item in comparisons)
    selected = []
    for name in names:
        indices = suffix_index.match(name).indices
        if len(indices) != 1:
            raise UserError(f"--images {name}: expected one image of the split with this name, got {len(indices)}")
        selected.append(comparisons[indices[0]])
    return selected
