"""Vector forms of float32 functions, within a few units in the last place.

Each polynomial is a minimax fit of the stated function (Lawson's reweighted least squares at
Chebyshev nodes), lowest degree first. NaN and the infinities come out as in the C library.
"""

import math
from collections.abc import Sequence
from typing import cast

from opweave import dtypes
from opweave.backends.cpu.builder import Builder, Mutable
from opweave.backends.cpu.vectors import Vec

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2.
_EXP = (0.499999996, 0.166665773, 0.0416668534, 0.00836314492, 0.00139012866)
# (log(1 + r) - r) / r^2 for 1 + r from sqrt(1/2) to sqrt(2).
_LOG = (
    *(-0.499999976, 0.333333254, -0.250007787, 0.200016363, -0.166270934),
    *(0.141961461, -0.13114038, 0.127773322, -0.0777803384),
)
# f(x) / x as a ratio of polynomials in x^2, up to where f rounds to 1.
_TANH = (
    (0.999999979, 0.133797175, 0.00349403404, 2.0583473e-05, 1.33190614e-08),
    (1.0, 0.467130328, 0.0258710712, 0.0003283092, 7.7620149e-07),
)
_ERF = (
    (1.12837915, 0.190405053, 0.0527485554, 0.00376556295, 0.0002848826, 2.05011114e-06),
    (1.0, 0.502074826, 0.114108545, 0.0149691058, 0.00116252457, 3.80919591e-05),
)
_TANH_SATURATES, _ERF_SATURATES = 9.02, 3.92
# log(erfc(x) / t) + x^2 in t = 2 / (2 + x), for x up to 10.1.
_ERFC = (
    *(-1.26521026, 0.993327873, 0.436429155, -0.22374799, 0.820288782),
    *(-1.73104258, 1.42706191, -0.530320262, 0.0732131451),
)
# (2^r - 1) / r for |r| <= 1/2.
_EXP2 = (0.693146979, 0.240222424, 0.055507323, 0.00967150005, 0.00132651201)
# (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2 in r^2, for |r| <= pi / 4.
_SIN = (-0.166666543, 0.00833213426, -0.00019511132)
_COS = (-0.499999997, 0.0416666209, -0.00138866835, 2.43826758e-05)
# The high part of pi / 2 has 26 bits, so its product with a count of quarter turns is exact.
_HALF_PI_HIGH, _HALF_PI_LOW = 1.570796310901641845703125, 1.5893254773528196e-08
_MAX_ANGLE = 2.0**26
# exp of anything less is below the least normal float32.
LEAST_EXPONENT = -87.0
# The high part has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds a float to an integer, which then sits in its low bits.
ROUNDER = 1.5 * 2**23


def exp(x: Vec) -> Vec:
    shifted, rest = _reduced(x.maximum(-104.0).minimum(89.0))
    # 2^n may lie outside float32 when the result does not, so it is applied in two halves.
    whole = shifted.bitcast(dtypes.int32) - 0x4B400000
    half = whole >> 1
    return (_exp_less_one(rest) + 1.0) * _power_of_two(half) * _power_of_two(whole - half)


def exp_of_negative(x: Vec) -> Vec:
    """exp(x) for the weights of a softmax: x is at most 0, and the least results are 0."""
    shifted = x.times_plus(1 / math.log(2), ROUNDER)
    rest = x.times_plus(1 / math.log(2), x.like(ROUNDER) - shifted)
    scale = _power_of_two(shifted.bitcast(dtypes.int32))
    return (x < LEAST_EXPONENT).select(0.0, rest.times_plus(_polynomial(rest, _EXP2), 1.0) * scale)


def sin(x: Vec) -> Vec:
    return x.equals(0.0).select(x, _sine(x, 0, "sin"))  # It keeps the sign of a zero.


def cos(x: Vec) -> Vec:
    return _sine(x, 1, "cos")


