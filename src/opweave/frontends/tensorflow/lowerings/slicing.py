"""Ops that cut tensors apart and join them."""

import itertools

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.frontends.graph.registry import Sizes, Static, lowers
from opweave.frontends.tensorflow import integers, subscripts
from opweave.frontends.tensorflow.subscripts import Masks
from opweave.ir import dims
from opweave.ir.dims import Dim

# Each part is a node, so a few bytes of a file could otherwise ask for billions of them.
_MAX_PARTS = 1 << 16


@lowers("Slice")
def slice_(input: Tensor, begin: Tensor, size: Sizes) -> Tensor:
    starts = subscripts.elements(begin, "begin", input.ndim)
    for axis, count in enumerate(integers.vector(size, "size", input.ndim)):
        if subscripts.is_known(starts[axis]) or not ops.proves(count):
            start = ops.to_dims(starts[axis])
            ops.require(count + 1, "A slice cannot have the size {}.", count)
            if not ops.proves(count):
                count = dims.if_negative(count, input.type.shape[axis] - start, count)
            input = ops.narrow(input, axis, start, count)
        else:
            input = _window(input, axis, ops.as_indices(starts[axis]), count)
    return input


def _window(x: Tensor, axis: int, start: Tensor, count: Dim) -> Tensor:
    """Slice from an index that the data gives, without making a size of it."""
    size = x.type.shape[axis]
    message = "A slice of {} elements from {} on does not fit an axis of size {}."
    ops.check((start >= 0) & (start <= size - count), message, count, start, size)
    return ops.gather(x, start + ops.iota(count), axis, clamp=True)


@lowers("StridedSlice")
def strided_slice(
    input: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Static,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return subscripts.decode(input.ndim, begin, end, strides, masks).read(input)


@lowers("TensorStridedSliceUpdate")
def tensor_strided_slice_update(
    input: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Static,
    value: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return subscripts.decode(input.ndim, begin, end, strides, masks).write(input, value)


@lowers("StridedSliceGrad")
def strided_slice_grad(
    shape: Sizes,
    begin: Tensor,
    end: Tensor,
    strides: Static,
    dy: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    zeros = ops.zeros(integers.vector(shape, "shape"), dtype=dy.dtype)
    subscript = subscripts.decode(zeros.ndim, begin, end, strides, masks)
    wanted = subscript.read(zeros).type.shape
    message = "A gradient of the shape {} does not fit a slice of the shape {}."
    return subscript.write(zeros, ops.conform(dy, wanted, message, dy.type.shape, wanted))


def check_part_count(count: int) -> None:
    if not 1 <= count <= _MAX_PARTS:
        raise ShapeError(f"A tensor can be cut into 1 to {_MAX_PARTS} parts, not {count}.")


@lowers("Split")
def split(split_dim: Static, value: Tensor, *, num_split: int) -> list[Tensor]:
    check_part_count(num_split)
    axis = ops.normalize_axis(integers.scalar(split_dim, "split_dim"), value.ndim)
    size = value.type.shape[axis]
    message = "Axis {} of the shape {} cannot be split into {} equal parts."
    ops.require(-(size % num_split), message, axis, value.type.shape, num_split)
    return ops.split(value, [size // num_split] * num_split, axis)


@lowers("SplitV")
def split_v(
    value: Tensor, size_splits: Sizes, split_dim: Static, *, num_split: int
) -> list[Tensor]:
    axis = ops.normalize_axis(integers.scalar(split_dim, "split_dim"), value.ndim)
    sizes = integers.vector(size_splits, "size_splits", num_split)
    message = "The sizes {} may have one -1 and no other negative size.", tuple(sizes)
    is_rest = [0 if ops.proves(size) else dims.if_negative(size, 1, 0) for size in sizes]
    ops.require(1 - sum(is_rest), *message)
    for size in sizes:
        ops.require(size + 1, *message)
    missing = value.type.shape[axis] - sum(sizes)
    return ops.split(value, [n + r * missing for n, r in zip(sizes, is_rest, strict=True)], axis)


@lowers("Unpack")
def unpack(value: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    check_part_count(num or 1)
    return [ops.squeeze(part, axis) for part in ops.split(value, [1] * num, axis)]


@lowers("Pack")
def pack(values: list[Tensor], *, axis: int = 0) -> Tensor:
    return ops.stack(values, axis=axis)


@lowers("ConcatV2")
def concat_v2(values: list[Tensor], axis: Static) -> Tensor:
    return ops.concat(values, axis=integers.scalar(axis, "axis"))


@lowers("Concat")
def concat(concat_dim: Static, values: list[Tensor]) -> Tensor:
    return concat_v2(values, concat_dim)


@lowers("ParallelConcat")
def parallel_concat(values: list[Tensor]) -> Tensor:
    return ops.concat(values)


@lowers("ConcatOffset")
def concat_offset(concat_dim: Static, shape: list[Tensor]) -> list[Tensor]:
    shapes = [tuple(integers.vector(ops.to_dims(each), "shape")) for each in shape]
    if not shapes:
        raise ShapeError("There is nothing to concatenate.")
    rank = len(shapes[0])
    axis = ops.normalize_axis(integers.scalar(concat_dim, "concat_dim"), rank)
    message = "The shapes {} cannot be joined along axis {}.", tuple(shapes), axis
    ops.require(-sum(len(each) != rank for each in shapes), *message)
    ops.common_shape([each[:axis] + each[axis + 1 :] for each in shapes], *message)
    starts = itertools.accumulate([0, *(each[axis] for each in shapes[:-1])])
    return [
        ops.from_dims([start if a == axis else 0 for a in range(rank)], shape[0].dtype)
        for start in starts
    ]
