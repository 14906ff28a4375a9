"""CSV. `Dialect` parses the blocks that neither the scanner nor Arrow would read as it does."""

import codecs
import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from opweave.errors import suggest
from opweave.sql import columns, values
from opweave.sql.columns import FIELD, Batch, Column, Piece
from opweave.sql.evaluation.analysis import Plan
from opweave.sql.readers import blocks
from opweave.sql.readers.blocks import Blocks, Source
from opweave.sql.readers.csv_dialect import Dialect
from opweave.sql.readers.scanning.fields import of_csv
from opweave.sql.request import CsvInput, SelectError
from opweave.sql.syntax import Key, Literal, Steps
from opweave.sql.values import MISSING, Field

_POSITION = re.compile(r"_([0-9]{1,18})")


def read(source: Source, settings: CsvInput, plan: Plan) -> Iterator[Piece]:
    if plan.expansion:
        raise SelectError("InvalidKeyPath", "CSV has no nesting, so FROM cannot have a path.")
    dialect, text = Dialect(settings), Blocks(source)
    for _ in range(source.skipped_lines):
        text.skip_line(dialect.delimiter)
    header: list[Field] = []
    if settings.file_header_info != "NONE":
        header = _first_record(text, dialect)
        if not header:
            return iter(())
    if source.check_header:
        sample = text.read(4096)
        text.unread(sample)
        source.check_header(header, dialect, sample)
    names = list(map(str, header)) if settings.file_header_info == "USE" else []
    table = _Table(dialect, names, plan, source.suits_a_person and len(names) > 1)
    found = text.in_range(dialect.delimiter, dialect.cut)
    return (functools.partial(table.parse, block, source.is_large) for block in found)


def _first_record(text: Blocks, dialect: Dialect) -> list[Field]:
    for block in text.records(dialect.delimiter, dialect.cut):
        for fields, end in dialect.records(block):
            text.unread(block[end:])
            return fields
    return []


def _place(steps: Steps, header: list[str]) -> int:
    key = steps[0]
    if not isinstance(key, Key):
        raise SelectError("InvalidKeyPath", "A CSV column is named by its header, or as _1, _2.")
    if (found := _POSITION.fullmatch(key.name)) and not (key.exact and key.name in header):
        if not int(found[1]):
            raise SelectError("InvalidColumnIndex", "The positions of columns start at _1.")
        return int(found[1]) - 1
    if (name := values.find_name(key, header)) is None:
        hint = (
            suggest(key.name, header) if header else " With no header, they are _1, _2 and so on."
        )
        raise SelectError("MissingHeaders", f"There is no column {key.name!r}.{hint}")
    return header.index(name)


