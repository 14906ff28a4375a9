"""Running sums, reinterpreted bits, broadcast axes and interleaving."""

from collections import deque
from itertools import islice, pairwise, starmap

import numpy as np

from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError, ShapeError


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


def interleaved_order(owners: Array, cycle: Array, block: Array) -> Array:
    """Take `block` elements in turn from each of `cycle` runs. `owners` numbers each one's run.

    If the cycle is left to TensorFlow, it depends on the machine. Here it is 1.
    """
    if block < 1 or (cycle < 1 and cycle != -1):
        raise OpweaveError(f"The cycle {cycle} and the block {block} must be positive.")
    splits = np.append(0, np.bincount(owners).cumsum()).tolist()
    waiting, order = starmap(range, pairwise(splits)), list[int]()
    turns = deque(islice(waiting, max(int(cycle), 1)))
    while turns:
        run = turns.popleft()
        order += run[:block]
        # A run is found to have ended only when it gives less than a block.
        turns.extend([run[block:]] if len(run) >= block else islice(waiting, 1))
    return np.array(order, np.int64)
