"""Reading and writing windows at indices that the data gives."""

from collections.abc import Mapping, Sequence
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.hlo import bodies
from opweave.frontends.hlo.lowerings.shapes import slice_
from opweave.frontends.hlo.registry import Body, lowers
from opweave.frontends.hlo.sizes import is_known
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.primitives import elementwise as p

_SCATTERS: dict[Any, Any] = {
    p.ADD: "add",
    p.MULTIPLY: "multiply",
    p.MAXIMUM: "max",
    p.MINIMUM: "min",
}


def _require_fit(sizes: Sequence[Dim], shape: Shape) -> None:
    for size, limit in zip(sizes, shape, strict=True):
        ops.require(
            limit - size, "A window of the shape {} does not fit in {}.", tuple(sizes), shape
        )


def _places(start: Tensor, size: Dim, limit: Dim) -> Tensor:
    """A window that would stick out is moved inside."""
    return ops.clip(ops.as_indices(ops.reshape(start, ())), 0, limit - size) + ops.iota(size)


def _window(x: Tensor, axis: int, start: Tensor, size: Dim) -> Tensor:
    limit = x.type.shape[axis]
    if size == limit:
        return x
    if is_known(start):
        first = dims.clamp(ops.to_dims(ops.reshape(start, ())), 0, limit - size)
        return ops.narrow(x, axis, first, size)
    if size == 1:  # A loop reads its rows so, and a scalar index is the cheapest.
        return ops.expand_dims(ops.gather(x, ops.reshape(start, ()), axis, clamp=True), axis)
    return ops.gather(x, _places(start, size, limit), axis, clamp=True)


@lowers("dynamic_slice")
def dynamic_slice(x: Tensor, *starts: Tensor, slice_sizes: Sequence[Dim]) -> Tensor:
    _require_fit(slice_sizes, x.type.shape)
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        x = _window(x, axis, start, size)
    return x


@lowers("real_dynamic_slice")
def real_dynamic_slice(
    x: Tensor, starts: Tensor, limits: Tensor, strides: Tensor, extent: Tensor | None = None
) -> Tensor:
    if extent is not None:
        sizes = ops.to_dims(extent)
        x = dynamic_slice(x, *(starts[axis] for axis in range(x.ndim)), slice_sizes=sizes)
        return slice_(
            x, start_indices=[0] * x.ndim, limit_indices=sizes, strides=ops.to_dims(strides)
        )
    first, last, steps = map(ops.to_dims, (starts, limits, strides))
    return slice_(x, start_indices=first, limit_indices=last, strides=steps)


@lowers("dynamic_update_slice")
def dynamic_update_slice(x: Tensor, update: Tensor, *starts: Tensor, axis: int = 0) -> Tensor:
    """The axes before `axis` are updated whole."""
    sizes, shape = update.type.shape, x.type.shape
    _require_fit(sizes, shape)
    partial = [at for at in range(axis, x.ndim) if sizes[at] != shape[at]]
    if not partial:
        return update
    axis = partial[0]
    if len(partial) > 1:
        rows = _window(x, axis, starts[axis], sizes[axis])
        update = dynamic_update_slice(rows, update, *starts, axis=axis + 1)
    indices = _places(starts[axis], sizes[axis], shape[axis])
    updated = ops.scatter(ops.moveaxis(x, axis, 0), indices, ops.moveaxis(update, axis, 0))
    return ops.moveaxis(updated, 0, axis)


def _starts(
    indices: Tensor, vector_axis: int, axes: Sequence[int], batching: Mapping[int, int]
) -> tuple[Shape, dict[int, Tensor]]:
    """Return the shape of the batch of windows, and where they start along the operand's axes.

    `batching` gives, for an axis of the operand, the axis of the indices that runs along with it.
    """
    if vector_axis == indices.ndim:
        indices = ops.expand_dims(indices, vector_axis)
    indices = ops.moveaxis(ops.as_indices(indices), vector_axis, -1)
    batch = indices.type.shape[:-1]
    starts = {axis: indices[..., index] for index, axis in enumerate(axes)}
    for axis, along in batching.items():
        along -= along > vector_axis
        starts[axis] = ops.reshape(
            ops.iota(batch[along]), [n if at == along else 1 for at, n in enumerate(batch)]
        )
    return batch, starts


def _rows(starts: Mapping[int, Tensor], sizes: Sequence[Dim], shape: Shape, batch: Shape) -> Tensor:
    """Return [*batch, *window] indices in the axes of `starts`, taken together as one axis."""
    rows, window = ops.zeros((), dtype=dtypes.int64), [sizes[axis] for axis in starts]
    for index, (axis, start) in enumerate(starts.items()):
        indices = ops.reshape(start, (*start.type.shape, *[1] * len(window)))
        if sizes[axis] != 1:
            indices += ops.reshape(
                ops.iota(sizes[axis]), [sizes[axis], *[1] * (len(window) - index - 1)]
            )
        rows = ops.multiply(rows, shape[axis]) + indices if index else indices
    return ops.broadcast_to(rows, (*batch, *window))


def _as_rows(x: Tensor, order: Sequence[int], count: int) -> Tensor:
    x = ops.permute_dims(x, order)
    return ops.reshape(x, (dims.product(x.type.shape[:count]), *x.type.shape[count:]))


