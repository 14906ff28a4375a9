"""Finding the elements that are true, distinct, left over or in a partition."""

import numpy as np

from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError
from opweave.runtime.routines import Routines

# Filling a table's slot costs about a hundredth of a look-up in a dict, and setting one up as much
# as a hundred look-ups.
_FEW, _MAX_SLOTS_PER_ID = 100, 64


def where(x: Array) -> Array:
    # NumPy is many times quicker at finding flat indices than indices of several axes.
    (flat,) = x.ravel().nonzero()
    if x.ndim == 1:
        return flat[:, None]
    indices = np.empty((len(flat), x.ndim), np.int64)
    for axis in range(x.ndim - 1, 0, -1):
        np.divmod(flat, x.shape[axis], flat, indices[:, axis])
    indices[:, :1] = flat[:, None]
    return indices


def unique(x: Array, *, dtype: DType, routines: Routines | None = None) -> tuple[Array, Array]:
    is_ids = x.ndim == 1 and x.dtype.kind in "iu"
    if routines and is_ids and (found := routines.unique(x.astype(np.int64, copy=False))):
        return found[0].astype(x.dtype, copy=False), found[1].astype(dtype, copy=False)
    first_of = _first_occurrences(x)
    (kept,) = (first_of == np.arange(len(x))).nonzero()
    numbers = np.empty(len(x), dtype)
    numbers[kept] = np.arange(len(kept))
    return x[kept], numbers[first_of]


def _first_occurrences(x: Array) -> Array:
    """Return for each row the index of the first that equals it."""
    if x.ndim == 1 and x.dtype.kind in "iu" and len(x) > _FEW:
        low, high = int(x.min()), int(x.max())
        if low >= 0 and high < _MAX_SLOTS_PER_ID * len(x):  # Ids into a table, as a rule.
            table = np.full(high + 1, len(x))
            np.minimum.at(table, x, np.arange(len(x)))
            return table[x]
    # A dict has TensorFlow's rules: 0 is -0, and NaNs all differ.
    keys = x.tolist() if x.ndim == 1 else [tuple(row.ravel().tolist()) for row in x]
    firsts: dict[object, int] = {}
    return np.fromiter(map(firsts.setdefault, keys, range(len(keys))), np.intp, len(keys))


def list_diff(x: Array, y: Array) -> Array:
    unwanted = set(y.tolist())
    return np.flatnonzero([item not in unwanted for item in x.tolist()]).astype(np.int64)


def dynamic_partition(rows: Array, partitions: Array, *, count: int) -> tuple[Array, ...]:
    outside = partitions[(partitions < 0) | (partitions >= count)]
    if outside.size:
        raise OpweaveError(f"The partition {outside[0]} is out of range for {count} partitions.")
    order = partitions.argsort(kind="stable")
    return tuple(np.split(rows[order], partitions[order].searchsorted(np.arange(1, count))))
