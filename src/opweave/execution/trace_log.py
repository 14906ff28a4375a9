"""Why a function was traced, each time that it was."""

import collections
import inspect
import itertools
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from opweave.core.spec import TensorSpec
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable

_MAX_LINES = 100


def name_arguments(function: Callable[..., Any], paths: Sequence[tuple[Any, ...]]) -> list[str]:
    """Name the leaves at these paths into `(args, kwargs)` as the function's code would."""
    try:
        parameters = [*inspect.signature(function).parameters.values()]
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        parameters = []
    names = {at: p.name for at, p in enumerate(parameters) if p.kind < p.VAR_POSITIONAL}
    return [
        (key if is_keyword else names.get(key, f"args[{key}]")) + "".join(f"[{k!r}]" for k in inner)
        for is_keyword, key, *inner in paths
    ]


class TraceLog:
    def __init__(self) -> None:
        self._lines: collections.deque[str] = collections.deque(maxlen=_MAX_LINES)
        self._numbers = itertools.count(1)
        self._previous: dict[str, str] | None = None

    @contextmanager
    def tracing(self, arguments: Mapping[str, Any]) -> Iterator[None]:
        now = {name: _describe(value) for name, value in arguments.items()}
        line = f"Trace {next(self._numbers)}: {self._reason(now)}."
        try:
            yield
        except Exception as error:
            line += f" It was given up{_place(error)}: {str(error).partition(chr(10))[0]}"
            raise
        else:
            self._previous = now
        finally:
            self._lines.append(line)

    def _reason(self, now: dict[str, str]) -> str:
        if (before := self._previous) is None:
            given = ", ".join(f"{name} as {value}" for name, value in now.items())
            return f"the first call, with {given or 'no arguments'}"
        changes = [
            f"{name} was {before.get(name, 'absent')} and is {now.get(name, 'absent')}"
            for name in {**before, **now}
            if before.get(name) != now.get(name)
        ]
        return "; ".join(changes) or (
            "sizes that were equal differ, or a variable's type, an object or a container changed"
        )

    def __str__(self) -> str:
        return "\n".join(self._lines) or "The function has not been traced."


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        sizes = tuple(size if isinstance(size, int) else None for size in value.type.shape)
        return str(TensorSpec(value.dtype, sizes))
    if isinstance(value, Variable):
        return f"{value!r} at {id(value):#x}"
    return f"the constant {value!r:.60}"


def _place(error: Exception) -> str:
    """Return the innermost line of the user's code that the error came through."""
    indices = [
        f" at line {line} of {frame.f_code.co_filename}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(("opweave.", "contextlib"))
    ]
    return indices[-1] if indices else ""
