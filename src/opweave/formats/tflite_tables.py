"""FlatBuffers tables, read with every offset checked, which the `flatbuffers` package omits."""

import struct
from typing import Any

import numpy as np

from opweave.dtypes import Array
from opweave.errors import FormatError

# Offsets may share a target, so a small file could ask for any amount of reading. A converted
# model has each part read once, and some weights read once for each signature.
_READS_PER_BYTE, _FREE_READS = 16, 1 << 20
_TABLE_COST = 64


class Buffer:
    """A file's bytes, and how many more may be decoded from them."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._allowance = _READS_PER_BYTE * len(data) + _FREE_READS

    def spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise FormatError("It refers to its own parts too many times.")

    def view(self, start: int, size: int) -> memoryview:
        if start < 0 or start + size > len(self.data):
            raise FormatError(f"It is cut short or damaged: it has no {size} bytes at {start}.")
        return memoryview(self.data)[start : start + size]

    def scalar(self, code: str, start: int) -> Any:
        """Read a number whose type is a `struct` code."""
        return struct.unpack(f"<{code}", self.view(start, struct.calcsize(code)))[0]

    def follow(self, start: int) -> int:
        return start + self.scalar("I", start)


class Table:
    """Fields are addressed by their slots. An absent vector or string is empty."""

    def __init__(self, buffer: Buffer, start: int | None) -> None:
        buffer.spend(_TABLE_COST)
        self._buffer, self._start = buffer, start or 0
        self._layout = self._layout_size = 0
        if start is not None:
            self._layout = start - buffer.scalar("i", start)
            self._layout_size = buffer.scalar("H", self._layout)

    def has(self, slot: int) -> bool:
        return self._place(slot) is not None

    def scalar(self, slot: int, code: str, default: Any = 0) -> Any:
        offset = self._place(slot)
        return default if offset is None else self._buffer.scalar(code, offset)

    def table(self, slot: int) -> "Table":
        """An absent table has no fields."""
        offset = self._place(slot)
        return Table(self._buffer, None if offset is None else self._buffer.follow(offset))

    def tables(self, slot: int) -> list["Table"]:
        start, count = self._vector(slot)
        self._buffer.view(start, 4 * count)
        return [Table(self._buffer, self._buffer.follow(start + 4 * n)) for n in range(count)]

    def strings(self, slot: int) -> list[bytes]:
        start, count = self._vector(slot)
        self._buffer.view(start, 4 * count)
        found = []
        for offset in map(self._buffer.follow, range(start, start + 4 * count, 4)):
            found.append(bytes(self._buffer.view(offset + 4, self._buffer.scalar("I", offset))))
            self._buffer.spend(len(found[-1]))
        return found

    def view(self, slot: int) -> memoryview:
        """Return a vector of bytes without reading it."""
        return self._buffer.view(*self._vector(slot))

    def array(self, slot: int, code: str) -> Array:
        start, count = self._vector(slot)
        content = self._buffer.view(start, count * struct.calcsize(code))
        self._buffer.spend(len(content))
        return np.frombuffer(content, f"<{code}")

    def ints(self, slot: int) -> tuple[int, ...]:
        return tuple(self.array(slot, "i").tolist())

    def text(self, slot: int) -> str:
        return self.array(slot, "B").tobytes().decode(errors="replace")

    def _place(self, slot: int) -> int | None:
        entry = 4 + 2 * slot
        offset = self._buffer.scalar("H", self._layout + entry) if entry < self._layout_size else 0
        return self._start + offset if offset else None

    def _vector(self, slot: int) -> tuple[int, int]:
        if (offset := self._place(slot)) is None:
            return 0, 0
        start = self._buffer.follow(offset)
        return start + 4, self._buffer.scalar("I", start)
