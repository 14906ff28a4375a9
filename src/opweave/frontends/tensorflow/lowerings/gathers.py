"""Ops that read or write at the positions that a tensor of indices gives."""

from typing import Annotated, Literal

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.graph.registry import Sizes, Static, lowers
from opweave.frontends.tensorflow import integers
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape

Combine = Literal["set", "add", "multiply", "max", "min"]


@lowers("Gather")
def gather(params: Tensor, indices: Tensor) -> Tensor:
    return ops.gather(params, indices)


@lowers("GatherV2")
def gather_v2(params: Tensor, indices: Tensor, axis: Static, *, batch_dims: int = 0) -> Tensor:
    axis = ops.normalize_axis(integers.scalar(axis, "axis"), params.ndim)
    rank = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not 0 <= rank <= min(axis, indices.ndim):
        raise ShapeError(
            f"batch_dims cannot be {batch_dims} with the axis {axis} and indices of {indices.type}."
        )
    if not rank:
        return ops.gather(params, indices, axis)
    message = "The shapes {} and {} differ in their first {} axes."
    batch = params.type.shape[:rank]
    indices = ops.conform(
        indices,
        batch + indices.type.shape[rank:],
        message,
        params.type.shape,
        indices.type.shape,
        rank,
    )
    ops.check_indices(indices, params.type.shape[axis])
    return _gather_in_batch(params, ops.as_indices(indices), axis, rank)


def _gather_in_batch(x: Tensor, indices: Tensor, axis: int, rank: int) -> Tensor:
    """Gather with valid indices whose first `rank` axes are those of x."""
    batch, size = x.type.shape[:rank], x.type.shape[axis]
    count = dims.product(batch)
    firsts = ops.reshape(ops.iota(count) * size, [*batch, *[1] * (indices.ndim - rank)])
    x = ops.moveaxis(x, axis, rank)
    rows = ops.reshape(x, [count * size, *x.type.shape[rank + 1 :]])
    taken = ops.gather(rows, firsts + indices, clamp=True)
    end = indices.ndim + axis - rank
    order = [*range(rank), *range(indices.ndim, end), *range(rank, indices.ndim)]
    return ops.permute_dims(taken, [*order, *range(end, taken.ndim)])


@lowers("ReverseSequence")
def reverse_sequence(
    input: Tensor, seq_lengths: Tensor, *, seq_dim: int, batch_dim: int = 0
) -> Tensor:
    front = ops.normalize_axes([batch_dim, seq_dim], input.ndim)
    order = [*front, *(axis for axis in range(input.ndim) if axis not in front)]
    x = ops.permute_dims(input, order)
    batch, size = x.type.shape[:2]
    mismatch = "Lengths of the shape {} do not fit a batch of {}.", seq_lengths.type.shape, batch
    lengths = ops.as_indices(ops.conform(seq_lengths, [batch], *mismatch))[:, None]
    message = "The length {} does not fit a sequence of {} steps."
    ops.check((lengths >= 0) & (lengths <= size), message, lengths, size)
    steps = ops.iota(size)
    x = _gather_in_batch(x, ops.where(steps < lengths, lengths - 1 - steps, steps), 1, 1)
    return ops.permute_dims(x, np.argsort(order).tolist())


def _as_rows(x: Tensor, indices: Tensor, bad_indices_policy: str) -> tuple[Tensor, Tensor]:
    """Merge the axes of x that the last axis of `indices` addresses, and return the row numbers.

    An index that is out of range and to be ignored gives the row -1.
    """
    if bad_indices_policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise OpweaveError(f"There is no bad_indices_policy {bad_indices_policy!r}.")
    integers.expect_rank(indices, "indices", 1, or_more=True)
    indices, depth = ops.as_indices(indices), int(indices.type.shape[-1])
    if depth > x.ndim:
        raise ShapeError(f"Indices of {depth} coordinates do not fit {x.type}.")
    positions = ops.zeros(indices.type.shape[:-1], dtype=dtypes.int64)
    for axis, size in enumerate(x.type.shape[:depth]):
        column = indices[..., axis]
        moved = positions * size + column if axis else column
        if bad_indices_policy == "IGNORE":
            positions = ops.where((positions >= 0) & (column >= 0) & (column < size), moved, -1)
        else:
            ops.check_indices(column, size)
            positions = moved
    return ops.reshape(x, [dims.product(x.type.shape[:depth]), *x.type.shape[depth:]]), positions