def _sine(x: Vec, quarter_turns: int, name: str) -> Vec:
    """Reduce the angle in float64. A vector that holds a huge one goes to the C library."""
    wide = x.cast(dtypes.float64)
    turns = (wide * (2 / math.pi)).intrinsic("rint")
    rest = turns.times_plus(-_HALF_PI_LOW, turns.times_plus(-_HALF_PI_HIGH, wide)).cast(x.dtype)
    quadrant, square = turns.cast(dtypes.int32) + quarter_turns, rest * rest
    odd = (rest * square).times_plus(_polynomial(square, _SIN), rest)
    even = square.times_plus(_polynomial(square, _COS), 1.0)
    unsigned = (quadrant & 1).differs(0).select(even, odd).bitcast(dtypes.int32)
    b, result = cast(Builder, x.builder), (unsigned ^ ((quadrant & 2) << 30)).bitcast(x.dtype)
    is_huge, kept = ~(x.intrinsic("fabs") <= _MAX_ANGLE), Mutable(b, result)
    with b.when(is_huge.any()):
        angles = Mutable(b, x).get()  # Read in here, so that the calls are not hoisted.
        kept.set(is_huge.select(angles.library(name), result))
    return kept.get()


def expm1(x: Vec) -> Vec:
    return (x.intrinsic("fabs") < math.log(2) / 2).select(_exp_less_one(x), exp(x) - 1.0)


def sigmoid(x: Vec) -> Vec:
    # Below the clamp exp(-x) is nothing beside 1; above it 2^n is infinite and the result 0.
    shifted, rest = _reduced((-x).maximum(-30.0).minimum(88.8))
    scale = _power_of_two(shifted.bitcast(dtypes.int32))
    return x.like(1.0) / (_exp_less_one(rest) + 1.0).times_plus(scale, 1.0)


def tanh(x: Vec) -> Vec:
    return _saturating(x, *_TANH, _TANH_SATURATES)


def erf(x: Vec) -> Vec:
    return _saturating(x, *_ERF, _ERF_SATURATES)


def erfc(x: Vec) -> Vec:
    size = x.intrinsic("fabs")
    t = x.like(2.0) / (size + 2.0)
    tail = t * exp((-size).times_plus(size, _polynomial(t, _ERFC)))
    return (x < 0.0).select(x.like(2.0) - tail, tail)


def log(x: Vec) -> Vec:
    is_tiny = x < 2.0**-126
    bits = is_tiny.select(x * 2.0**23, x).bitcast(dtypes.int32)
    exponent = (bits - 0x3F3504F3) >> 23  # Counted from sqrt(1/2), to centre the mantissa on 1.
    rest = (bits - (exponent << 23)).bitcast(x.dtype) - 1.0
    n = exponent.cast(x.dtype) - is_tiny.select(x.like(23.0), 0.0)
    small = (rest * rest).times_plus(_polynomial(rest, _LOG), n * _LN2_LOW) + rest
    unusual = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(n.times_plus(_LN2_HIGH, small), unusual)


def log1p(x: Vec) -> Vec:
    # Scaling by x / (u - 1) undoes the rounding of u.
    u = x + 1.0
    return (u.equals(1.0) | u.equals(math.inf)).select(x, log(u) * (x / (u - 1.0)))


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def _reduced(x: Vec) -> tuple[Vec, Vec]:
    """Return n + ROUNDER and r, where x = n ln(2) + r."""
    shifted = x.times_plus(1 / math.log(2), ROUNDER)
    n = shifted - ROUNDER
    return shifted, n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))


def _exp_less_one(r: Vec) -> Vec:
    return (r * r).times_plus(_polynomial(r, _EXP), r)


def _power_of_two(n: Vec) -> Vec:
    return ((n + 127) << 23).bitcast(dtypes.float32)


def _saturating(x: Vec, above: Sequence[float], below: Sequence[float], limit: float) -> Vec:
    """Evaluate an odd function that is exactly 1 from `limit` on."""
    x = x.maximum(-limit - 1).minimum(limit + 1)  # The fit is above 1 there.
    square = x * x
    ratio = x * _polynomial(square, above) / _polynomial(square, below)
    return ratio.maximum(-1.0).minimum(1.0)
