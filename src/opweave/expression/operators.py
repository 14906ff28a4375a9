"""Go's operators on tensors and on values that have no type yet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import DTypeError
from opweave.expression import constants
from opweave.expression.constants import Constant, widest
from opweave.primitives.elementwise import DIVIDE, FMOD

DEFAULT_TYPES = {"i": dtypes.int64, "f": dtypes.float64, "c": dtypes.complex128}

_Operator = tuple[str, Callable[..., Tensor]]  # The kinds that it takes, and its function.
_UNARY: dict[str, _Operator] = {
    "+": ("iufc", lambda x: x),
    "-": ("iufc", ops.negative),
    "^": ("iu", ops.invert),
    "!": ("b", ops.invert),
}
_COMPARISONS: dict[str, _Operator] = {
    "==": ("biufcO", ops.equal),
    "!=": ("biufcO", ops.not_equal),
    "<": ("iuf", ops.less),
    "<=": ("iuf", ops.less_equal),
    ">": ("iuf", lambda x, y: ops.less(y, x)),
    ">=": ("iuf", lambda x, y: ops.less_equal(y, x)),
}
_BINARY: dict[str, _Operator] = {
    "+": ("iufcO", ops.add),
    "-": ("iufc", ops.subtract),
    "*": ("iufc", ops.multiply),
    "/": ("iufc", lambda x, y: DIVIDE(*ops.align([x, y]))),
    "%": ("iu", lambda x, y: FMOD(*ops.align([x, y]))),
    "&": ("iu", ops.bitwise_and),
    "|": ("iu", ops.bitwise_or),
    "^": ("iu", ops.bitwise_xor),
    "&^": ("iu", lambda x, y: ops.bitwise_and(x, ops.invert(y))),
    "&&": ("b", ops.bitwise_and),
    "||": ("b", ops.bitwise_or),
    **_COMPARISONS,
}


@dataclass(frozen=True)
class Pending:
    """A value of the run whose type its context decides, as for `1 << n` in Go.

    Once the type is known, `start` gives a tensor of it, and the `steps` apply in turn.
    """

    kind: str
    start: Callable[[DType], Tensor]
    steps: tuple[Callable[[Tensor], Tensor], ...] = ()


Operand: TypeAlias = Tensor | Constant | Pending
# Fails with a message wherever a condition is false and the operator is reached.
Check: TypeAlias = Callable[[Tensor, str], None]


def untyped(number: Tensor) -> Pending:
    """Return a float or complex number that takes the precision of what it meets."""

    def start(dtype: DType) -> Tensor:
        if dtypes.kind(dtype) not in (number.dtype.kind, "c"):
            what = "A complex number" if number.dtype.kind == "c" else "A float"
            raise DTypeError(f"{what} cannot be combined with {dtypes.name(dtype)}.")
        return ops.astype(number, dtype)

    return Pending(number.dtype.kind, start)


def typed(x: Operand, dtype: DType | None = None) -> Tensor:
    """Give an untyped value this type, or else Go's default. A tensor keeps its own."""
    if isinstance(x, Tensor):
        return x
    dtype = DEFAULT_TYPES[x.kind] if dtype is None else dtype
    if isinstance(x, Constant):
        return Tensor(x.to_array(dtype))
    tensor = x.start(dtype)
    for step in x.steps:
        tensor = step(tensor)
    return tensor


def unary(symbol: str, x: Operand) -> Operand:
    kinds, function = _UNARY[symbol]
    _expect(symbol, x, kinds)
    if isinstance(x, Tensor):
        return function(x)
    if isinstance(x, Pending):
        return _then(x, x.kind, lambda tensor: typed(unary(symbol, tensor)))
    # To Go, ^x is -1 ^ x.
    return constants.combine(symbol, constants.integer(-1 if symbol == "^" else 0), x)


def binary(symbol: str, x: Operand, y: Operand, check: Check) -> Operand:
    if symbol in ("<<", ">>"):
        return _shift(symbol, x, y, check)
    if isinstance(x, Tensor):
        return _on_tensors(symbol, x, typed(y, x.dtype), check)
    if isinstance(y, Tensor):
        return _on_tensors(symbol, typed(x, y.dtype), y, check)
    for operand in (x, y):
        _expect(symbol, operand, _BINARY[symbol][0])
    kind = widest(x.kind, y.kind)
    if isinstance(x, Constant) and isinstance(y, Constant):
        if symbol in ("/", "%") and not y:
            check(ops.asarray(False), "Division by zero.")
            return constants.combine("*", x, y)  # Never used, but of the right kind.
        result = constants.combine(symbol, x, y)
        return ops.asarray(result) if symbol in _COMPARISONS else result
    if symbol in _COMPARISONS:
        return binary(symbol, typed(x, DEFAULT_TYPES[kind]), y, check)
    return _then(x, kind, lambda left: _on_tensors(symbol, left, typed(y, left.dtype), check))


def expect_bool(symbol: str, x: Operand) -> Tensor:
    _expect(symbol, x, "b")
    return typed(x)


def _on_tensors(symbol: str, x: Tensor, y: Tensor, check: Check) -> Tensor:
    kinds, function = _BINARY[symbol]
    if x.dtype != y.dtype:
        left, right = dtypes.name(x.dtype), dtypes.name(y.dtype)
        raise DTypeError(
            f"The operands of '{symbol}' must have one type, but they are {left} and {right}. "
            f"Convert one, as in {left}(x)."
        )
    _expect(symbol, x, kinds)
    if symbol in ("/", "%") and x.dtype.kind in "iu":
        check(y != 0, "Integer division by zero.")
    return function(x, y)


def _shift(symbol: str, x: Operand, count: Operand, check: Check) -> Operand:
    if isinstance(count, Constant):
        check(ops.asarray(int(count) >= 0), "The shift count is negative.")
        if isinstance(x, Constant):
            return constants.shift(symbol, x, max(int(count), 0))
        count = constants.integer(max(int(count), 0))
    shifts = typed(count, dtypes.uint64)
    _expect(symbol, shifts, "iu")
    if shifts.dtype.kind == "i":
        check(shifts >= 0, "The shift count is negative.")
    if isinstance(x, Tensor):
        return _shift_tensor(symbol, x, shifts)
    return _then(x, x.kind, lambda tensor: _shift_tensor(symbol, tensor, shifts))


def _shift_tensor(symbol: str, x: Tensor, count: Tensor) -> Tensor:
    """The primitives stop one short of the width, whereas Go shifts every bit out."""
    _expect(symbol, x, "iu")
    last = 8 * x.dtype.itemsize - 1
    function = ops.bitwise_left_shift if symbol == "<<" else ops.bitwise_right_shift
    shifted = function(x, ops.astype(ops.minimum(count, last), x.dtype))
    return function(shifted, ops.astype(count > last, x.dtype))


def _then(x: Constant | Pending, kind: str, step: Callable[[Tensor], Tensor]) -> Pending:
    if isinstance(x, Constant):
        return Pending(kind, lambda dtype: typed(x, dtype), (step,))
    return Pending(kind, x.start, (*x.steps, step))


def _expect(symbol: str, x: Operand, kinds: str) -> None:
    dtype = x.dtype if isinstance(x, Tensor) else DEFAULT_TYPES[x.kind]
    if dtypes.kind(dtype) not in kinds:
        advice = " Bools take '&&', '||', '!', '==' and '!='." if dtype == dtypes.bool_ else ""
        raise DTypeError(f"The operator '{symbol}' does not take {dtypes.name(dtype)}.{advice}")
