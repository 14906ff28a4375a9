"""Ops that pad tensors, and that move blocks of an image to its batch or its channels."""

from collections.abc import Sequence

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError, UnsupportedError
from opweave.frontends.graph.registry import Sizes, Static, lowers
from opweave.frontends.tensorflow import integers
from opweave.ir import dims
from opweave.ir.dims import Dim


@lowers("Pad")
def pad(input: Tensor, paddings: Sizes) -> Tensor:
    return ops.pad(input, integers.pairs(paddings, "paddings", input.ndim))


@lowers("PadV2")
def pad_v2(input: Tensor, paddings: Sizes, constant_values: Tensor) -> Tensor:
    return ops.pad(input, integers.pairs(paddings, "paddings", input.ndim), constant_values)


def _unmirrored(mode: str) -> int:
    """Return how many elements at each edge are not repeated."""
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise OpweaveError(f"The mode must be 'REFLECT' or 'SYMMETRIC', not {mode!r}.")
    return int(mode == "REFLECT")


@lowers("MirrorPad")
def mirror_pad(input: Tensor, paddings: Sizes, *, mode: str) -> Tensor:
    edge = _unmirrored(mode)
    for axis, (before, after) in enumerate(integers.pairs(paddings, "paddings", input.ndim)):
        if (before, after) == (0, 0):
            continue
        size = input.type.shape[axis]
        message = "An axis of size {} cannot be padded by {} and {} in the mode {}."
        for slack in (before, after, size - edge - before, size - edge - after):
            ops.require(slack, message, size, before, after, mode)
        head = ops.flip(ops.narrow(input, axis, edge, before), axis=axis)
        tail = ops.flip(ops.narrow(input, axis, size - edge - after, after), axis=axis)
        input = ops.concat([head, input, tail], axis=axis)
    return input


@lowers("MirrorPadGrad")
def mirror_pad_grad(input: Tensor, paddings: Sizes, *, mode: str) -> Tensor:
    edge = _unmirrored(mode)
    for axis, (before, after) in enumerate(integers.pairs(paddings, "paddings", input.ndim)):
        if (before, after) == (0, 0):
            continue
        size = input.type.shape[axis] - before - after
        head, input, tail = ops.split(input, [before, size, after], axis)
        for part, start in ((head, edge), (tail, size - edge - after)):
            widths: list[Sequence[Dim]] = [(0, 0)] * input.ndim
            widths[axis] = start, size - start - part.type.shape[axis]
            input = input + ops.pad(ops.flip(part, axis=axis), widths)
    return input


def _divided(size: Dim, block: int) -> Dim:
    if block < 1:
        raise ShapeError(f"The size of a block must be positive, not {block}.")
    ops.require(-(size % block), "The size {} is not a multiple of {}.", size, block)
    return size // block


@lowers("SpaceToBatchND")
def space_to_batch_nd(input: Tensor, block_shape: Static, paddings: Sizes) -> Tensor:
    blocks = integers.vector(block_shape, "block_shape")
    rank = len(blocks)
    integers.expect_rank(input, "input", rank + 1, or_more=True)
    batch, rest = input.type.shape[0], input.type.shape[rank + 1 :]
    widths = integers.pairs(paddings, "paddings", rank)
    padded = ops.pad(input, [(0, 0), *widths, *[(0, 0)] * len(rest)])
    counts = [*map(_divided, padded.type.shape[1:], blocks)]
    cut = [size for pair in zip(counts, blocks, strict=True) for size in pair]
    x = ops.reshape(padded, [batch, *cut, *rest])
    end = 2 * rank + 1
    x = ops.permute_dims(x, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.ndim)])
    return ops.reshape(x, [batch * dims.product(blocks), *counts, *rest])


@lowers("BatchToSpaceND")
def batch_to_space_nd(input: Tensor, block_shape: Static, crops: Sizes) -> Tensor:
    blocks = integers.vector(block_shape, "block_shape")
    rank = len(blocks)
    integers.expect_rank(input, "input", rank + 1, or_more=True)
    batch, counts, rest = (
        input.type.shape[0],
        input.type.shape[1 : rank + 1],
        input.type.shape[rank + 1 :],
    )
    for block in blocks:
        batch = _divided(batch, block)
    x = ops.reshape(input, [*blocks, batch, *counts, *rest])
    woven = [axis for index in range(rank) for axis in (rank + 1 + index, index)]
    x = ops.permute_dims(x, [rank, *woven, *range(2 * rank + 1, x.ndim)])
    x = ops.reshape(
        x, [batch, *(n * block for n, block in zip(counts, blocks, strict=True)), *rest]
    )
    for axis, (before, after) in enumerate(integers.pairs(crops, "crops", rank), 1):
        x = ops.narrow(x, axis, before, x.type.shape[axis] - before - after)
    return x


@lowers("SpaceToBatch")
def space_to_batch(input: Tensor, paddings: Sizes, *, block_size: int) -> Tensor:
    integers.expect_rank(input, "input", 4)
    return space_to_batch_nd(input, [block_size] * 2, paddings)


@lowers("BatchToSpace")
def batch_to_space(input: Tensor, crops: Sizes, *, block_size: int) -> Tensor:
    integers.expect_rank(input, "input", 4)
    return batch_to_space_nd(input, [block_size] * 2, crops)


def _channel_axis(input: Tensor, data_format: str) -> int:
    if data_format not in ("NHWC", "NCHW"):
        raise UnsupportedError(f"The data format {data_format!r} is not supported.")
    integers.expect_rank(input, "input", 4)
    return data_format.index("C")


@lowers("SpaceToDepth")
def space_to_depth(input: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    axis = _channel_axis(input, data_format)
    x = ops.moveaxis(input, axis, 3)
    batch, height, width, depth = x.type.shape
    rows, columns = _divided(height, block_size), _divided(width, block_size)
    x = ops.reshape(x, [batch, rows, block_size, columns, block_size, depth])
    x = ops.reshape(ops.moveaxis(x, 2, 3), [batch, rows, columns, depth * block_size**2])
    return ops.moveaxis(x, 3, axis)


@lowers("DepthToSpace")
def depth_to_space(input: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    axis = _channel_axis(input, data_format)
    x = ops.moveaxis(input, axis, 3)
    batch, rows, columns, channels = x.type.shape
    depth = _divided(channels, block_size**2)
    x = ops.reshape(x, ops.as_shape([batch, rows, columns, block_size, block_size, depth]))
    x = ops.reshape(ops.moveaxis(x, 2, 3), [batch, rows * block_size, columns * block_size, depth])
    return ops.moveaxis(x, 3, axis)
