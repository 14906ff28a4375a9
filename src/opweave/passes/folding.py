"""Rules that fold scales and biases, such as batch normalisation's, into a product's weights.

Regrouping changes only low bits as long as the numbers are of ordinary size. It would turn
`(x @ w) * inf` into NaN, and undo the rounding of `(x @ w + 12582912) - 12582912`. So the rules
take constants that are seen to be ordinary, and variables only as part of a batch normalisation.
"""

from typing import NamedTuple

import numpy as np

from opweave.core.tensor import Call, Tensor, is_concrete, is_weight_only, producer
from opweave.passes.rewrite import absorbing, is_shared, rule
from opweave.primitives.elementwise import ADD, MULTIPLY, NEGATIVE, SQRT, SUBTRACT, Elementwise
from opweave.primitives.linalg import Conv, MatMul
from opweave.primitives.shape import Reshape

# Adding this much to a float32 rounds away no more than 2**-14.
_MAX_BIAS = 2.0**10
# A weight that is scaled by this much, or by its inverse, is still far from the ends of the range.
_MAX_SCALE = 2.0**20
# A layer's own bias, a mean, and the offset of an earlier normalisation.
_MAX_SHIFTS = 3
# How many nodes lie between a normalisation's square root and its offset, reshapes included.
_NORMALISATION_DEPTH = 8


class _Shift(NamedTuple):
    """A vector that is added to a product or subtracted from it, and the result of that."""

    combine: Elementwise
    amount: Tensor
    result: Tensor


@rule(MULTIPLY)
def fold_scale(multiply: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    """(product(x, w) + a - b) * s -> product(x, w * s) + (a - b) * s."""
    if not _is_per_column(y, x) or (parts := _shifted_product(x)) is None:
        return None
    (product, shifts), call = parts, producer(parts[0])
    assert call is not None and isinstance(call.primitive, Conv | MatMul)
    rows, weights = call.operands
    if not _is_from_normalisation(y):
        amounts = [shift.amount for shift in shifts]
        # One bias is not regrouped with another, so a variable will do.
        biases = amounts if len(amounts) > 1 else filter(is_concrete, amounts)
        if not _is_ordinary_scale(y, weights) or not all(map(_is_ordinary_bias, biases)):
            return None
    scale = _as_vector(y)
    with absorbing(product):
        scaled = call.primitive(rows, MULTIPLY(weights, scale))
    if not shifts:
        return scaled
    with absorbing(*(shift.result for shift in shifts)):
        return ADD(scaled, MULTIPLY(_total(shifts), scale))


@rule(ADD, SUBTRACT)
def merge_biases(combine: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    """(product + a) - b -> product + (a - b)."""
    if not _is_per_column(y, x) or (parts := _shifted_product(x)) is None:
        return None
    product, shifts = parts
    if not shifts:
        return ADD(product, NEGATIVE(_as_vector(y))) if combine == SUBTRACT else None
    amounts = [y, *(shift.amount for shift in shifts)]
    if not (all(map(_is_ordinary_bias, amounts)) or any(map(_is_from_normalisation, amounts))):
        return None
    with absorbing(*(shift.result for shift in shifts)):
        return ADD(product, combine(_total(shifts), _as_vector(y)))


def _is_per_column(y: Tensor, x: Tensor) -> bool:
    """Tell whether y is a weight-only float that varies only along x's last axis."""
    if is_weight_only(x) or not is_weight_only(y) or not 0 < x.ndim >= y.ndim:
        return False
    if y.dtype.kind != "f" or y.dtype.itemsize < 4:  # A scaled float16 soon leaves its range.
        return False
    return y.type.size in (1, x.type.shape[-1]) and all(size == 1 for size in y.type.shape[:-1])


def _as_vector(y: Tensor) -> Tensor:
    return Reshape((y.type.size,))(y)


def _shifted_product(x: Tensor) -> tuple[Tensor, list[_Shift]] | None:
    """Take apart `product + a - b`, if it multiplies by weights and no part has another reader."""
    shifts: list[_Shift] = []
    while len(shifts) <= _MAX_SHIFTS and not is_shared(x):
        match producer(x):
            case Call(Conv() | MatMul(), [_, weights]) if is_weight_only(weights):
                return x, shifts
            case Call(Elementwise() as combine, [left, right]) if combine in (ADD, SUBTRACT):
                if not _is_per_column(right, left):
                    break
                shifts.insert(0, _Shift(combine, right, x))
                x = left
            case _:
                break
    return None


def _total(shifts: list[_Shift]) -> Tensor:
    first, *others = shifts
    total = _as_vector(first.amount if first.combine == ADD else NEGATIVE(first.amount))
    for shift in others:
        total = shift.combine(total, _as_vector(shift.amount))
    return total


def _magnitude(constant: Tensor) -> float:
    """Return the greatest absolute value, or NaN if there is one."""
    array = constant.numpy()
    return float(np.maximum(array.max(initial=0), -array.min(initial=0)))


def _is_ordinary_bias(y: Tensor) -> bool:
    return is_concrete(y) and _magnitude(y) <= _MAX_BIAS


def _is_ordinary_scale(y: Tensor, weights: Tensor) -> bool:
    if not is_concrete(y) or not 1 / _MAX_SCALE <= _magnitude(y) <= _MAX_SCALE:
        return False
    may_overflow = is_concrete(weights) and _magnitude(y) > 1
    return not may_overflow or _magnitude(weights) <= _MAX_SCALE


def _is_from_normalisation(y: Tensor, depth: int = _NORMALISATION_DEPTH) -> bool:
    """Tell whether it is worked out from the square root of a variable, as from a variance."""
    if not depth or (call := producer(y)) is None:
        return False
    return call.primitive == SQRT or any(
        _is_from_normalisation(operand, depth - 1) for operand in call.operands[:2]
    )
