"""A native region, planned: its kernels, its memory, and how it is called.

The arguments are a table of the weights' addresses, the arena, the inputs, the outputs and the
symbols. The result is 0, or -1 if interrupted, or the number of the check that failed, from 1.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from opweave import dtypes
from opweave.backends.cpu.fusion import fuse
from opweave.backends.cpu.kernels import kernel_for
from opweave.backends.cpu.kernels.base import Kernel
from opweave.backends.cpu.kernels.frame import scalar_constant
from opweave.backends.cpu.kernels.update import DETAILS, CheckKernel
from opweave.backends.cpu.memory import assign_slots, may_overwrite
from opweave.backends.cpu.plan import Job, Location, Loop, Step, blocks_of
from opweave.backends.cpu.strips import chain_jobs
from opweave.backends.cpu.target import Target
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Graph, Node, Value
from opweave.ir.text import to_text
from opweave.ir.types import TensorType

# An arena up to this size lies on the stack, which spares the caller from finding one.
_STACK_ARENA = 32 << 10
# A region of fewer cycles than this takes about ten microseconds.
_SHORT_CYCLES = 30_000


class Region:
    def __init__(self, name: str, graph: Graph, target: Target) -> None:
        self.name, self._graph, self._target = name, graph, target
        self.weights = graph.captures
        self.symbols = sorted(graph.free_symbols, key=lambda symbol: symbol.serial)
        locations = {value: Location.new(value.type) for value in (*self.weights, *graph.inputs)}
        results = [Location.new(value.type) for value in graph.outputs]
        self.table = [locations[value].buffer for value in self.weights]
        self.arguments = [locations[value].buffer for value in graph.inputs]
        self.arguments += [location.buffer for location in results]
        self.plan = fuse(graph, locations, results)
        chain_jobs(self.plan, target, self.table + self.arguments)
        self.slots = assign_slots(self.plan, self.table + self.arguments)

        self.kernels: dict[Job, Kernel] = {}
        self.faults: list[Node] = []
        self.is_short = self._survey(self.plan.steps) <= _SHORT_CYCLES
        # The arena holds a check's details, then each slot at the largest of its sizes.
        self.arena: list[list[Dim]] = [[DETAILS.buffer.bytes]]
        self.arena += [slot.sizes for slot in dict.fromkeys(self.slots.values())]
        most = sum(max(dims.bounds(size)[1] for size in sizes) for sizes in self.arena)
        self.stack_bytes = int(most) if most <= _STACK_ARENA and not self.faults else None

    def _survey(self, steps: Sequence[Step]) -> float:
        """Collect the kernels and the checks, and return the most cycles that they may take."""
        cycles: float = 0
        for step in steps:
            if isinstance(step, Node):
                self.faults.append(step)
            elif isinstance(step, Job) and step.root.type.size != 0:
                self.kernels[step] = kernel = kernel_for(step, self.plan, self._target)
                cycles += dims.bounds(kernel.cycles)[1]
                if isinstance(kernel, CheckKernel) and step.anchor is not None:
                    self.faults.append(step.anchor)
            inner = sum(map(self._survey, blocks_of(step)))
            cycles += math.inf if isinstance(step, Loop) else inner
        return cycles

    def may_overwrite(self, input: int, output: int) -> bool:
        """Tell whether the caller may pass one array as both this input and this output."""
        new = self.arguments[len(self._graph.inputs) + output]
        return may_overwrite(self.plan, self.arguments[input], new)

    def fingerprint(self) -> str:
        """Return all that its code depends on, apart from the generators and their settings."""
        sizes = [symbol.dim for symbol in self.symbols] + [n for slot in self.arena for n in slot]
        layout = Value(TensorType(dtypes.uint8, tuple(sizes)))
        inputs = (layout, *self._graph.inputs, *self.weights)
        constants = [c if (c := scalar_constant(v)) is None else c.tobytes() for v in self.weights]
        ranges = [(symbol.bounds, symbol.hint) for symbol in self.symbols]
        return f"{to_text(replace(self._graph, inputs=inputs))}\n{constants}\n{ranges}"
