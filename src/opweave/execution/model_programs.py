"""Binding a model's cached programs to its variables, and caching those that it compiles."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from opweave.core.variable import Variable
from opweave.core.weight import Weight
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.execution import program_cache, stored, weights
from opweave.execution.lock import Lock
from opweave.execution.options import Options
from opweave.execution.pattern import Arguments
from opweave.execution.program import Program, StaleError
from opweave.runtime import cache


class Origin(Protocol):
    """The files that a model was loaded from. `digest` stands for them."""

    digest: str

    def is_intact(self) -> bool:
        """Tell whether the files that tracing may read are still those that were loaded."""

    def remember(self) -> None:
        """Let the next load find the programs without parsing the files."""


class ModelPrograms:
    """`loaded` and `resources` have the model's variables, as loaded and as they are now."""

    def __init__(
        self, origin: Origin, loaded: Mapping[Any, Any], resources: Mapping[Any, Any]
    ) -> None:
        self._origin, self._loaded, self._resources = origin, loaded, resources
        self._keys = [key for key, value in loaded.items() if isinstance(value, Variable)]

    def get(self, arguments: Arguments, options: Options, state_lock: Lock) -> Program | None:
        key = program_cache.program_key(self._origin.digest, arguments, options)
        if (entry := program_cache.read(key)) is None:
            return None
        variables = [self._resources[self._keys[index]] for index in entry["variables"]]
        roles, names = entry["program"]["roles"], entry["names"]
        sources = [variables[index]._weight for index in roles["weights"]]
        types = [variable._weight.type for variable in variables[: len(roles["types"])]]
        if [source.name for source in sources] != names or types != roles["types"]:
            return None
        if (mapped := program_cache.weights_of(entry)) is None:
            return None
        arrays = []
        for (name, packings), array in zip(entry["manifest"], mapped, strict=True):
            arrays.append(weights.share(name, array))
            weights.drop_sources(sources, packings, arrays[-1])

        def prepare(sources: Sequence[Weight]) -> Sequence[Array]:
            if [source.name for source in sources] != names:
                raise StaleError
            return arrays

        return self._found(stored.from_document(entry["program"], variables, prepare, state_lock))

    def put(self, arguments: Arguments, options: Options, program: Program) -> None:
        """Store a program, unless it depends on more than the files and the arguments' types."""
        indices = {self._resources[key]: index for index, key in enumerate(self._keys)}
        if not indices.keys() >= {*program.variables} or not self._origin.is_intact():
            return
        # Tracing makes some variables, and learns the types of others.
        loaded = [self._loaded[self._keys[indices[each]]] for each in program.variables]
        if any(a.type != b.type for a, b in zip(loaded, program.variables, strict=True)):
            return
        sources, linked = [loaded[n]._weight for n in program.roles.weights], program.link()
        if sources != linked.sources:
            return
        assert isinstance(program.prepare, weights.Preparation)
        manifest = program.prepare.manifest(sources)
        prepared = {key.hex(): x for (key, _), x in zip(manifest, linked.weights, strict=True)}
        if sum(array.nbytes for array in prepared.values()) > cache.MAX_BYTES // 2:
            return
        weights_key = cache.key_for(cache.source_digest(), *sorted(prepared))
        entry = {
            "program": stored.to_document(program),
            "variables": [indices[variable] for variable in program.variables],
            "names": [source.name for source in sources],
            "manifest": manifest,
            "weights": weights_key,
        }
        key = program_cache.program_key(self._origin.digest, arguments, options)
        with contextlib.suppress(OpweaveError):  # A host step is not plain data.
            program_cache.write(key, entry)
            if cache.read(weights_key) is None:
                program_cache.write(weights_key, prepared)
            self._found(program)

    def _found(self, program: Program) -> Program:
        if not (program.roles.state or program.roles.written):
            self._origin.remember()
        return program
