"""Finding the fields and the rows of CSV, as `Dialect` reads them."""

from collections.abc import Callable

from opweave import dtypes
from opweave.backends.cpu.builder import Mutable, Pointer
from opweave.backends.cpu.vectors import Vec
from opweave.sql.readers.scanning.function import LINE_FEED, NO_BYTE, STRIDE, Function

# A stride of most files holds no more than this.
_FIELDS_AT_ONCE, _RECORDS_AT_ONCE = 8, 2


def mark_csv(f: Function) -> None:
    """Mark the separators and record ends outside quotes, after a first mark before the text.

    `lasts` receives 0 and then the number of each record's last mark. `has_escapes` receives
    whether text follows any closing quote, as in a doubled one. Returns the number of records.
    """
    b, size = f.b, f.number()
    marks, lasts, has_escapes = (f.pointer(dtypes.int32) for _ in range(3))
    separator, feed, quote, carriage, space = f.characters(5)
    fields, records = f.variable(1), f.variable(1)
    # Each bit stands for a byte. What a stride had goes on to the next, and an end comes first.
    inside, closing, escapes = (f.variable(0, dtypes.uint64) for _ in range(3))
    ends = f.variable(1 << STRIDE - 1, dtypes.uint64)
    f.store(marks, b.index(0), b.index(-1))
    f.store(lasts, b.index(0), b.index(0))

    def opens_after_spaces(offset: Vec) -> Vec:
        at = f.variable(offset)
        with b.forever() as leave_unless:
            leave_unless((at.get() > 0) & f.byte_before(at.get()).equals(space))
            at.set(at.get() - 1)
        before = f.byte_before(at.get())
        return at.get().equals(0) | before.equals(separator) | before.equals(feed)

    for number in f.each((size >> 6) + 1):
        start = number * STRIDE
        chunk = f.load(f.text, start, STRIDE)
        feeds = chunk.equals(feed).bits()
        stops, quotes = (
            chunk.equals(separator).bits() | feeds,
            f.variable(chunk.equals(quote).bits()),
        )
        was_inside, had_closing = (each.get() >> STRIDE - 1 for each in (inside, closing))
        may_open = f.variable(ends.get() >> STRIDE - 1 | had_closing)
        # A quote in the middle of a bare field is text. Each iteration finds the first such.
        with b.forever() as leave_unless:
            inside.set(_running_parity(quotes.get()) ^ -was_inside)
            ends.set(stops & ~inside.get())
            closing.set(quotes.get() & ~inside.get())
            allowed = (ends.get() | closing.get()) << 1 | may_open.get()
            stray = quotes.get() & inside.get() & ~allowed
            leave_unless(stray.differs(0))
            first, opens = stray & -stray, opens_after_spaces(start + stray.trailing_zeros())
            may_open.set(may_open.get() | opens.select(first, 0))
            quotes.set(quotes.get() ^ opens.select(0, first))
        found = ends.get()
        trailing = (closing.get() << 1 | had_closing) & ~found
        with b.when(trailing.differs(0)):
            here, following = (f.load(f.text, start + at, STRIDE) for at in range(2))
            returns = (here.equals(carriage) & following.equals(LINE_FEED)).bits()
            escapes.set(escapes.get() | trailing & ~returns)
        before = fields.get()

        def mark_number(bits: Vec, found: Vec = found, before: Vec = before) -> Vec:
            return before + (found & ~bits & bits - 1).ones()

        def mark(bits: Vec, start: Vec = start) -> Vec:
            return start + bits.trailing_zeros()

        _append(f, lasts, records, feeds & found, mark_number, _RECORDS_AT_ONCE)
        _append(f, marks, fields, found, mark, _FIELDS_AT_ONCE)
    f.decline_unless((inside.get() >> STRIDE - 1).equals(0))
    f.store(has_escapes, b.index(0), escapes.get().differs(0))
    b.leave(records.get() - 1)


def _running_parity(bits: Vec) -> Vec:
    for power in range(6):
        bits ^= bits << (1 << power)
    return bits


def _append(
    f: Function, to: Pointer, count: Mutable, bits: Vec, value: Callable[[Vec], Vec], at_once: int
) -> None:
    """Write a value for each bit, lowest first. Writing a few too many spares a branch for each."""
    left, offset = f.variable(bits), f.variable(count.get())
    count.set(count.get() + bits.ones())
    with f.b.forever() as leave_unless:
        rest, first = left.get(), offset.get()
        for step in range(at_once):
            f.store(to, first + step, value(rest))
            rest &= rest - 1
        left.set(rest)
        offset.set(first + at_once)
        leave_unless(rest.differs(0))


def list_rows(f: Function) -> None:
    """Write the number of the first mark of each record that is not blank, and return how many.

    A blank one is empty or, if `filler` is a byte, holds only that, spaces and tabs. `widths`
    receives the fewest and the most fields. A record of more than `longest` bytes is declined.
    """
    b, records, longest = f.b, f.number(), f.number()
    marks, lasts, firsts, widths = (f.pointer(dtypes.int32) for _ in range(4))
    carriage, filler = f.characters(2)
    rows, fewest, most = f.variable(0), f.variable(2**31 - 1), f.variable(0)
    for record in f.each(records):
        first, last = f.offset_at(lasts, record), f.offset_at(lasts, record + 1)
        start, is_row = f.offset_at(marks, first) + 1, f.variable(True, dtypes.bool_)
        opening, stop = f.byte(start), f.offset_at(marks, last)
        f.decline_unless(stop - start <= longest)
        with b.when((opening <= ord(" ")) | opening.equals(filler) | (last - first).equals(1)):
            end, at = f.without_return(start, stop, carriage), f.variable(start)
            with b.forever() as leave_unless:
                byte = f.byte(at.get())
                is_filler = byte.equals(filler) | byte.equals(ord(" ")) | byte.equals(ord("\t"))
                leave_unless((at.get() < end) & is_filler & filler.differs(NO_BYTE))
                at.set(at.get() + 1)
            is_row.set(at.get() < end)
        with b.when(is_row.get()):
            f.store(firsts, rows.get(), first)
            rows.set(rows.get() + 1)
            fewest.set(fewest.get().minimum(last - first))
            most.set(most.get().maximum(last - first))
    f.store(widths, b.index(0), fewest.get())
    f.store(widths, b.index(1), most.get())
    b.leave(rows.get())
