"""Letting loops overwrite the values that they carry, so that filling a list costs linear time.

A carried value qualifies when the body hands it along a chain of scatters, inner loops and branches
back to its own slot, and all else that reads it, or a view of it, is done before the next link.
"""

from dataclasses import dataclass, field, replace

from opweave.ir.graph import Graph, Node, Value
from opweave.primitives.control import Cond, While
from opweave.primitives.elementwise import IMAG, REAL, Bitcast
from opweave.primitives.host import Host
from opweave.primitives.indexing import Scatter
from opweave.primitives.shape import View


def update_in_place(graph: Graph) -> Graph:
    """Set `Scatter.in_place`, `While.in_place` and `While.donated`. No rewrite may follow."""
    marks = _Marks()
    for node in graph.walk():
        if isinstance(node.operation, While):
            for index in range(len(node.inputs)):
                if chain := _chain_of_loop(node, index):
                    marks.loops.setdefault(node, set()).add(index)
                    marks.links.update(chain)
    return marks.applied(graph, {}) if marks.loops else graph


def overwritten(node: Node) -> list[Value]:
    """Return the values of its own graph whose memory a node overwrites."""
    operation = node.operation
    if isinstance(operation, Scatter):
        return [node.inputs[0]] if operation.in_place else []
    if isinstance(operation, While):
        return [node.inputs[index] for index in operation.donated]
    inner = {v for graph in operation.graphs for each in graph.nodes for v in overwritten(each)}
    return [value for value in dict.fromkeys(node.reads) if value in inner]


_Link = tuple[Node, int]  # A node that takes the value over, and the operand's index.


def _chain_of_loop(loop: Node, index: int) -> list[_Link] | None:
    test, body = loop.operation.graphs
    if not all(map(_only_reads, _readers(test.users(), test.inputs[index]))):
        return None
    found = _follow(body, body.inputs[index])
    return found[1] if found and found[0] == index else None


def _follow(graph: Graph, value: Value) -> tuple[int, list[_Link]] | None:
    """Return the output at which the chain from `value` ends, and its links."""
    graph = _writes_last(graph)
    users, order = graph.users(), {node: at for at, node in enumerate((*graph.nodes, None))}
    links: list[_Link] = []
    while value in users:
        *readers, last = sorted(_readers(users, value), key=order.__getitem__) or [None]
        if not all(map(_only_reads, readers)) or last in readers or last not in users[value]:
            return None
        if last is None:
            return (graph.outputs.index(value), links) if graph.outputs.count(value) == 1 else None
        step = _step(last, value)
        if step is None or last.outputs[step[0]].type != value.type:
            return None
        value = last.outputs[step[0]]
        links += step[1]
    return None


def _writes_last(graph: Graph) -> Graph:
    """Put off each scatter until its result is needed, so that reads of the old value go first."""
    order: list[Node] = []
    waiting: dict[Value, Node] = {}
    for node in graph.nodes:
        order += [waiting.pop(value) for value in node.reads if value in waiting]
        if isinstance(node.operation, Scatter):
            waiting[node.outputs[0]] = node
        else:
            order.append(node)
    return replace(graph, nodes=(*order, *waiting.values()))


def _step(node: Node, value: Value) -> tuple[int, list[_Link]] | None:
    """Return the result as which a node hands `value` on, and the links inside it."""
    if isinstance(node.operation, Cond):
        ends = [_follow(branch, value) for branch in node.operation.branches]
        if ends[0] is None or any(end is None or end[0] != ends[0][0] for end in ends):
            return None
        return ends[0][0], [link for end in ends if end for link in end[1]]
    if node.reads.count(value) != 1 or value not in node.inputs:
        return None
    index = node.inputs.index(value)
    if isinstance(node.operation, Scatter) and index == 0:
        return 0, [(node, 0)]
    if isinstance(node.operation, While) and _chain_of_loop(node, index):
        return index, [(node, index)]
    return None


def shares_memory(node: Node | None) -> bool:
    """Tell whether a node's result may lie in its operand's memory."""
    return node is not None and isinstance(node.operation, View | Bitcast)


def _readers(users: dict[Value, list[Node | None]], value: Value) -> list[Node | None]:
    """Return the nodes that read a value, and again for each view of it those that read that."""
    readers: list[Node | None] = []
    values = [value]
    while values:
        for node in dict.fromkeys(users.get(values.pop(), ())):
            if node is not None and shares_memory(node):
                values.append(node.outputs[0])
            else:
                readers.append(node)
    return readers


def _only_reads(node: Node | None) -> bool:
    """Tell whether a node's results are sure to have memory of their own."""
    if node is None or node.operation.graphs or isinstance(node.operation, Host):
        return False
    return node.operation not in (REAL, IMAG)


@dataclass
class _Marks:
    loops: dict[Node, set[int]] = field(default_factory=dict)
    links: set[_Link] = field(default_factory=set)

    def applied(self, graph: Graph, renamed: dict[Value, Value]) -> Graph:
        nodes = []
        for node in _writes_last(graph).nodes:
            operation = node.operation.map_graphs(lambda inner: self.applied(inner, renamed))
            if isinstance(operation, Scatter):
                operation = replace(operation, in_place=(node, 0) in self.links)
            elif isinstance(operation, While):
                indices = tuple(sorted(self.loops.get(node, ())))
                donated = tuple(index for index in indices if (node, index) in self.links)
                operation = replace(operation, in_place=indices, donated=donated)
            inputs = [renamed.get(value, value) for value in node.inputs]
            types = [value.type for value in node.outputs]
            nodes.append(Node(operation, inputs, types, node.origins))
            renamed.update(zip(node.outputs, nodes[-1].outputs, strict=True))
        outputs = tuple(renamed.get(value, value) for value in graph.outputs)
        return replace(graph, nodes=tuple(nodes), outputs=outputs)
