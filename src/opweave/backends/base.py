"""What execution asks of a back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from opweave.backends.executable import Executable
from opweave.ir.graph import Graph


@dataclass
class KernelTime:
    """What one kernel or host op cost over the profiled calls."""

    kind: str
    result: str
    nodes: tuple[str, ...]
    native: bool
    calls: int = 0
    seconds: float = 0.0
    flops: float = 0.0


class Backend(Protocol):
    def optimise(self, graph: Graph, strict: bool) -> Graph:
        """Apply the back end's own rewrites, before weights are split off."""

    def compile(self, run: Graph, profile: bool, donated: Sequence[int]) -> Executable:
        """The results may take over the memory of the `donated` inputs."""
