"""Which nodes of a graph become native code."""

from collections.abc import Callable

from opweave import dtypes
from opweave.backends.cpu.arithmetic import RULES
from opweave.backends.cpu.kernels import GENERATORS
from opweave.backends.cpu.kernels.update import MAX_DETAILS
from opweave.backends.cpu.primitives import Stored
from opweave.backends.partition import into_regions
from opweave.core.primitive import FromDims
from opweave.ir.graph import Graph, Node, Operation
from opweave.passes.in_place import overwritten
from opweave.primitives.checks import Check, Require
from opweave.primitives.control import Control
from opweave.primitives.elementwise import Bitcast, Cast, Elementwise
from opweave.primitives.indexing import Gather
from opweave.primitives.shape import Concat, Iota, View

_FUSED = (View, Gather, Iota, FromDims, Cast, Bitcast, Concat, Stored, Require)


def partition(
    graph: Graph, make_step: Callable[[Graph], Operation], *, host_has_numpy: bool = True
) -> Graph:
    """Replace each region by one node, whose operation `make_step` gives for the region's graph."""
    if host_has_numpy:
        return into_regions(graph, _belongs_in_region, make_step)
    return into_regions(graph, _belongs_in_region, make_step, is_free=lambda node: False)


def _belongs_in_region(node: Node) -> bool:
    # The host checks sizes, since it allocates by them, and overwrites its own arrays.
    return is_native(node) and not isinstance(node.operation, Require) and not overwritten(node)


def is_native(node: Node) -> bool:
    operation = node.operation
    if any(dtypes.kind(value.type.dtype) in "cO" for value in (*node.reads, *node.outputs)):
        return False
    if isinstance(operation, Control):
        has_fixed_sizes = not node.binds and not any(graph.symbols for graph in operation.graphs)
        return has_fixed_sizes and all(is_native(n) for g in operation.graphs for n in g.nodes)
    if isinstance(operation, Check):
        return len(node.inputs) <= MAX_DETAILS
    return (
        isinstance(operation, _FUSED)
        or type(operation) in GENERATORS
        or (isinstance(operation, Elementwise) and operation in RULES)
    )
