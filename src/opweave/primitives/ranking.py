"""The indices of the greatest elements."""

from dataclasses import dataclass

import numpy as np

from opweave import dtypes
from opweave.core.primitive import Primitive
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.ir.dims import Dim
from opweave.ir.types import TensorType

# Below this length the fixed cost of selecting first outweighs a sort of the whole row.
_MIN_SELECTED = 64


@dataclass(frozen=True)
class TopK(Primitive):
    """The indices of the `k` greatest elements along the last axis, which has at least that many.

    The greatest comes first, and of equal ones the earlier. NaN counts as -inf.
    """

    k: Dim

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(dtypes.int64, (*x.shape[:-1], self.k))

    def reference(self, x: Array) -> Array:
        # Ascending keys, so that a stable sort puts the lower index first among equals.
        k, keys = int(self.k), np.fmin(-x, np.inf) if x.dtype.kind == "f" else ~x
        if x.shape[-1] < _MIN_SELECTED or not 0 < 2 * k <= x.shape[-1]:
            return keys.argsort(kind="stable")[..., :k]
        indices = _least_indices(keys, k)
        order = np.take_along_axis(keys, indices, -1).argsort(kind="stable")
        return np.take_along_axis(indices, order, -1)

    def batch(self, x: Tensor) -> Tensor:
        return self(x)


def _least_indices(keys: Array, k: int) -> Array:
    """Return the ascending indices of the k least keys in each row, preferring early ones."""
    limit = np.partition(keys, k - 1)[..., k - 1 : k]
    chosen = keys <= limit
    if np.count_nonzero(chosen) > k * limit.size:
        ties = keys == limit
        room = k - np.count_nonzero(keys < limit, axis=-1, keepdims=True)
        chosen &= ~ties | (ties.cumsum(-1) <= room)
    return (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], k)
