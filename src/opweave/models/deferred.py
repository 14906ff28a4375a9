"""A warm start: calling a model's cached programs without parsing its files.

The instance becomes an ordinary one, by a full load, when anything but such a call needs that.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from opweave.core.device import Device
from opweave.core.tensor import Data
from opweave.execution import program_cache, stored
from opweave.execution.lock import Lock
from opweave.execution.options import Options
from opweave.execution.pattern import Arguments, Key, Pattern
from opweave.execution.program import Program, StaleError
from opweave.execution.shape_policy import ShapePolicy, Variant
from opweave.models.snapshot import Snapshot
from opweave.models.stored_ports import StoredPorts, to_data
from opweave.runtime import cache

if TYPE_CHECKING:
    from opweave.models.instance import Instance


def key_of(snapshot: Snapshot, choices: object) -> str:
    """Another environment may lack an extra, which only a full load would tell."""
    return cache.key_for(cache.source_digest(), sys.prefix, snapshot.path, snapshot.digest, choices)


def describe(instance: Instance, signatures: Sequence[str], identity: str) -> dict[str, Any]:
    """Return all that a model shows without being traced, and where its programs are."""
    return {
        "identity": identity,
        "signature": instance.signature,
        "signatures": list(signatures),
        "inputs": to_data(instance.inputs),
        "outputs": to_data(instance.outputs),
        "defaults": dict(instance.defaults),
    }


class DeferredInstance(StoredPorts):
    """`load` gives the ordinary instance, from the files as they were when this one was made."""

    def __init__(
        self, description: dict[str, Any], options: Options, load: Callable[[], Instance]
    ) -> None:
        self.options, self.signature = options, description["signature"]
        super().__init__(description)
        self.dispatch = _CachedPrograms(description["identity"], options, load)

    @property
    def output_specs(self) -> Any:
        specs = {name: port.spec for name, port in self.outputs.items()}
        is_declared = all(s.dtype is not None and s.shape is not None for s in specs.values())
        return specs if is_declared else self._become_ordinary().output_specs

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._become_ordinary(), name)

    def __reduce__(self) -> Any:
        return self._become_ordinary().__reduce__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._become_ordinary(), memo)

    def _become_ordinary(self) -> Any:
        if isinstance(programs := self.dispatch, _CachedPrograms):
            instance = programs.loaded()
            with programs.state_lock:
                if type(self) is DeferredInstance:
                    # Its dispatcher comes last, so a thread that sees that one sees all the rest.
                    vars(self).update(vars(instance), dispatch=programs)
                    self.__class__ = type(instance)  # type: ignore[assignment]
                    self.dispatch = instance.dispatch  # type: ignore[assignment]
        return self


class _Miss(Exception):
    """The cache has no program for a call."""


class _CachedPrograms(ShapePolicy):
    """It has only programs without state, whose weights nobody can assign before the full load."""

    def __init__(self, identity: str, options: Options, load: Callable[[], Instance]) -> None:
        super().__init__(options)
        self._identity, self._load = identity, load
        self._instance: Instance | None = None
        self._made: list[Program] = []

    def loaded(self) -> Instance:
        with self._compile_lock:
            if self._instance is None:
                self._instance = instance = self._load()
                instance.dispatch.continue_from(self)
                for program in self._made:
                    program.unlink()
                self._made, self._variants, self._by_shapes = [], [], {}
            return self._instance

    def _choose(self, key: Key, arrays: Sequence[Data]) -> Any:
        if self._instance is None:
            try:
                return super()._choose(key, arrays)
            except _Miss:
                pass
        return self.loaded().dispatch._choose(key, arrays)

    def _discard(self, program: Any) -> None:
        self.loaded().dispatch._discard(program)

    def _variant(self, arguments: Arguments, device: Device) -> Variant:
        key = program_cache.program_key(self._identity, arguments, self.options)
        if (
            self._instance
            or device != self.options.device
            or not (entry := program_cache.read(key))
        ):
            raise _Miss
        document = entry["program"]
        roles = document["roles"]
        if (
            roles["state"]
            or roles["written"]
            or (weights := program_cache.weights_of(entry)) is None
        ):
            raise _Miss

        def prepare(sources: object) -> Any:
            if self._instance is not None:
                raise StaleError
            return weights

        roles["weights"] = []
        self._made.append(program := stored.from_document(document, [], prepare, Lock()))
        program.link()
        return Variant(Pattern(arguments), device, program)
