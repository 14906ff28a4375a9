"""Copying and searching one column of marked fields."""

from collections.abc import Iterator

from opweave import dtypes
from opweave.backends.cpu.vectors import Vec
from opweave.sql.readers.scanning.function import SHORT, Function


class Column:
    """The arguments that all these functions start with. A row's field follows its first mark."""

    def __init__(self, f: Function) -> None:
        self._f = f
        self._marks, self._firsts = f.pointer(dtypes.int32), f.pointer(dtypes.int32)
        self.rows = f.number()
        self.quote, self._carriage, self._space = f.characters(3)

    def span(self, row: Vec) -> tuple[Vec, Vec]:
        """Return where a row's field starts and ends, before anything is trimmed."""
        f = self._f
        first = f.offset_at(self._firsts, row)
        return f.offset_at(self._marks, first) + 1, f.offset_at(self._marks, first + 1)

    def field(self, row: Vec) -> tuple[Vec, Vec, Vec]:
        """Return where a row's field starts and ends, and whether it is quoted."""
        f, b = self._f, self._f.b
        start, end = map(f.variable, self.span(row))
        with b.when(f.byte(start.get()).minimum(f.byte_before(end.get())) <= ord(" ")):
            end.set(f.without_return(start.get(), end.get(), self._carriage))
            with b.forever() as leave_unless:
                leave_unless(f.byte(start.get()).equals(self._space))
                start.set(start.get() + 1)
            with b.forever() as leave_unless:
                is_space = f.byte_before(end.get()).equals(self._space)
                leave_unless((start.get() < end.get()) & is_space)
                end.set(end.get() - 1)
        is_quoted = f.byte(start.get()).equals(self.quote)
        quotes = is_quoted.cast(dtypes.int64)
        return start.get() + quotes, end.get() - quotes, is_quoted

    def fields(self) -> Iterator[tuple[Vec, Vec, Vec, Vec]]:
        """Generate a loop over each row and its `field`."""
        for row in self._f.each(self.rows):
            yield row, *self.field(row)
        self._f.b.leave(self._f.b.index(1))


def copy(f: Function) -> None:
    """Join the fields as Arrow holds text. `joined` must have `PADDING` bytes to spare."""
    b, column, has_escapes = f.b, Column(f), f.number()
    offsets, joined = f.pointer(dtypes.int64), f.pointer(dtypes.uint8)
    total = f.variable(0)
    f.store(offsets, b.index(0), b.index(0))
    for row, start, end, is_quoted in column.fields():
        is_escaped, at = is_quoted & has_escapes.differs(0), f.variable(start)
        with b.when(~is_escaped):
            shift = total.get() - start
            with b.forever() as leave_unless:
                f.store(joined, at.get() + shift, f.load(f.text, at.get(), SHORT))
                at.set(at.get() + SHORT)
                leave_unless(at.get() < end)
            total.set(end + shift)
        with b.when(is_escaped):
            is_inside = f.variable(True, dtypes.bool_)
            with b.forever() as leave_unless:
                leave_unless(at.get() <= end)  # The last byte need not be the closing quote.
                byte, following = f.byte(at.get()), f.byte(at.get() + 1)
                is_special = is_inside.get() & byte.equals(column.quote)
                is_pair = is_special & following.equals(column.quote)
                closes = is_special & ~is_pair
                f.store(joined, total.get(), byte)
                total.set(total.get() + (~closes).cast(dtypes.int64))
                is_inside.set(is_inside.get() & ~closes)
                at.set(at.get() + 1 + is_pair.cast(dtypes.int64))
        f.store(offsets, row + 1, total.get())


def anchored(f: Function) -> None:
    """Flag the fields that have one of the `needles` at their start, their end, or both.

    A needle has `SHORT` bytes of room, and its length in `lengths`.
    """
    column, flags = Column(f), f.pointer(dtypes.uint8)
    needles, lengths, count = f.pointer(dtypes.uint8), f.pointer(dtypes.int64), f.number()
    at_start, at_end = (f.number().differs(0) for _ in range(2))
    for row, start, end, _ in column.fields():
        found = f.variable(False, dtypes.bool_)
        for number in f.each(count):
            length = f.load(lengths, number)
            spare = end - start - length
            fits = (spare >= 0) & ((spare <= 0) | at_start ^ at_end)
            offset = at_start.select(start, start + spare.maximum(0))
            needle = f.load(needles, number * SHORT, SHORT)
            found.set(found.get() | fits & _starts_with(f, offset, needle, length))
        f.store(flags, row, found.get())


def contains(f: Function) -> None:
    """Flag the fields that hold the needle. It is tried where its first and last bytes match."""
    b, column, flags = f.b, Column(f), f.pointer(dtypes.uint8)
    needles, length = f.pointer(dtypes.uint8), f.number()
    needle = f.load(needles, b.index(0), SHORT)
    first, last = (f.load(needles, at).spread(SHORT) for at in (b.index(0), length - 1))
    for row, start, end, _ in column.fields():
        found, at = f.variable(False, dtypes.bool_), f.variable(start)
        with b.forever() as leave_unless:
            room = end - length + 1 - at.get()
            leave_unless(room > 0)
            heads, tails = (f.load(f.text, at.get() + skip, SHORT) for skip in (0, length - 1))
            both = (heads.equals(first) & tails.equals(last)).bits().cast(dtypes.int64)
            offsets = f.variable(both & (b.index(1) << room.minimum(SHORT)) - 1)
            with b.forever() as go_on_if:
                go_on_if(offsets.get().differs(0))
                offset = at.get() + offsets.get().trailing_zeros()
                found.set(found.get() | _starts_with(f, offset, needle, length))
                offsets.set(offsets.get() & offsets.get() - 1)
            at.set(at.get() + SHORT)
        f.store(flags, row, found.get())


def _starts_with(f: Function, offset: Vec, needle: Vec, length: Vec) -> Vec:
    return f.load(f.text, offset, SHORT).differs(needle).bits().trailing_zeros() >= length
