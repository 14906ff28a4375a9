"""Finding the program for a call's shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opweave.backends.executable import FastCall
from opweave.core.tensor import Data
from opweave.execution.fast_path import no_fast_path
from opweave.execution.lock import Lock
from opweave.execution.pattern import Key, Pattern, key_of
from opweave.execution.program import Program, StaleError

if TYPE_CHECKING:
    from opweave.execution.interpreter import Interpreter

_MAX_REMEMBERED_SHAPES = 1024


class Selector:
    """Runs a function of tensors on arrays, from any number of threads, and returns its tensors."""

    def __init__(self) -> None:
        # Callers try this first: it repeats the last call's program, or gives None.
        self.fast_call: FastCall = no_fast_path
        self.state_lock = Lock()
        self._by_shapes: dict[Key, Program | Interpreter] = {}

    def __call__(self, *arrays: Data) -> Any:
        program = self._by_shapes.get(key := key_of(arrays))
        if program is None:
            program = self._remembered(key, arrays)
        else:
            self.fast_call = program.fast_call()
        try:
            return program(*arrays)
        except StaleError:
            self._discard(program)
            self._by_shapes = {}
            return self(*arrays)

    def program_for(self, arrays: Sequence[Data]) -> Program | Interpreter:
        return self._by_shapes.get(key := key_of(arrays)) or self._remembered(key, arrays)

    def _remembered(self, key: Key, arrays: Sequence[Data]) -> Program | Interpreter:
        pattern, program = self._choose(key, arrays)
        if len(self._by_shapes) >= _MAX_REMEMBERED_SHAPES:
            self._by_shapes = {}
        if not pattern.constants:
            self._by_shapes[key] = program
        return program

    def _choose(self, key: Key, arrays: Sequence[Data]) -> tuple[Pattern, Program | Interpreter]:
        raise NotImplementedError

    def _discard(self, program: Program | Interpreter) -> None:
        """Make sure that `_choose` never gives this stale program again."""
        raise NotImplementedError
