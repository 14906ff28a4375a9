"""The special functions that SciPy computes, with TensorFlow's values outside their domains."""

from typing import Any

import numpy as np

from opweave import extras
from opweave.dtypes import Array


def _scipy() -> Any:
    extras.require("This special function", "special")
    from scipy import special

    return special


def plain(x: Array, *, name: str) -> Array:
    # The Bessel functions of the second kind keep their infinity at 0 for all that lies below.
    return np.asarray(getattr(_scipy(), name)(np.maximum(x, 0) if name[0] in "ky" else x))


def fresnel(x: Array, *, part: int) -> Array:
    return np.asarray(_scipy().fresnel(x)[part])


def exponential_integral(x: Array) -> Array:
    return np.where(x < 0, np.nan, _scipy().expi(x))


def lower_gamma(a: Array, x: Array) -> Array:
    return np.where(x == 0, 0, np.where(a <= 0, np.nan, _scipy().gammainc(a, x)))


def upper_gamma(a: Array, x: Array) -> Array:
    return np.where(a <= 0, np.nan, _scipy().gammaincc(a, x))


def incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    tiny = np.finfo(a.dtype).tiny  # A parameter of 0 gives the limit.
    return np.asarray(_scipy().betainc(np.where(a == 0, tiny, a), np.where(b == 0, tiny, b), x))


def zeta(x: Array, q: Array) -> Array:
    """At a pole the limit is infinite only for an even power; otherwise its sides differ."""
    is_pole = (q <= 0) & (q == np.floor(q)) & (x > 1)
    return np.where(is_pole & (x % 2 != 0), np.nan, _scipy().zeta(x, q))


def polygamma(n: Array, x: Array) -> Array:
    special = _scipy()
    higher = np.where(n % 2 == 0, -1, 1) * special.gamma(n + 1) * zeta(n + 1, x)
    first = np.where((x <= 0) & (x == np.floor(x)), np.nan, special.digamma(x))
    return np.where((n != np.floor(n)) | (n < 0), np.nan, np.where(n == 0, first, higher))
