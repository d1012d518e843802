"""Class names and ids: their comparison, those of a dataset, the user's renaming, and matching them with a model's."""

import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np

from ...errors import UserError
from ...structures import Record
from ..discovery.path_matching import normalize_unicode
from ..readers._types import IGNORED, RawSplit

DROPPED = -1
MIN_NAME_SIMILARITY = 0.8
MAX_LISTED_NAMES = 30
# These never match each other implicitly, but a class with one of these names is not silently read as background.
DRONE_SYNONYMS = frozenset({"drone", "uav", "uas", "suas", "quadcopter", "quadrotor", "multirotor", "multicopter"})
# Classes that a drone detector learns to tell from drones. Any other class alerts, since it may be a drone type.
DISTRACTOR_NAMES = frozenset(
    {"bird", "airplane", "aeroplane", "plane", "helicopter", "kite", "balloon", "insect", "lamp", "background"}
)


@dataclass(frozen=True)
class SourceClass:
    """A class as the label files declare it, before renaming.

    Attributes:
        label: Its index in `DatasetIndex.classes`, or None if its boxes are read as background.
        first_box_location: The file and line of its first box, or "" if it has none.
    """

    name: str
    id: int
    label: int | None = None
    first_box_location: str = ""


@lru_cache(maxsize=4096)
def normalize_class_name(name: str) -> str:
    """Return the key by which class names are compared: `UAV` equals `uav`, and `small-vehicle` `small vehicle`."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("-", " ").replace("_", " ").split())


def are_classes_equal(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return whether two lists name the same classes in the same order."""
    return [*map(normalize_class_name, first)] == [*map(normalize_class_name, second)]


