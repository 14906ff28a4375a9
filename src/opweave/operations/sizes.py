"""Moving between tensors and dimensions, and checks that may have to wait for the run."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.core import known
from opweave.core.primitive import FromDims
from opweave.core.tensor import Tensor, is_concrete
from opweave.core.trace import context
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError, OutOfRangeError, ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr
from opweave.operations.convert import asarray, expect_kind
from opweave.primitives.checks import Check, Require, ToDim
from opweave.primitives.shape import Reshape, Slice


def from_dims(values: Any, dtype: DType = dtypes.int64) -> Tensor:
    """Return a dimension, or nested sequences of them, as an integer tensor."""
    array = np.array(values, object)
    return FromDims(tuple(array.flat), array.shape, dtype)()


def shape_of(x: Tensor, dtype: DType = dtypes.int64) -> Tensor:
    for size in x.type.shape:
        _require_fit(size, dtype)
    return from_dims(x.type.shape, dtype)


def size_of(x: Tensor, dtype: DType = dtypes.int64) -> Tensor:
    _require_fit(x.type.size, dtype)
    return from_dims(x.type.size, dtype)


def _require_fit(size: Dim, dtype: DType) -> None:
    if dtype == dtypes.int64:
        return
    # A check inside a loop would keep the loop's invariant work from moving out of it.
    trace, needed = context.trace, dims.symbols(size)
    while needed and trace and trace.repeats and trace.parent:
        if not all(map(trace.parent.sees, needed)):
            break
        trace = trace.parent
    with trace.active() if trace else nullcontext():
        message = "The size {} does not fit {}. Ask for int64."
        require(int(np.iinfo(dtype).max) - size, message, size, dtypes.name(dtype))


def to_dims(x: Tensor) -> Any:
    """Return an integer tensor's elements as dimensions, nested as `ndarray.tolist` nests them.

    An element that depends on data becomes a new symbol of either sign. That ends a native region
    and keeps an enclosing loop on the host, so an index is better left as a tensor.
    """
    expect_kind("A size", x, "iu")
    if is_concrete(x):
        return x.numpy().tolist()
    trace = context.trace
    assert trace is not None
    key = ToDim, trace.value_of(x)
    if (cached := trace.remembered(key)) is None:
        elements = known.elements(x).copy()
        flat = Reshape((x.type.size,))(x)
        for index in np.flatnonzero([e is known.UNKNOWN for e in elements.flat]).tolist():
            elements.flat[index] = symbol = dims.fresh(least=-np.inf)
            ToDim(symbol).apply(Reshape(())(Slice((index,), (1,), (1,))(flat)))
        trace.remember(key, cached := (Tensor(elements),))
    return cached[0].numpy().tolist()


def static(x: Tensor) -> Array:
    """Return the elements of a tensor that must be known while tracing, or raise NotStaticError."""
    return x.numpy()


def proves(nonnegative: Dim) -> bool:
    """Tell whether a dimension is known not to be negative."""
    if context.trace is None or not isinstance(nonnegative, Expr):
        return nonnegative >= 0
    return context.trace.proves(nonnegative)


def require(slack: Dim, message: str, *details: Any, kind: type[OpweaveError] = ShapeError) -> None:
    """Fail, now or in the run, unless `slack >= 0`.

    `message` is a format string for `details`: dimensions, shapes, tensor types and text.
    """
    if proves(slack):
        return
    details = tuple(tuple(detail) if isinstance(detail, list) else detail for detail in details)
    primitive = Require(slack, message, details, kind)
    if dims.bounds(slack)[1] < 0:
        raise primitive.error(lambda symbol: symbol.dim)
    assert context.trace is not None
    primitive.apply()
    context.trace.assume(slack)


def require_equal(left: Dim, right: Dim, message: str, *details: Any) -> Dim:
    """Fail unless two dimensions are equal, and return the simpler of them."""
    if left != right:
        require(-dims.maximum(left - right, right - left), message, *details)
    return right if isinstance(left, Expr) and not isinstance(right, Expr) else left


def check(passed: Tensor, message: str, *details: Any) -> None:
    """Fail, now or in the run, unless every element of `passed` is true.

    `message` is a format string for the elements of `details` at the first false index. They are
    numeric tensors that broadcast to `passed`, or dimensions.
    """
    primitive, operands = Check(message), [passed, *map(asarray, details)]
    if all(map(is_concrete, operands)):
        primitive.evaluate(*operands)
    elif not (is_concrete(passed) and passed.numpy().all()):
        primitive.apply(*operands)


def literal(text: str) -> str:
    """Return text from a model in a form that is safe inside a format string."""
    return text.replace("{", "{{").replace("}", "}}")


def normalize_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise OutOfRangeError(f"The axis {axis} is out of range for a tensor with {ndim} axes.")
    return int(axis) % ndim


def normalize_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """Return None (all axes), one axis or several as distinct non-negative axes."""
    if axes is None:
        return tuple(range(ndim))
    given = np.ravel(axes).tolist()
    result = tuple(normalize_axis(axis, ndim) for axis in given)
    if len(set(result)) < len(result):
        raise ShapeError(f"The axes {given} name an axis twice.")
    return result
