"""Native inner loops for host ops, which native/python/routines.ll defines.

The CPU back end passes them to each host function that has a parameter named `routines`. Other back
ends pass none, so the function's NumPy code stays the reference. A routine takes the usual form of
its input, and returns None for anything else: the NumPy code then handles it or says what is wrong.
"""

from collections.abc import Callable

import numpy as np

from opweave.dtypes import Array, DType

_UNUSUAL = -2


class Routines:
    """`find` gives the builtin for a function of the support code."""

    def __init__(self, find: Callable[[str], Callable[..., int]]) -> None:
        self._fingerprint = find("routine_fingerprint")
        self._find_cells = find("routine_find_cells")
        self._read_cells = find("routine_read_cells")
        self._unique = find("routine_unique")
        self._fill_rows = find("routine_fill_rows")

    def fingerprint(self, strings: Array) -> Array:
        """Return FarmHash's Fingerprint64 of each string."""
        assert strings.dtype.hasobject
        hashes = np.empty(strings.shape, np.uint64)
        self._fingerprint(strings, strings.size, hashes)
        return hashes

    def find_cells(self, records: Array, field: int, keys: tuple[bytes, ...]) -> Array | None:
        """Return, for each of some distinct keys, its value in the map `field` of each record."""
        assert records.dtype.hasobject
        numbers = {key: number for number, key in enumerate(keys)}
        cells = np.empty((len(keys), records.size), object)
        cells.fill(b"")
        status = self._find_cells(records, records.size, field, id(numbers), cells)
        return None if status == _UNUSUAL or len(numbers) < len(keys) else cells

    def read_cells(self, cells: Array, dtype: DType) -> tuple[Array, Array] | None:
        """Return the strings, float32s or int64s in serialised Features, and their row splits."""
        assert cells.dtype.hasobject
        field = 1 if dtype.hasobject else 2 if dtype == np.float32 else 3
        splits = np.empty(cells.size + 1, np.int64)
        if (total := self._read_cells(cells, cells.size, field, 0, splits)) == _UNUSUAL:
            return None
        values = np.empty(total, (object, np.float32, np.int64)[field - 1])
        self._read_cells(cells, cells.size, field, values, splits)
        return values, splits

    def unique(self, keys: Array) -> tuple[Array, Array] | None:
        """Return the distinct int64 keys in order of appearance, and the number of each key."""
        assert keys.dtype == np.int64
        count = keys.size
        bits = count.bit_length() + 1
        distinct, numbers = np.empty(count, np.int64), np.empty(count, np.int64)
        found = self._unique(keys, count, np.zeros(1 << bits, np.int64), bits, distinct, numbers)
        return None if found == _UNUSUAL else (distinct[:found], numbers)

    def fill_rows(self, indices: Array, height: int) -> tuple[Array, Array, Array] | None:
        """Add an index for each empty row to sorted int64 indices.

        Return all the indices, which rows were empty, and where each of the given indices went.
        """
        assert indices.dtype == np.int64
        count, rank = indices.shape
        if height < 0 or not rank:
            return None
        filled = np.zeros((count + height, rank), np.int64)
        is_empty, positions = np.empty(height, bool), np.empty(count, np.int64)
        total = self._fill_rows(indices, count, rank, height, filled, is_empty, positions)
        return None if total == _UNUSUAL else (filled[:total], is_empty, positions)
