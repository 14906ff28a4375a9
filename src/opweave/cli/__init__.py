"""The `opweave` command."""

import importlib
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from opweave import __version__
from opweave.cli.terminal import report
from opweave.errors import OpweaveError

# Each is a function in the module of its name, which is imported only if it is needed.
COMMANDS = (
    "run",
    "inspect",
    "ops",
    "bench",
    "compile",
    "select",
    "batch",
    "view",
    "serve-s3",
    "serve",
)


def make_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Run TensorFlow models without TensorFlow, on compiled native code.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in (command.replace("-", "_") for command in commands):
        module = importlib.import_module(f"{__name__}.{name}")
        app.command(cls=getattr(module, "Command", None))(getattr(module, name))
    return app


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"opweave {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0, with 1 for a fault in the model or its inputs, or with 2 for wrong usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    is_settled = arguments and arguments[0] in (*COMMANDS, "--version")
    app = make_app(set(arguments[:1]) & set(COMMANDS) if is_settled else COMMANDS)
    try:
        app(arguments, prog_name="opweave")
    except (OpweaveError, OSError) as error:
        report(f"error: {error}")
        sys.exit(1)
    except MemoryError:
        report("error: There is not enough memory.")
        sys.exit(1)
