"""Group items by a key, without sorting them."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K")


def group_by(items: Iterable[T], get_key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return `items` by their key. Keys and items keep their order."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return groups
