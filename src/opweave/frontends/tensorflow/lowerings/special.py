"""The gamma family and the inverse error functions, as formulas that fuse. All work in float64."""

import math

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.graph.registry import lowers

# The Bernoulli numbers B2, B4, ... of the asymptotic series. From _SERIES_START on, the first
# term left out is below 1e-16.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SERIES_START = 10
# Winitzki's closed form for the inverse error function, which has about three correct digits.
_WINITZKI = 0.147
# Each step doubles the correct digits.
_NEWTON_STEPS = 3


def _as_float64(name: str, x: Tensor) -> Tensor:
    ops.expect_kind(name, x, "f")
    return ops.astype(x, dtypes.float64)


def _polynomial(x: Tensor, coefficients: list[float]) -> Tensor:
    """The coefficients run from the constant term up."""
    total = ops.asarray(coefficients[-1], dtype=x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == ops.floor(x))


def _half_turns(x: Tensor) -> Tensor:
    """Return pi * x less whole multiples of pi, which is accurate near the poles."""
    return math.pi * (x - ops.round(x))


@lowers("Lgamma")
def lgamma(x: Tensor) -> Tensor:
    wide = _as_float64("Lgamma", x)
    size = abs(wide)
    is_small = size < _SERIES_START
    rising = math.prod((size + step for step in range(1, _SERIES_START)), start=size)
    z = ops.where(is_small, size + _SERIES_START, size)
    terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    result = (z - 0.5) * ops.log(z) - z + math.log(math.tau) / 2 + _polynomial(1 / z / z, terms) / z
    result = result - ops.log(ops.where(is_small, rising, 1))
    reflected = math.log(math.pi) - ops.log(abs(ops.sin(_half_turns(wide)))) - ops.log(size)
    result = ops.where(wide < 0, reflected - result, result)
    result = ops.where((wide == 1) | (wide == 2), 0, result)
    return ops.astype(ops.where(_is_pole(wide) | (size == math.inf), math.inf, result), x.dtype)


@lowers("Digamma")
def digamma(x: Tensor) -> Tensor:
    wide = _as_float64("Digamma", x)
    positive = ops.where(wide < 0, 1 - wide, wide)
    z = positive + _SERIES_START
    terms = [0.0] + [b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)]
    result = ops.log(z) - 0.5 / z - _polynomial(1 / z / z, terms)
    result = result - sum(1 / (positive + step) for step in range(_SERIES_START))
    result = ops.where(wide < 0, result - math.pi / ops.tan(_half_turns(wide)), result)
    return ops.astype(ops.where(_is_pole(wide) & (wide != 0), math.nan, result), x.dtype)


def _inverse_erf(y: Tensor, tail: Tensor) -> Tensor:
    """Solve erf(z) = y. `tail` is 1 - |y|, which has the digits that y lacks near its ends."""
    size = abs(y)
    logarithm = ops.log(tail * (1 + size)) / _WINITZKI
    middle = 2 / (math.pi * _WINITZKI) + logarithm * (_WINITZKI / 2)
    z = ops.sqrt(ops.maximum(ops.sqrt(middle * middle - logarithm) - middle, 0))
    for _ in range(_NEWTON_STEPS):
        # In the tail the steps are taken on log(erfc), which is nearly straight.
        beyond = ops.erfc(z)
        error = ops.where(size < 0.5, size - ops.erf(z), ops.log(beyond / tail) * beyond)
        z = z + error * ops.exp(z * z) * (math.sqrt(math.pi) / 2)
    z = ops.where(tail > 0, z, ops.where(tail == 0, math.inf, tail * math.nan))
    return ops.where(y < 0, -z, z)


@lowers("Erfinv")
def erfinv(x: Tensor) -> Tensor:
    y = _as_float64("Erfinv", x)
    return ops.astype(_inverse_erf(y, 1 - abs(y)), x.dtype)


@lowers("Ndtri")
def ndtri(x: Tensor) -> Tensor:
    p = _as_float64("Ndtri", x)
    return ops.astype(math.sqrt(2) * _inverse_erf(2 * p - 1, 2 * ops.minimum(p, 1 - p)), x.dtype)
