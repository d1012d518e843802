"""Dictionary encoding for millions of rows with few distinct values."""

import marshal
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

import numpy as np

# Numbers, strings, None and tuples of them.
T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Categorical(Generic[T]):
    """Row `i` is `values[codes[i]]`. The `values` are distinct, in order of first appearance."""

    values: list[T]
    codes: np.ndarray

    @staticmethod
    def from_rows(rows: Iterable[T]) -> "Categorical[T]":
        code_by_value: dict[T, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(code_by_value.__getitem__, rows), np.int64)
        # Copy the values: the originals are allocated among their rows' objects, and would pin those memory arenas.
        return Categorical(marshal.loads(marshal.dumps(list(code_by_value))), codes)

    def __getitem__(self, row: int) -> T:
        return self.values[self.codes[row]]

    def find_first_row(self, code: int) -> int:
        return int((self.codes == code).argmax())
