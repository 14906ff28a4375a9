"""Scalar arithmetic on open dimensions, which a module spells out with its ordinary ops.

Tracing follows sums and products by itself. Comparisons, choices and divisions are followed here,
so that the sizes which come of them stay dimensions and do not turn into data.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opweave import operations as ops
from opweave.core import known
from opweave.core.tensor import Tensor
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr


@dataclass(frozen=True, eq=False)
class Comparison:
    """A bool scalar that is true where `slack` is not negative."""

    slack: Expr

    def tensor(self) -> Tensor:
        return ops.less_equal(0, ops.from_dims(self.slack))


def _distance(x: Dim, y: Dim) -> Dim:
    return dims.maximum(x - y, y - x)


def _sign(x: Dim) -> Dim:
    return 1 if ops.proves(x - 1) else dims.clamp(x, -1, 1)


def _quotient(x: Dim, y: Dim) -> Dim | None:
    """Rounded toward zero."""
    if not ops.proves(y - 1):
        return None
    return x // y if ops.proves(x) else dims.if_negative(x, -(-x // y), x // y)


def _remainder(x: Dim, y: Dim) -> Dim | None:
    quotient = _quotient(x, y)
    return None if quotient is None else x - quotient * y


_SLACKS: dict[str, Callable[..., Dim]] = {
    "EQ": lambda x, y: -_distance(x, y),
    "NE": lambda x, y: _distance(x, y) - 1,
    "GE": lambda x, y: x - y,
    "GT": lambda x, y: x - y - 1,
    "LE": lambda x, y: y - x,
    "LT": lambda x, y: y - x - 1,
    "and": dims.minimum,
    "or": dims.maximum,
    "not": lambda x: -x - 1,
}
_NUMBERS: dict[str, Callable[..., Dim | None]] = {
    "sign": _sign,
    "divide": _quotient,
    "remainder": _remainder,
    "select": lambda slack, x, y: dims.if_negative(slack, y, x),
}
_FOLLOWED = {"compare", "and", "or", "not", "@shape_assertion", *_NUMBERS}


def evaluate(op: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> list[Any] | None:
    """Return the results of an op on dimensions, or None if it is not one."""
    if op not in _FOLLOWED:
        return None
    values: list[Any] = list(map(_as_dim, operands))
    if any(x is None for x in values) or not any(isinstance(x, Expr) for x in values):
        return None
    is_bool = isinstance(operands[-1], Comparison) or operands[-1].dtype.kind == "b"
    if op == "@shape_assertion":
        ops.require(values[0], assertion_message(attrs, len(values) - 1), *values[1:])
        return []
    if op == "compare":
        values = [dims.if_negative(x, 0, 1) for x in values] if is_bool else values
        return [_comparison(_SLACKS[attrs["comparison_direction"]](*values))]
    if is_bool:
        return [_comparison(_SLACKS[op](*values))] if op in _SLACKS else None
    result = _NUMBERS[op](*values) if op in _NUMBERS else None
    return None if result is None else [ops.from_dims(result, operands[-1].dtype)]


def assertion_message(attrs: Mapping[str, Any], count: int) -> str:
    """Return an assertion's text as a format string for its `count` details."""
    message = ops.literal(attrs.get("error_message", "The shapes do not fit the module."))
    for index in range(count):
        message = message.replace(f"{{{{{index}}}}}", f"{{{index}}}")
    return message


def _comparison(slack: Dim) -> Comparison | Tensor:
    if isinstance(slack, Expr) and not ops.proves(slack) and not ops.proves(-slack - 1):
        return Comparison(slack)
    return ops.asarray(ops.proves(slack))


def _as_dim(value: Any) -> Dim | None:
    """A bool becomes its slack."""
    if isinstance(value, Comparison):
        return value.slack
    if not isinstance(value, Tensor) or value.ndim or not known.is_tracked(value.type):
        return None
    element = known.elements(value).item()
    if element is known.UNKNOWN:
        return None
    return int(element) - 1 if value.dtype.kind == "b" else element


def is_known(x: Tensor) -> bool:
    """Tell whether the elements of an integer tensor are dimensions."""
    return known.is_tracked(x.type) and all(e is not known.UNKNOWN for e in known.elements(x).flat)
