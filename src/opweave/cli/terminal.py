"""Printing. Names come from untrusted files, so they reach the terminal as plain text only."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

# Output to a pipe or a file has no width to fit, so a row stays on one line.
_UNLIMITED_WIDTH = 10_000


def printable(text: str) -> str:
    """Spell out control characters, with which a name could drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n")


def report(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, numeric: Sequence[str] = ()
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(header, justify="right" if header in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    if sys.stdout.isatty():
        Console().print(table)
        return
    console = Console(width=_UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")
