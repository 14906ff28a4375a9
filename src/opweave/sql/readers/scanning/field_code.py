"""Copying, converting and searching one column of marked fields."""

from collections.abc import Iterator

from opweave import dtypes
from opweave.backends.cpu.vectors import Vec
from opweave.sql.readers.scanning.function import NO_BYTE, SHORT, Function

# So many digits fit in an INT, and ten to this power is exact as a FLOAT.
MAX_DIGITS = 18
_EACH_BYTE = 0x0101010101010101
_POINT = ord(".") ^ ord("0")


class _Column:
    """The arguments that all these functions start with. A row's field follows its first mark."""

    def __init__(self, f: Function) -> None:
        self._f = f
        self._marks, self._firsts = f.pointer(dtypes.int32), f.pointer(dtypes.int32)
        self._rows = f.number()
        self.quote, self._carriage, self._space = f.characters(3)

    def fields(self) -> Iterator[tuple[Vec, Vec, Vec, Vec]]:
        """Generate a loop over the row, its field's start and end, and whether that is quoted."""
        f, b = self._f, self._f.b
        for row in f.each(self._rows):
            first = f.offset_at(self._firsts, row)
            start = f.variable(f.offset_at(self._marks, first) + 1)
            end = f.variable(f.offset_at(self._marks, first + 1))
            with b.when((self._carriage & self._space).differs(NO_BYTE)):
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
            yield row, start.get() + quotes, end.get() - quotes, is_quoted
        b.leave(b.index(1))


def copy(f: Function) -> None:
    """Join the fields as Arrow holds text. `joined` must have `PADDING` bytes to spare."""
    b, column, has_escapes = f.b, _Column(f), f.number()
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


def integers(f: Function) -> None:
    """Decline unless each field is digits, with perhaps a minus."""
    column, results = _Column(f), f.pointer(dtypes.int64)
    for row, start, end, _ in column.fields():
        is_negative, digits, _ = _number(f, start, end, has_point=False)
        f.store(results, row, is_negative.select(-digits, digits))


def floats(f: Function) -> None:
    """There may be a point too. The quotient of two exact floats is the nearest to the number."""
    column, powers, results = _Column(f), f.pointer(dtypes.float64), f.pointer(dtypes.float64)
    for row, start, end, _ in column.fields():
        is_negative, digits, decimals = _number(f, start, end, has_point=True)
        f.decline_unless(digits < 2**53)
        size = digits.cast(dtypes.float64) / f.load(powers, decimals)
        f.store(results, row, is_negative.select(-size, size))


def _number(f: Function, start: Vec, end: Vec, has_point: bool) -> tuple[Vec, Vec, Vec]:
    """Return the sign, all the digits as an integer, and how many follow the point."""
    is_negative = f.byte(start).equals(ord("-"))
    start += is_negative.cast(dtypes.int64)
    digits, decimals = f.variable(0), f.variable(0)
    is_short = (end - start - 1).bitcast(dtypes.uint64) < 8
    for applies, read in ((is_short, _short_number), (~is_short, _long_number)):
        with f.b.when(applies):
            found = read(f, start, end, has_point)
            digits.set(found[0])
            decimals.set(found[1])
    return is_negative, digits.get(), decimals.get()


def _short_number(f: Function, start: Vec, end: Vec, has_point: bool) -> tuple[Vec, Vec]:
    """Up to eight bytes are converted in one word, since a loop's end would be mispredicted."""
    word = f.load(f.text, start, 8).regrouped(dtypes.uint64) ^ ord("0") * _EACH_BYTE
    word <<= ((start - end + 8) * 8).bitcast(dtypes.uint64)  # Zeros come in as leading digits.
    others = (word + (0x80 - 10) * _EACH_BYTE | word) & 0x80 * _EACH_BYTE
    decimals = f.b.index(0)
    if has_point:
        point = others >> 7  # 1 in the byte of the point.
        is_point = (word & point * 0xFF).equals(point * _POINT) & (end - start > 1)
        f.decline_unless(others.equals(0) | (others & others - 1).equals(0) & is_point)
        closed_up = (word & point - 1) << 8 | word & -(point << 8)
        word = others.equals(0).select(word, closed_up)
        decimals = (f.b.index(7) - (others.trailing_zeros() >> 3)).maximum(0)
    else:
        f.decline_unless(others.equals(0))
    for width, mask in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0xFFFFFFFF)):
        word = word * (10**width << 8 * width | 1) >> 8 * width & mask
    return word.bitcast(dtypes.int64), decimals


def _long_number(f: Function, start: Vec, end: Vec, has_point: bool) -> tuple[Vec, Vec]:
    f.decline_unless((start < end) & (end - start <= MAX_DIGITS))
    digits, point = f.variable(0), f.variable(end)
    for step in f.each(end - start):
        digit = (f.byte(start + step) ^ ord("0")).cast(dtypes.int64)
        is_point = digit.equals(_POINT) & point.get().equals(end) & has_point
        f.decline_unless((digit < 10) | is_point)
        digits.set(is_point.select(digits.get(), digits.get() * 10 + digit))
        point.set(is_point.select(start + step, point.get()))
    return digits.get(), (end - point.get() - 1).maximum(0)


def anchored(f: Function) -> None:
    """Flag the fields that have one of the `needles` at their start, their end, or both.

    A needle has `SHORT` bytes of room, and its length in `lengths`.
    """
    column, flags = _Column(f), f.pointer(dtypes.uint8)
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
    b, column, flags = f.b, _Column(f), f.pointer(dtypes.uint8)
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
