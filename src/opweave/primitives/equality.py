"""Equality over arrays. NumPy compares strings one by one, even if they are the same object."""

import numpy as np

from opweave.dtypes import Array

# Comparing addresses first takes a handful of NumPy calls, which fewer strings cannot pay back.
_MANY = 256


def equal(x: Array, y: Array) -> Array:
    if not _is_search(x, y):
        return np.equal(x, y)
    # An object array's bytes are addresses. Padding is one object many times over.
    same = np.frombuffer(x.ravel(), np.uintp) == id(y.item())
    (others,) = (~same).nonzero()
    same[others] = x.take(others) == y
    return same.reshape(x.shape)


def not_equal(x: Array, y: Array) -> Array:
    return ~equal(x, y) if _is_search(x, y) else np.not_equal(x, y)


def _is_search(x: Array, y: Array) -> bool:
    return x.dtype.hasobject and y.ndim == 0 and x.size >= _MANY
