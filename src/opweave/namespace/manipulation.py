"""Rearranging, joining and repeating tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.size import for_user
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.namespace.arguments import (
    as_axes,
    as_axis,
    as_shape,
    as_size,
    as_sizes,
    as_tensor,
    promote,
)
from opweave.namespace.types import copied


def flattened(x: Tensor) -> Tensor:
    return ops.reshape(x, [x.type.size])


def broadcast_shapes(*shapes: Any) -> Shape:
    """Return the shape to which these shapes broadcast."""
    return tuple(map(for_user, ops.broadcast_shapes((), *map(as_sizes, shapes))))


def broadcast_to(x: Any, /, shape: Any) -> Tensor:
    """Return x repeated along new leading axes and axes of size 1, so that it has this shape."""
    x = as_tensor(x)
    return ops.broadcast_to(x, as_shape(shape, x.dtype))


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """Return the tensors, each broadcast to the shape that they share."""
    tensors = [*map(as_tensor, arrays)]
    shape = ops.broadcast_shapes((), *(x.type.shape for x in tensors))
    return tuple(ops.broadcast_to(x, shape) for x in tensors)


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """Return the same elements in another shape. One size may be -1, for whatever is left."""
    x = as_tensor(x)
    result = ops.reshape(x, as_shape(shape, x.dtype))
    return copied(result) if copy else result


def expand_dims(x: Any, /, axis: Any = 0) -> Tensor:
    """Return x with a new axis of size 1 at `axis`, or at each of several."""
    x = as_tensor(x)
    for each in sorted(as_axes(axis, x.ndim + np.size(axis))):
        x = ops.expand_dims(x, each)
    return x


def squeeze(x: Any, /, axis: Any) -> Tensor:
    """Return x without this axis, or these axes, which must have the size 1."""
    x = as_tensor(x)
    return ops.squeeze(x, as_axes(axis, x.ndim))


def permute_dims(x: Any, /, axes: Any) -> Tensor:
    """Return x with its axes in this order."""
    x = as_tensor(x)
    return ops.permute_dims(x, as_axes(axes, x.ndim))


def moveaxis(x: Any, source: Any, destination: Any, /) -> Tensor:
    """Return x with the axes at `source` moved to `destination`, and the rest in their order."""
    x = as_tensor(x)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ShapeError(f"The axes {source} cannot be moved to the places {destination}.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for index, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(index, axis)
    return ops.permute_dims(x, order)


def flip(x: Any, /, *, axis: Any = None) -> Tensor:
    """Return x in reverse order along one axis, several, or by default all."""
    x = as_tensor(x)
    return ops.flip(x, axis=as_axes(axis, x.ndim))


def _parts(name: str, arrays: Sequence[Any]) -> list[Tensor]:
    if not len(arrays):
        raise ShapeError(f"{name} needs at least one tensor.")
    return promote(name, *arrays)


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have, or with None flatten and join them."""
    parts = _parts("concat", arrays)
    if axis is None:
        return ops.concat([*map(flattened, parts)])
    return ops.concat(parts, axis=as_axis(axis, parts[0].ndim))


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts = _parts("stack", arrays)
    return ops.stack(parts, axis=as_axis(axis, parts[0].ndim + 1))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Return the slices of x along an axis."""
    return tuple(moveaxis(x, axis, 0))


def tile(x: Any, repetitions: Any, /) -> Tensor:
    """Return x repeated as a whole, so many times along each axis."""
    x, counts = as_tensor(x), as_sizes(repetitions)
    x = ops.reshape(x, (1,) * (len(counts) - x.ndim) + x.type.shape)
    return ops.tile(x, (1,) * (x.ndim - len(counts)) + counts)


def roll(x: Any, /, shift: Any, *, axis: Any = None) -> Tensor:
    """Shift the elements along axes, wrapping around. With no axis, x is shifted as if flat."""
    x, shifts = as_tensor(x), as_sizes(shift)
    if axis is None:
        return ops.reshape(_rolled(flattened(x), sum(shifts), 0), x.type.shape)
    axes = [as_axis(each, x.ndim) for each in as_sizes(axis)]
    if len(shifts) not in (1, len(axes)):
        raise ShapeError(f"{len(shifts)} shifts do not fit {len(axes)} axes.")
    for each, count in zip(axes, shifts * len(axes), strict=False):
        x = _rolled(x, count, each)
    return x


def _rolled(x: Tensor, shift: Dim, axis: int) -> Tensor:
    indices = (ops.iota(x.type.shape[axis]) - shift) % dims.maximum(x.type.shape[axis], 1)
    return ops.gather(x, indices, axis, clamp=True)


def _repeated_indices(counts: Array) -> Array:
    return np.repeat(np.arange(len(counts)), counts)


def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Tensor:
    """Repeat each element along an axis. `repeats` is one count, or one for each element."""
    x = flattened(as_tensor(x)) if axis is None else as_tensor(x)
    axis = as_axis(axis or 0, x.ndim)
    before, size, after = x.type.shape[:axis], x.type.shape[axis], x.type.shape[axis + 1 :]
    if not as_tensor(repeats).ndim:
        count = as_size(repeats)
        spread = ops.broadcast_to(ops.expand_dims(x, axis + 1), (*before, size, count, *after))
        return ops.reshape(spread, (*before, size * count, *after))
    counts = ops.broadcast_to(ops.as_indices(as_tensor(repeats)), [size])
    ops.check(counts >= 0, "An element cannot be repeated {} times.", counts)
    (indices,) = ops.host_call(_repeated_indices, [counts], [(dtypes.int64, [None])])
    return ops.gather(x, indices, axis, clamp=True)
