"""Rules that find composites in graphs that spell them out. They change low bits."""

import math
from typing import NamedTuple

from opweave.core.tensor import Call, Tensor, is_concrete, producer
from opweave.operations.composites import Gelu, Normalize, Softmax
from opweave.passes.rewrite import is_shared, matcher, rule
from opweave.primitives.elementwise import (
    ADD,
    DIVIDE,
    ERF,
    ERFC,
    EXP,
    MAXIMUM,
    MULTIPLY,
    NEGATIVE,
    SQRT,
    SUBTRACT,
    Elementwise,
)
from opweave.primitives.reduce import Reduce
from opweave.primitives.shape import Broadcast, Reshape

# More than a float32 constant's rounding, and less than any other constant's distance.
_SAME_CONSTANT = 2e-7
_MAX_FACTORS = 6


def scalar_of(x: Tensor) -> float | None:
    """Return the value of a float constant that has one element."""
    is_scalar = is_concrete(x) and x.type.size == 1 and x.dtype.kind == "f"
    return float(x.numpy().item()) if is_scalar else None


def _operands(x: Tensor, wanted: Elementwise) -> tuple[Tensor, ...]:
    call = producer(x)
    return call.operands if call and call.primitive == wanted else ()


def _unspread(x: Tensor) -> Tensor:
    """Look through the broadcasts that some exporters write before an elementwise op."""
    match producer(x):
        case Call(Broadcast(), [source]) if source.ndim in (0, x.ndim):
            return _unspread(source)
    return x


def _inverse_of(x: Tensor) -> Tensor | None:
    """Return y if x is 1 / y."""
    match _operands(_unspread(x), DIVIDE):
        case [one, y] if scalar_of(one) == 1 and one.ndim <= y.ndim:
            return y
    return None


def _reduction(x: Tensor, combine: Elementwise) -> tuple[Tensor, tuple[int, ...]] | None:
    """Return the operand and the axes, if x is such a reduction."""
    match producer(x := _unspread(x)):
        case Call(Reduce() as reduce, [source]) if reduce.combine == combine:
            return source, reduce.axes
        case Call(Reshape(), [source]) if combine == MAXIMUM and (inner := producer(source)):
            # JAX drops the axis, takes the maximum with -inf, and puts the axis back.
            if inner.primitive == MAXIMUM and -math.inf in map(scalar_of, inner.operands):
                return _reduction(Reshape(x.type.shape)(max(inner.operands, key=_rank)), combine)
    return None


def _rank(x: Tensor) -> tuple[bool, int]:
    return not is_concrete(x), x.ndim


def _unshifted(x: Tensor, axis: int) -> Tensor | None:
    """Return y if x is y less its maximum along the axis."""
    match _operands(x, SUBTRACT):
        case [y, peak] if (found := _reduction(peak, MAXIMUM)) and found[0] is y:
            return y if found[1] == (axis,) else None
    return None


