"""What each primitive is in `jax.lax`.

A rule takes the primitive, whose dimensions are integers, the result's type, which is not empty,
and the operands.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from opweave import dtypes
from opweave.backends.pjrt.elementwise import FUNCTIONS, Buffer
from opweave.core.primitive import FromDims
from opweave.ir.graph import Operation
from opweave.ir.types import TensorType
from opweave.primitives import elementwise as ew
from opweave.primitives.indexing import Gather, Scatter
from opweave.primitives.linalg import Conv, MatMul
from opweave.primitives.reduce import ArgReduce, Cumulative, Pool, Reduce, identity
from opweave.primitives.shape import Broadcast, Concat, Iota, Pad, Reshape, Slice, Transpose

Rule = Callable[..., Buffer]
RULES: dict[type[Operation], Rule] = {}
# Less would let a GPU round the factors of float32 products to ten bits.
_PRECISION = lax.Precision.HIGHEST


def has_rule(operation: Operation) -> bool:
    if isinstance(operation, ew.Elementwise):
        return operation in FUNCTIONS
    return type(operation) in RULES


def apply_rule(operation: Operation, operands: Sequence[Buffer]) -> Buffer:
    (out,) = operation.result_types(TensorType(x.dtype, x.shape) for x in operands)
    if not out.size:
        return zeros(out)
    result = RULES[type(operation)](operation, out, *operands)
    assert (result.dtype, result.shape) == out, (operation, result, out)
    return result


def zeros(type: TensorType) -> Buffer:
    return jnp.zeros(type.shape, type.dtype)


def _rule(primitive: type[Operation]) -> Callable[[Rule], Rule]:
    return lambda function: RULES.setdefault(primitive, function)


@_rule(ew.Elementwise)
def _elementwise(primitive: ew.Elementwise, out: Any, *operands: Buffer) -> Buffer:
    if primitive != ew.SELECT and dtypes.is_half(operands[-1].dtype):
        operands = tuple(x.astype(np.float32) for x in operands)
    result = FUNCTIONS[primitive](*(jnp.broadcast_to(x, out.shape) for x in operands))
    return lax.convert_element_type(result, out.dtype)


@_rule(ew.Cast)
def _cast(_: ew.Cast, out: Any, x: Buffer) -> Buffer:
    if x.dtype.kind == "c" and out.dtype.kind != "c":
        x = lax.real(x)
    if dtypes.kind(x.dtype) == "f" and out.dtype.kind in "iu" and out.dtype.itemsize < 4:
        x = lax.convert_element_type(x, np.int32)  # XLA saturates; TensorFlow wraps around.
    return lax.convert_element_type(x, out.dtype)


@_rule(ew.Bitcast)
def _bitcast(_: ew.Bitcast, out: Any, x: Buffer) -> Buffer:
    # Unlike the primitive of `lax`, `view` takes bools and complex numbers, though no scalars.
    return x.reshape(*x.shape, 1).view(out.dtype).reshape(out.shape)


@_rule(FromDims)
def _from_dims(primitive: FromDims, out: Any) -> Buffer:
    return jnp.asarray(primitive.reference())


@_rule(Iota)
def _iota(_: Iota, out: Any) -> Buffer:
    return lax.convert_element_type(lax.iota(np.int64, out.size), out.dtype)


@_rule(Reshape)
def _reshape(_: Reshape, out: Any, x: Buffer) -> Buffer:
    return lax.reshape(x, out.shape)


@_rule(Transpose)
def _transpose(primitive: Transpose, out: Any, x: Buffer) -> Buffer:
    return lax.transpose(x, primitive.order)


@_rule(Broadcast)
def _broadcast(_: Broadcast, out: Any, x: Buffer) -> Buffer:
    return jnp.broadcast_to(x, out.shape)


@_rule(Slice)
def _slice(primitive: Slice, out: Any, x: Buffer) -> Buffer:
    spans = zip(primitive.starts, out.shape, primitive.steps, strict=True)
    ends = [sorted([int(start), int(start + (size - 1) * step)]) for start, size, step in spans]
    strides = [abs(step) for step in primitive.steps]
    x = lax.slice(x, [first for first, _ in ends], [last + 1 for _, last in ends], strides)
    flipped = [axis for axis, step in enumerate(primitive.steps) if step < 0]
    return lax.rev(x, flipped) if flipped else x


@_rule(Concat)
def _concat(primitive: Concat, out: Any, *parts: Buffer) -> Buffer:
    return lax.concatenate(parts, primitive.axis)


@_rule(Pad)
def _pad(primitive: Pad, out: Any, x: Buffer, fill: Buffer) -> Buffer:
    return lax.pad(x, fill, [(int(before), int(after), 0) for before, after in primitive.widths])


@_rule(Gather)
def _gather(primitive: Gather, out: Any, x: Buffer, indices: Buffer) -> Buffer:
    axis = primitive.axis
    if not x.shape[axis]:  # A check has failed by now, so the result will not be seen.
        return zeros(out)
    indices = jnp.clip(indices.astype(np.int64), 0, x.shape[axis] - 1)
    if not indices.ndim:
        return lax.dynamic_index_in_dim(x, indices, axis, keepdims=False)
    return jnp.take(x, indices, axis, mode="clip")


@_rule(Scatter)
def _scatter(primitive: Scatter, out: Any, x: Buffer, indices: Buffer, updates: Buffer) -> Buffer:
    if not indices.size:
        return x
    rows, indices = x.shape[0], indices.astype(np.int64)
    indices = jnp.where((indices < 0) | (indices >= rows), rows, indices)
    if primitive.combine is not None:
        at = x.at[indices]
        combine: dict[ew.Elementwise, Rule] = {
            ew.ADD: at.add,
            ew.MULTIPLY: at.multiply,
            ew.MAXIMUM: at.max,
            ew.MINIMUM: at.min,
            ew.OR: at.max,
            ew.AND: at.min,
        }
        return combine[primitive.combine](updates, mode="drop")
    if indices.size > 1:
        # XLA writes equal indices in any order, so all but the last of them are dropped.
        order = lax.iota(np.int64, indices.size)
        last = jnp.full(rows + 1, -1, np.int64).at[indices].max(order)
        indices = jnp.where(last[indices] == order, indices, rows)
    return x.at[indices].set(updates, mode="drop")


@_rule(Reduce)
def _reduce(primitive: Reduce, out: Any, x: Buffer) -> Buffer:
    start = np.array(identity(primitive.combine, x.dtype), x.dtype)
    total = lax.reduce(x, start, FUNCTIONS[primitive.combine], primitive.axes)
    return lax.reshape(total, out.shape)


@_rule(ArgReduce)
def _arg_reduce(primitive: ArgReduce, out: Any, x: Buffer) -> Buffer:
    start = np.array(primitive.start(x.dtype), x.dtype)
    beats, find = (lax.gt, lax.argmax) if primitive.combine == ew.MAXIMUM else (lax.lt, lax.argmin)
    indices = find(jnp.where(beats(x, start), x, start), primitive.axis, np.int64)
    return lax.reshape(indices, out.shape)


@_rule(Cumulative)
def _cumulative(primitive: Cumulative, out: Any, x: Buffer) -> Buffer:
    running = {
        ew.ADD: lax.cumsum,
        ew.MULTIPLY: lax.cumprod,
        ew.MAXIMUM: lax.cummax,
        ew.MINIMUM: lax.cummin,
    }
    return running[primitive.combine](x, primitive.axis)


@_rule(Pool)
def _pool(primitive: Pool, out: Any, x: Buffer) -> Buffer:
    start = np.array(identity(primitive.combine, x.dtype), x.dtype)
    window, strides = (1, *primitive.window, 1), (1, *primitive.strides, 1)
    return lax.reduce_window(x, start, FUNCTIONS[primitive.combine], window, strides, "VALID")


@_rule(MatMul)
def _matmul(_: MatMul, out: Any, x: Buffer, y: Buffer) -> Buffer:
    if math.prod(y.shape[:-2]) == 1:
        axes: Any = ((x.ndim - 1,), (0,)), ((), ())
        return lax.dot_general(x, y.reshape(y.shape[-2:]), axes, _PRECISION).reshape(out.shape)
    x, y = (jnp.broadcast_to(each, out.shape[:-2] + each.shape[-2:]) for each in (x, y))
    return lax.batch_matmul(x, y, _PRECISION)


@_rule(Conv)
def _conv(primitive: Conv, out: Any, x: Buffer, kernel: Buffer) -> Buffer:
    if not kernel.size:
        return zeros(out)
    rank = len(primitive.strides)
    image = (0, rank + 1, *range(1, rank + 1))
    return lax.conv_general_dilated(
        x,
        kernel,
        primitive.strides,
        "VALID",
        rhs_dilation=primitive.dilations,
        dimension_numbers=lax.ConvDimensionNumbers(image, (rank + 1, rank, *range(rank)), image),
        feature_group_count=primitive.groups,
        precision=_PRECISION,
    )
