"""A program's native code: all its regions in one module, which the cache may already hold."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

from opweave.backends.cpu.builder import Module
from opweave.backends.cpu.entry import write_entry
from opweave.backends.cpu.partition import partition
from opweave.backends.cpu.region import Region
from opweave.backends.cpu.target import Target
from opweave.backends.driver import Step
from opweave.backends.executable import NativeCode
from opweave.ir.dims import Symbol
from opweave.ir.graph import Graph, Node
from opweave.runtime import cache
from opweave.runtime.code import image_for, support_image
from opweave.runtime.gate import MAX_FAST_ARRAYS
from opweave.runtime.machine import Machine


@dataclass(frozen=True, eq=False)
class RegionCall(Step):
    region: Region

    @functools.cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset(self.region.symbols)


class Assembly:
    """`graph` is the program with a call in place of each native region.

    With a `library_prefix` for the regions' names, its host is C and can make no views.
    """

    def __init__(self, run: Graph, target: Target, profile: bool, library_prefix: str = "") -> None:
        self._run, self._target, self._profile = run, target, profile
        names = (f"{library_prefix}region{number}" for number in itertools.count())
        self.graph = partition(
            run,
            lambda each: RegionCall(Region(next(names), each, target)),
            host_has_numpy=not library_prefix,
        )
        calls = (node.operation for node in self.graph.walk())
        self.regions = [call.region for call in calls if isinstance(call, RegionCall)]

    def text(self) -> str:
        module = Module()
        for region in self.regions:
            write_entry(module, region, self._profile)
        return module.text()

    def native_code(self, machine: Machine, allow_fast_call: bool) -> NativeCode | None:
        if not self.regions:
            return None
        # Writing the text would double a warm start, so the cache key does without it.
        settings = cache.source_digest(), self._target, self._profile
        regions = (f"{region.name}\n{region.fingerprint()}" for region in self.regions)
        image = image_for("\n".join([repr(settings), *regions]), machine, self.text)
        fast_call = self._fast_call() if allow_fast_call else None
        return NativeCode(image, support_image(machine.triple), fast_call)

    def _fast_call(self) -> Any:
        """Fast path for programs under 10 µs, where call overhead dominates."""
        run = self._run
        match self.graph.nodes:
            case [Node(operation=RegionCall(region)) as node] if not run.symbols:
                interface = node.inputs, node.outputs, region.weights
                is_whole = interface == (run.inputs, run.outputs, run.captures)
                is_small = region.stack_bytes and len(region.arguments) <= MAX_FAST_ARRAYS
                if is_whole and region.is_short and is_small:
                    ends = run.inputs, run.outputs
                    return region.name, *([tuple(value.type) for value in end] for end in ends)
        return None
