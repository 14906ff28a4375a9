"""The options that describe a table, for the commands that read one."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from opweave.cli.terminal import report
from opweave.sql.request import InputWarning

_ESCAPES = {"\\t": "\t", "\\r": "\r", "\\n": "\n", "\\r\\n": "\r\n"}


@contextmanager
def reporting_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = lambda message, *_, **__: report(f"warning: {message}")
        yield


def _unescaped(text: str | None) -> str | None:
    return _ESCAPES.get(text or "", text)


Format = Annotated[str | None, Option(help="The input's format: csv, tsv, json, jsonl, parquet.")]
Compression = Annotated[str | None, Option(help="none, gzip or bzip2.")]
Encoding = Annotated[str | None, Option(help="That of a text that is not UTF-8.")]
Header = Annotated[bool, Option(help="The first CSV record names the columns.")]
Skip = Annotated[int | None, Option(min=0, help="Lines to pass over at a CSV's top.")]
Delimiter = Annotated[
    str | None, Option(callback=_unescaped, help="Between CSV fields; \\t is a tab.")
]
RecordDelimiter = Annotated[str, Option(callback=_unescaped, help="Between CSV records.")]
Quote = Annotated[str, Option(help="Around a CSV field; '' turns quoting off.")]
Escape = Annotated[str, Option(help="Before a quote inside a quoted field.")]
Comment = Annotated[str, Option(help="Skip CSV records that start with this.")]
