"""What the scanners' functions are written with.

Each reads a text that ends a record and is followed by `PADDING` zeros. A field is given by two
*marks*: the offsets of the bytes just before and just after it. A function returns 0 to decline.
"""

from collections.abc import Iterator

from opweave import dtypes
from opweave.backends.cpu.builder import Builder, Module, Mutable, Pointer
from opweave.backends.cpu.vectors import Vec
from opweave.dtypes import DType

STRIDE = 64  # Bytes that are looked at together, one for each bit of a word.
PADDING = 2 * STRIDE
SHORT = 32  # Most fields fit in so many bytes.
NO_BYTE = 0xFF  # It is never part of UTF-8, so it turns off the rule that it is given for.
LINE_FEED = 0x0A


class Function:
    """Arguments are taken in the order in which they are asked for. The first is the text."""

    def __init__(self, module: Module) -> None:
        self.b = b = Builder(module, lambda symbol: b.index(0))
        self._taken = 0
        self.text = self.pointer(dtypes.uint8)

    def pointer(self, dtype: DType) -> Pointer:
        self._taken += 1
        return self.b.pointer(self.b.arguments, self._taken - 1, dtype)

    def number(self) -> Vec:
        self._taken += 1
        return self.b.word(self.b.arguments, self._taken - 1)

    def characters(self, count: int) -> list[Vec]:
        return [self.number().cast(dtypes.uint8) for _ in range(count)]

    def variable(self, initial: int | Vec, dtype: DType = dtypes.int64) -> Mutable:
        value = initial if isinstance(initial, Vec) else self.b.constant(initial, dtype)
        return Mutable(self.b, value)

    def each(self, count: Vec) -> Iterator[Vec]:
        """Generate a loop from 0."""
        return map(self.b.index, self.b.range(0, self.b.as_dim(count)))

    def load(self, pointer: Pointer, offset: Vec, count: int = 1) -> Vec:
        return self.b.load(pointer, self.b.as_dim(offset) + self.b.lanes(count), changes=True)

    def place(self, pointer: Pointer, at: Vec) -> Vec:
        return self.load(pointer, at).cast(dtypes.int64)

    def store(self, pointer: Pointer, offset: Vec, value: Vec) -> None:
        at = self.b.as_dim(offset) + self.b.lanes(value.lanes)
        self.b.store(pointer, at, value.cast(pointer.dtype))

    def byte(self, offset: Vec) -> Vec:
        return self.load(self.text, offset)

    def byte_before(self, offset: Vec) -> Vec:
        """Before the text's start, this is its first byte."""
        return self.byte((offset - 1).maximum(0))

    def without_return(self, start: Vec, end: Vec, carriage: Vec) -> Vec:
        """Return the end of a span, less the CR of a CR LF that follows it."""
        is_pair = self.byte_before(end).equals(carriage) & self.byte(end).equals(LINE_FEED)
        return end - (is_pair & (start < end)).cast(dtypes.int64)

    def decline_unless(self, holds: Vec) -> None:
        with self.b.when(~holds):
            self.b.leave(self.b.index(0))
