"""CSV. `Dialect` defines how it is read, and parses the blocks that the scanner declines."""

import functools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from opweave.dtypes import Array
from opweave.errors import suggest
from opweave.sql import columns, values
from opweave.sql.columns import Batch, Column, Piece
from opweave.sql.evaluation import like
from opweave.sql.evaluation.analysis import QueryPlan
from opweave.sql.readers.blocks import Blocks, ByteSource
from opweave.sql.readers.csv_dialect import Dialect
from opweave.sql.readers.csv_layout import Layout, find_layout
from opweave.sql.readers.scanning.fields import Records, of_csv
from opweave.sql.request import CsvInput, SelectError
from opweave.sql.syntax import Call, Key, Literal, Node, Path, Steps
from opweave.sql.values import MISSING, Field

_POSITION = re.compile(r"_([0-9]{1,18})")
_NOWHERE = 2**62
# Python parses this much in the time that loading the scanner takes.
_python_budget = 256 * 1024
# Beyond this, a lookup in a set is quicker than a comparison with each.
_MAX_CHOICES = 8


def read(source: ByteSource, settings: CsvInput, plan: QueryPlan) -> Iterator[Piece]:
    if plan.expansion:
        raise SelectError("InvalidKeyPath", "CSV has no nesting, so FROM cannot have a path.")
    text = Blocks(source)
    layout = find_layout(text, settings) if source.person else Layout(Dialect(settings))
    dialect = layout.dialect
    header: list[Field] = []
    if settings.file_header_info != "NONE":
        header = _first_record(text, dialect)
        if not header:
            return iter(())
    names = [name.strip(" ") if source.person else str(name) for name in header]
    names = names if settings.file_header_info == "USE" else []
    table = _Table(layout, names, plan, is_lenient=source.person is not None)
    if dialect.is_plain and not plan.calls_models:
        text.lengthen()
    found = text.in_range(dialect.delimiter, dialect.cut)
    return (functools.partial(table.parse, block, source.size or 0) for block in found)


def _first_record(text: Blocks, dialect: Dialect) -> list[Field]:
    for block in text.records(dialect.delimiter, dialect.cut):
        for fields, end in dialect.records(block):
            text.unread(block[end:])
            return fields
    return []


def _place(steps: Steps, header: list[str], is_optional: bool, is_lenient: bool) -> int:
    key = steps[0]
    if not isinstance(key, Key):
        raise SelectError("InvalidKeyPath", "A CSV column is named by its header, or as _1, _2.")
    if (found := _POSITION.fullmatch(key.name)) and not (key.exact and key.name in header):
        if not int(found[1]):
            raise SelectError("InvalidColumnIndex", "The positions of columns start at _1.")
        return int(found[1]) - 1
    name = values.find_name(key, header)
    if name is None and is_lenient:  # A name with a space inside has to be quoted.
        name = values.find_name(Key(key.name.strip(" ")), header)
    if name is None and not is_optional:
        hint = (
            suggest(key.name, header) if header else " With no header, they are _1, _2 and so on."
        )
        raise SelectError("MissingHeaders", f"There is no column {key.name!r}.{hint}")
    return _NOWHERE if name is None else header.index(name)


def _repays_the_scanner(block: bytearray, file_size: int) -> bool:
    global _python_budget
    _python_budget = -1 if file_size > _python_budget else _python_budget - len(block)
    return _python_budget < 0


