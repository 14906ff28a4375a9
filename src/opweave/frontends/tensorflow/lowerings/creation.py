"""Ops that make a tensor from a few numbers."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.frontends.graph.registry import Sizes, lowers
from opweave.frontends.tensorflow import integers, subscripts
from opweave.ir import dims
from opweave.ir.dims import Dim

_BAD_RANGE = "A range cannot go from {} to {} in steps of {}."


def _scalar(x: Tensor, name: str) -> Tensor:
    """Old graphs give a scalar as a vector of one element."""
    message = "The input {!r} must be a scalar, but its shape is {}."
    return ops.conform(x, [1], message, name, x.type.shape)[0] if x.ndim else x


@lowers("Fill")
def fill(dims: Sizes, value: Tensor) -> Tensor:
    return ops.broadcast_to(_scalar(value, "value"), integers.vector(dims, "dims"))


@lowers("Empty")
def empty(shape: Sizes, *, dtype: DType) -> Tensor:
    return ops.zeros(integers.vector(shape, "shape"), dtype=dtype)


@lowers("ZerosLike")
def zeros_like(x: Tensor) -> Tensor:
    return ops.zeros(x.type.shape, dtype=x.dtype)


@lowers("OnesLike")
def ones_like(x: Tensor) -> Tensor:
    return ops.full(x.type.shape, 1, dtype=x.dtype)


@lowers("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = ops.same_type(
        "Range", _scalar(start, "start"), _scalar(limit, "limit"), _scalar(delta, "delta")
    )
    ops.expect_kind("Range", start, "iuf")
    count = _integer_count if start.dtype.kind in "iu" else _float_count
    return start + ops.iota(count(start, limit, delta), start.dtype) * delta


def _integer_count(start: Tensor, limit: Tensor, delta: Tensor) -> Dim:
    step, span = ops.to_dims(delta), subscripts.distance(start, limit)
    if span is None:
        span = ops.to_dims(limit) - ops.to_dims(start)
    message = "A range cannot cover a distance of {} in steps of {}.", span, step
    length, stride = dims.if_negative(step, -span, span), dims.maximum(step, -step)
    ops.require(stride - 1, *message)
    ops.require(length, *message)
    return dims.ceil_divide(length, stride)


def _float_count(start: Tensor, limit: Tensor, delta: Tensor) -> Dim:
    count = ops.astype(ops.ceil(ops.abs((limit - start) / delta)), dtypes.float64)
    is_ordered = ops.where(delta > 0, start <= limit, start >= limit)
    # A step of 0 gives an infinite count or NaN, and so fails too.
    ops.check(is_ordered & (count < 2.0**63), _BAD_RANGE, start, limit, delta)
    result: Dim = ops.to_dims(ops.astype(count, dtypes.int64))
    return result


@lowers("LinSpace")
def lin_space(start: Tensor, stop: Tensor, num: Sizes) -> Tensor:
    start, stop, num = _scalar(start, "start"), _scalar(stop, "stop"), integers.scalar(num, "num")
    ops.require(num - 1, "LinSpace needs a positive number of values, not {}.", num)
    last = dims.maximum(num - 1, 1)
    values = start + (stop - start) / last * ops.iota(num, start.dtype)
    return ops.where(ops.iota(num) == last, stop, values)


@lowers("OneHot")
def one_hot(
    indices: Tensor, depth: Sizes, on_value: Tensor, off_value: Tensor, *, axis: int = -1
) -> Tensor:
    integers.expect_rank(on_value, "on_value", 0)
    integers.expect_rank(off_value, "off_value", 0)
    axis = ops.normalize_axis(axis, indices.ndim + 1)
    classes = ops.iota(integers.scalar(depth, "depth"))
    classes = ops.reshape(classes, [classes.type.size, *[1] * (indices.ndim - axis)])
    return ops.where(ops.expand_dims(ops.as_indices(indices), axis) == classes, on_value, off_value)
