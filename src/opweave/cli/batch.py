"""`opweave batch`."""

import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from opweave.cli import options, reading
from opweave.cli.terminal import report, show_json, show_table
from opweave.cluster.batch import batch as run_batch
from opweave.cluster.report import BatchError, Outcome


def batch(
    work: Annotated[str, Argument(metavar="MODEL|SQL", help="A model, or a SELECT query.")],
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Files, folders or globs.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the Parquet files.")],
    model: options.Models = None,
    signature: options.Signature = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy this beside a model's outputs. Repeatable."),
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on Ray: local, auto or HOST:PORT.")
    ] = None,
    workers: Annotated[int | None, Option(min=1, help="On Ray; by default one a core.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Discard the results of other jobs or inputs.")
    ] = False,
    as_json: options.Json = False,
    labels: options.Labels = None,
    top: options.Top = None,
    scaling: options.Scaling = None,
    sample_rate: options.SampleRate = None,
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
    """Run a model or a query on many files, here or on Ray, and write Parquet."""
    try:
        # Ray prints on standard output when a worker dies.
        with reading.reporting_warnings(), redirect_stdout(sys.stderr):
            outcomes = run_batch(
                work,
                inputs,
                output,
                _paths_by_name(model or []),
                signature=signature,
                keep=keep or (),
                ray=ray,
                workers=workers,
                overwrite=overwrite,
                labels=labels,
                top=top,
                scaling=scaling,
                sample_rate=sample_rate,
                quantize=quantize,
                compiled=compiled,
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
    except BatchError as error:
        _show(error.outcomes, as_json)
        raise
    _show(outcomes, as_json)
    counts = Counter(each.status for each in outcomes)
    report(f"{counts['done']} done, {counts['skipped']} skipped. The result is in '{output}'.")


def _paths_by_name(given: list[str]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for text in given:
        name, _, path = text.partition("=")
        if not name or not path or name in paths:
            raise BadParameter(f"{text!r} is not NAME=PATH with a new name.", param_hint="--model")
        paths[name] = path
    return paths


def _show(outcomes: list[Outcome], as_json: bool) -> None:
    if as_json:
        fields = (each._asdict().items() for each in outcomes)
        show_json([{k: str(x) if isinstance(x, Path) else x for k, x in each} for each in fields])
        return
    rows = [
        (each.input, each.status, *((each.rows, each.output.name) if each.output else ("", "")))
        for each in outcomes
    ]
    show_table(["Input", "Status", "Rows", "Output"], rows, numeric=["Rows"])
