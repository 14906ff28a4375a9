"""Checking UTF-8, with a bit of a word for each byte."""

from opweave import dtypes
from opweave.sql.readers.scanning.function import STRIDE, Function

# After these first bytes, the second is limited: no overlong form, surrogate or code past U+10FFFF.
_LEAST_SECONDS = {0xE0: 0xA0, 0xF0: 0x90}
_MOST_SECONDS = {0xED: 0x9F, 0xF4: 0x8F}


def is_utf8(f: Function) -> None:
    """The bytes that continue a character must be just those that first bytes call for."""
    b, size = f.b, f.number()
    carried = f.variable(0, dtypes.uint64)
    for number in f.each((size >> 6) + 1):
        chunk = f.load(f.text, number * STRIDE, STRIDE)
        following = (chunk.bitcast(dtypes.int8) < -64).bits()
        firsts = (chunk.bitcast(dtypes.int8) < 0).bits() & ~following
        wanted = f.variable(firsts << 1 | carried.get())
        carried.set(firsts >> STRIDE - 1)
        with b.when((firsts & (chunk - 0xC2 > 0xDF - 0xC2).bits()).differs(0)):  # Not two bytes.
            first, second = (f.load(f.text, number * STRIDE + at, STRIDE) for at in range(2))
            wrong = (first > 0xF4) | (first & 0xFE).equals(0xC0)
            for byte, least in _LEAST_SECONDS.items():
                wrong |= first.equals(byte) & (second < least)
            for byte, most in _MOST_SECONDS.items():
                wrong |= first.equals(byte) & (second > most)
            f.decline_unless(wrong.bits().equals(0))
            threes, fours = (first >= 0xE0).bits(), (first >= 0xF0).bits()
            wanted.set(wanted.get() | threes << 2 | fours << 3)
            carried.set(carried.get() | threes >> STRIDE - 2 | fours >> STRIDE - 3)
        f.decline_unless(wanted.get().equals(following))
    b.leave(b.index(1))
