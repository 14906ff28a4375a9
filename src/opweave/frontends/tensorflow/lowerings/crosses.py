"""Feature crosses: for each row, every way to take one value from each column."""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.graph.registry import Static, lowers
from opweave.frontends.tensorflow.host import crosses as host
from opweave.frontends.tensorflow.host import hashes
from opweave.frontends.tensorflow.host.row_splits import (
    count_rows,
    counts_of,
    splits_of,
)
from opweave.frontends.tensorflow.lowerings.string_formats import as_string
from opweave.frontends.tensorflow.lowerings.strings import string_join
from opweave.frontends.tensorflow.sparse import OUTPUTS, Sparse, sparse, with_known
from opweave.frontends.tensorflow.strings import elementwise, scalar

_SEPARATOR = b"_X_"
Indices = Annotated[list[Tensor], "N"]
Values = Annotated[list[Tensor], "sparse_types"]


class _Column(NamedTuple):
    values: Tensor
    counts: Tensor
    is_dense: bool = False


def _sparse_column(indices: Tensor, values: Tensor, shape: Tensor) -> _Column:
    x = sparse(indices, values, shape)
    ops.require_equal(x.rank, 2, "Only matrices can be crossed, but one input has {} axes.", x.rank)
    (size,) = ops.as_shape([ops.to_dims(x.shape[0])])
    (counts,) = ops.host_call(count_rows, [x.indices[:, 0]], [(dtypes.int64, [size])], size=size)
    return _Column(x.values, counts)


def _dense_column(x: Tensor) -> _Column:
    if x.ndim != 2:
        raise ShapeError(f"Only matrices can be crossed, not {x.type}.")
    return _Column(
        ops.reshape(x, [x.type.size]),
        ops.full(x.type.shape[:1], ops.from_dims(x.type.shape[1])),
        True,
    )


def _ragged_column(values: Tensor, splits: Tensor) -> _Column:
    ops.require(splits.type.size - 1, "Row splits cannot be empty.")
    operands, results = [ops.as_indices(splits)], [(dtypes.int64, [splits.type.size - 1])]
    (counts,) = ops.host_call(counts_of, operands, results, total=values.type.size)
    return _Column(ops.reshape(values, [values.type.size]), counts)


def _columns(
    indices: Indices, values: Values, shapes: Indices, dense: list[Tensor]
) -> list[_Column]:
    return [*map(_sparse_column, indices, values, shapes), *map(_dense_column, dense)]


def _cross(
    columns: Sequence[_Column], convert: Callable[[_Column], Tensor]
) -> tuple[list[Tensor], Tensor]:
    """Return each column's converted value in each cross, and the count of crosses in each row."""
    counts = ops.stack([column.counts for column in columns])
    results = [(dtypes.int64, (len(columns), None)), (dtypes.int64, counts.type.shape[1:])]
    choices, totals = ops.host_call(host.choose, [counts], results)
    picked = [ops.gather(convert(x), choices[index], clamp=True) for index, x in enumerate(columns)]
    return picked, totals


def _joined(columns: Sequence[_Column], separator: bytes) -> tuple[Tensor, Tensor]:
    parts, totals = _cross(columns, lambda column: as_string(column.values))
    return string_join(parts, separator=separator), totals


def _fingerprint(column: _Column) -> Tensor:
    if column.values.dtype == dtypes.string:
        return elementwise(hashes.fingerprint, column.values, gives=dtypes.uint64)
    return ops.astype(column.values, dtypes.uint64)


def _hashed(
    columns: Sequence[_Column],
    buckets: int,
    seed: int | None,
    convert: Callable[[_Column], Tensor] = _fingerprint,
) -> tuple[Tensor, Tensor]:
    parts, totals = _cross(columns, convert)
    results = [(dtypes.int64, parts[0].type.shape)]
    return ops.host_call(host.hash_crosses, parts, results, buckets=buckets, seed=seed)[0], totals


def _as_sparse(values: Tensor, totals: Tensor) -> Sparse:
    results = [(dtypes.int64, (values.type.size, 2)), (dtypes.int64, (2,))]
    indices, shape = ops.host_call(host.left_aligned, [totals], results)
    return Sparse(indices, values, with_known(shape, [totals.type.size, None]))


@lowers("SparseCross", outputs=OUTPUTS)
def sparse_cross(
    indices: Indices,
    values: Values,
    shapes: Indices,
    dense_inputs: list[Tensor],
    *,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
) -> Sparse:
    columns = _columns(indices, values, shapes, dense_inputs)
    if hashed_output:
        return _as_sparse(*_hashed(columns, num_buckets, hash_key))
    return _as_sparse(*_joined(columns, _SEPARATOR))


@lowers("SparseCrossV2", outputs=OUTPUTS)
def sparse_cross_v2(
    indices: Indices, values: Values, shapes: Indices, dense_inputs: list[Tensor], sep: Tensor
) -> Sparse:
    separator = ops.static(scalar(sep, "separator")).item()
    return _as_sparse(*_joined(_columns(indices, values, shapes, dense_inputs), separator))


@lowers("SparseCrossHashed", outputs=OUTPUTS)
def sparse_cross_hashed(
    indices: Indices,
    values: Values,
    shapes: Indices,
    dense_inputs: list[Tensor],
    num_buckets: Static,
    strong_hash: Static,
    salt: Static,
) -> Sparse:
    if np.shape(salt) != (2,):
        raise ShapeError("The salt must be two numbers.")

    def convert(column: _Column) -> Tensor:
        x = column.values
        if x.dtype != dtypes.string and (strong_hash or not column.is_dense):
            (x,) = ops.host_call(host.low_bytes, [x], [(dtypes.string, x.type.shape)])
        if strong_hash:
            return elementwise(hashes.sip, x, gives=dtypes.uint64, key=tuple(salt))
        return _fingerprint(column._replace(values=x))

    columns = _columns(indices, values, shapes, dense_inputs)
    return _as_sparse(*_hashed(columns, num_buckets, None, convert))


@lowers("RaggedCross", outputs=("output_values", "output_row_splits"))
def ragged_cross(
    ragged_values: Annotated[list[Tensor], "ragged_values_types"],
    ragged_row_splits: Annotated[list[Tensor], "ragged_splits_types"],
    sparse_indices: Annotated[list[Tensor], "Nsparse"],
    sparse_values: Annotated[list[Tensor], "sparse_values_types"],
    sparse_shape: Annotated[list[Tensor], "Nsparse"],
    dense_inputs: list[Tensor],
    *,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_row_splits_type: DType,
) -> tuple[Tensor, Tensor]:
    kinds = {
        "R": [*map(_ragged_column, ragged_values, ragged_row_splits)],
        "S": [*map(_sparse_column, sparse_indices, sparse_values, sparse_shape)],
        "D": [*map(_dense_column, dense_inputs)],
    }
    if sorted(input_order) != sorted(kind for kind, group in kinds.items() for _ in group):
        raise OpweaveError(f"The order {input_order!r} does not fit the inputs.")
    columns = [kinds[kind].pop(0) for kind in input_order]
    values, totals = (
        _hashed(columns, num_buckets, hash_key) if hashed_output else _joined(columns, _SEPARATOR)
    )
    (splits,) = ops.host_call(splits_of, [totals], [(dtypes.int64, [totals.type.size + 1])])
    return values, ops.astype(splits, out_row_splits_type)
