"""A program for a device: the host code that calls its regions."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import jax
import numpy as np

from opweave import dtypes
from opweave.backends.driver import ScriptWriter, Step
from opweave.backends.executable import Executable, Runner
from opweave.backends.partition import into_regions, standing_for
from opweave.backends.pjrt.buffers import resident, session, upload
from opweave.backends.pjrt.lowering import can_lower
from opweave.backends.pjrt.regions import Loop, Region
from opweave.backends.profile import KernelTime
from opweave.core.device import Device
from opweave.core.primitive import FromDims
from opweave.core.tensor import Data, DeviceTensor
from opweave.dtypes import Array
from opweave.ir.dims import Symbol
from opweave.ir.graph import Graph, Node, Value
from opweave.primitives.checks import Require
from opweave.primitives.control import While
from opweave.primitives.host import Host
from opweave.primitives.shape import View


@dataclass(frozen=True, eq=False)
class _RegionCall(Step):
    region: Region

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset(self.region.symbols)


@dataclass(frozen=True, eq=False)
class _LoopCall(_RegionCall):
    # A loop keeps its position after the checks before it, since one of them may be what ends it.
    has_effect: ClassVar[bool] = True


class DeviceExecutable(Executable):
    def __init__(self, run: Graph, device: Device, profile: bool) -> None:
        self._device = device
        graph = into_regions(
            self._with_loops(run), _belongs_in_region, self._step, _is_free_on_host
        )
        writer = _DeviceWriter(profile, device)
        super().__init__(writer.script(graph, run.captures), kernels=writer.kernels)

    def link(self, weights: Sequence[Array]) -> Runner:
        device = self._device
        with session():
            run = super().link(weights)

        def runner(*inputs: Data) -> tuple[Any, ...]:
            with session():
                results = run(*[x.buffer if isinstance(x, DeviceTensor) else x for x in inputs])
                # Waiting here keeps a failure of the device from reaching a variable.
                return tuple([_finished(result, device) for result in results])

        return runner

    def _step(self, graph: Graph) -> Step:
        return _RegionCall(Region(graph, self._device))

    def _with_loops(self, graph: Graph) -> Graph:
        """Make a step of each outermost loop that XLA can run."""
        nodes = []
        for node in graph.nodes:
            if isinstance(node.operation, While) and can_lower(node):
                inputs = tuple(
                    value for value in dict.fromkeys(node.reads) if not value.is_weight_only
                )
                call = _LoopCall(Loop(Graph(inputs, (node,), node.outputs), self._device))
                node = standing_for(call, inputs, node.outputs, node.origins)
            elif node.operation.graphs:
                operation = node.operation.map_graphs(self._with_loops)
                node = standing_for(operation, node.inputs, node.outputs, node.origins)
            nodes.append(node)
        return replace(graph, nodes=tuple(nodes))


class _DeviceWriter(ScriptWriter):
    """A value is a buffer if a region made it or the caller gave one, and else an array."""

    def __init__(self, profile: bool, device: Device) -> None:
        super().__init__(profile)
        self._device = device

    def step(self, node: Node) -> None:
        assert isinstance(node.operation, _RegionCall)
        region = node.operation.region
        weights = f"weights{len(self.link_lines)}"
        device = f"{self.constant(resident)}(w, {self.constant(self._device)})"
        self.link_lines += [
            f"{weights}_held = [{device} for w in [{self.names(region.weights)}]]",
            f"{weights} = [w.buffer for w in {weights}_held]",
        ]
        function = _timed(region, self.kernels) if self.profile else region
        arguments = f"({self.names(region.symbols)}), [{self.names(node.inputs)}], {weights}"
        self.line(f"[{self.names(node.outputs)}] = {self.constant(function)}({arguments})")

    def on_host(self, values: Iterable[Value]) -> str:
        return "".join(f"asarray({self.name(value)}), " for value in values)

    def copied(self, value: Value) -> str:
        # A buffer never changes, and any other number is copied when it is uploaded.
        return super().copied(value) if value.type.dtype == dtypes.string else self.name(value)


def _belongs_in_region(node: Node) -> bool:
    # The host checks sizes, since no code can be compiled for sizes that do not fit.
    return can_lower(node) and not isinstance(node.operation, Require)


def _is_free_on_host(node: Node) -> bool:
    """A view is, unless it would bring its operand back from the device."""
    while isinstance(node.operation, View) and (source := node.inputs[0].producer):
        node = source
    return isinstance(node.operation, Host | FromDims)


def _finished(result: Any, device: Device) -> Data:
    if not isinstance(result, jax.Array):
        if np.asarray(result).dtype == dtypes.string:
            return result
        result = upload(result, device)
    return DeviceTensor(result.block_until_ready(), device)


def _timed(region: Region, kernels: list[KernelTime]) -> Any:
    """XLA fuses as it likes, so a region is the smallest thing that has a time."""
    origins = dict.fromkeys(name for node in region.graph.walk() for name in node.origins)
    result = ", ".join(str(value.type) for value in region.graph.outputs)
    entry = KernelTime(f"XLA {type(region).__name__.lower()}", result, tuple(origins), native=True)
    kernels.append(entry)

    compiled = set()

    def call(sizes: tuple[int, ...], *arguments: Any) -> Any:
        if sizes not in compiled:  # A region changes nothing, so it may run once to be compiled.
            jax.block_until_ready(region(sizes, *arguments))
            compiled.add(sizes)
        start = time.perf_counter()
        results = jax.block_until_ready(region(sizes, *arguments))
        entry.seconds += time.perf_counter() - start
        entry.calls += 1
        return results

    return call
