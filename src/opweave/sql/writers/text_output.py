"""Writing records as CSV or JSON."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opweave.sql import columns, values
from opweave.sql.columns import Column
from opweave.sql.engine import Rows
from opweave.sql.readers import blocks
from opweave.sql.request import MAX_RECORD_BYTES, CsvOutput, OutputFormat
from opweave.sql.syntax import Literal

# A select list can repeat a column or a long constant, so output is made about this much at a time.
_PAYLOAD_BYTES = 4 * 1024 * 1024
_TEXT = pa.large_string()


def serialise(rows: Rows, settings: OutputFormat) -> Iterator[bytes]:
    """Yield runs of whole records."""
    if rows.names is None and isinstance(rows.columns[0], pa.StructArray):
        names, fields = columns.spread(rows.columns[0])
        rows = Rows(tuple(names), fields, rows.size)
    for part in in_parts(rows):
        records = _csv(part, settings) if isinstance(settings, CsvOutput) else _json(part)
        ended = _join(records, _scalar(""), _scalar(settings.record_delimiter))
        offsets, data = columns.text_buffers(ended)
        too_long = np.diff(offsets) > MAX_RECORD_BYTES + len(settings.record_delimiter)
        yield data[: offsets[too_long.argmax() if too_long.any() else -1]].tobytes()
        if too_long.any():
            raise blocks.too_long("An output record")


def in_parts(rows: Rows) -> Iterator[Rows]:
    width = sum(map(len, rows.names or ())) + sum(_width(c, rows.size) for c in rows.columns)
    if width > 16 * MAX_RECORD_BYTES:
        raise blocks.too_long("An output record")
    step = max(_PAYLOAD_BYTES // width, 1)
    return (rows.part(start, start + step) for start in range(0, rows.size, step))


def _width(column: Column, size: int) -> int:
    """Estimate the bytes that a column adds to a record."""
    if isinstance(column, Literal):
        return 8 + len(values.text(column.value))
    if isinstance(column, pa.Array):
        return 8 + column.nbytes // max(size, 1)
    return 8 + len(values.text(column[0])) if column else 8


def _scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, _TEXT)


def _join(*parts: pa.Array | pa.Scalar) -> pa.Array:
    """The last part goes between the others."""
    return pc.binary_join_element_wise(*parts)


def _texts(column: Column, size: int) -> pa.Array:
    if isinstance(column, pa.Array) and column.type in (*columns.TEXTS, pa.int64(), pa.bool_()):
        return column.cast(_TEXT).fill_null("")
    return pa.array(map(values.text, columns.each_value(column, size)), _TEXT)


def _quoted(fields: pa.Array, settings: CsvOutput) -> pa.Array:
    quote, escape = settings.quote_character, settings.quote_escape_character
    marks = {settings.field_delimiter, settings.record_delimiter, quote, "\r", "\n"}
    needs_quotes = pc.match_substring_regex(fields, "|".join(map(re.escape, marks)))
    if settings.quote_fields == "ASNEEDED" and not needs_quotes.true_count:
        return fields
    escaped = pc.replace_substring(fields, quote, escape + quote)
    quoted = _join(_scalar(quote), _scalar(quote), escaped)
    return quoted if settings.quote_fields == "ALWAYS" else pc.if_else(needs_quotes, quoted, fields)


def _csv(rows: Rows, settings: CsvOutput) -> pa.Array:
    separator = _scalar(settings.field_delimiter)
    if rows.names is not None:
        return _join(*(_quoted(_texts(c, rows.size), settings) for c in rows.columns), separator)
    records = list(map(columns.as_record, rows.columns[0]))
    cells = [x for record in records for x in record.values()]
    offsets = np.cumsum([0, *map(len, records)])
    fields = _quoted(_texts(cells, len(cells)), settings)
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, fields), separator)


def _json(rows: Rows) -> pa.Array:
    if rows.names is None:
        return pa.array(map(values.json_text, map(columns.as_record, rows.columns[0])), _TEXT)
    records = zip(*(columns.each_value(column, rows.size) for column in rows.columns), strict=True)
    members = (zip(rows.names, record, strict=True) for record in records)
    return pa.array(map(values.json_object, members), _TEXT)
