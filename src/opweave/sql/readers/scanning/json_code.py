"""Finding the values of JSON lines that all have one form."""

import functools
import operator

from opweave import dtypes
from opweave.backends.cpu.builder import Mutable
from opweave.backends.cpu.vectors import Vec
from opweave.sql.readers.scanning.function import SHORT, STRIDE, Function


def mark_json(f: Function) -> None:
    """Mark the values of lines that are all the same `joints` with a plain value between each two.

    A joint has `STRIDE` bytes of room, and its length in `lengths`. Returns the number of marks.
    """
    b, size, marks = f.b, f.number(), f.pointer(dtypes.int32)
    joints, lengths, values = f.pointer(dtypes.uint8), f.pointer(dtypes.int64), f.number()
    place, count = f.variable(0), f.variable(0)

    def pass_joint(number: Vec) -> None:
        wanted, length = f.load(joints, number * STRIDE, STRIDE), f.load(lengths, number)
        differences = f.load(f.text, place.get(), STRIDE).differs(wanted)
        f.decline_unless(differences.bits().trailing_zeros() >= length)
        place.set(place.get() + length)

    with b.forever() as leave_unless:
        leave_unless(place.get() < size)
        for number in f.each(values):
            pass_joint(number)
            f.store(marks, count.get(), place.get() - 1)
            first = f.byte(place.get())
            with b.when(first.equals(ord('"'))):
                _pass_string(f, place)
            with b.when(first >= ord("a")):
                _pass_word(f, place)
            with b.when(first.differs(ord('"')) & (first < ord("a"))):
                _pass_number(f, place)
            f.store(marks, count.get() + 1, place.get())
            count.set(count.get() + 2)
        pass_joint(values)
    b.leave(count.get())


def _pass_string(f: Function, place: Mutable) -> None:
    """One with an escape is declined."""
    place.set(place.get() + 1)
    with f.b.forever() as leave_unless:
        chunk = f.load(f.text, place.get(), SHORT)
        stops = (chunk.equals(ord('"')) | chunk.equals(ord("\\")) | (chunk < 0x20)).bits()
        place.set(place.get() + stops.trailing_zeros())
        leave_unless(stops.equals(0))
    f.decline_unless(f.byte(place.get()).equals(ord('"')))
    place.set(place.get() + 1)


def _pass_word(f: Function, place: Mutable) -> None:
    def is_word(word: bytes) -> Vec:
        matches = (f.byte(place.get() + at).equals(byte) for at, byte in enumerate(word))
        return functools.reduce(operator.and_, matches)

    is_false = is_word(b"false")
    f.decline_unless(is_false | is_word(b"true") | is_word(b"null"))
    place.set(place.get() + is_false.select(f.b.index(5), 4))


def _pass_number(f: Function, place: Mutable) -> None:
    """After more digits than are looked at, the next joint will not match."""

    def skip(*choices: str) -> Vec:
        byte = f.byte(place.get())
        found = functools.reduce(operator.or_, (byte.equals(ord(each)) for each in choices))
        place.set(place.get() + found.cast(dtypes.int64))
        return found

    def pass_digits() -> Vec:
        count = (f.load(f.text, place.get(), SHORT) - ord("0") > 9).bits().trailing_zeros()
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
