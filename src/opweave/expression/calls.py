"""What an expression can call: conversions, and the array functions of `ow` and `ow.nn`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.core.trace import context
from opweave.dtypes import DType
from opweave.errors import OpweaveError, suggest
from opweave.expression import constants
from opweave.expression.constants import Constant
from opweave.expression.operators import DEFAULT_TYPES, Operand, Pending, typed, untyped
from opweave.ir import dims
from opweave.namespace import (
    creation,
    elementwise,
    indexing,
    linalg,
    manipulation,
    nn,
    ordering,
    statistics,
)

_TYPE_NAMES = """int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
    complex64 complex128"""
CONVERSIONS = {name: name for name in _TYPE_NAMES.split()}
CONVERSIONS |= {"int": "int64", "uint": "uint64", "byte": "uint8", "rune": "int32"}
_ACTIVATIONS = ("elu", "gelu", "leaky_relu", "relu", "sigmoid", "silu", "softplus")


@dataclass(frozen=True)
class Function:
    name: str
    function: Callable[..., Any]
    is_elementwise: bool


def convert(name: str, arguments: Sequence[Operand]) -> Tensor:
    if len(arguments) != 1:
        raise OpweaveError(f"A conversion to {name} takes one argument, not {len(arguments)}.")
    (x,), dtype = arguments, dtypes.dtype_of(CONVERSIONS[name])
    is_float = isinstance(x, Pending) and x.kind != "i"  # Unlike a constant, it may be truncated.
    return ops.astype(typed(x, None if is_float else dtype), dtype)


def find(name: str) -> Function:
    """Look among the functions of arrays only: nothing that reads or writes files is in reach."""
    functions = _functions()
    if name not in functions:
        hint = suggest(name[:40], [*functions, *CONVERSIONS])
        raise OpweaveError(f"There is no function {name!r:.40}.{hint}")
    return functions[name]


@functools.cache
def _functions() -> dict[str, Function]:
    exported = Tensor(np.empty(0)).__array_namespace__().__all__
    found = [Function(f"nn.{name}", getattr(nn, name), name in _ACTIVATIONS) for name in nn.__all__]
    for module in (creation, elementwise, indexing, linalg, manipulation, ordering, statistics):
        members = inspect.getmembers(module, inspect.isfunction)
        found += [
            Function(name, function, module is elementwise)
            for name, function in members
            if name in exported
        ]
    return {each.name: each for each in found}


def call(callee: Function, arguments: Sequence[Operand], reached: Tensor | None) -> Operand:
    """Call a function so that it can fail only where `reached` holds, if that is given."""
    if not callee.is_elementwise:
        plain = list(map(_as_python, arguments))
        return _if_reached(lambda: _invoke(callee, plain), reached)

    def in_type(dtype: DType) -> Tensor:
        operands = [typed(x, dtype) for x in arguments]
        if reached is not None:  # Only integers can make such a function fail, and a 1 never does.
            operands = [ops.where(reached, x, 1) if x.dtype.kind in "iu" else x for x in operands]
        return _invoke(callee, operands)

    tensors = [x for x in arguments if isinstance(x, Tensor) and x.dtype != dtypes.bool_]
    kinds = [x.kind for x in arguments if not isinstance(x, Tensor)]
    if tensors or not kinds:
        return in_type(tensors[0].dtype if tensors else dtypes.bool_)
    if callee.name == "where":
        return Pending(constants.widest(*kinds), in_type)
    # As in Go's package math, so that pow(10, 20) does not wrap.
    result = in_type(DEFAULT_TYPES[constants.widest("f", *kinds)])
    is_constant = is_concrete(result) and result.type == (dtypes.float64, ())
    if is_constant and np.isfinite(result.numpy()):
        return Constant("f", Fraction(float(result)))
    return untyped(result) if result.dtype.kind in "fc" else result


def _as_python(x: Operand) -> Any:
    """Axes, sizes and flags must be known while tracing."""
    if isinstance(x, Pending):
        return typed(x)
    if isinstance(x, Constant):
        return typed(x).numpy().item()
    return bool(x) if is_concrete(x) and x.dtype == dtypes.bool_ and not x.ndim else x


def _invoke(callee: Function, arguments: Sequence[Any]) -> Tensor:
    """Go has no keywords, so further arguments fill the keyword-only parameters in order."""
    parameters = inspect.signature(callee.function).parameters.values()
    positional = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    keywords = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    count = len(positional)
    if len(arguments) > count + len(keywords):
        raise OpweaveError(f"{callee.name} takes at most {count + len(keywords)} arguments.")
    try:
        result = callee.function(
            *arguments[:count], **dict(zip(keywords, arguments[count:], strict=False))
        )
    except (TypeError, ValueError) as error:
        names = ", ".join(positional + keywords)
        raise OpweaveError(f"The arguments do not fit {callee.name}({names}): {error}") from None
    if not isinstance(result, Tensor):
        raise OpweaveError(f"{callee.name} does not give one array.")
    return result


def _if_reached(compute: Callable[[], Tensor], reached: Tensor | None) -> Tensor:
    if reached is None or (is_concrete(reached) and reached):
        return compute()
    assert context.trace is not None
    with context.trace.child().active():  # For its type and its errors; the nodes are dropped.
        type = compute().type
    if not all(map(context.trace.sees, dims.symbols(type.shape))):
        return compute()  # The data decides its size, so zeros cannot stand in for it.
    zeros = ops.zeros(type.shape, dtype=type.dtype)
    (result,) = ops.cond(reached, lambda: [compute()], lambda: [zeros])
    assert result is not None
    return result
