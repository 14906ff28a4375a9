"""The special functions that SciPy computes, with TensorFlow's values outside their domains."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import extras
from opweave.dtypes import Array

# From here on a gamma distribution is normal to about a part in a thousand.
_NORMAL_FROM = 1e6


def _scipy() -> Any:
    extras.require("This special function", "special")
    from scipy import special

    return special


def special_function(*operands: Array, op: str) -> Array:
    with np.errstate(all="ignore"):
        if op in _ADAPTED:
            return np.asarray(_ADAPTED[op](*operands))
        (x,), name = operands, op.removeprefix("Bessel").lower()
        # The Bessel functions of the second kind keep their infinity at 0 for all that lies below.
        return np.asarray(getattr(_scipy(), name)(np.maximum(x, 0) if name[0] in "ky" else x))


def _exponential_integral(x: Array) -> Array:
    return np.where(x < 0, np.nan, _scipy().expi(x))


def _lower_gamma(a: Array, x: Array) -> Array:
    return np.where(x == 0, 0, np.where(a <= 0, np.nan, _scipy().gammainc(a, x)))


def _upper_gamma(a: Array, x: Array) -> Array:
    return np.where(a <= 0, np.nan, _scipy().gammaincc(a, x))


def _incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    tiny = np.finfo(a.dtype).tiny  # A parameter of 0 gives the limit.
    return np.asarray(_scipy().betainc(np.where(a == 0, tiny, a), np.where(b == 0, tiny, b), x))


def _zeta(x: Array, q: Array) -> Array:
    """At a pole the limit is infinite only for an even power; otherwise its sides differ."""
    is_pole = (q <= 0) & (q == np.floor(q)) & (x > 1)
    return np.where(is_pole & (x % 2 != 0), np.nan, _scipy().zeta(x, q))


def _polygamma(n: Array, x: Array) -> Array:
    special = _scipy()
    higher = np.where(n % 2 == 0, -1, 1) * special.gamma(n + 1) * _zeta(n + 1, x)
    first = np.where((x <= 0) & (x == np.floor(x)), np.nan, special.digamma(x))
    return np.where((n != np.floor(n)) | (n < 0), np.nan, np.where(n == 0, first, higher))


def _lower_gamma_by_shape(a: Array, x: Array) -> Array:
    """Return the derivative of `_lower_gamma` by a.

    That function is the sum of x^m e^-x / m! for m = a, a + 1, ..., which is derived term by term.
    Only the terms within a dozen standard deviations of x matter.
    """
    special, reach = _scipy(), 12 * np.sqrt(x) + 40
    is_summed = (a > 0) & (x > 0) & (x - a < reach) & (x < _NORMAL_FROM)
    total = np.zeros_like(x)
    for n in range(int((np.maximum(x - a, 0) + reach)[is_summed].max(initial=0))):
        term = np.exp((a + n) * np.log(x) - x - special.gammaln(a + n + 1))
        total += term * (np.log(x) - special.digamma(a + n + 1))
    normal = -np.exp(-((x - a) ** 2) / (2 * a)) / np.sqrt(2 * np.pi * a)
    total = np.where(is_summed, total, np.where(x >= _NORMAL_FROM, normal, 0))
    return np.where(x == 0, 0, np.where((a > 0) & (x > 0), total, np.nan))


_ADAPTED: dict[str, Callable[..., Array]] = {
    "Betainc": _incomplete_beta,
    "Expint": _exponential_integral,
    "FresnelCos": lambda x: _scipy().fresnel(x)[1],
    "FresnelSin": lambda x: _scipy().fresnel(x)[0],
    "Igamma": _lower_gamma,
    "Igammac": _upper_gamma,
    "IgammaGradA": _lower_gamma_by_shape,
    "Polygamma": _polygamma,
    "Zeta": _zeta,
}
