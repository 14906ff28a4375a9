"""Proving that each row of a model's results depends on that row of its inputs alone.

Only then may requests be joined into a batch. Each value's shape claims that it is shared or laid
out in rows (`core/rows.py`), so it is enough that each node keeps the claim true.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from opweave.core.primitive import Primitive
from opweave.core.rows import Rows
from opweave.execution.tracing import Tracing
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr
from opweave.ir.graph import Graph
from opweave.models.specs import TensorSpec
from opweave.primitives.host import HostEffect


class Traits(NamedTuple):
    """Unless it `may_be_stateful`, a call writes no variable and draws no random number."""

    may_be_stateful: bool
    why_not_batched: str | None


def find_traits(inputs: Iterable[TensorSpec], trace: Callable[[Dim], Tracing | None]) -> Traits:
    """`trace` gives the graph for all declared sizes, with one size for each unknown first axis."""
    count = dims.fresh(least=1)
    if (tracing := trace(count)) is None:
        return Traits(True, "it cannot be traced for every size of its inputs")
    nodes = tracing.graph.walk()
    if tracing.written or any(isinstance(node.operation, HostEffect) for node in nodes):
        return Traits(True, "it writes variables or draws random numbers")
    if {spec.kind == "dense" and spec.shape and spec.shape[:1] for spec in inputs} != {(None,)}:
        return Traits(False, "an input's first axis is not declared to have any size")
    return Traits(False, why_rows_may_mix(tracing.graph, count))


def why_rows_may_mix(graph: Graph, count: Expr) -> str | None:
    """Return what defeats the proof, or None. Axis 0 of each request's input has `count` rows."""
    rows = Rows(count)
    for node in graph.walk():
        assert isinstance(node.operation, Primitive)
        fits = all(rows.fit(value.type.shape) for value in node.outputs)
        if not (fits and node.operation.keeps_rows_apart(rows, node)):
            index = f" at node {node.origin!r}" if node.origin else ""
            return f"{node.operation.name}{index} may mix the rows"
    if any(value.type.shape[:1] != (count,) for value in graph.outputs):
        return "an output does not have one row for each row of the inputs"
    return None
