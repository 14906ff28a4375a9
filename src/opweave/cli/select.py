"""`opweave select`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from opweave import extras
from opweave.cli import options, reading

_OUTPUTS = ("table", "csv", "tsv", "jsonl", "parquet")


def select(
    sql: Annotated[str, Argument(metavar="SQL", help="SELECT ... FROM S3Object ...")],
    source: Annotated[
        str, Argument(metavar="[SOURCE]", help="A path, an s3:// URL, or - for standard input.")
    ] = "-",
    model: options.Models = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write this file.")] = None,
    to: Annotated[str | None, Option(help=f"The output's format: {', '.join(_OUTPUTS)}.")] = None,
    as_json: Annotated[bool, Option("--json", help="The same as --to jsonl.")] = False,
    format: reading.Format = None,
    compression: reading.Compression = None,
    encoding: reading.Encoding = None,
    header: reading.Header = True,
    skip: reading.Skip = None,
    delimiter: reading.Delimiter = None,
    record_delimiter: reading.RecordDelimiter = "\\n",
    quote: reading.Quote = '"',
    escape: reading.Escape = "",
    comment: reading.Comment = "",
    quantize: options.Quantize = None,
    compiled: options.Compiled = False,
) -> None:
    """Run S3 Select SQL, which may call models, on CSV, JSON or Parquet."""
    extras.require("SQL", "sql")
    from opweave.cli import select_output
    from opweave.sql import files

    if output:
        default = "jsonl" if output.suffix == ".json" else files.format_of(output.name)
    else:
        default = "table" if sys.stdout.isatty() else "csv"
    to = to or ("jsonl" if as_json else default)
    if to is None or to not in _OUTPUTS or (to == "table" and output):
        choices = ", ".join(_OUTPUTS[bool(output) :])
        raise BadParameter(f"The output's format must be one of {choices}.", param_hint="--to")
    if to == "parquet" and not output and sys.stdout.isatty():
        raise BadParameter("Parquet is not for a terminal; name a file.", param_hint="--output")
    if source == "-" and sys.stdin.isatty():
        raise BadParameter("Name a file, or pipe one in.", param_hint="SOURCE")
    layout = files.Reading(
        format=format,
        compression=compression,
        encoding=encoding,
        header=header,
        skip=skip,
        delimiter=delimiter,
        record_delimiter=record_delimiter,
        quote=quote,
        escape=escape,
        comment=comment,
    )
    where, models = (
        sys.stdin.buffer if source == "-" else source,
        options.load_models(model, quantize, compiled),
    )
    # Records that stream to the terminal would tear the bar.
    has_bar = sys.stderr.isatty() and bool(output or to == "table" or not sys.stdout.isatty())
    with reading.reporting_warnings(), select_output.progress_bar(has_bar) as advance:
        results = files.run(sql, where, models, layout, advance)
        if to != "table":
            select_output.write(results, to, output)
            return
        shown = select_output.first_rows(results)
    select_output.show(*shown)
