"""A model's nodes in one list, with every function written out where it is called."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from opweave import config
from opweave.errors import UnsupportedError
from opweave.formats.graph import Endpoint, Function, Node
from opweave.frontends.graph.interpreter import Scope, find_function, schedule, used_outputs
from opweave.frontends.graph.regions import role
from opweave.frontends.graph.survey import Survey
from opweave.models.definition import Wiring

MAX_NODES = 100_000
INPUT, OUTPUT = "Input", "Output"
_STORED = ("Const", "VarHandleOp", "VariableV2", "Variable", "VARIABLE", "VAR_HANDLE")
_READS = ("ReadVariableOp", "Identity", "READ_VARIABLE")

# The index in the list of the node that makes a value. None is a value from no node: an asset.
ProducerIndex: TypeAlias = int | None


def is_back_edge(source: Node) -> bool:
    return role(source) == "NextIteration"


@dataclass
class Entry:
    """`calls` has the keys of the nodes that called its function, outermost first, then its own.

    A key is a node's `id`, or its name if what runs is a copy with loops and branches rebuilt.
    `bodies` has the nodes that end its branches or its loop. What `is_stored` is not drawn.
    """

    name: str
    node: Node
    inputs: Sequence[ProducerIndex] = ()
    calls: tuple[Hashable, ...] = ()
    bodies: list[ProducerIndex] = field(default_factory=list)
    is_stored: bool = False

    @property
    def sources(self) -> list[int]:
        return [source for source in (*self.inputs, *self.bodies) if source is not None]


def list_nodes(wiring: Wiring) -> list[Entry]:
    """Each has the name that kernels know it by. Only a loop's `Merge` reads a later one."""
    walk = _Walk(wiring.functions)
    feeds: dict[Endpoint, ProducerIndex] = dict.fromkeys(wiring.assets)
    for name, endpoints in wiring.inputs.items():
        feeds |= dict.fromkeys(endpoints, walk.add(Entry(name, Node(name, INPUT))))
    fetches = [endpoint for endpoints in wiring.outputs.values() for endpoint in endpoints]
    results = walk.body(Scope(wiring.functions), (), wiring.nodes, feeds, fetches, wiring.targets)
    for name, endpoints in wiring.outputs.items():
        walk.add(Entry(name, Node(name, OUTPUT), [results[each] for each in endpoints]))
    return walk.entries


def _in_order(
    nodes: Mapping[str, Node],
    fed: Collection[Endpoint],
    fetches: Sequence[Endpoint],
    targets: Sequence[str],
) -> list[Node]:
    """Schedule nodes among which TensorFlow 1's loops make cycles, from `NextIteration` back."""
    ends = {name for name, node in nodes.items() if is_back_edge(node)}
    forward = {
        name: replace(node, inputs=tuple(x for x in node.inputs if x.node not in ends))
        for name, node in nodes.items()
        if role(node) == "Merge"
    }
    reached: list[str] = []
    while True:
        order = [
            nodes[x.name]
            for x in schedule({**nodes, **forward}, fed, fetches, [*reached, *targets])
        ]
        found = [*dict.fromkeys(x.node for node in order for x in node.inputs if x.node in ends)]
        if len(found) == len(reached):
            return order
        reached = found


class _Walk:
    def __init__(self, functions: Mapping[str, Function]) -> None:
        self.entries: list[Entry] = []
        self._survey, self._visited = Survey(functions), 0

    def add(self, entry: Entry) -> int:
        reads_stored = all(self.entries[source].is_stored for source in entry.sources)
        entry.is_stored = entry.node.op in _STORED or (entry.node.op in _READS and reads_stored)
        self.entries.append(entry)
        return len(self.entries) - 1

    def body(
        self,
        scope: Scope,
        callers: tuple[Hashable, ...],
        nodes: Mapping[str, Node],
        feeds: Mapping[Endpoint, ProducerIndex],
        fetches: Sequence[Endpoint],
        targets: Sequence[str],
    ) -> dict[Endpoint, ProducerIndex]:
        order = _in_order(nodes, feeds, fetches, targets)
        self._visited += len(order)
        if self._visited > MAX_NODES or len(callers) > config.MAX_NESTING:
            raise UnsupportedError(
                f"The page draws up to {MAX_NODES:,} nodes, in calls up to {config.MAX_NESTING} "
                "deep. Cut the graph by naming inputs or outputs."
            )
        used = used_outputs(order, fetches)
        made: dict[str, dict[int, ProducerIndex]] = {}

        def source(endpoint: Endpoint) -> ProducerIndex:
            if endpoint in feeds:
                return feeds[endpoint]
            return made.get(endpoint.node, {}).get(endpoint.index)

        is_rebuilt, merges = any(map(role, nodes.values())), []
        for node in order:
            if node.op != "NoOp":
                inner = replace(scope, node=node, used=used.get(node.name))
                inputs = list(map(source, node.inputs))
                key = node.name if is_rebuilt else id(node)
                entry = Entry(scope._full_name(node), node, inputs, (*callers, key))
                made[node.name] = self._outputs(inner, entry)
                merges += [entry] if role(node) == "Merge" else []
        for entry in merges:
            entry.inputs = list(map(source, entry.node.inputs))
        return {endpoint: source(endpoint) for endpoint in fetches}

    def _outputs(self, scope: Scope, entry: Entry) -> dict[int, ProducerIndex]:
        """A plain call leaves only its function's nodes. A branch or a loop stays, after them."""
        op, callees = entry.node.op, list(self._survey._callees(entry.node))
        if callees and (op.endswith("PartitionedCall") or op in scope.functions):
            return self._call(scope, entry, callees[0], scope.used)
        for callee in callees:
            entry.bodies += self._call(scope, entry, callee, None).values()
        return dict.fromkeys(scope.used or (), self.add(entry))

    def _call(
        self, scope: Scope, caller: Entry, callee: Function, wanted: Collection[int] | None
    ) -> dict[int, ProducerIndex]:
        function = find_function(scope.functions, callee)
        # A branch's first input chooses among the functions, and is no argument of theirs.
        arguments = caller.inputs[len(caller.inputs) - len(function.args) :]
        feeds: dict[Endpoint, ProducerIndex] = dict.fromkeys(map(Endpoint, function.args))
        feeds.update(zip(list(feeds), arguments, strict=False))
        fetches = {at: x for at, x in enumerate(function.results) if not wanted or at in wanted}
        results = self.body(
            scope.inside(function),
            caller.calls,
            function.nodes,
            feeds,
            list(fetches.values()),
            function.control_results,
        )
        return {index: results[endpoint] for index, endpoint in fetches.items()}
