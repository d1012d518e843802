"""Queries on a config as plain data. A section is any dict in a config."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import UserError
from ..geometry import ResizeRule, round_up_to_stride

DATALOADER_KEYS = ("train_dataloader", "val_dataloader", "test_dataloader")


def to_plain_data(value: Any) -> Any:
    """Return a copy of `value` made of dicts, lists, tuples and scalars. Other objects are converted with `str`."""
    if isinstance(value, Mapping):
        return {key: to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_plain_data, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return value if value is None or type(value) in (bool, int, float, str) else str(value)


def iter_sections(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict in `value`, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from iter_sections(item)


def get_class_counts(model: object) -> set[int]:
    """Return the values of `num_classes` in a `model` section."""
    return {section["num_classes"] for section in iter_sections(model) if "num_classes" in section}


def set_class_count(model: dict[str, Any], count: int) -> None:
    for section in iter_sections(model):
        if "num_classes" in section:
            section["num_classes"] = count


def get_type_name(section: Mapping[str, Any] | None) -> str:
    """Return a section's `type` without its scope or module, or "" if it has none."""
    section_type = (section or {}).get("type", "")
    return str(getattr(section_type, "__name__", section_type)).rpartition(".")[2]


def find_sections(value: Any, *names: str) -> list[dict[str, Any]]:
    """Return the sections in `value`, at any depth, whose type is one of `names`."""
    return [section for section in iter_sections(value) if get_type_name(section) in names]


def find_fit_transforms(value: Any) -> list[dict[str, Any]]:
    return find_sections(value, "FitImage")


def find_drone_sections(value: Any) -> list[dict[str, Any]]:
    return find_sections(value, "DroneDataset")


def find_loader_sections(config: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the `DroneDataset` sections of all three dataloaders."""
    return find_drone_sections([config.get(key) for key in DATALOADER_KEYS])


def get_held_out(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the images that the run of `config` held out of training, if its dataset had no validation split."""
    sections = find_drone_sections([config.get("val_dataloader"), config.get("test_dataloader")])
    return sections[0].get("held_out") if sections else None


def iter_dataset_chains(section: Any) -> Iterator[list[Any]]:
    """Yield, for each dataset under a dataloader or wrapper config, the sections from `section` down to it."""
    children = section.get("datasets") or ([section["dataset"]] if "dataset" in section else [])
    if not children:
        yield [section]
    for child in children:
        for chain in iter_dataset_chains(child):
            yield [section, *chain]


def find_leaf_datasets(loader: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the dataset sections of a dataloader config, without their wrappers."""
    return [chain[-1] for chain in iter_dataset_chains(loader) if len(chain) > 1]


def find_metrics(config: Mapping[str, Any], stage: str) -> list[dict[str, Any]]:
    """Return the metric sections of `stage`, "val" or "test". A config may give one, a list, or an evaluator."""
    evaluator = config.get(f"{stage}_evaluator") or []
    metrics = evaluator.get("metrics", evaluator) if isinstance(evaluator, dict) else evaluator
    return [metrics] if isinstance(metrics, dict) else list(metrics)


def find_hooks(config: Mapping[str, Any], *names: str) -> list[dict[str, Any]]:
    return find_sections([config.get("default_hooks"), config.get("custom_hooks")], *names)


def get_resize_rule(config: Mapping[str, Any]) -> ResizeRule:
    """Return the resize rule of the test pipeline. The scale of a stock Resize is rounded up to the stride."""
    loader = config.get("test_dataloader") or config.get("val_dataloader")
    for transform in find_fit_transforms(loader):
        return ResizeRule(transform["height"], transform["width"], transform.get("keep_ratio", False))
    for transform in find_sections(loader, "Resize", "FixScaleResize", "FixShapeResize"):
        if scale := transform.get("scale") or (transform.get("width") and (transform["width"], transform["height"])):
            width, height = (scale, scale) if isinstance(scale, int) else scale
            if keep_ratio := transform.get("keep_ratio", False):  # MMDetection fits the long side to the larger value
                height, width = sorted((height, width))
            return ResizeRule(round_up_to_stride(height), round_up_to_stride(width), keep_ratio)
    raise UserError("the config's test pipeline has neither FitImage nor a Resize to a fixed scale")
