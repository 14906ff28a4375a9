"""Where the results of `opweave select` go."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from opweave.cli.terminal import printable, report, show_table
from opweave.formats.atomic import replacing
from opweave.sql import columns, values
from opweave.sql.engine import Rows
from opweave.sql.request import CsvOutput, JsonOutput
from opweave.sql.writers import parquet_output, tables
from opweave.sql.writers.text_output import serialise

# A table is laid out as a whole, so it cannot stream.
_TABLE_ROWS = 1000


@contextmanager
def progress_bar(visible: bool) -> Iterator[Callable[[int, int | None], None]]:
    parts = BarColumn(), DownloadColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    bar = Progress(*parts, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None)
    with bar if visible else nullcontext():
        yield lambda done, total: bar.update(task, completed=done, total=total)


def first_rows(results: tables.Results) -> tuple[list[str], list[tuple[str, ...]]]:
    """Return the names, and the cells of one row more than a table shows."""
    cells: list[tuple[str, ...]] = []
    with closing(tables.with_names(results)) as named:
        for rows in named:
            part = rows.part(0, _TABLE_ROWS + 1 - len(cells))
            texts = (map(values.text, columns.to_values(c, part.size)) for c in part.columns)
            cells += zip(*texts, strict=True)
            if len(cells) > _TABLE_ROWS:
                break
    return list(rows.names or ()), cells


def show(names: list[str], cells: list[tuple[str, ...]]) -> None:
    show_table([escape(printable(name)) for name in names], cells[:_TABLE_ROWS])
    if len(cells) > _TABLE_ROWS:
        report(f"These are the first {_TABLE_ROWS} rows. For all, pass --to csv or --output.")


def write(results: tables.Results, form: str, path: Path | None) -> None:
    """A regular file is replaced only once all of it is written."""
    with closing(results):
        if path is None:
            _write(results, form, sys.stdout.buffer)
            return
        is_special = path.exists() and not path.is_file()
        with nullcontext(path) if is_special else replacing(path) as new, new.open("wb") as file:
            _write(results, form, file)


def _write(results: tables.Results, form: str, file: BinaryIO) -> None:
    if form == "parquet":
        parquet_output.write(tables.reader(results), file)
    elif form == "jsonl":
        for rows in results:
            file.writelines(serialise(rows, JsonOutput()))
    else:
        settings = CsvOutput(field_delimiter="\t" if form == "tsv" else ",")
        for number, rows in enumerate(tables.with_names(results)):
            if rows.names and not number:
                header = Rows(rows.names, [[name] for name in rows.names], 1)
                file.writelines(serialise(header, settings))
            if rows.names:
                file.writelines(serialise(rows, settings))
    file.flush()
