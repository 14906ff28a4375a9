"""Building a list of nodes by hand, for the passes that change several nodes or a loop at once.

An edited graph keeps its old values, whose `producer` is then out of date. `rewrite` renews them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from opweave.ir.graph import Graph, Node, Operation, Value


class Nodes(list[Node]):
    """New nodes are attributed to `origins`."""

    origins: tuple[str, ...] = ()

    def add(self, operation: Operation, *inputs: Value, giving: Value | None = None) -> Value:
        """Append a node with one result. That is the value `giving`, if there is one."""
        types = operation.result_types(value.type for value in inputs)
        node = Node(operation, inputs, types, self.origins)
        if giving is not None:
            assert types == (giving.type,)
            node.outputs = (giving,)
        self.append(node)
        return node.outputs[0]

    def keep(
        self, node: Node, operation: Operation, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> None:
        """Append a node or, if its inner graphs have been edited, one that takes its place."""
        if operation.graphs != node.operation.graphs:
            node = Node(operation, inputs, (), node.origins)
            node.outputs = tuple(outputs)
        self.append(node)

    def in_place_of(self, graph: Graph) -> Graph:
        """Return the graph with these nodes: the same one if they are its own."""
        return graph if tuple(self) == graph.nodes else replace(graph, nodes=tuple(self))


def edit_inner(graph: Graph, edit: Callable[[Graph], Graph]) -> Graph:
    """Edit the graphs of its branches and loops. Return the same graph if none changes."""
    nodes = Nodes()
    for node in graph.nodes:
        nodes.keep(node, node.operation.map_graphs(edit), node.inputs, node.outputs)
    return nodes.in_place_of(graph)
