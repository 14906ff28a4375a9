"""Columns, and the batches of rows that hold them.

A column is an Arrow array, a list of values for what Arrow cannot type, or a `Literal` that stands
for every row. In an array a null is NULL, never MISSING.
"""

import datetime
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opweave.dtypes import Array
from opweave.sql import timestamps, values
from opweave.sql.request import SelectError
from opweave.sql.syntax import Call, Key, Literal, Node, Step, Steps
from opweave.sql.values import MISSING, Field

Column: TypeAlias = Any
# An array of CSV fields has this type, and one of STRINGs the plain `pa.string()`.
FIELD = pa.large_string()
TEXTS = (FIELD, pa.string())
ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Batch:
    """Rows whose columns are fetched when first needed. `known` has those of expressions so far.

    `fault` is what stopped the reader just after these rows. With `is_large`, the input that they
    come from is long enough to repay a compile. With `is_lenient`, it is a person's file. `notes`
    counts what that person should be told of.
    """

    def __init__(
        self,
        size: int,
        fetch: Callable[[Steps], Column],
        fault: SelectError | None = None,
        parent: "tuple[Batch, Array] | None" = None,
    ) -> None:
        self.size, self.fetch, self.fault, self._parent = size, fetch, fault, parent
        self.is_large: bool = parent is not None and parent[0].is_large
        self.check_cancel: Callable[[], None] = parent[0].check_cancel if parent else lambda: None
        self.is_lenient: bool = parent is not None and parent[0].is_lenient
        self.notes: Counter[str] = parent[0].notes if parent else Counter()
        self.known: dict[Node, Column] = {}

    @classmethod
    def of_rows(cls, rows: list[Any], fault: SelectError | None = None) -> "Batch":
        return cls(len(rows), lambda steps: pick(rows, steps), fault)

    def take(self, rows: Array) -> "Batch":
        """Return the rows with these ascending numbers."""
        if len(rows) == self.size:
            return self
        return Batch(len(rows), lambda steps: take(self.fetch(steps), rows), parent=(self, rows))

    def test(self, node: Call) -> Column | None:
        """Return a condition's column, if the reader can tell it without fetching any."""
        return None

    def recall(self, node: Node) -> Column | None:
        """Return an expression's column if this batch, or one that it is part of, has it."""
        if node not in self.known and self._parent:
            parent, rows = self._parent
            if (whole := parent.recall(node)) is not None:
                self.known[node] = take(whole, rows)
        return self.known.get(node)


# Parses one part of the input. Pieces may be called at the same time, on any threads.
Piece: TypeAlias = Callable[[], Batch]


def until_fault(rows: Iterable[Any]) -> tuple[list[Any], SelectError | None]:
    """Return the rows that come before any fault, and that fault."""
    found: list[Any] = []
    try:
        found.extend(rows)
    except SelectError as error:
        return found, error
    return found, None


def take(column: Column, rows: Array) -> Column:
    if isinstance(column, Literal):
        return column
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    return column.take(from_numpy(rows))


def part(column: Column, start: int, stop: int) -> Column:
    return column if isinstance(column, Literal) else column[start:stop]


def pick(column: Column, steps: Steps) -> Column:
    """Follow a path in each value."""
    for index, step in enumerate(steps):
        if isinstance(column, Literal):
            return Literal(values.follow(column.value, steps[index:]))
        if isinstance(column, pa.StructArray) and isinstance(step, Key) and not column.null_count:
            name = values.find_name(step, column.type.names)
            column = Literal(MISSING) if name is None else normalised(column.field(name))
        elif isinstance(column, pa.FixedSizeListArray) and _is_element(step, column):
            column = normalised(pc.list_element(column, step))
        else:
            rest = steps[index:]
            return [values.follow(x, rest) for x in to_values(column, len(column))]
    return column


def _is_element(step: Step, lists: pa.FixedSizeListArray) -> bool:
    return isinstance(step, int) and step < lists.type.list_size and not lists.null_count


def spread(records: Column) -> tuple[list[str], list[Column]]:
    """Return the names that any of the rows has, and a column for each."""
    if isinstance(records, pa.StructArray):
        fields = [each if each.type == FIELD else normalised(each) for each in records.flatten()]
        return records.type.names, fields
    rows = list(map(as_record, records))
    names = list(dict.fromkeys(name for row in rows for name in row))
    return names, [[row.get(name, MISSING) for row in rows] for name in names]


def as_record(row: Any) -> dict[str, Any]:
    return row if isinstance(row, dict) else {} if row is MISSING else {"_1": row}


