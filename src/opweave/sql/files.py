"""Running a query on a file that a person names, with defaults and advice that suit one."""

import io
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from pathlib import PurePath
from typing import Any, NamedTuple

import pyarrow as pa

from opweave.errors import FormatError, OpweaveError, quoted
from opweave.frontends.loading import load
from opweave.models.model import Model
from opweave.sql import engine, settings
from opweave.sql.readers.blocks import ByteSource, Person
from opweave.sql.request import (
    CsvInput,
    InputFormat,
    InputWarning,
    JsonInput,
    ParquetInput,
    SelectError,
)

FORMATS = ("csv", "tsv", "json", "jsonl", "parquet")
_SYNONYMS = {"ndjson": "jsonl", "pq": "parquet", "tab": "tsv"}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bzip2"}
_ADVICE = {
    "InvalidTextEncoding": "If it has another encoding, pass --encoding, such as cp1252 or utf-16; "
    "if it is compressed, pass --compression.",
    "CSVParsingError": "If quotes are plain text here, pass --quote ''; "
    "if a backslash escapes them, pass --escape '\\'.",
    "MissingHeaders": "Write a name with spaces in double quotes, or give a position such as "
    "_2. If the header is not the first line, pass --skip or --no-header.",
    "IncorrectSqlFunctionArgumentType": "A number in quotes needs a CAST, as in CAST(n AS FLOAT).",
    "CastFailed": "To pass over such rows, test the text first, as in WHERE n != ''.",
}


class Reading(NamedTuple):
    """The options of `ow.select`."""

    format: str | None
    compression: str | None
    encoding: str | None
    header: bool
    skip: int | None
    delimiter: str | None
    record_delimiter: str
    quote: str
    escape: str
    comment: str


def format_of(name: str) -> str | None:
    suffix = PurePath(name).suffix.lower().removeprefix(".")
    return suffix if suffix in FORMATS else _SYNONYMS.get(suffix)


def warn(notes: Mapping[str, int]) -> None:
    for what, count in notes.items():
        warnings.warn(f"{what}: {count:,}.", InputWarning, stacklevel=2)


def run(
    sql: str,
    where: Any,
    models: Mapping[str, Any],
    reading: Reading,
    progress: Callable[[int, int | None], None] = lambda done, total: None,
    *,
    is_share: bool = False,
    tell: Callable[[Mapping[str, int]], None] = warn,
) -> Generator[engine.Rows, None, None]:
    """Nothing happens until the first result is asked for.

    `progress` gets counts of bytes. At the end, `tell` gets those of what was amiss in the input.
    """
    is_path = isinstance(where, str | os.PathLike)
    if not isinstance(sql, str) or not (is_path or hasattr(where, "readinto")):
        raise OpweaveError("select takes SQL text, and a path, an s3:// URL or a binary file.")
    name = os.fspath(where) if is_path else str(getattr(where, "name", ""))
    form, compression = _input_format(name, reading, is_path)
    loaded = {key: each if isinstance(each, Model) else load(each) for key, each in models.items()}
    with ExitStack() as stack:
        file = stack.enter_context(_open(name, form)) if is_path else where
        if isinstance(form, ParquetInput) and not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        source = ByteSource(file, _size(file), compression, encoding=_encoding(reading.encoding))
        source.person = Person(reading.skip, gives_delimiter=reading.delimiter is not None)
        try:
            results = engine.run(sql, source, form, loaded, is_share=is_share)
            for rows in stack.enter_context(closing(results)):
                progress(source.scanned, source.size)
                yield rows
        except SelectError as error:
            lines = filter(None, [error.message, _advice(error, form)])
            raise SelectError(error.code, "\n".join(lines)) from None
        except GeneratorExit:
            tell(+source.notes)
            raise
        tell(+source.notes)


def _input_format(name: str, reading: Reading, is_path: bool) -> tuple[InputFormat, str]:
    stem, suffix = os.path.splitext(name)
    packing = _COMPRESSIONS.get(suffix.lower())
    kind = reading.format or format_of(stem if packing else name) or (None if is_path else "csv")
    if kind not in FORMATS:
        what = f"There is no format {kind!r}" if kind else f"The name '{name}' tells no format"
        raise OpweaveError(f"{what}. Pass --format with one of {quoted(FORMATS)}.")
    if (reading.skip or 0) < 0:
        raise OpweaveError("The number of lines to skip cannot be negative.")
    form: InputFormat = ParquetInput()
    if kind in ("json", "jsonl"):
        form = JsonInput("LINES" if kind == "jsonl" else "DOCUMENT")
    elif kind != "parquet":
        form = CsvInput(
            file_header_info="USE" if reading.header else "NONE",
            field_delimiter=reading.delimiter or ("\t" if kind == "tsv" else ","),
            record_delimiter=reading.record_delimiter,
            quote_character=reading.quote,
            quote_escape_character=reading.escape,
            comments=reading.comment,
        )
    compression = settings.checked_compression(reading.compression or packing or "none", form)
    return settings.checked_input(form), compression


def _encoding(name: str | None) -> str | None:
    try:
        return name and io.TextIOWrapper(io.BytesIO(), name).encoding
    except (LookupError, ValueError):
        raise OpweaveError(f"There is no text encoding {name!r}.") from None


def _open(name: str, form: InputFormat) -> Any:
    try:
        if name.startswith("s3://"):
            return _s3().open_input_file(name.removeprefix("s3://"))
        # Arrow's own file lets threads read row groups without Python.
        is_native = isinstance(form, ParquetInput) and os.path.isfile(name)
        return pa.OSFile(name) if is_native else open(name, "rb", buffering=0)
    except (OSError, ValueError) as error:
        reason = "There is no such file" if isinstance(error, FileNotFoundError) else error
        raise FormatError(f"Cannot open '{name}': {reason}.") from None


def _s3() -> Any:
    from pyarrow import fs

    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(endpoint_override=endpoint, region=region)


def _size(file: Any) -> int | None:
    if not file.seekable():
        return None
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(start)
    return end


def _advice(error: SelectError, form: InputFormat) -> str | None:
    if error.code == "JSONParsingError" and form == JsonInput("LINES"):
        return "If a value may span lines, pass --format json."
    if error.code == "CastFailed" and re.search(r"'[-+]?[\d.\s\\xa]+,\d", error.message):
        return "A number has a decimal point, not a comma, and no marks between its thousands."
    if error.code == "IncorrectSqlFunctionArgumentType" and "as a number" not in error.message:
        return None
    return None if isinstance(form, ParquetInput) else _ADVICE.get(error.code)
