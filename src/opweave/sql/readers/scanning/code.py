"""The scanners' machine code.

Each reads a text that ends in a line feed and is followed by `PADDING` zeros. A field is given by
two *marks*: the places of the bytes just before and just after it. A scanner returns 0 to decline.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from opweave import dtypes
from opweave.backends.cpu.builder import Builder, Module, Mutable, Pointer
from opweave.backends.cpu.vectors import Vec
from opweave.dtypes import DType
from opweave.runtime.code import load

STRIDE = 64  # Bytes that are looked at together, one for each bit of a word.
PADDING = 2 * STRIDE
_SHORT = 32  # Most fields fit in so many bytes.
_MARKS_AT_ONCE = 8


class Scanners(NamedTuple):
    csv: Callable[..., int]
    json: Callable[..., int]
    copy: Callable[..., int]


@functools.cache
def scanners() -> Scanners:
    code = load(text())
    return Scanners(*(code.function(name, release_gil=True) for name in Scanners._fields))


def text() -> str:
    module = Module()
    for name, write in zip(Scanners._fields, (_csv, _json, _copy), strict=True):
        function = _Function(module)
        write(function)
        function.b.finish(name)
    return module.text()


class _Function:
    """The first arguments of each are the text and the marks."""

    def __init__(self, module: Module) -> None:
        self.b = b = Builder(module, lambda symbol: b.index(0))
        self._taken = 0
        self.text, self.marks = self.pointer(dtypes.uint8), self.pointer(dtypes.int32)

    def pointer(self, dtype: DType) -> Pointer:
        self._taken += 1
        return self.b.pointer(self.b.arguments, self._taken - 1, dtype)

    def number(self) -> Vec:
        self._taken += 1
        return self.b.word(self.b.arguments, self._taken - 1)

    def variable(self, initial: int, dtype: DType = dtypes.int64) -> Mutable:
        return Mutable(self.b, self.b.constant(initial, dtype))

    def load(self, pointer: Pointer, place: Vec, count: int = 1) -> Vec:
        return self.b.load(pointer, self.b.as_dim(place) + self.b.lanes(count), changes=True)

    def store(self, pointer: Pointer, place: Vec, value: Vec) -> None:
        at = self.b.as_dim(place) + self.b.lanes(value.lanes)
        self.b.store(pointer, at, value.cast(pointer.dtype))

    def byte(self, place: Vec) -> Vec:
        return self.load(self.text, place)

    def decline_unless(self, holds: Vec) -> None:
        with self.b.when(~holds):
            self.b.leave(self.b.index(0))


def _csv(f: _Function) -> None:
    """Mark the separators and line feeds outside quotes, after a first mark before the text.

    A quote must open a field, close one, or be doubled inside one. Returns the number of fields.
    `counts` receives the number of records, and whether any quote was doubled.
    """
    b, size, counts = f.b, f.number(), f.pointer(dtypes.int64)
    separator, quote = (f.number().cast(dtypes.uint8) for _ in range(2))
    fields, records = f.variable(0), f.variable(0)
    # Each bit stands for a byte. What a stride had goes on to the next, and an end comes first.
    was_inside, had_closing, doubled, wrong = (f.variable(0, dtypes.uint64) for _ in range(4))
    had_ends = f.variable(1 << STRIDE - 1, dtypes.uint64)
    f.store(f.marks, b.index(0), b.index(-1))
    for number in b.range(0, b.as_dim(size) // STRIDE + 1):
        start = b.index(number * STRIDE)
        chunk = f.load(f.text, start, STRIDE)
        quotes, feeds, returns = (chunk.equals(each).bits() for each in (quote, 0x0A, 0x0D))
        inside = quotes
        for power in range(6):  # A running exclusive or.
            inside ^= inside << (1 << power)
        inside ^= -(was_inside.get() >> STRIDE - 1)
        ends, closing = (chunk.equals(separator).bits() | feeds) & ~inside, quotes & ~inside
        after_end = ends << 1 | had_ends.get() >> STRIDE - 1
        after_closing = closing << 1 | had_closing.get() >> STRIDE - 1
        stray = quotes & inside & ~(after_end | after_closing)
        wrong.set(wrong.get() | stray | after_closing & ~(ends | quotes | returns))
        doubled.set(doubled.get() | after_closing & quotes)
        was_inside.set(inside)
        had_closing.set(closing)
        had_ends.set(ends)
        records.set(records.get() + (feeds & ends).ones())
        _mark(f, fields.get() + 1, start, ends)
        fields.set(fields.get() + ends.ones())
    f.decline_unless((wrong.get() | was_inside.get() >> STRIDE - 1).equals(0))
    f.store(counts, b.index(0), records.get())
    f.store(counts, b.index(1), doubled.get().differs(0))
    b.leave(fields.get())


def _mark(f: _Function, first: Vec, start: Vec, ends: Vec) -> None:
    """Write the place of each bit. Writing a few too many spares a branch for each."""
    left, place = Mutable(f.b, ends), Mutable(f.b, first)
    with f.b.forever() as leave_unless:
        bits = left.get()
        for step in range(_MARKS_AT_ONCE):
            f.store(f.marks, place.get() + step, start + bits.trailing_zeros())
            bits &= bits - 1
        left.set(bits)
        place.set(place.get() + _MARKS_AT_ONCE)
        leave_unless(bits.differs(0))


def _json(f: _Function) -> None:
    """Mark the values of lines that are all the same `joints` with a plain value between each two.

    A joint has `STRIDE` bytes of room, and its length in `lengths`. Returns the number of marks.
    """
    b, size = f.b, f.number()
    joints, lengths, values = f.pointer(dtypes.uint8), f.pointer(dtypes.int64), f.number()
    place, marks = f.variable(0), f.variable(0)

    def pass_joint(number: Vec) -> None:
        wanted, length = f.load(joints, number * STRIDE, STRIDE), f.load(lengths, number)
        differences = f.load(f.text, place.get(), STRIDE).differs(wanted)
        f.decline_unless(differences.bits().trailing_zeros() >= length)
        place.set(place.get() + length)

    with b.forever() as leave_unless:
        leave_unless(place.get() < size)
        for number in b.range(0, b.as_dim(values)):
            pass_joint(b.index(number))
            f.store(f.marks, marks.get(), place.get() - 1)
            first = f.byte(place.get())
            with b.when(first.equals(ord('"'))):
                _pass_string(f, place)
            with b.when(first >= ord("a")):
                _pass_word(f, place)
            with b.when(first.differs(ord('"')) & (first < ord("a"))):
                _pass_number(f, place)
            f.store(f.marks, marks.get() + 1, place.get())
            marks.set(marks.get() + 2)
        pass_joint(values)
    b.leave(marks.get())


def _pass_string(f: _Function, place: Mutable) -> None:
    """One with an escape is declined."""
    place.set(place.get() + 1)
    with f.b.forever() as leave_unless:
        chunk = f.load(f.text, place.get(), _SHORT)
        stops = (chunk.equals(ord('"')) | chunk.equals(ord("\\")) | (chunk < 0x20)).bits()
        place.set(place.get() + stops.trailing_zeros())
        leave_unless(stops.equals(0))
    f.decline_unless(f.byte(place.get()).equals(ord('"')))
    place.set(place.get() + 1)


def _pass_word(f: _Function, place: Mutable) -> None:
    def is_word(word: bytes) -> Vec:
        matches = (f.byte(place.get() + at).equals(byte) for at, byte in enumerate(word))
        return functools.reduce(operator.and_, matches)

    is_false = is_word(b"false")
    f.decline_unless(is_false | is_word(b"true") | is_word(b"null"))
    place.set(place.get() + is_false.select(f.b.index(5), 4))


def _pass_number(f: _Function, place: Mutable) -> None:
    """After more digits than are looked at, the next joint will not match."""

    def skip(*choices: str) -> Vec:
        byte = f.byte(place.get())
        found = functools.reduce(operator.or_, (byte.equals(ord(each)) for each in choices))
        place.set(place.get() + found.cast(dtypes.int64))
        return found

    def pass_digits() -> Vec:
        count = (f.load(f.text, place.get(), _SHORT) - ord("0") > 9).bits().trailing_zeros()
        f.decline_unless(count > 0)
        place.set(place.get() + count)
        return count

    skip("-")
    first = f.byte(place.get())
    f.decline_unless(pass_digits().equals(1) | first.differs(ord("0")))
    with f.b.when(skip(".")):
        pass_digits()
    with f.b.when(skip("e", "E")):
        skip("+", "-")
        pass_digits()


def _copy(f: _Function) -> None:
    """Join the fields that start at every `step`th mark, less their quotes, as Arrow holds text.

    Returns their bytes in all. `joined` must have `PADDING` bytes to spare.
    """
    b, step, rows, quote = f.b, f.number(), f.number(), f.number().cast(dtypes.uint8)
    offsets, joined = f.pointer(dtypes.int64), f.pointer(dtypes.uint8)
    total = f.variable(0)
    f.store(offsets, b.index(0), b.index(0))
    for number in b.range(0, b.as_dim(rows)):
        row = b.index(number)
        before, end = (f.load(f.marks, row * step + at).cast(dtypes.int64) for at in range(2))
        start = before + 1
        has_return = (start < end) & f.byte((end - 1).maximum(0)).equals(0x0D)
        quoted = f.byte(start).equals(quote).cast(dtypes.int64)
        start, done = start + quoted, f.variable(0)
        length = end - has_return.cast(dtypes.int64) - quoted - start
        with b.forever() as leave_unless:
            f.store(joined, total.get() + done.get(), f.load(f.text, start + done.get(), _SHORT))
            done.set(done.get() + _SHORT)
            leave_unless(done.get() < length)
        total.set(total.get() + length)
        f.store(offsets, row + 1, total.get())
    b.leave(total.get())
