"""Numeric expressions and aggregates as functions of tensors, over data and validity buffers.

Every row is computed, wanted or not. So nothing here raises: a row whose answer is an error, or
is out of reach, is marked as a fault, and a fault that counts sends the batch to `values`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.execution.dispatch import Dispatcher
from opweave.execution.options import Options
from opweave.sql.values import ARITHMETIC, COMPARISONS

DTYPES = {"bool": np.dtype(bool), "int": dtypes.int64, "float": dtypes.float64}
_LEAST = -(2**63)


class Term(NamedTuple):
    """A typed expression. `detail` is a constant's value, or the indices of an input's buffers."""

    operator: str
    kind: str
    args: tuple["Term", ...] = ()
    detail: Any = None


class Kernel:
    """A function of tensors, which runs either compiled or at once in NumPy."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled = Dispatcher(function, Options(strict=True))

    def __call__(self, arrays: Sequence[Array], compiled: bool) -> Any:
        return self._compiled(*arrays) if compiled else self._function(*map(Tensor, arrays))


class _Lanes(NamedTuple):
    """None stands for all rows valid, and for no fault."""

    data: Tensor
    valid: Tensor | None = None
    fault: Tensor | None = None


@functools.lru_cache(maxsize=128)
def column_kernel(term: Term) -> Kernel:
    """The kernel gives the data, the validity, and whether there was a fault."""

    def column(*buffers: Tensor) -> tuple[Any, ...]:
        lanes = _lower(term, buffers)
        return _spread(lanes.data, buffers), _spread(lanes.valid, buffers), _any(lanes.fault)

    return Kernel(column)


@functools.lru_cache(maxsize=128)
def aggregate_kernel(where: Term | None, aggregates: tuple[Term, ...]) -> Kernel:
    """The kernel gives each aggregate's count and totals, and whether there was a fault."""

    def aggregate(*buffers: Tensor) -> tuple[Any, ...]:
        condition = _lower(where, buffers) if where else None
        kept = _both(condition.data, condition.valid) if condition else None
        fault = condition.fault if condition else None
        results = []
        for term in aggregates:
            lanes = _lower(term.args[0], buffers)
            fault = _either(fault, _within(lanes.fault, kept))
            counted = _spread(_both(kept, lanes.valid), buffers)
            count = None if counted is None else ops.sum(ops.astype(counted, dtypes.int64))
            results.append((count, _totals(term.operator, _spread(lanes.data, buffers), counted)))
        return results, _any(fault)

    return Kernel(aggregate)


def _totals(name: str, x: Any, counted: Tensor | None) -> tuple[Tensor, ...]:
    if name == "count":
        return ()
    if name in ("min", "max"):
        neutral = dtypes.extremes(x.dtype)[name == "min"]
        return (getattr(ops, name)(x if counted is None else ops.where(counted, x, neutral)),)
    if counted is not None:
        x = ops.where(counted, x, 0)
    if x.dtype == dtypes.float64:
        return (ops.sum(x),)
    # The sums of the two halves cannot overflow.
    return ops.sum(x & 0xFFFFFFFF), ops.sum(ops.bitwise_right_shift(x, 32))


def _spread(x: Tensor | None, buffers: Sequence[Tensor]) -> Tensor | None:
    return None if x is None else ops.broadcast_to(x, buffers[0].type.shape)


def _any(x: Tensor | None) -> Tensor | None:
    return None if x is None else ops.any(x)


def _both(x: Tensor | None, y: Tensor | None) -> Any:
    return y if x is None else x if y is None else x & y


def _either(x: Tensor | None, y: Tensor | None) -> Any:
    return y if x is None else x if y is None else x | y


def _within(fault: Tensor | None, rows: Tensor | None) -> Tensor | None:
    return None if fault is None else _both(fault, rows)


def _validity(x: _Lanes) -> Tensor:
    return ops.asarray(True) if x.valid is None else x.valid


def _lower(term: Term, buffers: Sequence[Tensor]) -> _Lanes:
    args = [_lower(arg, buffers) for arg in term.args]
    match term.operator:
        case "input":
            return _Lanes(*(buffers[index] for index in term.detail))
        case "constant":
            data = Tensor(np.array(term.detail or 0, DTYPES[term.kind]))
            return _Lanes(data, ops.asarray(False) if term.detail is None else None)
        case "and" | "or":
            return functools.reduce(functools.partial(_logical, term.operator == "or"), args)
        case "is null":
            return _Lanes(~_validity(args[0]), None, args[0].fault)
        case "case":
            result = args.pop()
            while args:
                result = _choice(result, args.pop(), args.pop())
            return result
    data, own_fault = _strict(term, *(arg.data for arg in args))
    valid = functools.reduce(_both, [arg.valid for arg in args])
    fault = functools.reduce(_either, [arg.fault for arg in args], _within(own_fault, valid))
    return _Lanes(data, valid, fault)


def _logical(deciding: bool, x: _Lanes, y: _Lanes) -> _Lanes:
    """OR if TRUE is the value that decides, and AND if FALSE is."""
    by_x, by_y = (_both(each.data if deciding else ~each.data, each.valid) for each in (x, y))
    decided, known = by_x | by_y, _both(x.valid, y.valid)
    fault = _either(x.fault, _within(y.fault, ~by_x))
    return _Lanes(
        decided if deciding else ~decided, None if known is None else known | decided, fault
    )


def _choice(otherwise: _Lanes, then: _Lanes, condition: _Lanes) -> _Lanes:
    taken = _both(condition.data, condition.valid)
    valid = None
    if then.valid is not None or otherwise.valid is not None:
        valid = ops.where(taken, _validity(then), _validity(otherwise))
    fault = _either(_within(then.fault, taken), _within(otherwise.fault, ~taken))
    return _Lanes(
        ops.where(taken, then.data, otherwise.data), valid, _either(condition.fault, fault)
    )


def _strict(term: Term, x: Tensor, y: Any = None) -> tuple[Tensor, Tensor | None]:
    """Return the data and the faults of an operator that is NULL wherever an operand is."""
    operator, is_int = term.operator, term.kind == "int"
    match operator:
        case "not":
            return ~x, None
        case "unary -":
            return -x, (x == _LEAST) if is_int else None
        case "cast as float":
            return _float(x), None
        case "exact float":
            return _float(x), ops.abs(_float(x)) >= 2.0**53
        case "cast as int":
            fits = ops.abs(_float(x)) < 2.0**63
            return ops.astype(ops.where(fits, _float(x), 0.0), dtypes.int64), ~fits
        case "/" | "%":
            divide = ops.truncate_divide if operator == "/" else ops.fmod
            if term.args[1].operator == "constant" and (term.args[1].detail or 0) > 0:
                return divide(x, y), None
            fault = (y == 0) | ((x == _LEAST) & (y == -1)) if is_int else y == 0
            return divide(x, ops.where(fault, 1, y)), fault
    if operator in COMPARISONS:
        return COMPARISONS[operator](x, y), None
    result = ARITHMETIC[operator](x, y)
    return result, _overflows(operator, x, y, result) if is_int else None


def _overflows(operator: str, x: Tensor, y: Tensor, wrapped: Tensor) -> Tensor:
    if operator == "*":  # The margin covers the rounding of the estimate.
        return ops.abs(_float(x) * _float(y)) >= 0.999 * 2.0**63
    return ((x ^ wrapped) & (y ^ wrapped if operator == "+" else x ^ y)) < 0


def _float(x: Tensor) -> Tensor:
    return ops.astype(x, dtypes.float64)
