"""Applying a function to every string of an array, at little cost for each."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType

# `distinct` makes a dozen NumPy calls, which fewer elements cannot pay back.
_MIN_DEDUPLICATED = 256
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def objects(items: Iterable[Any]) -> Array:
    return np.fromiter(items, object)


def lengths(items: list[Any]) -> Array:
    return np.fromiter(map(len, items), np.int64, len(items))


def shown(text: Any) -> str:
    """Return a string or a key from the data as a message quotes it."""
    return f"{text.decode(errors='replace') if isinstance(text, bytes) else text!r:.80}"


def each(function: Callable[[bytes], Any], x: Array, dtype: DType = dtypes.string) -> Array:
    """Apply a function to each string, and only once to most that are the same object."""
    if x.size < _MIN_DEDUPLICATED:
        return np.fromiter(map(function, x.ravel().tolist()), dtype, x.size).reshape(x.shape)
    strings, codes = vocabulary(x)
    results = np.fromiter(map(function, strings.tolist()), dtype, len(strings))
    return results.take(codes).reshape(x.shape)


def vocabulary(x: Array) -> tuple[Array, Array]:
    """Return strings, and for each element of x its index among them.

    Strings are told apart by address, which is what an object array's bytes are. That finds the
    repeats that come from padding, splitting into bytes and n-grams, without touching a string.
    """
    indices, codes = distinct(np.frombuffer(x.tobytes(), np.uint64))
    return x.take(indices), codes


def distinct(keys: Array) -> tuple[Array, Array]:
    """Return `indices` and `codes` such that `keys[indices][codes]` is `keys`, which are uint64.

    Few keys occur twice in `keys[indices]`: those that lose their slot in a hash table.
    """
    everywhere = np.arange(len(keys))
    if len(keys) < _MIN_DEDUPLICATED:
        return everywhere, everywhere
    bits = len(keys).bit_length()
    slots = (keys * _GOLDEN_RATIO >> np.uint64(64 - bits)).view(np.int64)
    table = np.empty(1 << bits, np.int64)
    table[slots] = everywhere
    owners = table.take(slots)
    np.copyto(owners, everywhere, where=keys.take(owners) != keys)
    indices = np.flatnonzero(owners == everywhere)
    table[indices] = everywhere[: len(indices)]
    return indices, table.take(owners)
