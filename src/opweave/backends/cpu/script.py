"""The host code that calls a program's native regions."""

from collections.abc import Set

import numpy as np

from opweave.backends.cpu.assembly import RegionCall
from opweave.backends.cpu.entry import max_threads
from opweave.backends.cpu.kernels.base import Kernel
from opweave.backends.cpu.kernels.chain import Chain
from opweave.backends.cpu.region import Region
from opweave.backends.driver import ScriptWriter
from opweave.backends.profile import KernelTime
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Node, Value
from opweave.primitives.checks import Check, Require
from opweave.primitives.host import Host


class CpuScriptWriter(ScriptWriter):
    """Results may take over the memory of the `spare` inputs."""

    def __init__(self, profile: bool, spare: Set[Value]) -> None:
        super().__init__(profile)
        self._spare = spare
        self.counters: list[tuple[list[KernelTime], Array]] = []

    def step(self, node: Node) -> None:
        assert isinstance(node.operation, RegionCall)
        region = node.operation.region
        name, has_arena = region.name, region.stack_bytes is None
        weights = self.names(region.weights) + (self._counters(region) if self.profile else "")
        self.link_lines += [
            f"{name} = region({name!r}, release_gil={not region.is_short})",
            f"{name}_table = addresses({weights})",
        ]
        self._allocate_results(node, region)
        if has_arena:
            self.line(f"arena = take_arena({self._total(region.arena)})")
        arguments = self.names([*node.inputs, *node.outputs, *region.symbols])
        call = f"{name}({name}_table, {'arena' if has_arena else 0}, {arguments})"
        if region.faults:
            faults = self.constant([*map(describe_fault, region.faults)])
            checks = (fault.operation for fault in region.faults)
            details = self.details(tuple(getattr(check, "details", ()) for check in checks))
            error = f"fault(*{faults}[status - 1], arena, {details}[status - 1])"
            self.line(f"if status := {call}: raise {error}")
        else:
            self.line(call)
        if has_arena:
            self.line("give_back(arena)")

    def keywords(self, host: Host) -> str:
        takes_routines = "routines" in (getattr(host.function, "__kwdefaults__", None) or ())
        return super().keywords(host) + ("routines=routines" if takes_routines else "")

    def _counters(self, region: Region) -> str:
        kernels = [
            KernelTime(
                kernel.kind,
                str(job.root.type),
                job.origins,
                native=True,
                parts=_parts(kernel),
                max_threads=max_threads(kernel),
            )
            for job, kernel in region.kernels.items()
        ]
        self.kernels += kernels
        self.counters.append((kernels, np.zeros((len(kernels), 3), np.int64)))
        return self.constant(self.counters[-1][1])

    def _allocate_results(self, node: Node, region: Region) -> None:
        donors = [number for number, value in enumerate(node.inputs) if value in self._spare]
        for number, value in enumerate(node.outputs):
            array = f"empty({self.literal(value.type.shape)}, {self.constant(value.type.dtype)})"
            if (donor := next((n for n in donors if region.may_overwrite(n, number)), -1)) >= 0:
                donors.remove(donor)
                given = node.inputs[donor]
                operands = self.names([given, *(v for v in node.inputs if v is not given)])
                array = f"{self.name(given)} if is_free({operands}) else {array}"
            self.line(f"{self.name(value)} = {array}")

    def _total(self, slots: list[list[Dim]]) -> str:
        known = sum(sizes[0] for sizes in slots if len(sizes) == 1 and isinstance(sizes[0], int))
        others = [sizes for sizes in slots if len(sizes) > 1 or not isinstance(sizes[0], int)]
        terms = [f"max(0, {', '.join(map(self.literal, sizes))})" for sizes in others]
        return f"sum([{', '.join(terms)}], {known})" if terms else str(known)


def describe_fault(node: Node) -> tuple[type[OpweaveError], str, str | None, list[np.dtype]]:
    """Return a check's error class, message and node, and the types of the details it stores."""
    check = node.operation
    assert isinstance(check, Check | Require)
    kind = check.kind if isinstance(check, Require) else OpweaveError
    return kind, check.message, node.origin, [value.type.dtype for value in node.inputs[1:]]


def _parts(kernel: Kernel) -> tuple[tuple[tuple[str, ...], float], ...]:
    """A stage's work is its anchor's. A chain is timed as a whole, and shared by the cost model."""
    stages = (
        [each.kernel for each in kernel.job.stages] if isinstance(kernel.job, Chain) else [kernel]
    )
    cycles = [dims.estimate(stage.cycles) for stage in stages]
    return tuple(
        ((stage.job.anchor or stage.job).origins, own / sum(cycles))
        for stage, own in zip(stages, cycles, strict=True)
    )
