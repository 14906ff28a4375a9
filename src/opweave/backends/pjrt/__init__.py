"""The PJRT back end: graphs traced through `jax.lax`, and compiled by XLA for a device."""

from collections.abc import Sequence
from dataclasses import dataclass

from opweave.backends.executable import Executable
from opweave.backends.pjrt.buffers import default_device, devices, download, transfer
from opweave.backends.pjrt.eager import evaluate
from opweave.backends.pjrt.executable import DeviceExecutable
from opweave.backends.pjrt.export import stablehlo_text
from opweave.core.device import Device
from opweave.ir.graph import Graph
from opweave.passes.rewrite import expand_composites
from opweave.passes.simplify import simplify

__all__ = [
    "DeviceBackend",
    "default_device",
    "devices",
    "download",
    "evaluate",
    "stablehlo_text",
    "transfer",
]


@dataclass(frozen=True)
class DeviceBackend:
    device: Device

    def optimise(self, graph: Graph, strict: bool, quantize: str | None = None) -> Graph:
        return expand_composites(simplify(graph, strict))

    def compile(self, run: Graph, profile: bool, donated: Sequence[int]) -> Executable:
        return DeviceExecutable(run, self.device, profile)
