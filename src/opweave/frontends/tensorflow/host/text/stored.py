"""The models of tensorflow-text's fast ops: FlatBuffers that hold double-array tries."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from opweave.dtypes import Array
from opweave.errors import FormatError
from opweave.formats.tflite_tables import Buffer, Table

P, R = ParamSpec("P"), TypeVar("R")


def as_bytes(model: Array) -> Array:
    return np.array(model.tobytes(), object)


def root_table(model: bytes) -> Table:
    buffer = Buffer(model)
    return Table(buffer, buffer.follow(0))


def trusting(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a host function that indexes with the numbers in a model, which may be damaged."""

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except IndexError:
            raise FormatError("The tokeniser's stored model is damaged.") from None

    return checked


class Trie:
    """The layout of darts-clone. A node is a position in the array, and the root is 0.

    The child of a node for a byte is at `bases[node] ^ byte`, if `labels` has that byte there.
    """

    def __init__(self, units: Array) -> None:
        units = units.astype(np.int64)
        self.bases = np.arange(len(units)) ^ (units >> 10) << ((units & 0x200) >> 6)
        self.labels = units & 0x800000FF
        has_value = (units & 0x100 != 0) & (self.labels < 256)
        self.values = np.full(len(units), -1)
        self.values[has_value] = units[self.bases[has_value]] & 0x7FFFFFFF

    def find(self, key: bytes) -> int:
        """Return the value of a key, or -1."""
        node = 0
        for byte in key:
            node = self.bases[node] ^ byte
            if self.labels[node] != byte:
                return -1
        return int(self.values[node])
