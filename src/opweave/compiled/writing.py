"""`ow.compile`: writing a model's programs, for several instruction sets, into one file."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import opweave
from opweave import dtypes
from opweave.backends.cpu import CrossBackend
from opweave.compiled import packages
from opweave.compiled.targets import CompileTarget, choose
from opweave.compiled.variants import Variant, changing_variables, trace_variants
from opweave.core.device import HOST
from opweave.core.variable import Variable, current_array
from opweave.errors import OpweaveError
from opweave.execution import progress, stored
from opweave.execution.lock import Lock
from opweave.execution.options import Options
from opweave.execution.pattern import describe
from opweave.execution.program import Roles
from opweave.execution.stages import compile_program
from opweave.formats.atomic import replacing
from opweave.formats.container_writer import ContainerWriter
from opweave.models import stored_ports
from opweave.models.instance import Instance
from opweave.models.model import Model
from opweave.models.specs import Port
from opweave.primitives.host import Host
from opweave.runtime import collector


def compile(
    model: Model,
    path: str | os.PathLike[str],
    *,
    target: str | Iterable[str] | None = None,
    system: str | None = None,
    examples: Iterable[Any] = (),
) -> None:
    """Write a model, with its variables as they are now, to a file for `load_compiled`.

    `target` names instruction sets or architectures, such as "avx2" or "arm64", and `system` is
    "linux" or "macos"; the defaults are this machine's. Open axes stay open. Each of the `examples`
    is a call's inputs, whose shapes get code of their own and settle any rank that is unknown.
    """
    if not isinstance(model, Model):
        raise OpweaveError(f"ow.compile takes a model from ow.load, not {model!r:.60}.")
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise OpweaveError(f"A compiled model is written to a path, which {path!r:.60} is not.")
    calls = [examples] if isinstance(examples, Mapping) else list(examples)
    write([Signature.of(model.copy(), calls)], Path(path), target, system)


@dataclasses.dataclass(frozen=True)
class Signature:
    name: str
    instance: Instance
    variants: list[Variant]

    @classmethod
    def of(cls, model: Model, examples: Sequence[Any]) -> "Signature":
        instance = model.instance
        if instance.options.device != HOST:
            raise OpweaveError("Compiled models run on the CPU; load this one without a device.")
        with collector.paused(), progress.shown("tracing"):
            return cls(instance.signature, instance, trace_variants(model, instance, examples))

    @property
    def options(self) -> Options:
        return dataclasses.replace(self.instance.options, backend="native", profile=False)


def targets_for(
    signatures: Sequence[Signature], names: str | Iterable[str] | None, system: str | None
) -> list[CompileTarget]:
    graphs = [variant.tracing.graph for each in signatures for variant in each.variants]
    types = {value.type.dtype for graph in graphs for n in graph.walk() for value in n.outputs}
    is_quantised = any(each.options.quantize == "int8" for each in signatures)
    return choose(names, system, is_quantised or not types.isdisjoint([dtypes.int8, dtypes.uint8]))


def write(
    signatures: Sequence[Signature],
    path: Path,
    target: str | Iterable[str] | None,
    system: str | None,
) -> None:
    """The first signature is the default. All of them share their state."""
    targets = targets_for(signatures, target, system)
    if os.path.isdir(path):
        raise OpweaveError(f"'{path}' is a folder, but a compiled model is a file.")
    state = changing_variables([variant for each in signatures for variant in each.variants])
    with replacing(path) as scratch, scratch.open("wb") as file, collector.paused():
        writer = ContainerWriter(file)
        root = {
            "release": opweave.__version__,
            "default": signatures[0].name,
            "signatures": {s.name: writer.document(_interface(s, state)) for s in signatures},
            "state": writer.document([[each.name, current_array(each)] for each in state]),
            "targets": {each.name: _target(writer, each, signatures, state) for each in targets},
        }
        writer.finish({**root, "packages": packages.needed_by(writer.modules)})


def _target(
    writer: ContainerWriter,
    target: CompileTarget,
    signatures: Sequence[Signature],
    state: list[Variable],
) -> dict[str, Any]:
    indices = {variable: index for index, variable in enumerate(state)}
    programs: dict[str, list[Any]] = {}
    linked = []  # While these live, programs share the work of preparing their weights.
    for signature in signatures:
        for arguments, tracing in signature.variants:
            with progress.shown(f"compiling {signature.name} for {target.name}"):
                backend = CrossBackend(target.machine)
                program = compile_program(tracing, signature.options, Lock(), backend, state)
            variables, roles = program.variables, program.roles
            linked.append(program.prepare([variables[n]._weight for n in roles.weights]))
            kept = list(dict.fromkeys([*roles.state, *roles.written]))
            entry = {
                "program": {**stored.to_document(program), "roles": _roles_of(kept, roles)},
                "variables": [indices[variables[n]] for n in kept],
                "weights": linked[-1],
            }
            variant = describe(arguments), writer.document(entry)
            programs.setdefault(signature.name, []).append(variant)
    return {"platform": target.platform, "features": target.features, "programs": programs}


def _roles_of(kept: list[int], roles: Roles) -> dict[str, Any]:
    """The weights are prepared for good, so the program keeps only its other variables."""
    types, written = [roles.types[n] for n in roles.state], [*map(kept.index, roles.written)]
    return Roles(types, [], [*range(len(types))], written, roles.scatters)._asdict()


def _interface(signature: Signature, state: list[Variable]) -> dict[str, Any]:
    instance, indices = signature.instance, {variable: n for n, variable in enumerate(state)}
    specs, graph = instance.output_specs, signature.variants[0].tracing.graph
    return {
        "name": signature.name,
        "inputs": stored_ports.to_data(instance.inputs),
        "outputs": stored_ports.to_data(
            {n: Port(specs[n], p.parts) for n, p in instance.outputs.items()}
        ),
        "defaults": dict(instance.defaults),
        "features": dict(instance.features),
        "traits": list(instance.traits),
        "host_steps": sorted(
            {node.operation.name for node in graph.walk() if isinstance(node.operation, Host)}
        ),
        "variables": {name: indices[v] for name, v in instance.variables.items() if v in indices},
    }
