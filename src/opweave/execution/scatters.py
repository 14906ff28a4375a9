"""Updating a few rows of a large variable at a cost that does not grow with the variable.

A graph that ends in `variable = Scatter(variable, indices, rows)` returns the indices and the rows
instead of the table. They are applied once the whole call has succeeded.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from opweave.ir.graph import Graph, Node, Value
from opweave.primitives.indexing import Scatter

# A smaller table fits the first-level cache, where copying it is cheaper than calling NumPy.
_MIN_BYTES = 1 << 15

# For each written variable, the scatters that its results feed; none if it gets a whole value.
Updates: TypeAlias = list[tuple[Scatter, ...]]


def defer_scatters(graph: Graph, old_values: Sequence[Value | None]) -> tuple[Graph, Updates]:
    """Rewrite the last outputs, which replace `old_values`; None is a variable that is not read."""
    count = len(graph.outputs) - len(old_values)
    outputs = list(graph.outputs[:count])
    updates = []
    for old, new in zip(old_values, graph.outputs[count:], strict=True):
        chain = _scatters_between(old, new)
        outputs += [value for node, _ in chain for value in node.inputs[1:]] or [new]
        updates.append(tuple(replace(scatter, in_place=True) for _, scatter in chain))
    return replace(graph, outputs=tuple(outputs)).pruned(), updates


def _scatters_between(old: Value | None, new: Value) -> list[tuple[Node, Scatter]]:
    if old is None or old.type.size * old.type.dtype.itemsize < _MIN_BYTES:
        return []
    chain = []
    while (node := new.producer) is not None and isinstance(node.operation, Scatter):
        chain.append((node, node.operation))
        new = node.inputs[0]
    return chain[::-1] if new is old else []
