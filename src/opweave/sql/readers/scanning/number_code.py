"""Converting one column of marked fields to numbers."""

from collections.abc import Callable
from typing import NamedTuple

from opweave import dtypes
from opweave.backends.cpu.vectors import Vec, joined
from opweave.sql.readers.scanning.field_code import Column
from opweave.sql.readers.scanning.function import Function

# So many digits fit in an INT, and ten to this power is exact as a FLOAT.
MAX_DIGITS = 18
_GROUP = 8  # Rows that are converted in the lanes of one vector.
_EACH_BYTE = 0x0101010101010101
_POINT = ord(".") ^ ord("0")


class _Number(NamedTuple):
    """The sign, all the digits as an integer, and how many follow the point."""

    is_negative: Vec
    digits: Vec
    decimals: Vec


def integers(f: Function) -> None:
    """Decline unless each field is digits, with perhaps a minus."""
    column, results = Column(f), f.pointer(dtypes.int64)

    def store(row: Vec, x: _Number) -> None:
        f.store(results, row, x.is_negative.select(-x.digits, x.digits))

    _convert(f, column, store, has_point=False)


def floats(f: Function) -> None:
    """There may be a point too. The quotient of two exact floats is the nearest to the number."""
    column, powers, results = Column(f), f.pointer(dtypes.float64), f.pointer(dtypes.float64)

    def store(row: Vec, x: _Number) -> None:
        size = x.digits.cast(dtypes.float64) / f.load(powers, x.decimals)
        f.store(results, row, x.is_negative.select(-size, size))

    _convert(f, column, store, has_point=True)


def _convert(
    f: Function, column: Column, store: Callable[[Vec, _Number], None], has_point: bool
) -> None:
    """Try a group of rows together. If one is long, quoted or padded, take them one by one."""
    b = f.b
    for group in f.each((column.rows + (_GROUP - 1)) / _GROUP):
        top = group * _GROUP
        left = f.variable((column.rows - top).minimum(_GROUP))
        with b.when(left.get().equals(_GROUP)):
            spans = [column.span(top + lane) for lane in range(_GROUP)]
            words = joined([_word(f, start) for start, _ in spans])
            is_short, numbers = _short(words, joined([z - a for a, z in spans]), has_point)
            with b.when(~(~is_short).any()):
                store(top, numbers)
                left.set(b.index(0))
        for step in f.each(left.get()):
            start, end, _ = column.field(top + step)
            is_short, number = _short(_word(f, start), end - start, has_point)
            with b.when(is_short):
                store(top + step, number)
            with b.when(~is_short):
                store(top + step, _long(f, start, end, has_point))
    b.leave(b.index(1))


def _word(f: Function, start: Vec) -> Vec:
    return f.load(f.text, start, 8).regrouped(dtypes.uint64)


def _short(word: Vec, length: Vec, has_point: bool) -> tuple[Vec, _Number]:
    """Tell whether a word starts with a number of this length, and convert it without a loop."""
    is_negative = (word & 0xFF).equals(ord("-"))
    sign = is_negative.cast(dtypes.int64)
    is_valid = (length > sign) & (length <= 8)
    word ^= ord("0") * _EACH_BYTE
    word = is_negative.select(word & ~0xFF, word)
    word <<= (-length * 8 & 63).bitcast(dtypes.uint64)  # Zeros come in as leading digits.
    others = (word + (0x80 - 10) * _EACH_BYTE | word) & 0x80 * _EACH_BYTE
    decimals = length.like(0)
    if has_point:
        point = others >> 7  # 1 in the byte of the point.
        is_point = (word & point * 0xFF).equals(point * _POINT) & (length > sign + 1)
        is_valid &= others.equals(0) | (others & others - 1).equals(0) & is_point
        after = -(point << 8)
        word = others.equals(0).select(word, (word & point - 1) << 8 | word & after)
        decimals = after.ones() >> 3
    else:
        is_valid &= others.equals(0)
    for width, mask in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0xFFFFFFFF)):
        word = word * (10**width << 8 * width | 1) >> 8 * width & mask
    return is_valid, _Number(is_negative, word.cast(dtypes.int32), decimals)


def _long(f: Function, start: Vec, end: Vec, has_point: bool) -> _Number:
    is_negative = f.byte(start).equals(ord("-"))
    start += is_negative.cast(dtypes.int64)
    f.decline_unless((end - start > 1) & (end - start <= MAX_DIGITS))  # One digit is `_short`.
    digits, point = f.variable(0), f.variable(end)
    for step in f.each(end - start):
        digit = (f.byte(start + step) ^ ord("0")).cast(dtypes.int64)
        is_point = digit.equals(_POINT) & point.get().equals(end) & has_point
        f.decline_unless((digit < 10) | is_point)
        digits.set(is_point.select(digits.get(), digits.get() * 10 + digit))
        point.set(is_point.select(start + step, point.get()))
    if has_point:
        f.decline_unless(digits.get() < 2**53)
    return _Number(is_negative, digits.get(), (end - point.get() - 1).maximum(0))
