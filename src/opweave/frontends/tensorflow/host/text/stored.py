"""The models of tensorflow-text's fast ops: FlatBuffers that hold double-array tries."""

from typing import Any

import numpy as np

from opweave.dtypes import Array
from opweave.errors import FormatError
from opweave.formats.tflite_tables import Buffer, Table

_BYTES = 256


def as_bytes(model: Array) -> Array:
    return np.array(model.tobytes(), object)


def root_table(model: bytes) -> Table:
    buffer = Buffer(model)
    return Table(buffer, buffer.follow(0))


def expect(holds: Any) -> None:
    if not np.all(holds):
        raise FormatError("The tokeniser's stored model is damaged.")


class Trie:
    """The layout of darts-clone. A node is a position in the arrays, and the root is 0.

    The child of a node for a byte is at `bases[node] ^ byte`, if `labels` has that byte there.
    Whatever the units hold, that position is inside the arrays.
    """

    def __init__(self, units: Array) -> None:
        self.size = size = len(units) + -len(units) % _BYTES
        # What points outside is made to point at a last block, which has no labels.
        units = np.pad(
            units.astype(np.int64), (0, size + _BYTES - len(units)), constant_values=1 << 31
        )
        bases = np.arange(len(units)) ^ (units >> 10) << ((units & 0x200) >> 6)
        self.bases = np.minimum(bases, size).astype(np.int32)
        self.labels = np.where(units >> 31, -1, units & 0xFF).astype(np.int32)
        has_value = (units & 0x100 != 0) & (self.labels >= 0)
        self.values = np.where(has_value, units[self.bases] & 0x7FFFFFFF, -1).astype(np.int32)

    def find(self, key: bytes) -> int:
        """Return the value of a key, or -1."""
        node = 0
        for byte in key:
            node = self.bases[node] ^ byte
            if self.labels[node] != byte:
                return -1
        return int(self.values[node])

    def walk(self, routine: str, data: bytes, starts: Array, ends: Array, *arguments: Any) -> Array:
        """Call a routine of `native` on spans, after each of which `data` has a further byte.

        Returns the splits of what it wrote for each.
        """
        from opweave.frontends.tensorflow.host.text.native import routines

        text, splits = np.frombuffer(data, np.uint8), np.zeros(len(starts) + 1, np.int64)
        tables = self.bases, self.labels, self.values
        getattr(routines(), routine)(*tables, text, len(starts), starts, ends, splits, *arguments)
        return splits