def normalised(array: pa.Array) -> Column:
    """Return an array from Parquet or a model with SQL's widths of numbers and of offsets."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return normalised(array.dictionary_decode())
    if kind == pa.uint64():
        return [x if x is None or x < 2**63 else Decimal(x) for x in array.to_pylist()]
    if pa.types.is_integer(kind) and kind != pa.int64():
        return array.cast(pa.int64())
    if pa.types.is_floating(kind) and kind != pa.float64():
        return array.cast(pa.float64())
    return array.cast(pa.string()) if kind in (FIELD, pa.string_view()) else array


def each_value(column: Column, size: int) -> Iterable[Any]:
    """As `to_values`, but a constant takes no room."""
    return repeat(column.value, size) if isinstance(column, Literal) else to_values(column, size)


def to_values(column: Column, size: int) -> list[Any]:
    if isinstance(column, list):
        return column
    if isinstance(column, Literal):
        return [column.value] * size
    kind = column.type
    if kind == FIELD:
        return [x if x is None else Field(x) for x in column.to_pylist()]
    if kind in ARROW_TYPES.values():
        return column.to_pylist()
    if pa.types.is_timestamp(kind):
        scale, counts = _PER_SECOND[kind.unit], column.cast(pa.int64()).to_pylist()
        return [x if x is None else timestamps.from_epoch(x, scale) for x in counts]
    try:
        return [_adapted(x) for x in column.to_pylist(maps_as_pydicts="strict")]
    except UnicodeDecodeError:
        raise SelectError("InvalidTextEncoding", "A binary value is not UTF-8 text.") from None
    except (ValueError, OverflowError, KeyError) as error:
        message = f"A value of the type {kind} cannot be read: {error}"
        raise SelectError("UnsupportedParquetType", message) from None


def _adapted(x: Any) -> Any:
    match x:
        case None | bool() | float() | str() | Decimal():
            return x
        case int():
            return x if x < 2**63 else Decimal(x)
        case list():
            return [_adapted(each) for each in x]
        case dict():
            return {values.text(_adapted(key)): _adapted(each) for key, each in x.items()}
        case bytes():
            return x.decode()
        case datetime.date():
            return timestamps.parse(x.isoformat())
    return str(x)


def packed(column: Column) -> Column:
    """Return a list of one plain type as an array, in which MISSING becomes NULL."""
    if not isinstance(column, list):
        return column
    kinds = set(map(type, column))
    present = kinds - {type(None), values.Missing}
    if len(present) != 1 or not (kind := {**ARROW_TYPES, Field: FIELD}.get(present.pop())):
        return column
    if values.Missing in kinds:
        column = [None if x is MISSING else x for x in column]
    return pa.array(column, kind)


def from_numpy(data: Array, valid: Array | None = None) -> pa.Array:
    """Wrap a vector of bool, int64 or float64. Numbers are not copied."""
    buffers = [None if valid is None else bits(valid)]
    buffers.append(bits(data) if data.dtype == bool else pa.py_buffer(np.ascontiguousarray(data)))
    return pa.Array.from_buffers(pa.from_numpy_dtype(data.dtype), len(data), buffers)


def to_numpy(array: pa.Array) -> tuple[Array, Array | None]:
    """The inverse of `from_numpy`. Where a row is not valid, its data is arbitrary."""
    validity, data = array.buffers()
    valid = _flags(validity, array) if array.null_count else None
    if array.type == pa.bool_():
        return _flags(data, array), valid
    dtype = np.int64 if array.type == pa.int64() else np.float64
    return np.frombuffer(data, dtype, len(array), 8 * array.offset), valid


def text_buffers(texts: pa.Array) -> tuple[Array, Array]:
    """Return where each text starts and the last one ends, and the bytes up to there."""
    _, offsets, data = texts.buffers()
    dtype = np.dtype(np.int64 if texts.type == FIELD else np.int32)
    bounds = np.frombuffer(offsets, dtype, len(texts) + 1, dtype.itemsize * texts.offset)
    return bounds, np.frombuffer(data or b"", np.uint8, bounds[-1])


def holds_integers_exactly(floats: pa.Array) -> bool:
    """Tell whether no INT can have been rounded on becoming one of these floats."""
    data = to_numpy(floats.drop_null())[0]
    return bool(data.min(initial=0) > -(2**53) and data.max(initial=0) < 2**53)


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _flags(bits: pa.Buffer, array: pa.Array) -> Array:
    flags = np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little")
    return flags[array.offset : array.offset + len(array)].view(bool)
