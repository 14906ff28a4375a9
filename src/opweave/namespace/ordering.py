"""Sorting, searching and sets. NumPy finds the indices, and values are gathered from them."""

from typing import Any, Literal, NamedTuple

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.namespace.arguments import as_axis, as_tensor, promote
from opweave.namespace.indexing import take, take_along_axis
from opweave.namespace.manipulation import flattened

Side = Literal["left", "right"]


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _argsort(x: Array, *, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, axis, stable=True)
    # Reversing on both sides of the sort keeps equal elements in their order.
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the indices that sort x along an axis. It is stable, and NaN is the greatest."""
    x = ops.widened(as_tensor(x))
    ops.expect_kind("A sort", x, "biufO")
    axis, results = as_axis(axis, x.ndim), [(dtypes.int64, x.type.shape)]
    return ops.host_call(_argsort, [x], results, axis=axis, descending=bool(descending))[0]


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return x sorted along an axis. NaN counts as the greatest."""
    return take_along_axis(x, argsort(x, axis=axis, descending=descending), axis=axis)


def _searchsorted(ascending: Array, values: Array, *, side: Side) -> Array:
    return np.asarray(np.searchsorted(ascending, values, side), np.int64)


def searchsorted(x1: Any, x2: Any, /, *, side: Side = "left", sorter: Any = None) -> Tensor:
    """Return where each element of x2 would go in the ascending vector x1."""
    if side not in ("left", "right"):
        raise OpweaveError(f"The side must be 'left' or 'right', not {side!r}.")
    x1, x2 = map(ops.widened, promote("searchsorted", x1, x2))
    ops.require_equal(x1.ndim, 1, "searchsorted searches a vector, not {}.", x1.type)
    if sorter is not None:
        x1 = ops.conform(take(x1, sorter), x1.type.shape, "The sorter must fit {}.", x1.type)
    return ops.host_call(_searchsorted, [x1, x2], [(dtypes.int64, x2.type.shape)], side=side)[0]


def _isin(elements: Array, members: Array) -> Array:
    return np.asarray(np.isin(elements, members))


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Tell for each element of x1 whether it is among those of x2."""
    x1, x2 = map(ops.widened, promote("isin", x1, x2))
    (found,) = ops.host_call(_isin, [x1, x2], [(dtypes.bool_, x1.type.shape)])
    return ~found if invert else found


def _unique(x: Array) -> tuple[Array, Array]:
    found = np.unique_all(x)
    return np.stack([found.indices, found.counts]), found.inverse_indices


def unique_all(x: Any, /) -> UniqueAll:
    """Return the sorted distinct values, their first indices, the inverse and the counts.

    Each NaN is a value of its own.
    """
    x = as_tensor(x)
    flat, results = flattened(x), [(dtypes.int64, [2, None]), (dtypes.int64, [x.type.size])]
    (firsts, counts), inverse = ops.host_call(_unique, [ops.widened(flat)], results)
    values = ops.gather(flat, firsts, clamp=True)
    return UniqueAll(values, firsts, ops.reshape(inverse, x.type.shape), counts)


def unique_counts(x: Any, /) -> UniqueCounts:
    """Return the sorted distinct values, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Any, /) -> UniqueInverse:
    """Return the sorted distinct values, and for each element the index of its value."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any, /) -> Tensor:
    """Return the sorted distinct values."""
    return unique_all(x).values
