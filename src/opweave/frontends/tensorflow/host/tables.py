"""The content of a lookup table, and the functions that read it or make a changed copy.

A table arrives as an opaque scalar. It holds None until it is filled. Keys and values come as
matrices with a row for each entry.
"""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import FormatError, OpweaveError
from opweave.frontends.tensorflow.host import numbers
from opweave.frontends.tensorflow.host.strings import shown

WHOLE_LINE, LINE_NUMBER = -2, -1


@dataclass(frozen=True, eq=False)
class Content:
    """Entries that never change."""

    keys: Array
    values: Array

    @functools.cached_property
    def rows(self) -> dict[Hashable, int]:
        """Where each key is in `keys` and `values`."""
        return dict(zip(_hashable(self.keys), range(len(self.keys)), strict=True))

    def locate(self, keys: Array) -> Array:
        """Return the row of each key, or -1."""
        return np.fromiter(map(self.rows.get, _hashable(keys), repeat(-1)), np.int64, len(keys))


def holding(keys: Array, values: Array) -> Array:
    """Return a table with these entries. Of equal keys, the last counts."""
    content = Content(keys.copy(), values.copy())
    if len(content.rows) < len(keys):
        last = list(content.rows.values())
        content = Content(keys[last], values[last])
    return np.array(content, object)


def _hashable(keys: Array) -> list[Hashable]:
    return keys.ravel().tolist() if keys.shape[1] == 1 else [*map(tuple, keys.tolist())]


def _content(table: Array) -> Content:
    if table.item() is None:
        raise OpweaveError("The table has not been initialised.")
    return table.item()


def find(table: Array, keys: Array, defaults: Array) -> Array:
    """`defaults` has one row, or one for each key."""
    content = _content(table)
    if not content.rows:
        return np.broadcast_to(defaults, (len(keys), defaults.shape[1])).copy()
    rows = content.locate(keys)
    return np.where(rows[:, None] < 0, defaults, content.values.take(rows, axis=0))


def size(table: Array) -> Array:
    return np.array(0 if table.item() is None else len(table.item().rows))


def export(table: Array) -> tuple[Array, Array]:
    return _content(table).keys, _content(table).values


def insert(table: Array, keys: Array, values: Array) -> Array:
    old_keys, old_values = export(table)
    return holding(np.concatenate([old_keys, keys]), np.concatenate([old_values, values]))


def remove(table: Array, keys: Array) -> Array:
    content = _content(table)
    rows = content.locate(keys)
    gone = rows[rows >= 0]
    return holding(np.delete(content.keys, gone, 0), np.delete(content.values, gone, 0))


def refuse_reserved(keys: Array, reserved: Array) -> Array:
    """Return the keys, unless one is among those that mark empty and deleted buckets."""
    if (keys[:, None] == reserved).all(axis=2).any():
        raise OpweaveError("The table's empty key and deleted key cannot be used as keys.")
    return keys


def initialise(table: Array, keys: Array, values: Array) -> Array:
    """Fill a table that cannot change. Like TensorFlow, a second filling compares only sizes."""
    if table.item() is not None and size(table) == len(keys):
        return table
    filled = holding(keys, values)
    if size(filled) < len(keys):
        differs = (find(filled, keys, values) != values).any(axis=1)
        if differs.any():
            raise OpweaveError(f"The key {shown(keys[differs][0, 0])} has two different values.")
    if table.item() is not None and size(table) != size(filled):
        raise OpweaveError("The table has already been initialised with other data.")
    return filled if table.item() is None else table


def initialise_from_file(
    table: Array,
    text: Array,
    *,
    path: str,
    columns: tuple[tuple[int, DType], ...],
    count: int,
    delimiter: bytes,
    offset: int,
) -> Array:
    """`text` is the file's. `columns` has the index and type of the keys, then of the values."""
    if table.item() is not None:
        return table
    lines = _lines(text.item(), path, count)
    keys, values = (
        _column(lines, index, dtype, delimiter, offset, path)[:, None] for index, dtype in columns
    )
    return initialise(table, keys, values)


def _lines(text: bytes, path: str, count: int) -> list[bytes]:
    lines = text.replace(b"\r\n", b"\n").removesuffix(b"\r").split(b"\n")
    if not lines[-1]:
        lines.pop()
    if len(lines) < max(count, 1):
        raise FormatError(f"'{path}' has {len(lines)} lines, but {max(count, 1)} are needed.")
    lines = lines[:count] if count >= 0 else lines
    if b"" in lines:
        raise FormatError(f"Line {lines.index(b'') + 1} of '{path}' is empty.")
    return lines


def _column(
    lines: list[bytes], index: int, dtype: DType, delimiter: bytes, offset: int, path: str
) -> Array:
    if index == LINE_NUMBER:
        if dtype != dtypes.int64:
            raise OpweaveError(f"Line numbers are int64, not {dtypes.name(dtype)}.")
        return np.arange(len(lines)) + offset
    if index != WHOLE_LINE:
        rows = [line.split(delimiter) for line in lines]
        for number, row in enumerate(rows, 1):
            if len(row) <= index:
                raise FormatError(f"Line {number} of '{path}' has no column {index}.")
        lines = [row[index] for row in rows]
    return numbers.parse(lines, dtype, f"In '{path}', entry")
