"""The TensorFlow ops for the primitives that combine elements: reductions, products, windows."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.tensorflow.export.builder import Output, outputs_of
from opweave.frontends.tensorflow.export.elementwise import working_type
from opweave.frontends.tensorflow.export.emitter import Emitter, emits
from opweave.ir.dims import Shape
from opweave.primitives.elementwise import ADD, AND, MAXIMUM, MINIMUM, MULTIPLY, OR
from opweave.primitives.linalg import Conv, MatMul
from opweave.primitives.ranking import TopK
from opweave.primitives.reduce import ArgReduce, Cumulative, Pool, Reduce
from opweave.primitives.shape import Slice

_REDUCTIONS = {ADD: "Sum", MULTIPLY: "Prod", MAXIMUM: "Max", MINIMUM: "Min", AND: "All", OR: "Any"}
_RUNNING = {ADD: "Cumsum", MULTIPLY: "Cumprod"}


def _widened(emit: Emitter, x: Any, *, wraps: bool = False) -> Output:
    return emit.cast(x, working_type(x.dtype, wraps=wraps))


@emits(Reduce)
def _reduce(emit: Emitter, node: Any, x: Output) -> Output:
    op, axes = _REDUCTIONS[node.operation.combine], np.array(node.operation.axes, np.int32)
    # The greatest of no elements depends on the type, so only sums and products may widen.
    wide = _widened(emit, x, wraps=True) if op in ("Sum", "Prod") else x
    return emit.cast(emit.op(op, wide, axes, keep_dims=True), x.dtype)


@emits(ArgReduce)
def _arg_reduce(emit: Emitter, node: Any, x: Output) -> Output:
    op, axis = "ArgMax" if node.operation.combine == MAXIMUM else "ArgMin", node.operation.axis
    return emit.op("ExpandDims", emit.op(op, _widened(emit, x), axis), axis)


@emits(Cumulative)
def _cumulative(emit: Emitter, node: Any, x: Output) -> Output:
    combine, axis = node.operation.combine, node.operation.axis
    if combine in _RUNNING:
        return emit.cast(emit.op(_RUNNING[combine], _widened(emit, x, wraps=True), axis), x.dtype)

    def by_doubling(x: Tensor) -> Tensor:
        """The other combinations are not changed by meeting an element twice."""
        size = x.type.shape[axis]

        def double(values: Any) -> list[Tensor]:
            reach, total = values
            earlier = ops.gather(total, ops.iota(size) - reach, axis, clamp=True)
            return [reach * 2, combine(total, earlier)]

        values: Any = ops.while_loop(lambda v: ops.less(v[0], size), double, [ops.asarray(1), x])
        return values[1]

    return emit.inline(node, by_doubling)


@emits(MatMul)
def _matmul(emit: Emitter, node: Any, x: Output, y: Output) -> Output:
    op = "MatMul" if node.outputs[0].type.ndim == 2 else "BatchMatMulV2"
    product = emit.op(op, _widened(emit, x, wraps=True), _widened(emit, y, wraps=True))
    return emit.cast(product, x.dtype)


@emits(Conv)
def _conv(emit: Emitter, node: Any, x: Output, kernel: Output) -> Output:
    conv, shape = node.operation, node.outputs[0].type.shape
    rank, is_plain = len(conv.strides), conv.groups == 1 and set(conv.dilations) == {1}
    if x.dtype not in (dtypes.float32, dtypes.float64) or rank not in (1, 2, 3 if is_plain else 2):
        return emit.inline(node, functools.partial(_conv_by_taps, conv, shape))
    *window, depth, filters = node.inputs[1].type.shape
    strides, dilations = _spatial(conv.strides), _spatial(conv.dilations)
    op, window = "Conv3D" if rank == 3 else "Conv2D", [1] * (rank == 1) + window
    if rank == 1:
        x, strides[1] = emit.op("ExpandDims", x, 1), strides[2]
    channels = [depth, filters]
    if conv.groups > 1 and depth == 1 and strides[1] == strides[2] and set(dilations) == {1}:
        op, channels = "DepthwiseConv2dNative", [conv.groups, filters // conv.groups]
    if rank == 1 or op == "DepthwiseConv2dNative":
        kernel = emit.op("Reshape", kernel, emit.sizes([*window, *channels]))
    result = emit.op(op, x, kernel, strides=strides, dilations=dilations, padding="VALID")
    return emit.op("Squeeze", result, squeeze_dims=[1]) if rank == 1 else result


@emits(Pool)
def _pool(emit: Emitter, node: Any, x: Output) -> Output:
    pool, shape = node.operation, node.outputs[0].type.shape
    rank = len(pool.window)
    if x.dtype != dtypes.float32 or rank not in (1, 2, 3) or pool.combine not in (ADD, MAXIMUM):

        def by_taps(x: Tensor) -> Tensor:
            taps = _under_taps(x, shape, pool.window, pool.strides, [1] * rank)
            return functools.reduce(pool.combine, (patch for _, patch in taps))

        return emit.inline(node, by_taps)
    op = ("AvgPool" if pool.combine == ADD else "MaxPool") + "3D" * (rank == 3)
    x = emit.op("ExpandDims", x, 1) if rank == 1 else x
    x = emit.op(op, x, ksize=_spatial(pool.window), strides=_spatial(pool.strides), padding="VALID")
    x = emit.op("Squeeze", x, squeeze_dims=[1]) if rank == 1 else x
    return emit.op("Mul", x, math.prod(pool.window)) if pool.combine == ADD else x


def _spatial(values: Sequence[int]) -> list[int]:
    """Add the batch and the channels, and a height if there is only a width."""
    return [1, *[1] * (len(values) == 1), *values, 1]


def _under_taps(
    x: Tensor, result: Shape, window: Shape, strides: Sequence[int], dilations: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """Yield each position in the window, with the element there of every window."""
    for tap in itertools.product(*(range(int(size)) for size in window)):
        offsets = (at * step for at, step in zip(tap, dilations, strict=True))
        yield tap, Slice((0, *offsets, 0), (*result[:-1], x.type.shape[-1]), (1, *strides, 1))(x)


def _conv_by_taps(conv: Conv, result: Shape, x: Tensor, kernel: Tensor) -> Tensor:
    *window, depth, filters = kernel.type.shape
    rows, groups = math.prod(result[:-1]), conv.groups
    products = (
        ops.matmul(
            ops.moveaxis(ops.reshape(patch, [rows, groups, depth]), 1, 0),
            ops.moveaxis(ops.reshape(kernel[tap], [depth, groups, filters // groups]), 1, 0),
        )
        for tap, patch in _under_taps(x, result, tuple(window), conv.strides, conv.dilations)
    )
    return ops.reshape(ops.moveaxis(functools.reduce(ops.add, products), 0, 1), result)


@emits(TopK)
def _top_k(emit: Emitter, node: Any, x: Output) -> Output:
    k = emit.cast(emit.size(node.operation.k), dtypes.int32)
    return emit.cast(outputs_of(emit.op.add("TopKV2", x, k))[1], dtypes.int64)
