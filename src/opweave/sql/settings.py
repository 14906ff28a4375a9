"""Checking the values of a request's settings, and bringing them to one spelling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from opweave.errors import quoted
from opweave.sql.readers.blocks import DECOMPRESSORS
from opweave.sql.request import (
    CsvInput,
    CsvOutput,
    InputFormat,
    JsonInput,
    OutputFormat,
    ParquetInput,
    ScanRange,
    SelectError,
)
from opweave.sql.values import shown

_MAX_DELIMITER = 8
Csv = TypeVar("Csv", CsvInput, CsvOutput)


def checked_input(settings: InputFormat) -> InputFormat:
    if isinstance(settings, JsonInput):
        return JsonInput(_choice("JsonType", settings.type, ["DOCUMENT", "LINES"]))
    if isinstance(settings, ParquetInput):
        return settings
    header = _choice("FileHeaderInfo", settings.file_header_info, ["NONE", "USE", "IGNORE"])
    _check_length("Comments", settings.comments, 1)
    return replace(_checked_marks(settings), file_header_info=header)


def checked_output(settings: OutputFormat) -> OutputFormat:
    if isinstance(settings, CsvOutput):
        quoting = _choice("QuoteFields", settings.quote_fields, ["ASNEEDED", "ALWAYS"])
        quote = settings.quote_character or '"'
        return _checked_marks(replace(settings, quote_fields=quoting, quote_character=quote))
    _check_length("RecordDelimiter", settings.record_delimiter, _MAX_DELIMITER)
    return replace(settings, record_delimiter=settings.record_delimiter or "\n")


def checked_compression(name: str, settings: InputFormat) -> str:
    compression = _choice("CompressionFormat", name, ["NONE", *DECOMPRESSORS])
    if compression != "NONE" and isinstance(settings, ParquetInput):
        message = "Parquet compresses its own pages, so the whole file cannot be compressed."
        raise SelectError("InvalidCompressionFormat", message)
    return compression


def check_range(scan_range: ScanRange, settings: InputFormat, compression: str) -> None:
    bounds = [bound for bound in (scan_range.start, scan_range.end) if bound is not None]
    if not bounds or bounds[0] < 0 or bounds[0] > bounds[-1]:
        message = "ScanRange needs a Start or an End, with 0 <= Start <= End."
        raise SelectError("InvalidScanRange", message)
    spans_lines = isinstance(settings, CsvInput) and settings.allow_quoted_record_delimiter
    if compression != "NONE" or spans_lines or settings == JsonInput("DOCUMENT"):
        raise SelectError(
            "UnsupportedScanRangeInput",
            "ScanRange works with none of compression, JSON documents and quoted delimiters.",
        )


def _choice(what: str, text: str, choices: Sequence[str]) -> str:
    """The first choice is the default."""
    if (choice := text.strip().upper() or choices[0]) not in choices:
        message = f"{what} is {shown(text)}; it must be one of {quoted(choices)}."
        raise SelectError(f"Invalid{what}", message)
    return choice


def _check_length(what: str, text: str, most: int) -> None:
    if len(text) > most or any(0xD800 <= ord(character) < 0xE000 for character in text):
        message = f"{what} is {text[:20]!r}; it must be text of at most {most} characters."
        raise SelectError("InvalidRequestParameter", message)


def _checked_marks(settings: Csv) -> Csv:
    field, record = settings.field_delimiter or ",", settings.record_delimiter or "\n"
    quote = settings.quote_character
    _check_length("FieldDelimiter", field, _MAX_DELIMITER)
    _check_length("RecordDelimiter", record, _MAX_DELIMITER)
    _check_length("QuoteCharacter", quote, 1)
    _check_length("QuoteEscapeCharacter", settings.quote_escape_character, 1)
    if field in record or record in field or (quote and quote in field + record):
        message = "The field delimiter, the record delimiter and the quote must all differ."
        raise SelectError("InvalidRequestParameter", message)
    escape = settings.quote_escape_character or quote
    return replace(
        settings, field_delimiter=field, record_delimiter=record, quote_escape_character=escape
    )
