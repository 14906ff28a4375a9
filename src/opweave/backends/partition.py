"""Cutting a graph into as few compiled regions as the host ops between them allow."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from opweave.core.primitive import FromDims
from opweave.ir import dims
from opweave.ir.dims import Symbol
from opweave.ir.graph import Graph, Node, Operation, Value
from opweave.passes.in_place import overwritten, shares_memory
from opweave.primitives.checks import Check, Require
from opweave.primitives.shape import View

# LLVM's time grows faster than a function's length, so a longer region is cut.
_MAX_REGION = 4096


def _is_view(node: Node) -> bool:
    return isinstance(node.operation, View | FromDims)


def into_regions(
    graph: Graph,
    belongs: Callable[[Node], bool],
    make_step: Callable[[Graph], Operation],
    is_free: Callable[[Node], bool] = _is_view,
) -> Graph:
    """Replace each run of nodes that `belongs` accepts by one node, the step for its graph.

    A node that `is_free` on the host is not worth starting a region for.
    """
    users = graph.users()
    # A region that is the whole graph takes and gives its values in the graph's own order.
    order = {value: index for index, value in enumerate((*graph.inputs, *graph.outputs))}
    nodes: list[Node] = []
    for level, group in sorted(_levels(graph, belongs, is_free).items()):
        if level % 2:
            for start in range(0, len(group), _MAX_REGION):
                nodes.append(_region(group[start : start + _MAX_REGION], users, order, make_step))
            continue
        for node in group:
            if node.operation.graphs:
                operation = node.operation.map_graphs(
                    lambda inner: into_regions(inner, belongs, make_step, is_free)
                )
                node = standing_for(operation, node.inputs, node.outputs, node.origins)
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _levels(
    graph: Graph, belongs: Callable[[Node], bool], is_free: Callable[[Node], bool]
) -> dict[int, list[Node]]:
    """Group the nodes in levels that run in turn: the even ones on the host, the odd natively."""
    waits = _dependencies(graph)
    native = set(filter(belongs, graph.nodes))
    level: dict[Node, int] = {}
    for node in graph.nodes:
        earliest = max((level[other] for other in waits[node]), default=0)
        may_stay = node in native and is_free(node)
        level[node] = earliest if may_stay else earliest + (earliest + (node in native)) % 2
    # Pure native nodes sink toward their users, where they can fuse.
    latest: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        if node in native and node in latest and not node.has_effect:
            level[node] = max(level[node], latest[node] - (latest[node] + 1) % 2)
        for other in waits[node]:
            latest[other] = min(latest.get(other, level[node]), level[node])
    groups: dict[int, list[Node]] = {}
    for node in graph.nodes:
        groups.setdefault(level[node], []).append(node)
    return groups


def _dependencies(graph: Graph) -> dict[Node, list[Node]]:
    """Return the nodes that each must follow: for data, sizes, effects and overwritten memory."""
    waits: dict[Node, list[Node]] = {}
    source: dict[Value | Symbol, Node] = {}
    readers: dict[Value, list[Node]] = {}
    checks: list[Node] = []
    last_effect: list[Node] = []
    for node in graph.nodes:
        waits[node] = [source[item] for item in (*node.reads, *node.needs) if item in source]
        waits[node] += [other for value in overwritten(node) for other in readers.get(value, ())]
        if isinstance(node.operation, Require):
            source.update(dict.fromkeys(dims.symbols(node.operation.slack), node))
        elif isinstance(node.operation, Check):
            checks.append(node)
        elif node.has_effect or node.operation.graphs:  # A check may be what ends a loop.
            waits[node] += checks + last_effect
            checks, last_effect = [], [node]
        source.update(dict.fromkeys((*node.outputs, *node.binds), node))
        for value in node.reads:
            readers.setdefault(value, []).append(node)
        if shares_memory(node):
            readers[node.outputs[0]] = readers[node.inputs[0]]
    return waits


def _region(
    nodes: list[Node],
    users: dict[Value, list[Node | None]],
    order: dict[Value, int],
    make_step: Callable[[Graph], Operation],
) -> Node:
    inside = set(nodes)
    results = (value for node in nodes for value in node.outputs)
    outputs = [value for value in results if not inside.issuperset(users.get(value, ()))]
    inputs = [value for value in Graph((), tuple(nodes), ()).captures if not value.is_weight_only]
    for values in (inputs, outputs):
        values.sort(key=lambda value: order.get(value, -1))
    step = make_step(Graph(tuple(inputs), tuple(nodes), tuple(outputs)))
    return standing_for(step, inputs, outputs, ())


def standing_for(
    operation: Operation,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    origins: tuple[str, ...],
) -> Node:
    """Return a node that gives the very values that other nodes gave."""
    node = Node(operation, inputs, (), origins)
    node.outputs = tuple(outputs)
    return node
