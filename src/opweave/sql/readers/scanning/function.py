"""What the scanners' functions are written with.

Each reads a text that ends a record and is followed by `PADDING` bytes. A field is given by two
*marks*: the offsets of the bytes just before and just after it. A function returns 0 to decline.
"""

from opweave import dtypes
from opweave.backends.cpu.builder import Module
from opweave.backends.cpu.scalar_function import ScalarFunction
from opweave.backends.cpu.vectors import Vec

STRIDE = 64  # Bytes that are looked at together, one for each bit of a word.
PADDING = 2 * STRIDE
SHORT = 32  # Most fields fit in so many bytes.
NO_BYTE = 0xFF  # It is never part of UTF-8, so it turns off the rule that it is given for.
LINE_FEED = 0x0A


class Function(ScalarFunction):
    """The first argument is the text."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.text = self.pointer(dtypes.uint8)

    def characters(self, count: int) -> list[Vec]:
        return [self.number().cast(dtypes.uint8) for _ in range(count)]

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
