"""Ops that make, rearrange, cut and pad tensors, with sizes as attributes or as operands."""

from collections.abc import Sequence
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import ShapeError
from opweave.formats.stablehlo import Type
from opweave.frontends.hlo.registry import Broadcast, lowers
from opweave.ir import dims
from opweave.ir.dims import Dim


def _declared(out: Type) -> Any:
    if None in out.shape:
        raise ShapeError("The op needs a result whose shape is fully declared.")
    return out.shape


@lowers("constant")
def constant(*, value: Array) -> Tensor | Broadcast:
    if value.size > 1 and not any(value.strides):
        return Broadcast(ops.asarray(value.flat[0]), value.shape)
    return ops.asarray(value.copy() if value.size <= 1 else value)


@lowers("get_dimension_size")
def get_dimension_size(x: Tensor, *, dimension: int) -> Tensor:
    return ops.from_dims(x.type.shape[dimension], dtypes.int32)


def _broadcast(x: Tensor, sizes: Sequence[Dim], axes: Sequence[int]) -> Broadcast:
    shape = ops.as_shape(sizes)
    if not x.ndim:
        return Broadcast(x, shape)
    x = ops.permute_dims(x, sorted(range(x.ndim), key=axes.__getitem__))
    given = dict(zip(sorted(axes), x.type.shape, strict=True))
    x = ops.reshape(x, [given.get(axis, 1) for axis in range(len(shape))])
    message = "A tensor of the shape {} cannot be broadcast to {}.", x.type.shape, shape
    wanted = [1 if n == 1 else size for n, size in zip(x.type.shape, shape, strict=True)]
    return Broadcast(ops.conform(x, wanted, *message), shape)


@lowers("broadcast_in_dim")
def broadcast_in_dim(x: Tensor, *, broadcast_dimensions: Sequence[int], out: Type) -> Broadcast:
    return _broadcast(x, _declared(out), broadcast_dimensions)


@lowers("dynamic_broadcast_in_dim")
def dynamic_broadcast(
    x: Tensor, shape: Tensor, *, broadcast_dimensions: Sequence[int]
) -> Broadcast:
    return _broadcast(x, ops.to_dims(shape), broadcast_dimensions)


@lowers("broadcast")
def broadcast(x: Tensor, *, broadcast_sizes: Sequence[int]) -> Broadcast:
    return Broadcast(x, (*broadcast_sizes, *x.type.shape))


def _iota(shape: Sequence[Dim], axis: int, dtype: Any) -> Broadcast:
    counts = ops.iota(shape[axis], dtype if dtype.kind == "i" else dtypes.int64)
    return _broadcast(ops.astype(counts, dtype), shape, [axis])


@lowers("iota")
def iota(*, iota_dimension: int, out: Type) -> Broadcast:
    return _iota(_declared(out), iota_dimension, out.dtype)


@lowers("dynamic_iota")
def dynamic_iota(shape: Tensor, *, iota_dimension: int, out: Type) -> Broadcast:
    return _iota(ops.to_dims(shape), iota_dimension, out.dtype)


@lowers("reshape")
def reshape(x: Tensor, *, out: Type) -> Tensor:
    return ops.reshape(x, [-1 if size is None else size for size in out.shape])


@lowers("dynamic_reshape")
def dynamic_reshape(x: Tensor, shape: Tensor) -> Tensor:
    return ops.reshape(x, ops.as_shape(ops.to_dims(shape)))


@lowers("transpose")
def transpose(x: Tensor, *, permutation: Sequence[int]) -> Tensor:
    return ops.permute_dims(x, permutation)


@lowers("reverse")
def reverse(x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
    return ops.flip(x, axis=dimensions)


@lowers("concatenate")
def concatenate(*parts: Tensor, dimension: int) -> Tensor:
    return ops.concat(parts, axis=dimension)


@lowers("slice")
def slice_(
    x: Tensor, *, start_indices: Sequence[Dim], limit_indices: Sequence[Dim], strides: Sequence[Dim]
) -> Tensor:
    for axis, (start, limit, step) in enumerate(
        zip(start_indices, limit_indices, strides, strict=True)
    ):
        ops.require(step - 1, "A slice cannot have the stride {}.", step)
        x = ops.narrow(x, axis, start, dims.ceil_divide(limit - start, step), int(step))
    return x


@lowers("pad")
def pad(
    x: Tensor,
    fill: Tensor,
    *,
    edge_padding_low: Sequence[Dim],
    edge_padding_high: Sequence[Dim],
    interior_padding: Sequence[Dim],
) -> Tensor:
    widths, fill = (
        list(zip(edge_padding_low, edge_padding_high, strict=True)),
        ops.reshape(fill, ()),
    )
    return padded(dilated(x, [gap + 1 for gap in interior_padding], fill), widths, fill)


@lowers("dynamic_pad")
def dynamic_pad(x: Tensor, fill: Tensor, *widths: Tensor) -> Tensor:
    low, high, gaps = map(ops.to_dims, widths)
    return pad(x, fill, edge_padding_low=low, edge_padding_high=high, interior_padding=gaps)


def dilated(x: Tensor, steps: Sequence[Dim], fill: Tensor | None = None) -> Tensor:
    """Move the elements `steps` apart along each axis."""
    for axis, step in enumerate(steps):
        if step != 1:
            shape, widths = list(x.type.shape), [(0, 0)] * (x.ndim + 1)
            shape[axis] *= step
            x = ops.pad(
                ops.expand_dims(x, axis + 1),
                [*widths[: axis + 1], (0, step - 1), *widths[axis + 2 :]],
                fill,
            )
            x = ops.narrow(ops.reshape(x, shape), axis, 0, dims.maximum(shape[axis] - step + 1, 0))
    return x


def padded(x: Tensor, widths: Sequence[Sequence[Dim]], fill: Tensor | None = None) -> Tensor:
    """A negative width cuts."""
    added = [[n if ops.proves(n) else dims.maximum(n, 0) for n in pair] for pair in widths]
    x = ops.pad(x, added, fill)
    for axis, ((low, high), (before, after)) in enumerate(zip(widths, added, strict=True)):
        if (low, high) != (before, after):
            size = x.type.shape[axis] + low - before + high - after
            x = ops.narrow(x, axis, before - low, size)
    return x
