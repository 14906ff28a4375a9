"""Subscripts, gathers and scatters."""

from typing import Any, Literal

import numpy as np

from opweave import dtypes
from opweave.core.size import plain
from opweave.core.tensor import Tensor, is_concrete
from opweave.errors import OpweaveError, OutOfRangeError, ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr
from opweave.operations.convert import asarray, expect_kind, same_type
from opweave.operations.elementwise import astype, where
from opweave.operations.shape import conform, reshape, strided, zeros
from opweave.operations.sizes import check, normalize_axis, proves, require
from opweave.primitives.elementwise import ADD, MAXIMUM, MINIMUM, MULTIPLY
from opweave.primitives.indexing import Gather, Scatter
from opweave.primitives.shape import Reshape

_OUT_OF_RANGE = "The index {} is out of range for an axis of size {}."
_COMBINERS = {"set": None, "add": ADD, "multiply": MULTIPLY, "max": MAXIMUM, "min": MINIMUM}


def as_indices(indices: Tensor) -> Tensor:
    expect_kind("An index", indices, "iu")
    return astype(indices, dtypes.int64)


def check_indices(indices: Tensor, size: Dim) -> None:
    """Fail unless every index is from 0 to `size` less one."""
    indices = as_indices(indices)
    check((indices >= 0) & (indices < size), _OUT_OF_RANGE, indices, size)


def gather(x: Tensor, indices: Tensor, axis: int = 0, *, clamp: bool = False) -> Tensor:
    """Take along an axis. An index outside it, a negative one too, is an error unless `clamp`."""
    axis, indices = normalize_axis(axis, x.ndim), as_indices(indices)
    size = x.type.shape[axis]
    if not clamp:
        check_indices(indices, size)
    if size == 0:
        return zeros(Gather(axis).infer(x.type, indices.type).shape, dtype=x.dtype)
    if not proves(size - 1):
        message = "There is nothing to take from axis {} of the shape {}."
        require(dims.maximum(size - 1, -indices.type.size), message, axis, x.type.shape)
    if is_concrete(indices) and not indices.ndim and not clamp:
        return index(x, (slice(None),) * axis + (int(indices),))
    return Gather(axis)(x, indices)


def scatter(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    combine: Literal["set", "add", "multiply", "max", "min"] = "set",
) -> Tensor:
    """Return x with the rows at `indices` updated in order. Indices outside it are skipped."""
    x, updates = same_type("scatter", x, updates)
    if not x.ndim:
        raise ShapeError("A scalar has no rows to update.")
    message = "Updates of the shape {} do not fit indices of the shape {} into {}."
    wanted = indices.type.shape + x.type.shape[1:]
    updates = conform(updates, wanted, message, updates.type.shape, indices.type.shape, x.type)
    rows = Reshape((indices.type.size, *x.type.shape[1:]))(updates)
    return Scatter(_COMBINERS[combine])(x, reshape(as_indices(indices), [indices.type.size]), rows)


def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, with integers, dimensions, integer scalar tensors, slices, None and `...`."""
    items = _spelled_out(key if isinstance(key, tuple) else (key,), x.ndim)
    box: list[tuple[Dim, Dim, int]] = []
    shape: list[Dim] = []
    picks: list[tuple[int, Tensor]] = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        size = x.type.shape[len(box)]
        if isinstance(item, Tensor) and not is_concrete(item) and not item.ndim:
            picks.append((len(shape), item))
            item = slice(None)
        if isinstance(item, slice):
            box.append(_range_of(item, size))
            shape.append(box[-1][1])
        else:
            box.append((_index_of(_as_dim(item), size), 1, 1))
    result = strided(x, *zip(*box, strict=True)) if box else x
    result = result if result.type.shape == tuple(shape) else Reshape(tuple(shape))(result)
    for axis, index in reversed(picks):
        index, size = as_indices(index), result.type.shape[axis]
        check((index >= -size) & (index < size), _OUT_OF_RANGE, index, size)
        result = gather(result, where(index < 0, index + size, index), axis, clamp=True)
    return result


def _spelled_out(items: tuple[Any, ...], ndim: int) -> tuple[Any, ...]:
    gaps = [index for index, item in enumerate(items) if item is Ellipsis]
    missing = ndim - sum(item is not None and item is not Ellipsis for item in items)
    if len(gaps) > 1:
        raise OutOfRangeError("A subscript may have only one ellipsis.")
    if missing < 0:
        raise OutOfRangeError(f"A subscript of {ndim - missing} axes does not fit {ndim} axes.")
    at = gaps[0] if gaps else len(items)
    return items[:at] + (slice(None),) * missing + items[at + 1 :]


def _as_dim(item: Any) -> Dim:
    if isinstance(item, Expr):
        return plain(item)
    tensor = asarray(item)
    if tensor.ndim or tensor.dtype.kind not in "iu":
        raise OpweaveError(f"A subscript must be an integer or a slice, not {tensor.type}.")
    return int(np.asarray(tensor))


def _from_end(index: Dim, size: Dim) -> Dim:
    return index if proves(index) else dims.if_negative(index, index + size, index)


def _index_of(index: Dim, size: Dim) -> Dim:
    for slack in (index + size, size - 1 - index):
        require(slack, _OUT_OF_RANGE, index, size, kind=OutOfRangeError)
    return _from_end(index, size)


def _range_of(part: slice, size: Dim) -> tuple[Dim, Dim, int]:
    """Return the start, count and step of a slice, by Python's rules."""
    step = 1 if part.step is None else int(_as_dim(part.step))
    if step == 0:
        raise ShapeError("The step of a slice must not be 0.")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def not_below(index: Dim) -> Dim:
        return index if proves(index - low) else dims.maximum(index, low)

    def not_above(index: Dim) -> Dim:
        return index if proves(high - index) else dims.minimum(index, high)

    def end(given: Any, default: Dim) -> Dim:
        return default if given is None else _from_end(_as_dim(given), size)

    # An end that passes the other bound makes the slice empty anyway, so the count needs only one
    # clamp for each. That keeps the sizes of chained slices short.
    if step > 0:
        first = not_below(end(part.start, low))
        start, span = not_above(first), not_above(end(part.stop, high)) - first
    else:
        first = not_above(end(part.start, high))
        start, span = not_below(first), first - not_below(end(part.stop, low))
    span = span if span == size or proves(span) else dims.maximum(span, 0)
    return start, dims.ceil_divide(span, abs(step)), step