@lowers("GatherNd")
def gather_nd(params: Tensor, indices: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    rows, positions = _as_rows(params, indices, bad_indices_policy)
    if bad_indices_policy == "IGNORE":
        return _gather_or_zero(rows, positions)
    return ops.gather(rows, positions, clamp=True)


def _gather_or_zero(rows: Tensor, indices: Tensor) -> Tensor:
    """Take rows, with zeros for the index -1."""
    return ops.gather(ops.pad(rows, [(1, 0), *[(0, 0)] * (rows.ndim - 1)]), indices + 1, clamp=True)


def scatter_at(
    x: Tensor, indices: Tensor, updates: Tensor, combine: Combine, bad_indices_policy: str = ""
) -> Tensor:
    """Return x updated at the coordinates along the last axis of `indices`."""
    if x.dtype == dtypes.bool_ and combine != "set":
        x, updates = ops.astype(x, dtypes.uint8), ops.astype(updates, dtypes.uint8)
        combine = "max" if combine == "add" else combine
        return scatter_at(x, indices, updates, combine, bad_indices_policy) != 0
    if combine in ("max", "min") and dtypes.kind(x.dtype) == "f":
        # Unlike Maximum and Minimum, these updates do not pass NaN on.
        updates = ops.where(ops.isnan(updates), -np.inf if combine == "max" else np.inf, updates)
    rows, positions = _as_rows(x, indices, bad_indices_policy)
    return ops.reshape(ops.scatter(rows, positions, updates, combine), x.type.shape)


@lowers("ScatterNd")
def scatter_nd(
    indices: Tensor, updates: Tensor, shape: Sizes, *, bad_indices_policy: str = ""
) -> Tensor:
    zeros = ops.zeros(integers.vector(shape, "shape"), dtype=updates.dtype)
    return scatter_at(zeros, indices, updates, "add", bad_indices_policy)


def _register_tensor_scatter(name: str, combine: Combine, *, negated: bool = False) -> None:
    @lowers(name)
    def tensor_scatter(
        tensor: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = ""
    ) -> Tensor:
        updates = -updates if negated else updates
        return scatter_at(tensor, indices, updates, combine, bad_indices_policy)


_register_tensor_scatter("TensorScatterUpdate", "set")
_register_tensor_scatter("TensorScatterAdd", "add")
_register_tensor_scatter("TensorScatterSub", "add", negated=True)
_register_tensor_scatter("TensorScatterMax", "max")
_register_tensor_scatter("TensorScatterMin", "min")


@lowers("ScatterNdNonAliasingAdd")
def scatter_nd_non_aliasing_add(
    input: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = ""
) -> Tensor:
    return scatter_at(input, indices, updates, "add", bad_indices_policy)


def _wrapped(i: Tensor, x: Tensor) -> Tensor:
    """The Inplace ops take their row numbers modulo the number of rows."""
    integers.expect_rank(x, "x", 1, or_more=True)
    integers.expect_rank(i, "i", 1)
    return ops.as_indices(i) % dims.maximum(x.type.shape[0], 1)


@lowers("InplaceUpdate")
def inplace_update(x: Tensor, i: Tensor, v: Tensor) -> Tensor:
    return ops.scatter(x, _wrapped(i, x), v)


@lowers("InplaceAdd")
def inplace_add(x: Tensor, i: Tensor, v: Tensor) -> Tensor:
    return ops.scatter(x, _wrapped(i, x), v, "add")


@lowers("InplaceSub")
def inplace_sub(x: Tensor, i: Tensor, v: Tensor) -> Tensor:
    return inplace_add(x, i, -v)


def count_of(ids: Tensor) -> Dim:
    """Return one more than the greatest id, or 0 if there is none."""
    return dims.maximum(ops.to_dims(ops.maximum(ops.max(ids), -1)) + 1, 0)


def shape_beyond(data: Tensor, ids: Tensor) -> Shape:
    """Require that the shape of `data` starts with that of `ids`, and return the rest of it."""
    message = "The shape {} of the data does not start with the shape {} of its indices."
    ops.common_shape(
        [data.type.shape[: ids.ndim], ids.type.shape], message, data.type.shape, ids.type.shape
    )
    return data.type.shape[ids.ndim :]


@lowers("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(
    indices: Annotated[list[Tensor], "N"], data: Annotated[list[Tensor], "N"]
) -> Tensor:
    positions = ops.concat(
        [ops.reshape(ops.as_indices(each), [each.type.size]) for each in indices]
    )
    pairs = zip(data, indices, strict=True)
    rows = ops.concat([ops.reshape(x, [ids.type.size, *shape_beyond(x, ids)]) for x, ids in pairs])
    ops.check(positions >= 0, "The index {} is negative.", positions)
    count = count_of(positions)
    if is_concrete(positions):
        # Gradients stitch shapes together, and a gather keeps their elements known.
        sources = ops.scatter(ops.full([count], -1), positions, ops.iota(positions.type.size))
        return _gather_or_zero(rows, sources)
    return ops.scatter(ops.zeros([count, *rows.type.shape[1:]], dtype=rows.dtype), positions, rows)


@lowers("InvertPermutation")
def invert_permutation(x: Tensor) -> Tensor:
    integers.expect_rank(x, "x", 1)
    ops.check_indices(x, x.type.size)
    indices = ops.iota(x.type.size, x.dtype)
    inverse = ops.scatter(ops.full(x.type.shape, -1, dtype=x.dtype), x, indices)
    ops.check(inverse >= 0, "The permutation lacks the index {}.", indices)
    return inverse


@lowers("UnravelIndex")
def unravel_index(indices: Tensor, dims: Tensor) -> Tensor:
    integers.expect_rank(dims, "dims", 1)
    ops.check(dims > 0, "The size {} is not positive.", dims)
    rest, coordinates = indices, []
    for size in reversed(list(dims)):
        coordinates.append(rest % size)
        rest = rest // size
    ops.check(rest == 0, "The index {} is outside the shape.", indices)
    return ops.stack(coordinates[::-1])
