"""Packing named features into tf.Example records, for a signature that parses those."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError, ShapeError, suggest
from opweave.models.arguments import convert

_LISTS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}


def to_records(features: Mapping[str, DType], given: Mapping[str, Any]) -> Array:
    """Each feature has a value or a list of values for each row, or None to leave it out there."""
    columns = {}
    for name, column in given.items():
        if name not in features:
            hint = suggest(str(name), features)
            raise OpweaveError(f"The model has no input or feature {name!r}.{hint}")
        try:
            columns[name] = [_elements(cell, features[name]) for cell in _rows(column)]
        except OpweaveError as error:
            wanted = dtypes.name(features[name])
            raise type(error)(f"The feature {name!r} must be {wanted}. {error.message}") from None
    if len(sizes := set(map(len, columns.values()))) > 1:
        counts = ", ".join(f"{name!r} has {len(rows)}" for name, rows in columns.items())
        raise ShapeError(f"Features need the same number of rows, but {counts}.")
    return pack(features, columns, sizes.pop())


def pack(
    features: Mapping[str, DType], columns: Mapping[str, Sequence[list[Any] | None]], size: int
) -> Array:
    """Return `size` serialised records, of elements that have their features' types."""
    from opweave.formats import protos

    records = [protos.Example() for _ in range(size)]
    for name, column in columns.items():
        for record, elements in zip(records, column, strict=True):
            if elements is not None:
                kind = _LISTS[features[name]]
                getattr(record.features.feature[name], kind).value.extend(elements)
    return np.array([record.SerializeToString() for record in records], object)


def _rows(column: Any) -> Sequence[Any]:
    """A lone value is one row."""
    if isinstance(column, list | tuple):
        return column
    rows = np.asarray(column, object).tolist()
    return rows if isinstance(rows, list) else [rows]


def _elements(cell: Any, dtype: DType) -> list[Any] | None:
    if cell is None:
        return None
    elements: list[Any] = np.ravel(convert(cell, dtype)).tolist()
    return elements
