"""Aligned arrays, for arenas and packed weights."""

import math
from collections.abc import Sequence

import numpy as np

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
# The size from which NumPy asks Linux for transparent huge pages.
_HUGE_THRESHOLD = 4 << 20


def aligned_empty(shape: int | Sequence[int], dtype: np.dtype | type) -> np.ndarray:
    """Return an uninitialised array in C order that starts on a cache line."""
    count = math.prod(shape) if isinstance(shape, Sequence) else shape
    size = count * np.dtype(dtype).itemsize
    # Only a whole, aligned huge page inside the allocation can be backed by one.
    alignment = _HUGE_PAGE if size >= _HUGE_THRESHOLD else ALIGNMENT
    storage = np.empty(size + -size % alignment + alignment, np.uint8)
    # Never 0, because NumPy's advice leaves out the first page of the allocation.
    start = alignment - storage.ctypes.data % alignment
    return storage[start:][:size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """Return `array` if it is in C order and starts on a cache line, or else a copy that does."""
    if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0:
        return array
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
