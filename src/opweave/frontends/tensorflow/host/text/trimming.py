"""Sharing a budget of tokens among the segments of each example."""

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host.row_splits import coordinates_of, counts_of, splits_of


def _shares(budget: int, sizes: Array) -> Array:
    """Return what each of [segments, examples] keeps if the segments take one token in turn."""
    ordered, remaining = np.sort(sizes, axis=0), np.arange(len(sizes), 0, -1)[:, None]
    # The number of whole rounds, were the shortest segments to be kept entire.
    rounds = ((budget - (ordered.cumsum(0) - ordered)) // remaining).max(0)
    shares = np.minimum(sizes, rounds)
    has_more = shares < sizes
    return shares + (has_more & (has_more.cumsum(0) <= budget - shares.sum(0)))


def round_robin(budget: Array, *parts: Array, trims: bool) -> tuple[Array, ...]:
    """`parts` are the segments' values, then their splits. Returns those trimmed, or masks."""
    values, splits = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    sizes = [counts_of(each, len(x)) for x, each in zip(values, splits, strict=True)]
    if len(set(map(len, sizes))) > 1:
        raise OpweaveError(f"The segments have different numbers of rows: {[*map(len, sizes)]}.")
    shares = _shares(max(int(budget), 0), np.array(sizes))
    masks = [
        coordinates_of(size)[1] < share.repeat(size)
        for size, share in zip(sizes, shares, strict=True)
    ]
    if not trims:
        return tuple(masks)
    kept = (x[mask] for x, mask in zip(values, masks, strict=True))
    return *kept, *(splits_of(share).astype(splits[0].dtype) for share in shares)
