"""A model's nodes in one list, with every function written out where it is called."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from opweave import config
from opweave.errors import UnsupportedError
from opweave.formats.graph import Endpoint, Function, Node
from opweave.frontends.graph.interpreter import Scope, schedule, used_outputs
from opweave.frontends.graph.survey import Survey
from opweave.models.definition import Wiring

MAX_NODES = 100_000
INPUT, OUTPUT = "Input", "Output"
_STORED = ("Const", "VarHandleOp", "VariableV2", "Variable", "VARIABLE")
_READS = ("ReadVariableOp", "Identity", "READ_VARIABLE")

# The place in the list of the node that makes a value. None is a value from no node: an asset.
Source: TypeAlias = int | None


@dataclass
class Entry:
    """`calls` holds the nodes that called its function, outermost first, and then `node`.

    `bodies` has the nodes that end its branches or its loop. What `is_stored` is not drawn.
    """

    name: str
    node: Node
    inputs: Sequence[Source] = ()
    calls: tuple[Node, ...] = ()
    bodies: list[Source] = field(default_factory=list)
    is_stored: bool = False

    @property
    def sources(self) -> list[int]:
        return [source for source in (*self.inputs, *self.bodies) if source is not None]


def list_nodes(wiring: Wiring) -> list[Entry]:
    """Each comes after those that it reads, and has the name that kernels know it by."""
    walk = _Walk(wiring.functions)
    feeds: dict[Endpoint, Source] = dict.fromkeys(wiring.assets)
    for name, endpoints in wiring.inputs.items():
        feeds |= dict.fromkeys(endpoints, walk.add(Entry(name, Node(name, INPUT))))
    fetches = [endpoint for endpoints in wiring.outputs.values() for endpoint in endpoints]
    results = walk.body(Scope(wiring.functions), (), wiring.nodes, feeds, fetches, wiring.targets)
    for name, endpoints in wiring.outputs.items():
        walk.add(Entry(name, Node(name, OUTPUT), [results[each] for each in endpoints]))
    return walk.entries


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
        callers: tuple[Node, ...],
        nodes: Mapping[str, Node],
        feeds: Mapping[Endpoint, Source],
        fetches: Sequence[Endpoint],
        targets: Sequence[str],
    ) -> dict[Endpoint, Source]:
        order = schedule(nodes, feeds, fetches, targets)
        self._visited += len(order)
        if self._visited > MAX_NODES or len(callers) > config.MAX_NESTING:
            raise UnsupportedError(
                f"The page draws up to {MAX_NODES:,} nodes, in calls up to {config.MAX_NESTING} "
                "deep. Cut the graph by naming inputs or outputs."
            )
        used = used_outputs(order, fetches)
        made: dict[str, dict[int, Source]] = {}

        def source(endpoint: Endpoint) -> Source:
            if endpoint in feeds:
                return feeds[endpoint]
            return made.get(endpoint.node, {}).get(endpoint.index)

        for node in order:
            if node.op != "NoOp":
                inner = replace(scope, node=node, used=used.get(node.name))
                inputs = list(map(source, node.inputs))
                entry = Entry(scope._full_name(node), node, inputs, (*callers, node))
                made[node.name] = self._outputs(inner, entry)
        return {endpoint: source(endpoint) for endpoint in fetches}

    def _outputs(self, scope: Scope, entry: Entry) -> dict[int, Source]:
        """A plain call leaves only its function's nodes. A branch or a loop stays, after them."""
        op, callees = entry.node.op, list(self._survey._callees(entry.node))
        if callees and (op.endswith("PartitionedCall") or op in scope.functions):
            return self._call(scope, entry, callees[0], scope.used)
        for callee in callees:
            entry.bodies += self._call(scope, entry, callee, None).values()
        return dict.fromkeys(scope.used or (), self.add(entry))

    def _call(
        self, scope: Scope, caller: Entry, callee: Function, wanted: Collection[int] | None
    ) -> dict[int, Source]:
        function = scope.function(callee)
        # A branch's first input chooses among the functions, and is no argument of theirs.
        arguments = caller.inputs[len(caller.inputs) - len(function.args) :]
        feeds: dict[Endpoint, Source] = dict.fromkeys(map(Endpoint, function.args))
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
        return {place: results[endpoint] for place, endpoint in fetches.items()}
