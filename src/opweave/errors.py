"""Every failure that a model, a file or an input can cause."""

from collections.abc import Iterable


class OpweaveError(Exception):
    """A fault in what opweave was given. `node` names the model node at fault, if there is one."""

    def __init__(self, message: str, *, node: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.node = node

    def __str__(self) -> str:
        return f"{self.message}\n  at node '{self.node}'" if self.node else self.message


class UnsupportedError(OpweaveError):
    """The model is valid, but uses something that opweave does not implement."""


class FormatError(OpweaveError):
    """A file is missing, damaged, of another kind, or beyond a stated limit."""


class ShapeError(OpweaveError, ValueError):
    """Shapes do not fit together."""


class OutOfRangeError(ShapeError, IndexError):
    """An axis or a subscript does not fit a shape."""


class DTypeError(OpweaveError, TypeError):
    """An element type is wrong for its use."""


class CancelledError(OpweaveError):
    """The call was stopped from another thread."""

    def __init__(self, message: str = "The call was cancelled.") -> None:
        super().__init__(message)


class NotStaticError(OpweaveError):
    """Tracing needs a fact, such as an axis or a comparison of sizes, that only a run can give."""

    # The size that was needed and the value that it has in ordinary use, if the op can tell.
    usual: tuple[object, int] | None = None


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the names nearest to `name`, or all of them if they are few."""
    names = list(known)
    if 0 < len(names) <= 8:
        return f" The choices are {quoted(names)}."
    import difflib  # Slow to import, and only a failure needs it.

    near = difflib.get_close_matches(name, names, n=4, cutoff=0.5)
    return f" The nearest names are {quoted(near)}." if near else ""


def quoted(names: Iterable[str]) -> str:
    """Join names for a message."""
    return ", ".join(map(repr, names))