class _Table:
    def __init__(self, dialect: Dialect, header: list[str], plan: Plan, skips_spaces: bool) -> None:
        self._dialect, self._header, self._skips_spaces = dialect, header, skips_spaces
        self._takes_rows = () in plan.needs
        self._places = {steps: _place(steps, header) for steps in plan.needs if steps}
        self._uses: dict[int, set[str]] = {}
        for steps, place in self._places.items():
            uses = plan.needs[steps].uses if len(steps) == 1 and not self._takes_rows else {"any"}
            self._uses.setdefault(place, set()).update(uses)

    def parse(self, block: bytearray, is_large: bool) -> Batch:
        if not self._suits_arrow(block):
            return self._by_dialect(block)
        scanned = self._by_scanner(block) if is_large else None
        return scanned or self._by_arrow(block) or self._by_dialect(block)

    def _types(self, block: bytearray, width: int) -> dict[int, pa.DataType]:
        """Return the columns to read, each with the type that it may be converted to."""
        places = range(width) if self._takes_rows else [p for p in self._uses if p < width]
        return {place: _type(self._uses.get(place, {"any"}), block) for place in places}

    def _by_scanner(self, block: bytearray) -> Batch | None:
        found = of_csv(block, self._dialect.separator, self._dialect.quote)
        if found is None:
            return None
        try:
            types = self._types(block, found.step)
            arrays = {place: found.column(place, kind) for place, kind in types.items()}
        except pa.ArrowInvalid:
            return None
        return self._batch(arrays, found.rows, found.step)

    def _by_arrow(self, block: bytearray) -> Batch | None:
        first = next(self._dialect.records(block[: self._first_end(block)]), None)
        width = len(first[0]) if first else len(self._header)
        if width < (2 if self._skips_spaces else 1):
            return None
        typed = self._types(block, width) or {0: FIELD}
        plain = dict.fromkeys(typed, FIELD)
        attempts = [typed] if typed == plain else [typed, plain]
        return next(filter(None, (self._read_as(block, width, each) for each in attempts)), None)

    def _first_end(self, block: bytearray) -> int:
        """Return the end of the first line, or 0 if that is not a whole record."""
        end = block.find(b"\n") + 1 or len(block)
        return end if self._dialect.closes(block, end) else 0

    def _suits_arrow(self, block: bytearray) -> bool:
        dialect = self._dialect
        if not dialect.suits_arrow or dialect.has_comment(block):
            return False
        # Arrow ends a record at a lone CR or LF too, and drops a byte-order mark from any block.
        if dialect.delimiter == b"\r\n" or b"\r" in block:
            data = np.frombuffer(b"".join([b" ", block, b" "]), np.uint8)
            returns, feeds = data[:-1] == ord("\r"), data[1:] == ord("\n")
            if (returns != feeds if dialect.delimiter == b"\r\n" else returns > feeds).any():
                return False
        is_whole = dialect.closes(block, len(block)) and not block.startswith(codecs.BOM_UTF8)
        return is_whole and blocks.is_utf8(block)

    def _read_as(self, block: bytearray, width: int, types: dict[int, Any]) -> Batch | None:
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, column_names=list(map(str, range(width)))
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._dialect.separator.decode(),
            quote_char=self._dialect.quote.decode() or False,
            newlines_in_values=True,
        )
        converting = pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types={str(place): kind for place, kind in types.items()},
            include_columns=list(map(str, types)),
            null_values=[],
        )
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(block), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None
        arrays = dict(zip(types, map(columns.whole, table.columns), strict=True))
        return self._batch(arrays, table.num_rows, width)

    def _batch(self, arrays: dict[int, pa.Array], rows: int, width: int) -> Batch | None:
        for place, array in arrays.items():
            is_rounded = array.type == pa.float64() and "compared" in self._uses[place]
            if is_rounded and not columns.holds_integers_exactly(array):
                return None

        def fetch(steps: Steps) -> Column:
            if not steps:
                return pa.StructArray.from_arrays(list(arrays.values()), self._names(width))
            return columns.pick(arrays.get(self._places[steps], Literal(MISSING)), steps[1:])

        return Batch(rows, fetch)

    def _by_dialect(self, block: bytearray) -> Batch:
        rows, fault = columns.until_fault(fields for fields, _ in self._dialect.records(block))
        if self._skips_spaces:
            rows = [row for row in rows if len(row) > 1 or not row[0].isspace()]

        def fetch(steps: Steps) -> Column:
            if not steps:
                names = self._names(max(map(len, rows)))
                return [dict(zip(names, row, strict=False)) for row in rows]
            place = self._places[steps]
            fields = [row[place] if place < len(row) else MISSING for row in rows]
            return columns.pick(fields, steps[1:])

        return Batch(len(rows), fetch, fault)

    def _names(self, width: int) -> list[str]:
        """Name the columns for `*`. One with no header, or with a repeated one, is `_N`."""
        names: dict[str, None] = {}
        for place in range(width):
            name = self._header[place] if place < len(self._header) else f"_{place + 1}"
            if name in names:
                name = f"_{place + 1}"
            while name in names:
                name += "_"
            names[name] = None
        return list(names)


def _type(uses: set[str], block: bytearray) -> pa.DataType:
    """Return the type that Arrow may convert a column to, with no change to any answer."""
    if uses <= {"float", "compared"}:
        return pa.float64()
    # Arrow would read hexadecimal.
    if uses <= {"int", "compared"} and not any(
        x[1:] in block and x in block for x in (b"0x", b"0X")
    ):
        return pa.int64()
    return FIELD
