"""Selecting the classes that raise alerts."""

from collections.abc import Sequence

from ..datasets import find_alerting_labels, normalize_class_name
from ..errors import UserError


def select_alerting_labels(names: Sequence[str], classes: Sequence[str] | str | None = None) -> list[int]:
    """Return the indices in the model's `names` of `classes`, or by default of all but the distractor classes."""
    if classes is None:
        return find_alerting_labels(names)
    keys = [normalize_class_name(name) for name in names]
    requested = {normalize_class_name(name): name for name in ([classes] if isinstance(classes, str) else classes)}
    if unknown := [name for key, name in requested.items() if key not in keys]:
        raise UserError(f"the model has no class {unknown[0]!r}; it has {', '.join(names)}")
    return [label for label, key in enumerate(keys) if key in requested]
