"""The `opweave` command."""

import sys
from typing import Annotated

import typer

from opweave import __version__
from opweave.cli.batch import batch
from opweave.cli.bench import bench
from opweave.cli.inspect import inspect
from opweave.cli.ops import ops
from opweave.cli.run import run
from opweave.cli.select import select
from opweave.cli.serve import ServeCommand, serve
from opweave.cli.serve_s3 import serve_s3
from opweave.cli.terminal import report
from opweave.cli.view import view
from opweave.errors import OpweaveError

app = typer.Typer(
    help="Run TensorFlow models without TensorFlow, on compiled native code.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (run, inspect, ops, bench, select, batch, view, serve_s3):
    app.command()(_command)
app.command(cls=ServeCommand)(serve)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"opweave {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0, with 1 for a fault in the model or its inputs, or with 2 for wrong usage."""
    try:
        app(arguments, prog_name="opweave")
    except (OpweaveError, OSError) as error:
        report(f"error: {error}")
        sys.exit(1)
    except MemoryError:
        report("error: There is not enough memory.")
        sys.exit(1)
