"""The settings of an S3 Select request, as plain data. `opweave.sql.response.respond` runs one.

Fields have the names and defaults of S3's XML elements, and hold their text unchecked, in any
letter case: `respond` checks them. For an absent element leave the field out; an empty one is "".
"""

from dataclasses import dataclass

from opweave.errors import OpweaveError

MAX_EXPRESSION_BYTES = 256 * 1024
MAX_RECORD_BYTES = 1024 * 1024


class SelectError(OpweaveError):
    """A fault in a query, its settings or its data. `code` is S3's name for it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class InputWarning(UserWarning):
    """A query ran to its end, but some of its input was not what it needed."""


@dataclass(frozen=True)
class CsvInput:
    file_header_info: str = "NONE"
    field_delimiter: str = ","
    record_delimiter: str = "\n"
    quote_character: str = '"'
    quote_escape_character: str = '"'
    comments: str = "#"
    allow_quoted_record_delimiter: bool = False


@dataclass(frozen=True)
class JsonInput:
    type: str = "DOCUMENT"


@dataclass(frozen=True)
class ParquetInput:
    pass


@dataclass(frozen=True)
class CsvOutput:
    quote_fields: str = "ASNEEDED"
    field_delimiter: str = ","
    record_delimiter: str = "\n"
    quote_character: str = '"'
    quote_escape_character: str = '"'


@dataclass(frozen=True)
class JsonOutput:
    record_delimiter: str = "\n"


@dataclass(frozen=True)
class ScanRange:
    """Byte offsets, both included. `end` alone means that many bytes at the object's end."""

    start: int | None = None
    end: int | None = None


InputFormat = CsvInput | JsonInput | ParquetInput
OutputFormat = CsvOutput | JsonOutput


@dataclass(frozen=True)
class Request:
    """Whoever reads the XML refuses one that names no format, or two, for the input or output."""

    expression: str
    input: InputFormat
    output: OutputFormat
    compression_type: str = "NONE"
    scan_range: ScanRange | None = None


@dataclass(frozen=True)
class Chunk:
    """Whole output records, perhaps none, and the three byte counts of the query so far."""

    payload: bytes
    bytes_scanned: int
    bytes_processed: int
    bytes_returned: int
