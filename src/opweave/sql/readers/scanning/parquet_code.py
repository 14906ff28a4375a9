"""Looking up the indices of a Parquet page in its dictionary."""

from opweave import dtypes
from opweave.backends.cpu.vectors import Vec
from opweave.sql.readers.scanning.function import Function

_MAX_WIDTH = 32


def look_up(f: Function) -> None:
    """The text is a width in bits, then runs: one index repeated, or groups of eight packed ones.

    Declines one that ends too soon or has an index beyond the dictionary.
    """
    b, size, count, entries = f.b, f.number(), f.number(), f.number()
    dictionary, results = f.pointer(dtypes.int64), f.pointer(dtypes.int64)
    width = f.byte(b.index(0)).cast(dtypes.int64)
    f.decline_unless(width <= _MAX_WIDTH)
    mask, offset, done = (b.index(1) << width) - 1, f.variable(1), f.variable(0)

    def value_at(start: Vec, bit: Vec) -> Vec:
        word = f.load(f.text, start + (bit >> 3), 8).regrouped(dtypes.int64)
        index = word >> (bit & 7) & mask
        f.decline_unless(index < entries)
        return f.load(dictionary, index)

    with b.forever() as leave_unless:
        leave_unless(done.get() < count)
        header, shift = f.variable(0), f.variable(0)
        with b.forever() as go_on_if:
            f.decline_unless((offset.get() < size) & (shift.get() < _MAX_WIDTH))
            byte = f.byte(offset.get()).cast(dtypes.int64)
            header.set(header.get() | (byte & 0x7F) << shift.get())
            shift.set(shift.get() + 7)
            offset.set(offset.get() + 1)
            go_on_if(byte >= 0x80)
        is_packed, length = (header.get() & 1).equals(1), header.get() >> 1
        start, first = offset.get(), done.get()
        taken = is_packed.select(length * 8, length).minimum(count - first)
        bits = is_packed.select(taken * width, width)
        f.decline_unless((taken > 0) & (start + (bits + 7 >> 3) <= size))
        with b.when(is_packed):
            for step in f.each(taken):
                f.store(results, first + step, value_at(start, step * width))
        with b.when(~is_packed):
            value = value_at(start, b.index(0))
            for step in f.each(taken):
                f.store(results, first + step, value)
        offset.set(start + (bits + 7 >> 3))
        done.set(first + taken)
    b.leave(b.index(1))