@matcher(DIVIDE, MULTIPLY)
def match_softmax(primitive: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    """exp(s - max(s)) / sum(exp(s - max(s))) -> softmax(s)."""
    if (total := _inverse_of(y) if primitive == MULTIPLY else y) is None:
        return None
    match _operands(x, EXP), _reduction(total, ADD):
        case [shifted], (terms, (axis,)) if terms is x and x.dtype.itemsize > 2:
            scores = _unshifted(shifted, axis)
            return None if scores is None else Softmax(axis)(scores)
    return None


@rule(Softmax)
def drop_shift_before_softmax(softmax: Softmax, x: Tensor) -> Tensor | None:
    scores = _unshifted(x, softmax.axis)
    return None if scores is None else softmax(scores)


def _factors(
    primitive: object, *operands: Tensor, room: int = _MAX_FACTORS
) -> list[Tensor | float]:
    """Return the factors of a product, looking through quotients by constants and negations."""

    def of(x: Tensor) -> list[Tensor | float]:
        if (number := scalar_of(_unspread(x))) is not None:
            return [number]
        call = producer(x) if room and not is_shared(x) else None
        return (_factors(call.primitive, *call.operands, room=room - 1) if call else []) or [x]

    if primitive == MULTIPLY:
        return [*of(operands[0]), *of(operands[1])]
    if primitive == DIVIDE and (divisor := scalar_of(_unspread(operands[1]))):
        return [*of(operands[0]), 1 / divisor]
    return [*of(operands[0]), -1.0] if primitive == NEGATIVE else []


def _split(factors: list[Tensor | float]) -> tuple[float, list[Tensor]]:
    number = math.prod(each for each in factors if isinstance(each, float))
    return number, [each for each in factors if not isinstance(each, float)]


def _is_twice_the_normal_cdf(y: Tensor, x: Tensor) -> bool:
    """Tell whether y is 1 + erf(x / sqrt(2)), or erfc(-x / sqrt(2))."""
    arguments, sign = _operands(y, ERFC), -1
    if terms := _operands(y, ADD):
        others = [term for term in terms if scalar_of(_unspread(term)) != 1]
        arguments, sign = _operands(others[0], ERF) if len(others) == 1 else (), 1
    if not arguments or (call := producer(arguments[0])) is None:
        return False
    scale, tensors = _split(_factors(call.primitive, *call.operands))
    is_scaled = math.isclose(scale, sign * math.sqrt(0.5), rel_tol=_SAME_CONSTANT)
    return is_scaled and len(tensors) == 1 and tensors[0] is x


@matcher(MULTIPLY, DIVIDE)
def match_gelu(primitive: Elementwise, left: Tensor, right: Tensor) -> Tensor | None:
    """x * (1 + erf(x / sqrt(2))) / 2 -> gelu(x), in any order, and with erfc too."""
    scale, tensors = _split(_factors(primitive, left, right))
    if scale != 0.5 or len(tensors) != 2 or left.dtype.itemsize != 4:
        return None
    for x, y in (tensors, tensors[::-1]):
        if x.type == primitive.infer(left.type, right.type) and _is_twice_the_normal_cdf(y, x):
            return Gelu(approximate=False)(x)
    return None


def _mean(x: Tensor) -> tuple[Tensor, tuple[int, ...]] | None:
    """Return the operand and the axes, if x is a mean."""
    match _operands(_unspread(x), DIVIDE):
        case [total, count] if found := _reduction(total, ADD):
            terms, axes = found
            is_mean = scalar_of(count) == math.prod(terms.type.shape[axis] for axis in axes)
            return found if is_mean else None
    return None


def _is_square_of(x: Tensor, root: Tensor | None = None) -> bool:
    factors = _operands(x, MULTIPLY)
    return bool(factors) and factors[0] is factors[1] and (root is None or factors[0] is root)


def _without_correction(variance: Tensor) -> Tensor:
    """Keras takes out of mean(d^2) the square of mean(d), which is only the mean's rounding."""
    match _operands(variance, MAXIMUM):
        case [difference, zero] if scalar_of(zero) == 0:
            match _operands(difference, SUBTRACT):
                case [plain, square] if _is_square_of(square):
                    first, second = _mean(plain), _mean(_operands(square, MULTIPLY)[0])
                    if first and second and first[1] == second[1]:
                        return plain if _is_square_of(first[0], second[0]) else variance
    return variance


class _Moments(NamedTuple):
    x: Tensor
    mean: Tensor
    centred: Tensor
    normalize: Normalize


def _moments(deviation: Tensor) -> _Moments | None:
    """Take apart sqrt(mean((x - mean(x))^2) + epsilon)."""
    roots = _operands(_unspread(deviation), SQRT)
    terms = _operands(roots[0], ADD) if roots else ()
    if not terms or (epsilon := scalar_of(terms[1])) is None:
        return None
    if not (variance := _mean(_without_correction(terms[0]))) or not _is_square_of(variance[0]):
        return None
    match _operands(centred := _operands(variance[0], MULTIPLY)[0], SUBTRACT):
        case [x, mean] if (first := _mean(mean)) and first[0] is x and first[1] == variance[1]:
            if x.dtype.itemsize > 2 and terms[1].ndim <= x.ndim:
                return _Moments(x, mean, centred, Normalize(first[1], epsilon))
    return None


def _scaled_moments(factor: Tensor) -> tuple[_Moments, Tensor | None] | None:
    """Take apart 1 / deviation, or that times a scale."""
    inverse, scale = _operands(factor, MULTIPLY) or (factor, None)
    deviation = _inverse_of(inverse)
    moments = None if deviation is None else _moments(deviation)
    return moments and (moments, scale)


def _normalized(moments: _Moments, scale: Tensor | None) -> Tensor:
    result = moments.normalize(moments.x)
    return result if scale is None else MULTIPLY(result, scale)


@matcher(DIVIDE, MULTIPLY)
def match_normalize(primitive: Elementwise, centred: Tensor, y: Tensor) -> Tensor | None:
    """(x - mean) / deviation, or (x - mean) * (scale / deviation) -> normalize(x) * scale."""
    found = (
        _scaled_moments(y)
        if primitive == MULTIPLY
        else (moments := _moments(y)) and (moments, None)
    )
    return _normalized(*found) if found and found[0].centred is centred else None


@matcher(ADD)
def match_shifted_normalize(add: Elementwise, left: Tensor, right: Tensor) -> Tensor | None:
    """x * f + (offset - mean * f), as `tf.nn.batch_normalization` has it, with f as above."""
    match _operands(left, MULTIPLY), _operands(right, SUBTRACT):
        case [x, factor], [offset, shift] if found := _scaled_moments(factor):
            given = x, *_operands(shift, MULTIPLY)
            if [*map(id, given)] == [*map(id, (found[0].x, found[0].mean, factor))]:
                return ADD(_normalized(*found), offset)
    return None
