"""Proving that each row of a model's results depends on that row of its inputs alone.

Only then may requests be joined into a batch. Each value's shape claims that it is shared or laid
out in rows (`core/rows.py`), so it is enough that each node keeps the claim true.
"""

from opweave.core.primitive import Primitive
from opweave.core.rows import Rows
from opweave.ir.dims import Expr
from opweave.ir.graph import Graph


def why_rows_may_mix(graph: Graph, count: Expr) -> str | None:
    """Return what defeats the proof, or None. Axis 0 of each request's input has `count` rows."""
    rows = Rows(count)
    for node in graph.walk():
        assert isinstance(node.operation, Primitive)
        fits = all(rows.fit(value.type.shape) for value in node.outputs)
        if not (fits and node.operation.keeps_rows_apart(rows, node)):
            place = f" at node {node.origin!r}" if node.origin else ""
            return f"{node.operation.name}{place} may mix the rows"
    if any(value.type.shape[:1] != (count,) for value in graph.outputs):
        return "an output does not have one row for each row of the inputs"
    return None
