"""Choosing and hashing the members of feature crosses."""

import functools

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host import hashes
from opweave.frontends.tensorflow.host.row_splits import (
    coordinates_of,
    indices_of,
    splits_of,
)
from opweave.frontends.tensorflow.host.strings import objects

MAX_CROSSES = 1 << 31


def choose(counts: Array) -> tuple[Array, Array]:
    if counts.prod(axis=0, dtype=float).sum() > MAX_CROSSES:
        raise OpweaveError(f"There are more than {MAX_CROSSES} crosses.")
    totals = counts.prod(axis=0)
    rows, rest = coordinates_of(totals)
    choices = np.empty((len(counts), len(rows)), np.int64)
    for column in reversed(range(len(counts))):
        rest, choices[column] = np.divmod(rest, counts[column][rows])
        choices[column] += splits_of(counts[column])[rows]
    return choices, totals


def hash_crosses(*parts: Array, buckets: int, seed: int | None) -> Array:
    if seed is not None:
        parts = np.full(len(parts[0]), seed % 2**64, np.uint64), *parts
    combined = functools.reduce(hashes.combine, parts)
    return (combined % (buckets if buckets > 0 else 2**63 - 1)).view(np.int64)


def left_aligned(counts: Array) -> tuple[Array, Array]:
    return indices_of(counts), np.array([len(counts), counts.max(initial=0)])


def low_bytes(x: Array) -> Array:
    """TensorFlow hashes only the first four bytes of an int64 here."""
    return objects(x.astype("<u4").view("V4").tolist())
