"""Telling how a person's CSV file was saved, from its start."""

import re
import statistics
from dataclasses import replace
from typing import NamedTuple

from opweave.errors import FormatError
from opweave.sql import columns, values
from opweave.sql.readers.blocks import Blocks
from opweave.sql.readers.csv_dialect import Dialect
from opweave.sql.request import CsvInput, SelectError

_SAMPLE_BYTES = 64 * 1024
_SAMPLE_RECORDS = 50
_SEPARATORS = ",;\t|"
# Excel reads the separator from such a line.
_SEPARATOR_LINE = re.compile(rb'"?sep=([^\r\n\x80-\xff])"?[,;\t]*[\r\n]', re.I)


class Layout(NamedTuple):
    """With `has_blank_end`, every line ends with a separator."""

    dialect: Dialect
    has_blank_end: bool = False


def find_layout(text: Blocks, settings: CsvInput) -> Layout:
    """Pass over the lines above the table, and refuse one that is hardly what was meant."""
    person = text.source.person
    assert person is not None
    if settings.record_delimiter == "\n":
        settings = replace(settings, record_delimiter=_line_end(text.peek(_SAMPLE_BYTES), settings))
    for _ in range(person.skip or 0):
        text.skip_line(settings.record_delimiter.encode())
    is_given = person.gives_delimiter
    if person.skip is None and (found := _SEPARATOR_LINE.match(text.peek(64))):
        text.skip_line(settings.record_delimiter.encode())
        if not is_given:
            settings, is_given = replace(settings, field_delimiter=found[1].decode()), True
    sample = _Sample(text)
    if b"\0" in sample.data[:4] and settings.file_header_info != "NONE":
        raise SelectError("InvalidTextEncoding", "The header has NUL bytes, so it is not UTF-8.")
    if not is_given:
        settings = replace(settings, field_delimiter=_separator(sample, settings))
    rows = sample.rows(Dialect(settings, skips_filler=True))
    if not rows:
        return Layout(Dialect(settings, skips_filler=True))
    if settings.file_header_info != "NONE" and person.skip is None:
        _refuse_a_title(
            sample.rows(Dialect(settings, trims=True, skips_filler=True)) or rows, settings
        )
    is_wide = len(rows[0]) > 1
    trims = is_wide and _is_spaced(rows, settings)
    has_blank_end = is_wide and all(not row[-1].strip(" ") for row in rows)
    return Layout(Dialect(settings, trims=trims, skips_filler=is_wide), has_blank_end)


class _Sample:
    def __init__(self, text: Blocks) -> None:
        self.data = text.peek(_SAMPLE_BYTES)

    def rows(self, dialect: Dialect) -> list[list[str]]:
        data = self.data
        whole = data if len(data) < _SAMPLE_BYTES else data[: dialect.cut(data)]
        records = zip(range(_SAMPLE_RECORDS), dialect.records(whole), strict=False)
        return columns.until_fault(fields for _, (fields, _) in records)[0]


def _line_end(sample: bytearray, settings: CsvInput) -> str:
    if b"\r" not in sample:
        return "\n"
    outside = sample.split(settings.quote_character.encode() or b"\xff")[::2]
    bare = b" ".join(outside)
    feeds = bare.count(b"\n")
    # Python's csv module writes these on Windows, unless it is told not to.
    if feeds and bare.count(b"\r\r\n") == feeds:
        return "\r\r\n"
    return "\n" if feeds or b"\r" not in bare else "\r"


def _separator(sample: _Sample, settings: CsvInput) -> str:
    """Return one with which most rows are as wide as the first: the usual one, or the widest."""
    usual, has_header = settings.field_delimiter, settings.file_header_info != "NONE"
    firsts: dict[str, list[str]] = {}
    widths: dict[str, int] = {}
    for mark in dict.fromkeys(usual + _SEPARATORS):
        # A list inside a field may be joined with any mark but a tab.
        if mark.encode() not in sample.data or (usual in widths and mark != "\t"):
            continue
        if mark in (settings.quote_character, settings.record_delimiter):
            continue
        dialect = Dialect(replace(settings, field_delimiter=mark), trims=True, skips_filler=True)
        first, *rest = sample.rows(dialect) or [[]]
        if len(first) > 1:
            firsts[mark] = first
            alike = sum(len(row) == len(first) for row in rest)
            if alike >= (len(rest) / 2 if has_header else len(rest)):
                widths[mark] = len(first)
    if widths:
        return max(widths, key=widths.__getitem__)
    if has_header and firsts and usual not in firsts:
        mark, first = next(iter(firsts.items()))
        raise FormatError(
            f"The header {values.shown(mark.join(first))} seems to be separated by {mark!r}, but "
            f"the lines below it do not. Pass --delimiter {mark!r} or --delimiter {usual!r}, or "
            "--skip with the number of lines above the header."
        )
    return usual


def _is_spaced(rows: list[list[str]], settings: CsvInput) -> bool:
    """Tell whether spaces around the fields are the file's style, rather than part of some."""
    fields = [field for row in rows for field in row[1:] if field]
    is_usual = 2 * sum(field != field.strip(" ") for field in fields) > len(fields)
    has_header = settings.file_header_info != "NONE"
    in_header = has_header and all(name.startswith(" ") for name in rows[0][1:] if name)
    return " " not in settings.field_delimiter and (is_usual or (in_header and any(rows[0][1:])))


def _refuse_a_title(rows: list[list[str]], settings: CsvInput) -> None:
    first, *widths = map(_width, rows)
    if widths and statistics.median_low(widths) > first:
        line = values.shown(settings.field_delimiter.join(rows[0]))
        raise FormatError(
            f"The first line, {line}, has fewer fields than the lines below it. "
            "Pass --skip with the number of lines above the header, which may be 0."
        )


def _width(fields: list[str]) -> int:
    return max((index for index, field in enumerate(fields, 1) if field), default=0)
