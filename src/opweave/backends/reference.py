"""The NumPy back end: every node runs its primitive's reference."""

from collections.abc import Sequence

from opweave.backends.driver import ScriptWriter
from opweave.backends.executable import Executable
from opweave.ir.graph import Graph
from opweave.passes.rewrite import expand_composites


def optimise(graph: Graph, strict: bool, quantize: str | None = None) -> Graph:
    """No rule applies, so that this back end can judge the others' rewrites."""
    return expand_composites(graph)


def compile(run: Graph, profile: bool, donated: Sequence[int]) -> Executable:
    writer = ScriptWriter(profile)
    return Executable(writer.script(run, run.captures), kernels=writer.kernels)
