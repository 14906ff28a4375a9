"""Results with fixed columns, for Arrow, Parquet and CSV with a header.

In SQL a type belongs to a value and a key to a record, so the first rows decide for the rest.
"""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from decimal import Decimal
from typing import Any

import pyarrow as pa

from opweave.errors import OpweaveError
from opweave.sql import columns, values
from opweave.sql.columns import Column
from opweave.sql.engine import Rows
from opweave.sql.syntax import Literal
from opweave.sql.timestamps import Timestamp
from opweave.sql.writers.text_output import in_parts

# Rows that are read before the columns are fixed, unless they take more pieces of input than this.
LOOKAHEAD_ROWS = 10_000
_LOOKAHEAD_PIECES = 32
_TIMESTAMP = pa.timestamp("us", "UTC")
Results = Generator[Rows, None, None]


def _look_ahead(results: Iterator[Rows]) -> list[Rows]:
    """Return the first results that have rows, or if there are none one that has names."""
    head, size = [], 0
    for rows in results:
        if rows.size:
            head.append(rows)
            size += rows.size
        if size >= LOOKAHEAD_ROWS or len(head) == _LOOKAHEAD_PIECES:
            break
    return head or [rows]


def with_names(results: Results) -> Results:
    """Spread the rows of `SELECT *` into columns. At least one result comes, perhaps empty."""
    with closing(results):
        head = _look_ahead(results)
        names = head[0].names
        if names is None:
            found = (name for rows in head for name in columns.spread(rows.columns[0])[0])
            names = tuple(dict.fromkeys(found))
        for rows in itertools.chain(head, (rows for rows in results if rows.size)):
            yield _spread(rows, names) if rows.names is None else rows


def _spread(rows: Rows, names: tuple[str, ...]) -> Rows:
    found = dict(zip(*columns.spread(rows.columns[0]), strict=True))
    if late := found.keys() - set(names):
        raise OpweaveError(
            f"The column {min(late)!r} first appears after the result's columns were fixed. "
            "List the columns in place of *, or write JSON Lines."
        )
    return Rows(names, [found.get(name, Literal(None)) for name in names], rows.size)


def reader(results: Results) -> pa.RecordBatchReader:
    named = with_names(results)
    head = _look_ahead(named)
    names = head[0].names or ()
    arrays = [[_array(column, rows.size) for column in rows.columns] for rows in head]
    kinds = [_common_type([each[index].type for each in arrays]) for index in range(len(names))]
    schema = pa.schema(zip(names, kinds, strict=True))

    def batches() -> Iterator[pa.RecordBatch]:
        with closing(named):
            for rows in itertools.chain(head, named):
                for part in in_parts(rows):
                    yield _batch(part, schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _batch(rows: Rows, schema: pa.Schema) -> pa.RecordBatch:
    arrays = []
    for column, field in zip(rows.columns, schema, strict=True):
        array = _array(column, rows.size)
        if array.type != field.type and field.type == pa.string():
            array = _texts(column, rows.size)
        try:
            if _common_type([array.type, field.type]) == pa.string() != field.type:
                raise pa.ArrowTypeError
            if array.type != field.type and _has_more_keys(array.type, field.type):
                raise pa.ArrowTypeError
            arrays.append(array.cast(field.type))
        except pa.ArrowException:
            raise OpweaveError(
                f"The column {field.name!r} began as {field.type}, but a later value needs "
                f"{array.type}. Give it one type with CAST, or write JSON Lines."
            ) from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _has_more_keys(found: pa.DataType, fixed: pa.DataType) -> bool:
    """Arrow's cast would drop them without a word."""
    return pa.types.is_nested(fixed) and _common_type([fixed, found]) != fixed


def _common_type(kinds: list[pa.DataType]) -> pa.DataType:
    """Return a type that holds them all. Where there is none, values are held as their text."""
    if len(set(kinds)) == 1 and kinds[0] != pa.null():
        return kinds[0]
    try:
        schemas = [pa.schema([("x", kind)]) for kind in kinds]
        common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()
    return pa.string() if common == pa.null() else common


def _array(column: Column, size: int) -> pa.Array:
    if isinstance(column, Literal):
        return pa.repeat(_array([column.value], 1)[0], size)
    array = columns.packed(column)
    if isinstance(array, pa.Array):
        return array.cast(pa.string()) if array.type == columns.FIELD else array
    kinds = {type(x) for x in column if not values.is_absent(x)}
    if bool in kinds and len(kinds) > 1:  # Among numbers, Arrow would make it 0 or 1.
        return _texts(column, size)
    if kinds == {Decimal, float} or kinds == {Decimal, float, int}:
        column = [float(x) if isinstance(x, Decimal) else x for x in column]
    try:
        array = pa.array(list(map(_plain, column)), _TIMESTAMP if kinds == {Timestamp} else None)
    except (pa.ArrowException, OverflowError, TypeError):
        return _texts(column, size)
    if isinstance(array, pa.Decimal128Array):  # Leave room for the larger values of later rows.
        return array.cast(pa.decimal128(38, array.type.scale))
    return array


def _texts(column: Column, size: int) -> pa.Array:
    cells = columns.each_value(column, size)
    return pa.array([None if values.is_absent(x) else values.text(x) for x in cells], pa.string())


def _plain(x: Any) -> Any:
    if isinstance(x, Timestamp):
        return x.moment.replace(microsecond=x.nanoseconds // 1000 % 10**6)
    if isinstance(x, list):
        return list(map(_plain, x))
    if isinstance(x, dict):
        return {key: _plain(each) for key, each in x.items()}
    return None if x is values.MISSING else x
