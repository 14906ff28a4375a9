"""The stored forms of TensorFlow Lite's constants: plain, strings, packed and sparse."""

import itertools
import math

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import FormatError
from opweave.formats.tflite_tables import Table

_INDEX_CODES = {1: "i", 2: "H", 3: "B"}


def decode_numbers(content: memoryview, dtype: DType) -> Array:
    """Return a flat view of the file's bytes."""
    if dtype == dtypes.bool_:
        return np.frombuffer(content, np.uint8) != 0
    return np.frombuffer(content, dtype, len(content) // dtype.itemsize)


def decode_packed(content: memoryview, bits: int, dtype: DType) -> Array:
    """Each byte holds several numbers, the first in its lowest bits."""
    packed = np.frombuffer(content, dtype)
    parts = [(packed << shift) >> 8 - bits for shift in range(8 - bits, -1, -bits)]
    return np.stack(parts, axis=1).ravel()


def decode_strings(content: memoryview) -> Array:
    """A count and one more offset than that come before the strings."""
    words = decode_numbers(content, dtypes.int32)
    if not words.size or not 0 <= words[0] <= words.size - 2:
        raise FormatError("Its count of strings is damaged.")
    bounds = words[1 : words[0] + 2].tolist()
    if bounds != sorted(bounds) or bounds[0] < 0 or bounds[-1] > len(content):
        raise FormatError("Its strings are out of bounds.")
    return np.array([bytes(content[a:b]) for a, b in itertools.pairwise(bounds)], object)


def densify(values: Array, shape: tuple[int, ...], sparsity: Table) -> Array:
    """Expand weights stored level by level, each level dense or as compressed rows.

    The levels are the axes, counted in blocks, and then the axes inside a block.
    """
    order, blocked, levels = sparsity.ints(0), sparsity.ints(1), sparsity.tables(2)
    rank = len(shape)
    if (
        sorted(order) != list(range(rank + len(blocked)))
        or len(levels) != len(order)
        or len(set(blocked) & set(range(rank))) != len(blocked)
    ):
        raise FormatError("Its sparse layout does not fit its shape.")
    sizes, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].scalar(1, "i")
        if block < 1 or shape[axis] % block:
            raise FormatError(f"Its blocks of {block} do not divide its shape.")
        sizes.append(block)
        steps.append(steps[axis])
        sizes[axis] //= block
        steps[axis] *= block
    indices = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        indices = _descend(indices, level, sizes[axis], steps[axis])
    if indices.size > values.size:
        raise FormatError(f"It stores {values.size} of its {indices.size} sparse values.")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[indices] = values[: indices.size]
    return dense


def _descend(positions: Array, level: Table, size: int, step: int) -> Array:
    """Return where each entry of a level starts, given that for the level above."""
    if level.scalar(0, "b") == 0:
        return (positions[:, None] + np.arange(size) * step).ravel()
    bounds, indices = _index_vector(level, 2), _index_vector(level, 4)
    counts = np.diff(bounds)
    if (
        bounds.size != positions.size + 1
        or (bounds[0], bounds[-1]) != (0, indices.size)
        or ((counts < 0) | (counts > size)).any()
        or ((indices < 0) | (indices >= size)).any()
    ):
        raise FormatError("Its sparse indices are out of range.")
    return np.repeat(positions, counts) + indices * step


def _index_vector(level: Table, slot: int) -> Array:
    if (code := _INDEX_CODES.get(level.scalar(slot, "B"))) is None:
        raise FormatError("Its sparse indices have no type.")
    return level.table(slot + 1).array(0, code).astype(np.int64)
