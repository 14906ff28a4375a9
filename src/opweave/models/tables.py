"""The columns of a pandas or Polars DataFrame or an Arrow table, as a model's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError, ShapeError
from opweave.models.arguments import spelt_as_in
from opweave.models.specs import TensorSpec


def is_table(value: Any) -> bool:
    return hasattr(type(value), "columns") and hasattr(value, "__getitem__")


def columns_of(table: Any) -> dict[str, Any]:
    names = list(getattr(table, "column_names", None) or table.columns)
    columns = {str(name): table[name] for name in names}
    if len(columns) < len(names):
        raise OpweaveError("Two columns of the table have the same name.")
    return columns


def cells(column: Any) -> list[Any]:
    """Return a column's values, with None for each that is missing."""
    if hasattr(column, "isna"):  # pandas has several spellings of a missing value.
        return [None if gone else x for x, gone in zip(column, column.isna(), strict=True)]
    listed: list[Any] = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
    return listed


def as_inputs(columns: Mapping[str, Any], specs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    """Inputs take the columns of their names. Failing that, the only input takes them all."""
    inputs = {
        name: _shaped(as_array(key, columns[key]), spec)
        for name, spec in specs.items()
        if (key := spelt_as_in(columns, name)) is not None
    }
    if inputs or len(specs) != 1 or not columns:
        return inputs
    ((name, spec),) = specs.items()
    arrays = [as_array(key, column) for key, column in columns.items()]
    if len(arrays) == 1:
        return {name: _shaped(arrays[0], spec)}
    if len({array.dtype.kind in "OSU" for array in arrays}) > 1 or {x.ndim for x in arrays} != {1}:
        raise OpweaveError(
            f"No column is called {name!r}, and the columns cannot be joined, as they mix "
            f"numbers with text or lists. Pass only those that make up {spec}."
        )
    return {name: np.stack(arrays, 1)}


def as_array(name: str, column: Any) -> Array:
    nulls = getattr(column, "null_count", 0)
    array = np.asarray(column)
    values = cells(column) if array.dtype == object else []
    if (nulls() if callable(nulls) else nulls) or any(x is None for x in values):
        raise OpweaveError(f"The column {name!r} has missing values. Fill them in first.")
    if not values or isinstance(values[0], str | bytes):
        return array
    try:
        array = np.array(values)
    except ValueError:
        raise ShapeError(f"The lists in the column {name!r} differ in length.") from None
    return np.array(values, object) if array.dtype.kind in "SU" else array


def _shaped(array: Array, spec: TensorSpec) -> Array:
    """Give each row the declared shape if only its axes differ, as one number does from [1]."""
    row = spec.shape[1:] if spec.shape else None
    if row is None or array.ndim == len(row) + 1:
        return array
    sizes = [1 if size is None else size for size in row]
    fits = np.prod(sizes) == np.prod(array.shape[1:])
    return array.reshape(len(array), *sizes) if fits else array
