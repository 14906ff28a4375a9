"""Writing a library's objects, weights and C source, and building it."""

import re
import shutil
import string
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

import opweave
from opweave import config, dtypes
from opweave.backends.cpu import CrossBackend
from opweave.backends.cpu.assembly import Assembly
from opweave.backends.cpu.target import target_of
from opweave.compiled.library import host_ops, linking
from opweave.compiled.library.program import HOST_STEPS, ProgramWriter, dlpack_type, text_literal
from opweave.compiled.targets import CompileTarget
from opweave.compiled.variants import Variant, changing_variables
from opweave.compiled.writing import Signature, targets_for
from opweave.core.variable import current_array
from opweave.dtypes import Array
from opweave.errors import OpweaveError, UnsupportedError
from opweave.execution import progress
from opweave.execution.stages import Stages, lower
from opweave.execution.weights import Preparation, content_name
from opweave.formats.atomic import replacing
from opweave.models.specs import Port, TensorSpec
from opweave.runtime import collector, machine, support
from opweave.runtime.code import object_for
from opweave.runtime.memory import ALIGNMENT


def write_library(
    signature: Signature,
    folder: Path,
    name: str,
    target: str | Iterable[str] | None,
    system: str | None,
    can_cut: host_ops.CanCut = lambda feeds, fetches: True,
) -> None:
    """Put `name`.h and the library into a folder, whose other files stay."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name == "ow":
        raise OpweaveError(f"The name {name!r} cannot start the names of a C library.")
    targets = targets_for([signature], target, system)
    if len({each.platform for each in targets}) > 1:
        raise OpweaveError("A library has one architecture. Compile one for each.")
    toolchain = linking.find_toolchain(targets[0])
    with tempfile.TemporaryDirectory() as scratch, collector.paused():
        work = Path(scratch)
        with (work / "weights.bin").open("wb") as weights:
            files = _Library(signature, name, work, weights, can_cut).write(targets)
        with progress.shown("linking"):
            library = linking.link(toolchain, work, files, name, targets[0])
        for made in library, work / f"{name}.h":
            with replacing(folder / made.name) as new:
                shutil.move(made, new)


class _Library:
    def __init__(
        self,
        signature: Signature,
        name: str,
        folder: Path,
        weights: IO[bytes],
        can_cut: host_ops.CanCut,
    ) -> None:
        self._can_cut = can_cut
        self._signature, self._name, self._folder, self._weights = signature, name, folder, weights
        self._state = {v: n for n, v in enumerate(changing_variables(signature.variants))}
        self._offsets: dict[bytes, int] = {}
        self._source: list[str] = []
        self._files = ["library.c"]
        self._buffer_count = 0

    def write(self, targets: Sequence[CompileTarget]) -> list[str]:
        """Write all that the linker takes, and return the files' names."""
        rows = [self._target(f"ow_t{number}", target) for number, target in enumerate(targets)]
        triple = targets[0].machine.triple
        self._add_object("support", support.core_source(triple), machine.Machine(triple, "", ""))
        instance, first = self._signature.instance, self._signature.variants[0]
        inputs = _parts(instance.inputs, {})
        outputs = _parts(instance.outputs, instance.output_specs)
        ports = [
            f"{{{text_literal(name)}, {text_literal(str(spec))}, {dlpack_type(given.dtype)}}}"
            for (name, spec), given in zip(inputs, first.arguments, strict=True)
        ]
        arrays = map(current_array, self._state)
        self._table("Target targets", rows)
        self._table("Port input_ports", ports)
        self._table("char *const output_names", [text_literal(name) for name, _ in outputs])
        self._table("Span initial_state", [f"{{{self._store(x)}, {x.nbytes}}}" for x in arrays])
        described = [
            f" * {role} {index}: {text_literal(name)}, {spec}{_quantisation(spec)}"
            for role, parts in (("Input", inputs), ("Output", outputs))
            for index, (name, spec) in enumerate(parts)
        ]
        fields = {
            "name": self._name,
            "NAME": self._name.upper(),
            "release": opweave.__version__,
            "interface": "\n".join(described),
            "input_count": len(inputs),
            "output_count": len(outputs),
            "state_count": len(self._state),
            "value_count": self._buffer_count,
            "max_rank": config.MAX_RANK,
            "target_names": text_literal(", ".join(target.name for target in targets)),
            "programs": "\n\n".join(self._source),
        }
        for template, file in ("header.h.in", f"{self._name}.h"), ("library.c.in", "library.c"):
            text = string.Template(Path(__file__).with_name(template).read_text(encoding="utf-8"))
            (self._folder / file).write_text(text.substitute(fields), encoding="utf-8")
        return self._files

    def _target(self, prefix: str, target: CompileTarget) -> str:
        names = [f"{prefix}_{number}" for number in range(len(self._signature.variants))]
        for name, variant in zip(names, self._signature.variants, strict=True):
            with progress.shown(f"compiling for {target.name}"):
                self._program(name, variant, target)
        self._table(f"Program *const {prefix}_programs", names)
        self._source.append(f"static int {prefix}_runs(void) {{ return {_feature_test(target)}; }}")
        return f"{{{text_literal(target.name)}, {prefix}_runs, {prefix}_programs}}"

    def _program(self, name: str, variant: Variant, target: CompileTarget) -> None:
        signature, tracing = self._signature, variant.tracing
        backend, state = CrossBackend(target.machine), [*self._state]
        lowered = lower(tracing, signature.options, backend, state, Stages(), may_defer=False)
        prepare, run, roles, variables = lowered
        assembly = Assembly(run, target_of(target.machine), False, library_prefix=f"{name}_")
        graph = assembly.graph
        if on_host := [node for node in graph.walk() if not isinstance(node.operation, HOST_STEPS)]:
            raise host_ops.refusal(signature.instance, variant.arguments, on_host, self._can_cut)
        _check_fits_c(variant, [variables[index].type for index in roles.written])
        weights = Preparation(prepare)([variables[index]._weight for index in roles.weights])
        offsets = dict(zip(run.captures, map(self._store, weights), strict=True))
        # A dict's leaves are in the order of its keys, and the library's in that of the ports.
        count = tracing.nesting.num_leaves
        order = _leaves(tracing.nesting.unflatten(range(count)), [*signature.instance.outputs])
        outputs = (*(graph.outputs[index] for index in order), *graph.outputs[count:])
        slots = ([self._state[variables[n]] for n in each] for each in (roles.state, roles.written))
        graph = type(graph)(graph.inputs, graph.nodes, outputs, graph.symbols)
        writer = ProgramWriter(graph, offsets, *slots)
        self._source.append(writer.function(name))
        self._buffer_count = max(self._buffer_count, writer.buffer_count)
        self._add_object(name, assembly.text(), target.machine)

    def _add_object(self, name: str, text: str, for_machine: machine.Machine) -> None:
        """Nothing but the header's functions may be seen outside, or two libraries would clash."""
        text = re.sub(
            r"^(define |@\S+ = )(?!internal|private|external)", r"\1hidden ", text, flags=re.M
        )
        (self._folder / f"{name}.o").write_bytes(object_for(text, for_machine))
        self._files.append(f"{name}.o")

    def _store(self, array: Array) -> int:
        if (key := content_name(array)) not in self._offsets:
            self._weights.write(bytes(-self._weights.tell() % ALIGNMENT))
            self._offsets[key] = self._weights.tell()
            self._weights.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return self._offsets[key]

    def _table(self, declaration: str, rows: Sequence[str]) -> None:
        qualifier = "" if declaration.startswith("Program") else "const "
        end = "NULL" if "*" in declaration else "{0}"
        self._source.append(f"static {qualifier}{declaration}[] = {{{', '.join([*rows, end])}}};")


