"""Writing a graph's plain calls out, so that it can be cut at the tensors inside them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from opweave.formats.graph import Endpoint, Function, Graph, Node
from opweave.frontends.graph.interpreter import Scope, schedule
from opweave.frontends.graph.registry import REGISTRY
from opweave.frontends.graph.schemas import find_schema
from opweave.frontends.graph.survey import Survey

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def inline_calls(graph: Graph, calls: Collection[str]) -> dict[str, Node]:
    """Return the graph's nodes, with those of the functions that the nodes `calls` call.

    They get the names that errors, profiles and the viewer give them. Where several would have the
    same, each ends in "#" and its number. A call becomes an IdentityN of its results. Loops and
    branches stay whole.
    """
    outermost = [
        graph.nodes[name] for name in calls if _is_call(graph.nodes[name], graph.functions)
    ]
    Survey(graph.functions).reachable(outermost, None)  # It refuses recursion and huge graphs.
    inliner = _Inliner()
    nodes = dict(graph.nodes)
    for call in outermost:
        results, end = inliner.call(Scope(graph.functions, node=call), call)
        nodes[call.name] = Node(call.name, "IdentityN", tuple(results), (end,))
    counts = Counter(inliner.names.values())
    seen: Counter[str] = Counter()
    final = {}
    for key, name in inliner.names.items():
        seen[name] += 1
        final[key] = name if counts[name] == 1 and name not in nodes else f"{name}#{seen[name]}"

    def renamed(node: Node) -> Node:
        return replace(
            node,
            name=final.get(node.name, node.name),
            inputs=tuple(x._replace(node=final.get(x.node, x.node)) for x in node.inputs),
            controls=tuple(final.get(name, name) for name in node.controls),
        )

    return {node.name: node for node in map(renamed, [*nodes.values(), *inliner.nodes])}


def _is_call(node: Node, functions: Mapping[str, Function]) -> bool:
    if node.op in _CALLS:
        return "f" in node.attrs
    return node.op in functions and node.op not in REGISTRY


class _Inliner:
    """Until all are known, each new node has a key that no name in a file can equal."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.names: dict[str, str] = {}

    def add(self, name: str | None, node: Node) -> str:
        key = f":{len(self.nodes)}"
        self.nodes.append(replace(node, name=key))
        if name is not None:
            self.names[key] = name
        return key

    def call(self, scope: Scope, call: Node) -> tuple[list[Endpoint], str]:
        """Return the call's results, and the node that waits for all its effects."""
        function = scope.function(
            call.attrs["f"] if call.op in _CALLS else scope.functions[call.op]
        )
        inside = scope.inside(function)
        arguments = dict(zip(function.args, call.inputs, strict=False))
        keys: dict[str, str] = {}
        returned: dict[str, Sequence[Endpoint]] = {}

        def source(at: Endpoint) -> Endpoint:
            if at.node in arguments:
                return arguments[at.node]
            if at.node in returned:
                return returned[at.node][at.index]
            return Endpoint(keys[at.node], _position(function.nodes[at.node], at))

        fed = set(map(Endpoint, arguments))
        for node in schedule(function.nodes, fed, function.results, function.control_results):
            controls = (*call.controls, *(keys[name] for name in node.controls if name in keys))
            placed = replace(node, inputs=tuple(map(source, node.inputs)), controls=controls)
            if _is_call(node, scope.functions):
                returned[node.name], keys[node.name] = self.call(replace(inside, node=node), placed)
            else:
                keys[node.name] = self.add(inside._full_name(node), placed)
        effects = tuple(keys[name] for name in function.control_results)
        end = self.add(None, Node("", "NoOp", controls=(*call.controls, *effects)))
        copies = (Node("", "Identity", (source(at),), (end,)) for at in function.results)
        return [Endpoint(self.add(None, copy)) for copy in copies], end


def _position(node: Node, at: Endpoint) -> int:
    """Inside a function, an endpoint counts within one of its op's named outputs."""
    names = REGISTRY[node.op].outputs if node.op in REGISTRY else ()
    if at.arg not in names[1:]:
        return at.index
    schema = find_schema(node.op)
    listed = [name for name, *_ in schema.results(node.attrs)] if schema else list(names)
    return listed.index(at.arg) + at.index
