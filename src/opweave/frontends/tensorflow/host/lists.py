"""The host form of a list's elements: an immutable map from index to array.

It is a trie on the four bytes of the index. A write copies one node of at most 256 entries on each
level and shares the rest, so it costs a constant, and old versions stay valid in any thread.

Every function takes a `store` that overrides the rows of a `buffer`, if the list has one.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import ShapeError

# Negative sizes are unknown, and None is an unknown rank.
Declared = tuple[int, ...] | None
_NOTHING: dict[int, Any] = {}


def _root(store: Array) -> dict[int, Any]:
    return store.item() or _NOTHING  # The zero of an opaque tensor is an empty string.


def _updated(store: Array, items: Iterable[tuple[int, Array | None]]) -> Array:
    root = dict(_root(store))
    own: dict[tuple[int, int], dict[int, Any]] = {}
    for index, item in items:
        node = root
        for shift in (24, 16, 8):
            key, byte = (shift, index >> shift), index >> shift & 255
            if key not in own:
                own[key] = node[byte] = dict(node.get(byte, _NOTHING))
            node = own[key]
        node[index & 255] = item
    return np.full(store.shape, root, object)


def _item(store: Array, buffer: Array, index: int) -> Array | None:
    node = _root(store)
    for shift in (24, 16, 8):
        node = node.get(index >> shift & 255, _NOTHING)
    item: Array | None = node.get(index & 255, buffer[index, ...] if index < len(buffer) else None)
    return item


def write_items(store: Array, indices: Array, rows: Array) -> Array:
    rows = rows.copy()  # It may be memory that a loop goes on to overwrite.
    return _updated(store, ((index, rows[n, ...]) for n, index in enumerate(indices.tolist())))


def write_parts(store: Array, tensor: Array, lengths: Array) -> Array:
    if (lengths < 0).any() or lengths.sum() != len(tensor):
        raise ShapeError(f"{len(tensor)} rows cannot be split into the lengths {lengths.tolist()}.")
    parts = np.split(tensor.copy(), np.cumsum(lengths))[:-1]
    return _updated(store, enumerate(parts))


def clear_items(store: Array, start: Array, stop: Array) -> Array:
    return _updated(store, ((index, None) for index in range(int(start), int(stop))))


def append_items(store: Array, start: Array, other: Array, buffer: Array, count: Array) -> Array:
    buffer = buffer.copy()
    return _updated(store, ((int(start) + n, _item(other, buffer, n)) for n in range(int(count))))


def read_items(
    store: Array, buffer: Array, length: Array, indices: Array, *, shape: Declared, dtype: DType
) -> Array:
    items = [_item(store, buffer, index) for index in indices.tolist()]
    found = [item for item in items if item is not None]
    if not found and (shape is None or min(shape, default=0) < 0):
        others = (_item(store, buffer, index) for index in range(int(length)))
        found = next(([item] for item in others if item is not None), [])
    rows = _zeros((len(items), *_common([item.shape for item in found], shape)), dtype)
    for position, item in enumerate(items):
        if item is not None:
            rows[position, ...] = item
    return rows


def join_items(
    store: Array, buffer: Array, length: Array, leading: Array, *, shape: Declared, dtype: DType
) -> tuple[Array, Array]:
    """`leading` may give the first sizes of the elements that were never written."""
    items = [_item(store, buffer, index) for index in range(int(length))]
    shapes = [item.shape for item in items if item is not None]
    if () in shapes:
        raise ShapeError("A list of scalars cannot be concatenated.")
    rest = _common([each[1:] for each in shapes], shape and shape[1:])
    firsts = {each[0] for each in shapes} | ({shape[0]} if shape and shape[0] >= 0 else set())
    usual = firsts.pop() if len(firsts) == 1 else -1
    parts = []
    for position, item in enumerate(items):
        if item is None:
            first = int(leading[position]) if usual < 0 and position < len(leading) else usual
            item = _zeros(_common([], (first, *rest)), dtype)
        parts.append(item)
    joined = np.concatenate([_zeros((0, *rest), dtype), *parts])
    return joined, np.array([len(part) for part in parts], np.int64)


def _common(shapes: Sequence[tuple[int, ...]], declared: Declared) -> tuple[int, ...]:
    distinct = list(dict.fromkeys(shapes))
    if len(distinct) > 1:
        raise ShapeError(
            "A list's elements have the shapes {} and {}.".format(*map(list, distinct))
        )
    if not distinct:
        if declared is None or min(declared, default=0) < 0:
            raise ShapeError("An element was never written, and its shape is not known.")
        return declared
    (shape,) = distinct
    if declared is not None and (
        len(declared) != len(shape)
        or any(0 <= a != b for a, b in zip(declared, shape, strict=True))
    ):
        raise ShapeError(f"A list's elements have the shape {list(shape)}, not {list(declared)}.")
    return shape


def _zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    return np.full(shape, b"" if dtype == dtypes.string else 0, dtype)
