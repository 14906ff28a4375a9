"""Running sums, reinterpreted bits and broadcast axes."""

import numpy as np

from opweave.dtypes import Array, DType
from opweave.errors import ShapeError


def running_logsumexp(x: Array, *, axis: int) -> Array:
    return np.logaddexp.accumulate(x, axis)


def reinterpret(x: Array, *, dtype: DType, shape: tuple[int, ...]) -> Array:
    return x.flatten().view(dtype).reshape(shape)


def repeated_axes(s0: Array, s1: Array) -> tuple[Array, ...]:
    if np.array_equal(s0, s1):
        return s0[:0], s1[:0]
    rank = max(len(s0), len(s1))
    left, right = (np.concatenate([np.ones(rank - len(s), s.dtype), s]) for s in (s0, s1))
    if ((left != right) & (left != 1) & (right != 1)).any():
        raise ShapeError(f"The shapes {s0.tolist()} and {s1.tolist()} do not broadcast.")
    return tuple(np.flatnonzero(sizes == 1).astype(sizes.dtype) for sizes in (left, right))
