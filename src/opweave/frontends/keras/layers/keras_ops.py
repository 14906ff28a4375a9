"""The arithmetic of keras.ops. Much of it serves for TensorFlow's functions too."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.frontends.keras.layers.normalization import unit_length
from opweave.frontends.keras.records import mapped
from opweave.frontends.keras.registry import EPSILON, op, tensorflow_op
from opweave.frontends.keras.wiring import as_dtype
from opweave.namespace import (
    creation,
    elementwise,
    linalg,
    nn,
    ordering,
    statistics,
)


def alike(*values: Any) -> list[Tensor]:
    """Give operands one type: that of the widest float among the tensors, if there is one."""
    tensors = [ops.asarray(value) for value in values]
    typed = [x.dtype for x, v in zip(tensors, values, strict=True) if isinstance(v, Tensor)]
    wanted = max(typed or [x.dtype for x in tensors], key=_order)
    kinds = {dtypes.kind(x.dtype) for x in tensors}
    if "f" in kinds and dtypes.kind(wanted) in "biu":
        wanted = dtypes.float32
    elif "i" in kinds and wanted == dtypes.bool_:
        wanted = dtypes.int32
    return [ops.asarray(value, dtype=wanted) for value in values]


def _order(dtype: DType) -> tuple[int, int]:
    return "buifcO".index(dtypes.kind(dtype)), dtype.itemsize


def floats(x: Any) -> Tensor:
    x = ops.asarray(x)
    wanted = dtypes.float64 if x.dtype == dtypes.int64 else dtypes.float32
    return x if dtypes.kind(x.dtype) in "fc" else ops.astype(x, wanted)


def sizes(nest: Any) -> Any:
    """Turn the integer tensors in a shape or a subscript into dimensions."""
    is_array = Tensor | np.ndarray
    return mapped(lambda x: ops.to_dims(ops.asarray(x)) if isinstance(x, is_array) else x, nest)


def _cast(x: Tensor, dtype: str | None) -> Tensor:
    return x if dtype is None else ops.astype(x, as_dtype(dtype))


def _unary(
    function: Callable[[Tensor], Tensor], convert: Callable[[Any], Tensor], x: Any
) -> Tensor:
    return function(convert(x))


def _binary(function: Callable[..., Tensor], x: Any, y: Any) -> Tensor:
    return function(*alike(x, y))


def _names(ours: str, keras: str) -> str:
    """TensorFlow's name is the array API's, under tf.math."""
    return f"{keras or ours.title().replace('_', '')} tf.math.{ours}"


_OF_FLOATS = """acos:Arccos acosh:Arccosh asin:Arcsin asinh:Arcsinh atan:Arctan atanh:Arctanh ceil:
    cos: cosh: exp: expm1: floor: log: log1p:Log1p log2: log10: reciprocal: sin: sinh: sqrt: tan:"""
_OF_NUMBERS = """abs:Absolute imag: isfinite: isinf: isnan: negative: real: sign: square: trunc:"""
_OF_PAIRS = """add: atan2:Arctan2 bitwise_and: bitwise_or: bitwise_xor: equal: floor_divide:
    greater: greater_equal: hypot: less: less_equal: logaddexp: maximum: minimum: multiply:
    not_equal: pow:Power remainder:Mod subtract:"""
for _table, _make in (
    (_OF_FLOATS, lambda function: functools.partial(_unary, function, floats)),
    (_OF_NUMBERS, lambda function: functools.partial(_unary, function, ops.asarray)),
    (_OF_PAIRS, lambda function: functools.partial(_binary, function)),
):
    for _ours, _keras in (pair.split(":") for pair in _table.split()):
        op(_names(_ours, _keras))(_make(getattr(elementwise, _ours)))


def _truth(x: Any) -> Tensor:
    return ops.astype(ops.asarray(x), dtypes.bool_)


op("Abs")(lambda x: abs(x))
op("LogicalNot tf.math.logical_not")(lambda x: ~_truth(x))
op("LogicalAnd tf.math.logical_and")(lambda x, y: _truth(x) & _truth(y))
op("LogicalOr tf.math.logical_or")(lambda x, y: _truth(x) | _truth(y))
op("LogicalXor tf.math.logical_xor")(lambda x, y: _truth(x) ^ _truth(y))
op("Rsqrt tf.math.rsqrt")(lambda x: 1 / ops.sqrt(floats(x)))
op("Erf tf.math.erf")(lambda x: ops.erf(floats(x)))
op("Erfc tf.math.erfc")(lambda x: ops.erfc(floats(x)))
op("Copy tf.identity")(lambda x: x)
op("StopGradient tf.stop_gradient")(lambda x: ops.stop_gradient(x))
op("Divide TrueDivide")(lambda x, y: ops.divide(*map(floats, alike(x, y))))
op("DivideNoNan tf.math.divide_no_nan")(lambda x, y: tensorflow_op("DivNoNan", *alike(x, y)))
op("Matmul")(lambda x, y: ops.matmul(*alike(x, y)))
op("Cast ConvertToTensor tf.cast tf.convert_to_tensor")(
    lambda x, dtype=None, sparse=None, ragged=None: _cast(ops.asarray(x), dtype)
)
op("Clip")(lambda x, x_min, x_max: ops.clip(*alike(x, x_min, x_max)))
op("Round")(
    lambda x, decimals=0: (
        elementwise.round(x * 10**decimals) / 10**decimals if decimals else elementwise.round(x)
    )
)
op("OnesLike tf.ones_like")(lambda x, dtype=None: _cast(creation.ones_like(x), dtype))
op("ZerosLike tf.zeros_like")(lambda x, dtype=None: _cast(creation.zeros_like(x), dtype))
op("Tril")(lambda x, k=0: creation.tril(x, k=k))
op("Triu")(lambda x, k=0: creation.triu(x, k=k))


@op("tf.math.truediv tf.math.divide")
def true_divide(x: Any, y: Any) -> Tensor:
    pair = (ops.astype(n, dtypes.int64) if n.dtype == dtypes.int32 else n for n in alike(x, y))
    return ops.divide(*map(floats, pair))


@op("Where tf.where")
def where(condition: Any, x: Any, y: Any) -> Tensor:
    return ops.where(_truth(condition), *alike(x, y))


def _reduction(
    function: Callable[..., Tensor],
    convert: Callable[[Any], Tensor],
    x: Any,
    axis: Any = None,
    keepdims: bool | None = False,
) -> Tensor:
    axes = tuple(axis) if isinstance(axis, list) else axis
    return function(convert(x), axis=axes, keepdims=bool(keepdims))


def _countable(x: Any) -> Tensor:
    x = ops.asarray(x)
    return ops.astype(x, dtypes.int32) if x.dtype == dtypes.bool_ else x


for _name, _function, _convert in (
    ("Sum tf.math.reduce_sum", ops.sum, _countable),
    ("Prod tf.math.reduce_prod", ops.prod, _countable),
    ("Max Amax tf.math.reduce_max", ops.max, ops.asarray),
    ("Min Amin tf.math.reduce_min", ops.min, ops.asarray),
    ("Mean", ops.mean, floats),
    ("tf.math.reduce_mean", ops.mean, ops.asarray),
    ("All tf.math.reduce_all", ops.all, _truth),
    ("Any tf.math.reduce_any", ops.any, _truth),
    ("Std tf.math.reduce_std", statistics.std, floats),
    ("Var tf.math.reduce_variance", statistics.var, floats),
    ("Logsumexp tf.math.reduce_logsumexp", nn.logsumexp, floats),
    ("Argmax", lambda x, **k: ops.astype(statistics.argmax(x, **k), dtypes.int32), ops.asarray),
    ("Argmin", lambda x, **k: ops.astype(statistics.argmin(x, **k), dtypes.int32), ops.asarray),
):
    op(_name)(functools.partial(_reduction, _function, _convert))


def along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """No axis means that the tensor is flattened."""
    return (ops.reshape(x, [-1]), 0) if axis is None else (x, ops.normalize_axis(axis, x.ndim))


@op("Cumsum")
def cumsum(x: Tensor, axis: int | None = None, dtype: str | None = None) -> Tensor:
    x, axis = along(_cast(_countable(x), dtype), axis)
    return ops.cumulative_sum(x, axis=axis)


@op("Sort")
def sort(x: Tensor, axis: int | None = -1) -> Tensor:
    x, axis = along(x, axis)
    return ordering.sort(x, axis=axis)


@op("Argsort")
def argsort(x: Tensor, axis: int | None = -1) -> Tensor:
    x, axis = along(x, axis)
    return ops.astype(ordering.argsort(x, axis=axis), dtypes.int32)


@op("TopK tf.math.top_k")
def top_k(
    x: Tensor, k: Any = 1, sorted: bool = True, is_stable: bool = True, index_type: str = "int32"
) -> list[Tensor]:
    values, indices = tensorflow_op("TopKV2", x, ops.asarray(k, dtype=dtypes.int32))
    return [values, _cast(indices, index_type)]


@op("Einsum")
def einsum(*operands: Any, subscripts: str) -> Tensor:
    """More than two operands are multiplied from the left."""
    terms, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(label for label in set(terms) - set(".,") if terms.count(label) == 1)
        output = "..." * ("..." in terms) + "".join(once)
    (first, *others), (result, *rest) = terms.split(","), alike(*operands)
    while len(rest) > 1:
        both, later = first + others[0], "".join(others[1:]) + output
        kept = "..." * ("..." in both) + "".join(sorted(set(both) & set(later) - {"."}))
        equation = f"{first},{others.pop(0)}->{kept}"
        result, first = tensorflow_op("Einsum", result, rest.pop(0), equation=equation), kept
    equation = f"{','.join([first, *others])}->{output}"
    return tensorflow_op("Einsum", result, *rest, equation=equation)


@op("Dot")
def dot(x: Any, y: Any) -> Tensor:
    x, y = alike(x, y)
    if not (x.ndim and y.ndim):
        return x * y
    return linalg.tensordot(x, y, axes=([x.ndim - 1], [max(y.ndim - 2, 0)]))


@op("OneHot")
def one_hot(
    x: Tensor,
    num_classes: int,
    axis: int = -1,
    dtype: str | None = None,
    sparse: Literal[False] = False,
) -> Tensor:
    hits = nn.one_hot(ops.astype(x, dtypes.int64), num_classes, dtype=as_dtype(dtype or "float32"))
    return ops.moveaxis(hits, -1, axis)


@op("Normalize")
def normalize(
    x: Tensor, axis: Any = -1, order: Literal[2] = 2, epsilon: float | None = None
) -> Tensor:
    return unit_length(x, axis, (epsilon or EPSILON) ** 2)
