"""What execution asks of a back end."""

from collections.abc import Sequence
from typing import Protocol

from opweave.backends.executable import Executable
from opweave.ir.graph import Graph


class Backend(Protocol):
    def optimise(self, graph: Graph, strict: bool, quantize: str | None = None) -> Graph:
        """Apply the back end's own rewrites, before weights are split off."""

    def compile(self, run: Graph, profile: bool, donated: Sequence[int]) -> Executable:
        """The results may take over the memory of the `donated` inputs."""
