"""Loading a checkpoint into a model for other classes: matching the classes, and copying their classifier rows."""

import copy
import logging
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from ..compat import Checkpoint, set_class_count
from ..datasets import DRONE_SYNONYMS, DROPPED, find_alerting_labels, match_classes, normalize_class_name
from ..models import build_model, load_partial

log = logging.getLogger(__name__)
# A new class starts at a probability of 0.01 everywhere, so it cannot outscore a trained class.
NEW_CLASS_LOGIT = math.log(0.01 / 0.99)


def find_drone_labels(classes: Sequence[str]) -> list[int]:
    return [label for label, name in enumerate(classes) if normalize_class_name(name) in DRONE_SYNONYMS]


def match_source_labels(classes: Sequence[str], source_classes: Sequence[str]) -> list[int]:
    """Return, for each of `classes`, the label in `source_classes` that initializes it, or DROPPED for a new class.

    Classes match by name, or else as two names for a drone. If nothing matches and there is one source class, it is a
    generic object detector, and initializes every class that is not a known distractor such as "bird".
    """
    source_labels = match_classes(classes, source_classes)
    for source_label in find_drone_labels(source_classes)[:1]:
        for label in find_drone_labels(classes):
            if source_labels[label] == DROPPED:
                source_labels[label] = source_label
    if len(source_classes) == 1 and set(source_labels) == {DROPPED}:
        for label in find_alerting_labels(classes):
            source_labels[label] = 0
    return source_labels


def load_for_fine_tuning(
    model: nn.Module, config: dict[str, Any], classes: Sequence[str], checkpoint: Checkpoint
) -> dict[str, list[int]]:
    """Load the matching weights into `model`, which was built from `config` for `classes`.

    Returns:
        For each classifier parameter, the rows of the new classes.
    """
    weights = dict(checkpoint.state_dict)
    source_labels = match_source_labels(classes, checkpoint.classes)
    new_labels = [label for label, source_label in enumerate(source_labels) if source_label == DROPPED]
    new_rows = {}
    if checkpoint.classes and classes and source_labels != list(range(len(checkpoint.classes))):
        state = model.state_dict()
        for name in _find_class_parameters(state, config, len(classes)) & weights.keys():
            source = weights.pop(name)
            if len(new_labels) < len(classes) and _has_row_per_class(source, state[name], checkpoint.classes, classes):
                weights[name] = _gather_class_rows(source, _initialize_rows(name, state), source_labels)
                new_rows[name] = new_labels
        if new_labels:
            log.info("Classes that start untrained: %s", ", ".join(classes[label] for label in new_labels))
    error_message = (
        "has too few of this model's weights; it is for another model. "
        "Use the config that it was trained with, which is config.py in its work directory"
    )
    load_partial(model, weights, checkpoint.source, error_message)
    return new_rows if new_labels else {}


def _find_class_parameters(state: dict[str, Tensor], config: dict[str, Any], class_count: int) -> set[str]:
    """Return the keys of `state` whose shape depends on the number of classes, in any detector."""
    config = copy.deepcopy(config)
    set_class_count(config, class_count + 1)
    return {name for name, x in build_model(config).state_dict().items() if x.shape != state[name].shape}


def _has_row_per_class(source: Tensor, target: Tensor, source_classes: Sequence[str], classes: Sequence[str]) -> bool:
    """Return whether both tensors have one row per class, optionally followed by one for the background."""
    extra_row_counts = {len(source) - len(source_classes), len(target) - len(classes)}
    return source.shape[1:] == target.shape[1:] and extra_row_counts in ({0}, {1})


def _initialize_rows(name: str, state: dict[str, Tensor]) -> Tensor:
    """Return the value of a classifier parameter if all classes were new. An embedding keeps its random values."""
    module_name, _, parameter_name = name.rpartition(".")
    if f"{module_name}.bias" not in state:
        return state[name].clone()
    return state[name].new_full(state[name].shape, NEW_CLASS_LOGIT if parameter_name == "bias" else 0.0)


def _gather_class_rows(source: Tensor, target: Tensor, source_labels: Sequence[int]) -> Tensor:
    for label, source_label in enumerate(source_labels):
        if source_label != DROPPED:
            target[label] = source[source_label]
    if len(target) > len(source_labels):
        target[-1] = source[-1]
    return target