class _Table:
    def __init__(
        self, layout: Layout, header: list[str], plan: QueryPlan, is_lenient: bool
    ) -> None:
        self._layout, self._header, self._needs = layout, header, plan.needs
        self.positions = {
            steps: _place(steps, header, need.is_optional, is_lenient)
            for steps, need in plan.needs.items()
            if steps
        }

    def parse(self, block: bytearray, file_size: int) -> Batch:
        dialect = self._layout.dialect
        if _repays_the_scanner(block, file_size) and (records := of_csv(block, dialect)):
            return _Scanned(self, records)
        rows, fault = columns.until_fault(fields for fields, _ in dialect.records(block))
        return Batch(len(rows), functools.partial(self._parsed_column, rows), fault)

    def _parsed_column(self, rows: list[list[Field]], steps: Steps) -> Column:
        if not steps:
            names = self._names(max(map(len, rows)))
            if self._layout.has_blank_end:
                rows = [row if row[-1] else row[:-1] for row in rows]
            return [dict(zip(names, row, strict=False)) for row in rows]
        if (index := self.positions[steps]) == _NOWHERE:
            return Literal(MISSING)
        return columns.pick(
            [row[index] if index < len(row) else MISSING for row in rows], steps[1:]
        )

    def scanned_column(self, records: Records, steps: Steps) -> Column:
        if not steps:
            return self._whole_rows(records)
        index = self.positions[steps]
        if len(steps) > 1 or index >= records.most:
            return Literal(MISSING)
        if index >= records.fewest:
            return _ragged(records, index)
        kind = _number_type(self._needs[steps].uses)
        numbers = None if kind is None else records.fields.numbers(index, kind)
        return records.fields.texts(index) if numbers is None else numbers

    def _whole_rows(self, records: Records) -> Column:
        if records.fewest == records.most:
            arrays = [records.fields.texts(index) for index in range(records.most)]
            if self._layout.has_blank_end and not columns.text_buffers(arrays[-1])[1].size:
                arrays.pop()
            if arrays and not (self._layout.has_blank_end and len(arrays) == records.most):
                return pa.StructArray.from_arrays(arrays, self._names(len(arrays)))
        # Column by column, and only the rows that reach so far: one row may be very long.
        rows: list[list[Field]] = [[] for _ in records.fields.firsts]
        widths, reaching = records.widths(), np.arange(len(rows))
        for index in range(records.most):
            reaching = reaching[widths[reaching] > index]
            texts = records.fields.take(reaching).texts(index).to_pylist()
            for row, text in zip(reaching.tolist(), texts, strict=True):
                rows[row].append(Field(text))
        return self._parsed_column(rows, ())

    def _names(self, width: int) -> list[str]:
        """Name the columns for `*`. One with no header, or with a repeated one, is `_N`."""
        names: dict[str, None] = {}
        for index in range(width):
            name = self._header[index] if index < len(self._header) else f"_{index + 1}"
            if name in names:
                name = f"_{index + 1}"
            while name in names:
                name += "_"
            names[name] = None
        return list(names)


class _Scanned(Batch):
    """Rows that are still text. Fields of the rows that a filter drops are never read."""

    def __init__(
        self, table: _Table, records: Records, parent: tuple[Batch, Array] | None = None
    ) -> None:
        fetch = functools.partial(table.scanned_column, records)
        super().__init__(len(records.fields.firsts), fetch, parent=parent)
        self._table, self._records = table, records

    def take(self, rows: Array) -> Batch:
        if len(rows) == self.size:
            return self
        return _Scanned(self._table, self._records.take(rows), (self, rows))

    def test(self, node: Call) -> Column | None:
        subject, *others = node.args
        if not isinstance(subject, Path) or len(subject.steps) != 1:
            return None
        index, search = self._table.positions[subject.steps], _search(node.name, others)
        if search is None or index >= self._records.fewest:
            return None
        if (found := self._records.fields.search(index, *search)) is None:
            return None
        return columns.from_numpy(~found if node.name == "!=" else found)


def _search(name: str, others: list[Node]) -> tuple[list[bytes], bool, bool] | None:
    """Return the needles of a test on text, and whether they are at its start and its end."""
    texts = [each.value for each in others if isinstance(each, Literal) and type(each.value) is str]
    if not 0 < len(texts) == len(others) <= _MAX_CHOICES:
        return None
    if name in ("=", "!=", "in"):
        return [text.encode() for text in texts], True, True
    if name == "like" and (pattern := like.pattern(*texts)).needle:
        return [pattern.needle], pattern.at_start, pattern.at_end
    return None


def _ragged(records: Records, index: int) -> list[object]:
    present = records.widths() > index
    texts = iter(records.fields.take(np.flatnonzero(present)).texts(index).to_pylist())
    return [Field(next(texts)) if is_present else MISSING for is_present in present.tolist()]


def _number_type(uses: set[str]) -> pa.DataType | None:
    """Return the type that a column may be converted to, with no change to any answer."""
    if uses <= {"float", "compared"}:
        return pa.float64()
    return pa.int64() if uses <= {"int", "operand", "compared"} else None
