"""A program as a document of a container. The cache and compiled models hold the same one."""

from collections.abc import Iterable, Sequence
from typing import Any

from opweave.backends.executable import Executable, NativeCode, Script
from opweave.core.variable import Variable
from opweave.execution.lock import Lock
from opweave.execution.program import Prepare, Program, Roles
from opweave.runtime.loader import Image


def to_document(program: Program) -> dict[str, Any]:
    """Return all of a program but its variables and its prepared weights."""
    count, native = program.nesting.num_leaves, program.executable.native
    return {
        "script": program.executable.script._asdict(),
        "image": native and native.image._asdict(),
        "support": native and native.support._asdict(),
        "fast_call": native and native.fast_call,
        "results": [count, program.nesting.unflatten(range(count))],
        "roles": program.roles._asdict(),
    }


def from_document(
    document: dict[str, Any], variables: Sequence[Variable], prepare: Prepare, state_lock: Lock
) -> Program:
    native = None
    if document["image"]:
        images = Image(**document["image"]), Image(**document["support"])
        native = NativeCode(*images, document["fast_call"])
    executable = Executable(Script(**document["script"]), native)
    nesting, roles = _Template(*document["results"]), Roles(**document["roles"])
    return Program(executable, nesting, roles, variables, prepare, state_lock)


class _Template:
    """Results nest as in `template`, where each leaf is a result's index."""

    def __init__(self, num_leaves: int, template: Any) -> None:
        self.num_leaves, self._template = num_leaves, template

    def unflatten(self, leaves: Iterable[Any], /) -> Any:
        return _fill(self._template, [*leaves])


def _fill(template: Any, leaves: list[Any]) -> Any:
    kind = type(template)
    if kind is dict:
        return {k: leaves[t] if type(t) is int else _fill(t, leaves) for k, t in template.items()}
    if kind is int:
        return leaves[template]
    parts = [_fill(part, leaves) for part in template]
    return kind(*parts) if hasattr(kind, "_fields") else kind(parts)