def _check_fits_c(variant: Variant, state_types: Sequence[object]) -> None:
    graph = variant.tracing.graph
    if any(isinstance(argument, np.ndarray) for argument in variant.arguments):
        raise UnsupportedError("A library cannot hold a model whose ranks or axes depend on data.")
    if any(dtypes.kind(value.type.dtype) in "cO" for value in (*graph.inputs, *graph.outputs)):
        raise UnsupportedError(
            "A library takes and gives real numbers, not strings or complex ones."
        )
    if [value.type for value in graph.outputs[variant.tracing.nesting.num_leaves :]] != state_types:
        raise UnsupportedError("A library cannot hold a variable that changes its shape.")


def _parts(
    ports: Mapping[str, Port], specs: Mapping[str, TensorSpec]
) -> list[tuple[str, TensorSpec]]:
    return [
        (part_name, specs.get(part_name, part))
        for name, port in ports.items()
        for part_name, part in zip(port.part_names(name), port.parts, strict=True)
    ]


def _leaves(nest: object, keys: Sequence[str] = ()) -> list[int]:
    if isinstance(nest, int):
        return [nest]
    parts = [nest[key] for key in keys] if isinstance(nest, dict) else nest
    assert isinstance(parts, list | tuple)
    return [leaf for part in parts for leaf in _leaves(part)]


def _quantisation(spec: TensorSpec) -> str:
    return "" if spec.scale is None else f", meaning {spec.scale!r} * (x - {spec.zero_point})"


def _feature_test(target: CompileTarget) -> str:
    """Return a C expression that is true on the processors that have a target's features."""
    tests = ["1"]
    for name in target.features:
        if target.architecture == "x86_64":
            registers, bit = machine.x86_feature(name)
            tests += [f"saves_registers({registers})"] * bool(registers) + [f"has_bit{bit}"]
        elif target.system == "macos":
            tests.append(f'has_option("hw.optional.{machine.ARM_FEATURES[name][2]}")')
        else:
            tests.append("getauxval({}) >> {} & 1".format(*machine.ARM_FEATURES[name]))
    return " && ".join(dict.fromkeys(tests))