def match_classes(classes: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the index in `names` of each of `classes`, or DROPPED."""
    labels = {normalize_class_name(name): label for label, name in enumerate(names)}
    return [labels.get(normalize_class_name(name), DROPPED) for name in classes]


def are_names_similar(first: str, second: str) -> bool:
    """Return whether two different names look like a misspelling, a plural, or two words for a drone."""
    first_key = normalize_class_name(first)
    second_key = normalize_class_name(second)
    if first_key.isdecimal() or second_key.isdecimal():
        return False
    synonyms = {word.removesuffix("s") for word in DRONE_SYNONYMS}
    if {first_key.removesuffix("s"), second_key.removesuffix("s")} <= synonyms:
        return True
    is_anagram = sorted(first_key) == sorted(second_key)
    return is_anagram or SequenceMatcher(None, first_key, second_key).ratio() >= MIN_NAME_SIMILARITY


def find_alerting_labels(names: Sequence[str]) -> list[int]:
    """Return the indices of the classes that are not distractors, or all indices if every class is one."""
    keys = [normalize_class_name(name).removesuffix("s") for name in names]
    labels = [label for label, key in enumerate(keys) if key not in DISTRACTOR_NAMES]
    return labels or list(range(len(names)))


def parse_renames(options: Iterable[str] | None) -> dict[str, str]:
    """Return {old: new} for the values of `--rename OLD=NEW`. An empty NEW makes the class background."""
    renames: dict[str, str] = {}
    for option in options or ():
        old, equals, new = (part.strip() for part in option.partition("="))
        if not old or not equals:
            raise UserError(f"--rename {option}: expected OLD=NEW, or OLD= to read a class as background")
        if any(normalize_class_name(old) == normalize_class_name(other) and new != renames[other] for other in renames):
            raise UserError(f"--rename {option}: {old} is given two new names")
        renames[old] = new
    return renames


def collect_classes(splits: Sequence[RawSplit], splits_by_id_priority: Sequence[RawSplit]) -> list[SourceClass]:
    """Return the declared classes in order, then other used names alphabetically, in their most frequent spelling."""
    names: dict[str, str] = {}
    box_counts: Counter[str] = Counter()
    first_locations: dict[str, str] = {}
    for split in splits:
        for name, _ in split.classes:
            names.setdefault(normalize_class_name(name), name)
        for entry in split.entries:
            for name in {name for name in entry.names if name not in box_counts}:
                location = entry.format_row_location(entry.names.index(name))
                first_locations.setdefault(normalize_class_name(name), location)
            box_counts.update(entry.names)
    del box_counts[IGNORED]
    for name in sorted(box_counts, key=lambda name: (normalize_class_name(name), -box_counts[name], name)):
        names.setdefault(normalize_class_name(name), name)
    ids = _collect_ids(list(names), splits_by_id_priority)
    return [
        SourceClass(" ".join(normalize_unicode(name).split()), ids[key], None, first_locations.get(key, ""))
        for key, name in names.items()
    ]


def _collect_ids(keys: Sequence[str], splits: Sequence[RawSplit]) -> dict[str, int]:
    """Return the id of each key: the first unused one that a split declares for it, or else one after the highest."""
    ids: dict[str, int] = {}
    used_ids: set[int] = set()
    for split in splits:
        for name, category_id in split.classes:
            if category_id not in used_ids and normalize_class_name(name) not in ids:
                ids[normalize_class_name(name)] = category_id
                used_ids.add(category_id)
    undeclared = [key for key in keys if key not in ids]
    return ids | {key: category_id for category_id, key in enumerate(undeclared, max(used_ids, default=0) + 1)}


def rename_classes(
    source_classes: Sequence[SourceClass], rename: Mapping[str, str]
) -> tuple[tuple[str, ...], tuple[SourceClass, ...]]:
    """Return the class names after renaming, and `source_classes` with their labels among those."""
    new_names = {normalize_class_name(old): new for old, new in rename.items()}
    spellings = {normalize_class_name(new): new for new in rename.values() if new}
    labels: dict[str, int] = {}
    labeled_classes = []
    for item in source_classes:
        label = None
        if name := new_names.get(normalize_class_name(item.name), item.name):
            key = normalize_class_name(name)
            spellings.setdefault(key, name)
            label = labels.setdefault(key, len(labels))
        labeled_classes.append(replace(item, label=label))
    return tuple(spellings[key] for key in labels), tuple(labeled_classes)


def check_renames(rename: Mapping[str, str], names: Sequence[str]) -> None:
    """Raise if an old name is not in `names`, unless `rename` already accounts for all of `names`."""
    renamed_keys = {normalize_class_name(name) for pair in rename.items() for name in pair if name}
    keys = {normalize_class_name(name) for name in names}
    for old, new in rename.items():
        if normalize_class_name(old) not in keys and keys - renamed_keys:
            cause = f"there is no class {old!r}; the data has {_format_names(names)}"
            raise UserError(f"--rename {old}={new or ''}: {cause}")


def check_class_match(
    classes: Sequence[str],
    source_classes: Sequence[SourceClass],
    model_classes: Sequence[str],
    rename: Mapping[str, str],
) -> None:
    """Raise if a class that would be read as background may be one of `model_classes` under another name.

    That is the case if the names are similar, or if a model class has no boxes here and `rename` does not name it.
    """
    annotated = {
        classes[item.label]: item
        for item in reversed(source_classes)
        if item.label is not None and item.first_box_location
    }
    model_keys = {normalize_class_name(name) for name in model_classes}
    present_keys = {normalize_class_name(name) for name in (*annotated, *rename.values()) if name}
    absent = [name for name in model_classes if normalize_class_name(name) not in present_keys]
    unknown = [name for name in classes if name in annotated and normalize_class_name(name) not in model_keys]
    candidates = [(name, match) for name in unknown for match in model_classes if are_names_similar(name, match)]
    if absent:
        candidates += [(name, absent[0] if len(absent) == 1 else "NAME") for name in unknown]
    if not candidates:
        return
    name, match = candidates[0]
    item = annotated[name]
    lines = [
        f"{item.first_box_location}: class {name!r:.60} is not one of: {_format_names(model_classes)}",
        f"If it is the same thing, add --rename {shlex.quote(f'{item.name}={match}')}. "
        f"If it is not, --rename {shlex.quote(f'{item.name}=')} reads it as background.",
    ]
    if len(absent) == len(model_classes):
        lines.append(
            f"If none of {_format_names(unknown)} is, --format backgrounds counts false alarms on these images."
        )
    raise UserError("\n".join(lines))


def remap_labels(records: Sequence[Record], new_labels: Sequence[int]) -> list[Record]:
    """Return `records` with label i changed to `new_labels[i]`, and without the boxes that become DROPPED."""
    if list(new_labels) == list(range(len(new_labels))):
        return list(records)
    table = np.array(new_labels, np.int64)
    results = []
    for record in records:
        labels = table[record.labels]
        keep = labels != DROPPED
        results.append(replace(record, boxes=record.boxes[keep], labels=labels[keep], difficult=record.difficult[keep]))
    return results


def assign_category_ids(classes: Sequence[str], source_classes: Sequence[SourceClass]) -> tuple[int, ...]:
    """Return the dataset's id of each class. Merged classes take the first id, and an absent class gets a new one."""
    ids = {item.label: item.id for item in reversed(source_classes)}
    absent = [label for label in range(len(classes)) if label not in ids]
    max_id = max((item.id for item in source_classes), default=0)
    ids |= {label: category_id for category_id, label in enumerate(absent, max_id + 1)}
    return tuple(ids[label] for label in range(len(classes)))


def _format_names(names: Collection[str]) -> str:
    unique = list(dict.fromkeys(names))
    excess = len(unique) - MAX_LISTED_NAMES
    return ", ".join(unique[:MAX_LISTED_NAMES]) + (f" and {excess} more" if excess > 0 else "")
