"""Subscripts with NumPy's rules for arrays of integers and masks, and their kin."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import OutOfRangeError, ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr
from opweave.namespace.arguments import as_axis, as_size, as_tensor
from opweave.namespace.types import astype

_ALL = slice(None)


def _true_indices(mask: Array) -> Array:
    return np.array(np.nonzero(mask), np.int64)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """Return the indices of the elements that are not zero, as one tensor for each axis."""
    mask = astype(x, dtypes.bool_, copy=False)
    if not mask.ndim:
        raise ShapeError("nonzero needs a tensor with at least one axis.")
    return tuple(ops.host_call(_true_indices, [mask], [(dtypes.int64, [mask.ndim, None])])[0])


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Tensor:
    """Return the slices of x at `indices` along an axis. Negative ones count from the end."""
    x = as_tensor(x)
    if axis is None and x.ndim != 1:
        raise ShapeError(f"Taking from {x.type} needs an axis.")
    return _pick(x, as_axis(axis or 0, x.ndim), [_as_indices(indices)])


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Tensor:
    """Return for each element of `indices` the element of x at that index along the axis."""
    x, indices = as_tensor(x), as_tensor(indices)
    axis = as_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ShapeError(f"The indices {indices.type} must have as many axes as {x.type}.")
    positions = [
        indices if each == axis else ops.iota(size)[:, *[None] * (x.ndim - 1 - each)]
        for each, size in enumerate(x.type.shape)
    ]
    return _pick(x, 0, positions)


def _pick(x: Tensor, axis: int, indices: Sequence[Tensor]) -> Tensor:
    """Replace the axes from `axis` on, one for each of `indices`, by the shape of these."""
    end = axis + len(indices)
    sizes = x.type.shape[axis:end]
    flat = _from_start(indices[0], sizes[0])
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        flat = flat * size + _from_start(index, size)
    merged = ops.reshape(x, (*x.type.shape[:axis], dims.product(sizes), *x.type.shape[end:]))
    return ops.gather(merged, flat, axis, clamp=True)


def _from_start(index: Tensor, size: Dim) -> Tensor:
    is_signed, index = index.dtype.kind == "i", ops.as_indices(index)
    inside = (index >= (-size if is_signed else 0)) & (index < size)
    ops.check(inside, "The index {} is out of range for an axis of size {}.", index, size)
    return ops.where(index < 0, index + size, index)


def _as_indices(item: Any) -> Tensor:
    indices = as_tensor(item)
    return ops.astype(indices, dtypes.int64) if type(item) is list and not item else indices


def index(x: Tensor, key: Any) -> Tensor:
    items = [*map(_as_item, key if isinstance(key, tuple) else (key,))]
    if not any(_is_mask(item) or (isinstance(item, Tensor) and item.ndim) for item in items):
        return ops.index(x, tuple(items))
    # Beside an array, an integer counts as one too.
    items = [as_tensor(item) if isinstance(item, int | Expr) else item for item in items]
    arrays = [at for at, item in enumerate(items) if isinstance(item, Tensor)]
    x = ops.index(x, tuple(part for item in items for part in _basic_parts(item)))
    spanned = x.ndim - sum(len(_basic_parts(item)) for item in items if item is not Ellipsis)
    indices: dict[int, Tensor] = {}
    axis = 0
    for item in items:
        if isinstance(item, Tensor):
            indices.update(enumerate(_indices_of(item, x.type.shape[axis:]), axis))
        axis += spanned if item is Ellipsis else len(_basic_parts(item))
    if arrays[-1] - arrays[0] < len(arrays):
        return _pick(x, min(indices), [*indices.values()])
    # The axes of arrays that stand apart come first.
    x = ops.permute_dims(x, [*indices, *(axis for axis in range(x.ndim) if axis not in indices)])
    return _pick(x, 0, [*indices.values()])


def _as_item(item: Any) -> Any:
    if isinstance(item, slice):
        parts = item.start, item.stop, item.step
        return slice(*(None if part is None else as_size(part) for part in parts))
    if item is None or item is Ellipsis or type(item) is int or isinstance(item, Expr):
        return item
    return _as_indices(item)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype == dtypes.bool_


def _basic_parts(item: Any) -> list[Any]:
    """Return what stands in for an item, so that the axes that arrays index are kept whole."""
    if _is_mask(item):
        return [_ALL] * item.ndim or [None]
    return [_ALL if isinstance(item, Tensor) else item]


def _indices_of(item: Tensor, sizes: Sequence[Dim]) -> Sequence[Tensor]:
    if not _is_mask(item):
        return [item]
    mask = item if item.ndim else item[None]
    shapes = mask.type.shape, tuple(sizes[: mask.ndim])
    try:
        ops.common_shape(shapes, "A mask of the shape {} does not fit the axes {}.", *shapes)
    except ShapeError as error:
        raise OutOfRangeError(error.message) from None
    return nonzero(mask)