@lowers("gather", "dynamic_gather")
def gather(
    x: Tensor,
    indices: Tensor,
    sizes: Tensor | None = None,
    *,
    offset_dims: Sequence[int],
    collapsed_slice_dims: Sequence[int],
    start_index_map: Sequence[int],
    index_vector_dim: int,
    slice_sizes: Sequence[Dim] = (),
    operand_batching_dims: Sequence[int] = (),
    start_indices_batching_dims: Sequence[int] = (),
) -> Tensor:
    window, shape = slice_sizes if sizes is None else ops.to_dims(sizes), x.type.shape
    _require_fit(window, shape)
    batching = dict(zip(operand_batching_dims, start_indices_batching_dims, strict=True))
    batch, starts = _starts(indices, index_vector_dim, start_index_map, batching)
    starts = {axis: starts[axis] for axis in sorted(starts) if window[axis] != shape[axis]}
    others = [axis for axis in range(x.ndim) if axis not in starts]
    for axis in others:
        x = ops.narrow(x, axis, 0, window[axis])
    for axis in starts.keys() - batching.keys():
        starts[axis] = ops.clip(starts[axis], 0, shape[axis] - window[axis])
    order = [*starts, *others]
    taken = ops.gather(
        _as_rows(x, order, len(starts)), _rows(starts, window, shape, batch), clamp=True
    )
    kept = [axis for axis in order if axis not in (*collapsed_slice_dims, *batching)]
    taken = ops.reshape(taken, (*batch, *(window[axis] for axis in kept)))
    offsets = dict(zip(offset_dims, sorted(kept), strict=True))
    leading = iter(range(len(batch)))
    sources = [
        len(batch) + kept.index(offsets[at]) if at in offsets else next(leading)
        for at in range(taken.ndim)
    ]
    return ops.permute_dims(taken, sources)


@lowers("scatter")
def scatter(
    *operands: Tensor,
    regions: Sequence[Body],
    update_window_dims: Sequence[int],
    inserted_window_dims: Sequence[int],
    scattered_dims_to_operand_dims: Sequence[int],
    index_vector_dim: int,
    input_batching_dims: Sequence[int] = (),
    scatter_indices_batching_dims: Sequence[int] = (),
) -> list[Tensor]:
    """As in XLA, a window that sticks out is skipped whole."""
    count = len(operands) // 2
    xs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    shape, given = xs[0].type.shape, updates[0].type.shape
    batching = dict(zip(input_batching_dims, scatter_indices_batching_dims, strict=True))
    batch, starts = _starts(indices, index_vector_dim, scattered_dims_to_operand_dims, batching)
    kept = [axis for axis in range(len(shape)) if axis not in (*inserted_window_dims, *batching)]
    sources = dict(zip(kept, update_window_dims, strict=True))
    window = [given[sources[axis]] if axis in sources else 1 for axis in range(len(shape))]
    _require_fit([size if axis in sources else 0 for axis, size in enumerate(window)], shape)
    inside, zero = ops.full(batch, True), ops.zeros((), dtype=dtypes.int64)
    for axis in scattered_dims_to_operand_dims:
        inside &= ops.less_equal(0, starts[axis]) & ops.less_equal(
            starts[axis], shape[axis] - window[axis]
        )
    starts = {
        axis: starts.get(axis, zero) for axis, size in enumerate(shape) if window[axis] != size
    }
    order = [*starts, *(axis for axis in range(len(shape)) if axis not in starts)]
    inside = ops.reshape(inside, (*batch, *[1] * len(starts)))
    rows = ops.reshape(ops.where(inside, _rows(starts, window, shape, batch), -1), [-1])
    leading = [at for at in range(len(given)) if at not in update_window_dims]
    update_order = [*leading, *(sources[axis] for axis in order if axis in sources)]
    tables = [_as_rows(x, order, len(starts)) for x in xs]
    row_shape = (*rows.type.shape, *tables[0].type.shape[1:])
    changes = [ops.reshape(ops.permute_dims(x, update_order), row_shape) for x in updates]
    results = combine_rows(tables, rows, changes, regions[0])
    restore = [order.index(axis) for axis in range(len(shape))]
    return [
        ops.permute_dims(ops.reshape(x, [shape[axis] for axis in order]), restore) for x in results
    ]


def combine_rows(
    tables: list[Tensor], rows: Tensor, changes: list[Tensor], body: Body
) -> list[Tensor]:
    if len(tables) == 1:
        if bodies.formula(body, [tables[0].dtype] * 2) == (1,):
            return [ops.scatter(tables[0], rows, changes[0])]
        if kind := _SCATTERS.get(bodies.combiner(body, tables[0].dtype)):
            return [ops.scatter(tables[0], rows, changes[0], kind)]

    def step(current: list[Tensor], entry: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        row, *change = entry
        new = body(*(ops.gather(x, row, clamp=True) for x in current), *change)
        pairs = zip(current, new, strict=True)
        return [ops.scatter(x, row, ops.broadcast_to(y, x.type.shape[1:])) for x, y in pairs], []

    return ops.scan(step, tables, [rows, *changes])[0]
