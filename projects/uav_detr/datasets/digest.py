"""The digest that identifies the content of a split."""

import hashlib
from collections.abc import Iterable, Sequence

from ..structures import Record


def compute_records_digest(records: Iterable[Record], classes: Sequence[str] | None = None) -> str:
    """Return a SHA-256 of the labels and of each image's file name and size. Moving the dataset does not change it.

    With `classes`, it also covers what only scoring depends on: the class names and the `difficult` flags. Checkpoints
    store the first form, and the directories of table runs are named after the second, so neither may change.
    """
    digest = hashlib.sha256(b"" if classes is None else repr(tuple(classes)).encode())
    for record in records:
        file_size = record.path.stat().st_size if record.path.is_file() else None
        if classes is None:
            header = ascii((record.path.name, file_size))
            arrays = [record.boxes, record.labels, record.ignored]
        else:
            header = repr((record.path.name, file_size, len(record.boxes)))
            arrays = [record.boxes, record.labels, record.difficult, record.ignored]
        digest.update(header.encode() + b"".join(array.tobytes() for array in arrays))
    return digest.hexdigest()
