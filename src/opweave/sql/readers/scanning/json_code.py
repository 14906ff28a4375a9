"""Finding the values of JSON lines that all have one form."""

import functools
import operator

from opweave import dtypes
from opweave.backends.cpu.builder import Mutable
from opweave.backends.cpu.vectors import Vec
from opweave.sql.readers.scanning.function import LINE_FEED, SHORT, STRIDE, Function


def mark_json(f: Function) -> None:
    """Mark the values of lines that are all the same `joints` with a plain value between each two.

    A joint has `STRIDE` bytes of room, and its length in `lengths`. Returns the number of marks.
    """
    b, size, marks = f.b, f.number(), f.pointer(dtypes.int32)
    joints, lengths, values = f.pointer(dtypes.uint8), f.pointer(dtypes.int64), f.number()
    offset, count = f.variable(0), f.variable(0)

    def pass_joint(number: Vec) -> None:
        wanted, length = f.load(joints, number * STRIDE, STRIDE), f.load(lengths, number)
        differences = f.load(f.text, offset.get(), STRIDE).differs(wanted)
        f.decline_unless(differences.bits().trailing_zeros() >= length)
        offset.set(offset.get() + length)

    with b.forever() as leave_unless:
        leave_unless(offset.get() < size)
        # A line that passes ends here. Known early, it lets the processor overlap several lines.
        following = _next_line(f, offset.get())
        for number in f.each(values):
            pass_joint(number)
            f.store(marks, count.get(), offset.get() - 1)
            first = f.byte(offset.get())
            with b.when(first.equals(ord('"'))):
                _pass_string(f, offset)
            with b.when(first >= ord("a")):
                _pass_word(f, offset)
            with b.when(first.differs(ord('"')) & (first < ord("a"))):
                _pass_number(f, offset)
            f.store(marks, count.get() + 1, offset.get())
            count.set(count.get() + 2)
        pass_joint(values)
        offset.set(following)
    b.leave(count.get())


def _next_line(f: Function, start: Vec) -> Vec:
    at = f.variable(start)
    with f.b.forever() as leave_unless:
        feeds = f.load(f.text, at.get(), STRIDE).equals(LINE_FEED).bits()
        at.set(at.get() + feeds.trailing_zeros())
        leave_unless(feeds.equals(0))
    return at.get() + 1


def _pass_string(f: Function, offset: Mutable) -> None:
    """One with an escape is declined."""
    offset.set(offset.get() + 1)
    with f.b.forever() as leave_unless:
        chunk = f.load(f.text, offset.get(), SHORT)
        stops = (chunk.equals(ord('"')) | chunk.equals(ord("\\")) | (chunk < 0x20)).bits()
        offset.set(offset.get() + stops.trailing_zeros())
        leave_unless(stops.equals(0))
    f.decline_unless(f.byte(offset.get()).equals(ord('"')))
    offset.set(offset.get() + 1)


def _pass_word(f: Function, offset: Mutable) -> None:
    def is_word(word: bytes) -> Vec:
        matches = (f.byte(offset.get() + at).equals(byte) for at, byte in enumerate(word))
        return functools.reduce(operator.and_, matches)

    is_false = is_word(b"false")
    f.decline_unless(is_false | is_word(b"true") | is_word(b"null"))
    offset.set(offset.get() + is_false.select(f.b.index(5), 4))


def _pass_number(f: Function, offset: Mutable) -> None:
    """After more bytes than are looked at, the next joint will not match."""
    start = offset.get()
    others = f.variable((f.load(f.text, start, SHORT) - ord("0") > 9).bits())

    def pass_digits(first: Vec) -> Vec:
        """Move to the first byte from `first` on that is no digit, and return the step."""
        offset.set(start + others.get().trailing_zeros())
        f.decline_unless(offset.get() > first)
        return offset.get() - first

    def skip(at: Vec, *choices: str) -> Vec:
        found = functools.reduce(operator.or_, (f.byte(at).equals(ord(x)) for x in choices))
        others.set(others.get() & others.get() - found.cast(dtypes.uint32))
        return found

    first = start + skip(start, "-").cast(dtypes.int64)
    f.decline_unless(pass_digits(first).equals(1) | f.byte(first).differs(ord("0")))
    with f.b.when(f.byte(offset.get()).equals(ord("."))):
        others.set(others.get() & others.get() - 1)
        pass_digits(offset.get() + 1)
    with f.b.when((f.byte(offset.get()) | 0x20).equals(ord("e"))):
        others.set(others.get() & others.get() - 1)
        after = offset.get() + 1
        pass_digits(after + skip(after, "+", "-").cast(dtypes.int64))
