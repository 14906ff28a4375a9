"""`ow.load_compiled`. It imports no compiler and traces nothing."""

from __future__ import annotations

import mmap
import os
import stat
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from opweave import dtypes
from opweave.core.tensor import Data, Tensor
from opweave.core.variable import Variable, copy_on, restore, state_variable
from opweave.errors import FormatError, OpweaveError, ShapeError, UnsupportedError, suggest
from opweave.execution import stored
from opweave.execution.pattern import Key, Pattern, from_description
from opweave.execution.program import Program
from opweave.execution.selector import Selector
from opweave.formats.container import Container
from opweave.models.model import Model
from opweave.models.stored_ports import StoredPorts
from opweave.runtime import machine


def load_compiled(
    path: str | os.PathLike[str], *, signature: str | None = None, verify: bool = False
) -> Model:
    """Load what `compile` wrote. The file is machine code, so load only one that you trust.

    Every load checks all but the large weights, and `verify` checks those too. The file is mapped,
    so processes share its weights: replace it by renaming, never by writing into it.
    """
    file = CompiledFile(path)
    if verify:
        file.container.verify()
    return file.model(signature, file.new_state())


class CompiledFile:
    """A compiled model, with the code for this processor chosen."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = name = _name_of(path)
        self.container = Container(_mapped(name), name)
        self._root = root = self.container.root
        self.signatures: list[str] = list(root["signatures"])
        self.target: str = _best_target(root, name)
        if missing := [p for m, p in root["packages"].items() if not _is_installed(m)]:
            raise UnsupportedError(
                f"'{name}' has ops that run on the host. Install what they need: "
                f"pip install {' '.join(missing)}"
            )
        state = self.container.document(root["state"])
        self.loaded = [state_variable(Tensor(array), name) for name, array in state]

    def new_state(self) -> list[Variable]:
        return [copy_on(variable, variable.device) for variable in self.loaded]

    def model(self, signature: str | None, state: list[Variable]) -> Model:
        """Return a signature. Those that are given the same `state` share it."""
        name = self._root["default"] if signature is None else signature
        if name not in self.signatures:
            hint = suggest(str(name), self.signatures)
            raise OpweaveError(f"'{self.name}' has no signature {name!r}.{hint}")
        interface = self.container.document(self._root["signatures"][name])
        variants = self._root["targets"][self.target]["programs"][name]
        instance: Any = CompiledInstance(self, interface, variants, state)
        return Model(instance, self.signatures)


class CompiledInstance(Selector, StoredPorts):
    """What a `Model` needs of an instance, for programs that are all there already."""

    def __init__(
        self,
        file: CompiledFile,
        interface: Mapping[str, Any],
        variants: Sequence[Any],
        state: list[Variable],
    ) -> None:
        Selector.__init__(self)
        StoredPorts.__init__(self, interface)
        self.file, self._variants, self._state = file, variants, state
        self.features = interface["features"]
        self.traits = tuple(interface["traits"])
        self.host_steps: list[str] = interface["host_steps"]
        self.variables = {name: state[index] for name, index in interface["variables"].items()}
        self._patterns = [Pattern(from_description(types)) for types, _ in variants]
        self._programs: dict[int, Program] = {}

    @property
    def dispatch(self) -> Selector:
        return self

    @property
    def output_specs(self) -> dict[str, Any]:
        return {name: port.spec for name, port in self.outputs.items()}

    def warm_up(self) -> None:
        for index in range(len(self._variants)):
            self._program(index).link()

    def reset(self) -> None:
        with self.state_lock:
            for variable, original in zip(self._state, self.file.loaded, strict=True):
                restore(variable, original)

    def copy(self) -> CompiledInstance:
        with self.state_lock:
            state = [copy_on(variable, variable.device) for variable in self._state]
        return CompiledInstance(self.file, self._interface, self._variants, state)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UnsupportedError(
            "A compiled model can only be called, and not inside a traced function. To train, "
            "save, profile or transform it, use ow.load on the file that it was compiled from."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        parts = os.path.abspath(self.file.name), self.file.container.checksum
        return _unpickle, (*parts, self._interface["name"], self._state)

    def _choose(self, key: Key, arrays: Sequence[Data]) -> tuple[Pattern, Program]:
        for index, pattern in enumerate(self._patterns):
            if pattern.accepts(key, arrays):
                return pattern, self._program(index)
        from opweave.models.arguments import check_shapes

        check_shapes(self.inputs, arrays)
        given = ", ".join(f"{dtypes.name(array.dtype)}{list(array.shape)}" for array in arrays)
        raise ShapeError(
            f"'{self.file.name}' has no code for inputs of {given}, since the model cannot be "
            "traced with such axes open. Compile it again with an example of these shapes."
        )

    def _discard(self, program: Any) -> None:
        raise ShapeError("The state of this compiled model has changed its shape.")

    def _program(self, index: int) -> Program:
        if index not in self._programs:
            entry = self.file.container.document(self._variants[index][1])
            weights, variables = entry["weights"], [self._state[n] for n in entry["variables"]]
            self._programs[index] = stored.from_document(
                entry["program"], variables, lambda _: weights, self.state_lock
            )
        return self._programs[index]


def _unpickle(path: str, checksum: int, signature: str, state: list[Variable]) -> Any:
    file = CompiledFile(path)
    if file.container.checksum != checksum:
        raise OpweaveError(f"'{path}' has changed since this model was pickled.")
    return file.model(signature, state).instance


def _is_installed(module: str) -> bool:
    from importlib.util import find_spec  # A numeric model never comes here.

    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # The package around it is missing.
        return False


def _name_of(path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in (name := os.fspath(path)):
        raise OpweaveError(f"A compiled model is loaded from a path, which {path!r:.60} is not.")
    return str(name)


def _mapped(name: str) -> Any:
    try:
        status = os.stat(name)
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for a writer.
            raise FormatError(f"'{name}' is not a file; make one with `opweave compile`.")
        with open(name, "rb", buffering=0) as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b""
    except OSError as error:
        raise FormatError(f"Cannot read '{name}': {error.strerror}.") from None


def _best_target(root: Mapping[str, Any], name: str) -> str:
    """The file lists its targets with the fastest first."""
    platform, features = machine.host_platform(), machine.host_features()
    for target, entry in root["targets"].items():
        if entry["platform"] == platform and features.issuperset(entry["features"]):
            return str(target)
    held = ", ".join(
        f"{target} on {entry['platform']}" for target, entry in root["targets"].items()
    )
    raise UnsupportedError(
        f"'{name}' has no code for this processor, on {platform}. It has {held}. "
        "Compile it again with another --target or --system."
    )
