"""Showing on a terminal that a long compile is under way."""

import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ERASE_LINE = "\r\x1b[K"


@contextmanager
def shown(what: str) -> Iterator[None]:
    """After a second, count the seconds on a line of standard error, which is erased at the end."""
    stream, done = sys.stderr, threading.Event()
    if not (hasattr(stream, "isatty") and not stream.closed and stream.isatty()):
        yield
        return

    def count() -> None:
        for seconds in itertools.count(1):
            if done.wait(1):
                print(_ERASE_LINE * (seconds > 1), end="", file=stream, flush=True)
                return
            print(f"{_ERASE_LINE}opweave: {what}, {seconds} s", end="", file=stream, flush=True)

    counter = threading.Thread(target=count, name="opweave-progress", daemon=True)
    counter.start()
    try:
        yield
    finally:
        done.set()
        counter.join()
