"""A loaded model's programs in the disk cache, so that a warm start traces and rewrites nothing.

One entry has a program and its manifest, and another the prepared weights, which programs for other
shapes often share. Both hold only while the weights are those that were loaded.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

import numpy as np

from opweave.core.variable import Variable
from opweave.core.weight import Weight
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.execution import stored, weights
from opweave.execution.lock import Lock
from opweave.execution.options import Options
from opweave.execution.pattern import Arguments, describe
from opweave.execution.program import Program, StaleError
from opweave.formats.container import Container
from opweave.runtime import cache, machine


class ProgramCache:
    """`identity` stands for the model's files. `resources` has its variables among its values.

    `is_intact` tells whether the files that tracing may read are still those that were loaded.
    """

    def __init__(
        self,
        identity: str,
        loaded: Mapping[Any, Any],
        resources: Mapping[Any, Any],
        is_intact: Callable[[], bool],
    ) -> None:
        self._identity, self._is_intact = identity, is_intact
        self._keys = [key for key, value in loaded.items() if isinstance(value, Variable)]
        self._loaded, self._resources = loaded, resources

    def get(self, arguments: Arguments, options: Options, state_lock: Lock) -> Program | None:
        if (entry := _read(self._key(arguments, options))) is None:
            return None
        variables = [self._resources[self._keys[index]] for index in entry["variables"]]
        roles, names = entry["program"]["roles"], entry["names"]
        sources = [variables[index]._weight for index in roles["weights"]]
        types = [variable._weight.type for variable in variables[: len(roles["types"])]]
        if [source.name for source in sources] != names or types != roles["types"]:
            return None
        if (arrays := _mapped_weights(entry, sources)) is None:
            return None

        def prepare(sources: Sequence[Weight]) -> Sequence[Array]:
            if [source.name for source in sources] != names:
                raise StaleError
            return arrays

        return stored.from_document(entry["program"], variables, prepare, state_lock)

    def put(self, arguments: Arguments, options: Options, program: Program) -> None:
        """Store a program, unless it depends on more than the files and the arguments' types."""
        indices = {self._resources[key]: index for index, key in enumerate(self._keys)}
        if not indices.keys() >= {*program.variables} or not self._is_intact():
            return
        # Tracing makes some variables, and learns the types of others.
        loaded = [self._loaded[self._keys[indices[each]]] for each in program.variables]
        if any(a.type != b.type for a, b in zip(loaded, program.variables, strict=True)):
            return
        sources = [loaded[index]._weight for index in program.roles.weights]
        linked = program.link()
        if not linked.guard.value or sources != linked.sources:
            return
        assert isinstance(program.prepare, weights.Preparation)
        manifest = program.prepare.manifest(sources)
        pairs = zip(manifest, linked.weights, strict=True)
        prepared = {entry.key.hex(): array for entry, array in pairs if entry.same_as is None}
        if sum(array.nbytes for array in prepared.values()) > cache.MAX_BYTES // 2:
            return
        entry: dict[str, Any] = {
            "program": stored.to_document(program),
            "variables": [indices[variable] for variable in program.variables],
            "names": [source.name for source in sources],
            "manifest": [
                [*each, a.shape] for each, a in zip(manifest, linked.weights, strict=True)
            ],
            "weights": cache.key_for(cache.source_digest(), *sorted(prepared)),
        }
        with contextlib.suppress(OpweaveError):  # A host step is not plain data.
            _write(self._key(arguments, options), entry)
            if cache.read(entry["weights"]) is None:
                _write(entry["weights"], prepared)

    def _key(self, arguments: Arguments, options: Options) -> str:
        host = cache.source_digest(), machine.host_identity(), np.__version__
        return cache.key_for(*host, self._identity, options, describe(arguments))


def _mapped_weights(entry: dict[str, Any], sources: Sequence[Weight]) -> list[Array] | None:
    if (prepared := _read(entry["weights"])) is None:
        return None
    arrays = []
    for key, packings, same_as, shape in entry["manifest"]:
        if same_as is None:
            array = weights.share(key, prepared[key.hex()])
            weights.drop_sources(sources, packings, array)
        else:
            array = np.ascontiguousarray(sources[same_as].data).reshape(shape)
        arrays.append(array)
    return arrays


def _read(key: str) -> Any:
    content = cache.read(key)
    with contextlib.suppress(OpweaveError):  # A package that it names is gone.
        return content and Container(content, key).root
    return None


def _write(key: str, document: Any) -> None:
    from opweave.formats.container_writer import ContainerWriter  # A warm start writes nothing.

    def fill(file: IO[bytes]) -> None:
        ContainerWriter(file).finish(document)

    cache.write(key, fill)
