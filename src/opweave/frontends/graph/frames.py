"""Rebuilding TensorFlow 1's `Switch`, `Merge` and loop frames as `If`, `Case` and `While` nodes.

Regions become functions from the inside out. Nodes keep their names, so that faults name them and
fetches find them. The names made here hold a colon, which those of TensorFlow cannot.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opweave.errors import FormatError, UnsupportedError
from opweave.formats.graph import Endpoint, Function, Handle, Node
from opweave.frontends.graph.regions import ROLES, Branch, Loop, Region, Regions, role

V1_OPS = frozenset(ROLES)
_SECOND_OUTPUTS = ("output_true", "value_index")


def functionalize(
    nodes: Mapping[str, Node],
    fed: Collection[Endpoint],
    fetches: Sequence[Endpoint],
    targets: Sequence[str] = (),
) -> Mapping[str, Node]:
    """Return nodes that give the same fetches from the same feeds, and need none of `V1_OPS`."""
    if not any(node.op in V1_OPS for node in nodes.values()):
        return nodes
    # A node may have both fed outputs and others, so a fed one is renamed for the time being.
    hidden = {endpoint: Endpoint(f":fed:{index}") for index, endpoint in enumerate(fed)}
    fetches = [endpoint for endpoint in fetches if endpoint not in hidden]
    fed_nodes = {endpoint.node for endpoint in fed}
    targets = [name for name in targets if name not in fed_nodes]
    needed = _pruned(nodes, hidden, [*(endpoint.node for endpoint in fetches), *targets])
    rebuilt = _Rebuilder(needed).outermost(fetches, targets)
    shown = {alias: endpoint for endpoint, alias in hidden.items()}
    return {
        name: replace(node, inputs=tuple(shown.get(e, e) for e in node.inputs))
        for name, node in rebuilt.items()
    }


def functionalize_body(function: Function) -> Function:
    """Do the same for a function."""
    if not any(node.op in V1_OPS for node in function.nodes.values()):
        return function
    results = tuple(_by_position(function.nodes, result) for result in function.results)
    fed = [Endpoint(name) for name in function.args]
    nodes = functionalize(function.nodes, fed, results, function.control_results)
    return replace(function, nodes=nodes, results=results)


def is_rebuilt(node: Node) -> bool:
    """Tell whether this module made the node, to stand for a loop or for branches."""
    return node.op in ("While", "If", "Case") and node.name.endswith((":loop", ":branches"))


def _by_position(nodes: Mapping[str, Node], endpoint: Endpoint) -> Endpoint:
    if endpoint.node in nodes and nodes[endpoint.node].op in V1_OPS:
        return Endpoint(endpoint.node, endpoint.index + (endpoint.arg in _SECOND_OUTPUTS))
    return endpoint


def _pruned(
    nodes: Mapping[str, Node], hidden: Mapping[Endpoint, Endpoint], roots: Iterable[str]
) -> dict[str, Node]:
    fed_nodes = {endpoint.node for endpoint in hidden}
    needed: dict[str, Node] = {}
    pending: list[tuple[str, str | None]] = [(name, None) for name in roots]
    while pending:
        name, user = pending.pop()
        if name not in nodes:
            raise FormatError(f"The graph has no node {name!r}.", node=user)
        if name not in needed:
            node = nodes[name]
            inputs = tuple(hidden.get(e) or _by_position(nodes, e) for e in node.inputs)
            controls = tuple(control for control in node.controls if control not in fed_nodes)
            needed[name] = replace(node, inputs=inputs, controls=controls)
            pending += [(e.node, name) for e in node.inputs if e not in hidden]
            pending += [(control, name) for control in controls]
    return needed


@dataclass
class _Outside:
    """What the functions of one new node need from around it: values, and nodes to wait for."""

    values: dict[Endpoint, str] = field(default_factory=dict)
    controls: dict[str, None] = field(default_factory=dict)

    def argument(self, endpoint: Endpoint) -> Endpoint:
        return Endpoint(self.values.setdefault(endpoint, f":argument:{len(self.values)}"))


@dataclass
class _Body:
    nodes: dict[str, Node]
    results: list[Endpoint]
    targets: list[str]

    def function(self, name: str, args: Sequence[str], more: Iterable[str] = ()) -> Function:
        results = (*self.results, *map(Endpoint, more))
        arg_types, result_types = (Handle.UNKNOWN,) * len(args), (Handle.UNKNOWN,) * len(results)
        targets = tuple(self.targets)
        return Function(name, tuple(args), arg_types, self.nodes, results, result_types, targets)


class _Rebuilder:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._original, self._regions = nodes, Regions(nodes)
        self._region_of = dict(self._regions.of_node)
        self._nodes = {name: self._plain(node) for name, node in nodes.items()}

    def outermost(self, fetches: Sequence[Endpoint], targets: Sequence[str]) -> dict[str, Node]:
        regions = self._regions
        wanted = [(e.node, regions.of_value(e)) for e in fetches]
        for name, region in (*wanted, *((name, regions.of_node[name]) for name in targets)):
            if region:
                message = "A node inside a branch or a loop cannot be an output."
                raise UnsupportedError(message, node=name)
        loops = sorted(regions.loops, key=len)
        for region, predicate in sorted(regions.choices, key=lambda key: -len(key[0])):
            while loops and len(loops[-1]) > len(region):
                self._rebuild_loop(loops.pop())
            self._rebuild_choice(region, predicate)
        for region in reversed(loops):
            self._rebuild_loop(region)
        return {name: node for name, node in self._nodes.items() if not self._region_of[name]}

    def _plain(self, node: Node) -> Node:
        """Make a node of the dataflow ops pass its first input on, as all do inside a function."""
        inputs = tuple(map(self._unswitched, node.inputs))
        if role(node) is None:
            return replace(node, inputs=inputs)
        op = "RefIdentity" if node.op.startswith("Ref") else "Identity"
        controls = node.controls
        predicate = self._original.get(inputs[1].node) if role(node) == "Switch" else None
        if predicate is not None and role(predicate) != "LoopCond":
            controls += (predicate.name,)  # It may wait for more than the value's source does.
        return Node(node.name, op, inputs[:1], controls)

    def _unswitched(self, endpoint: Endpoint) -> Endpoint:
        node = self._original.get(endpoint.node)
        return Endpoint(node.name) if node and role(node) == "Switch" else endpoint

    def _add(self, node: Node, region: Region) -> None:
        self._nodes[node.name], self._region_of[node.name] = node, region

    def _sources(self, name: str) -> list[str]:
        node = self._nodes[name]
        return [*(endpoint.node for endpoint in node.inputs), *node.controls]

    def _cut(
        self,
        regions: Collection[Region],
        results: Iterable[Endpoint],
        targets: Iterable[str],
        outside: _Outside,
        arguments: Collection[str] = (),
    ) -> _Body:
        """Copy what the results and targets need from these regions, up to the `arguments`."""
        pending: list[str] = []

        def is_inside(name: str) -> bool:
            pending.append(name)
            return self._region_of.get(name) in regions

        def value(endpoint: Endpoint) -> Endpoint:
            return endpoint if is_inside(endpoint.node) else outside.argument(endpoint)

        def controls(names: Iterable[str]) -> list[str]:
            inside = {name: is_inside(name) for name in names}
            outside.controls.update((name, None) for name in inside if not inside[name])
            return [name for name in inside if inside[name]]

        body = _Body({}, [value(self._unswitched(e)) for e in results], controls(targets))
        while pending:
            name = pending.pop()
            if self._region_of.get(name) not in regions or name in body.nodes or name in arguments:
                continue
            node = self._nodes[name]
            inputs = tuple(map(value, node.inputs))
            body.nodes[name] = replace(node, inputs=inputs, controls=(*controls(node.controls),))
        return body

    def _rebuild_choice(self, region: Region, predicate: Endpoint) -> None:
        choice = self._regions.choices[region, predicate]
        if not choice.merges:
            return
        sides = [(*region, Branch(predicate, n)) for n in range(len(choice.merges[0].inputs))]
        for merges in self._groups(choice.merges, set(sides)):
            name, outside = f"{merges[0].name}:branches", _Outside()
            inputs = [{self._regions.of_value(e): e for e in merge.inputs} for merge in merges]
            waits = [control for merge in merges for control in merge.controls]
            # A Merge runs even if a node that it waits for lies on the side not taken.
            outside.controls.update((c, None) for c in waits if self._region_of[c] not in sides)
            bodies = []
            for side in sides:
                targets = [control for control in waits if self._region_of[control] == side]
                body = self._cut([side], [each[side] for each in inputs], targets, outside)
                for position, merge in enumerate(merges):
                    index = np.array(merge.inputs.index(inputs[position][side]), np.int32)
                    const = Node(f"{merge.name}:index", "Const", attrs={"value": index})
                    body.nodes[const.name] = const
                    body.results.append(Endpoint(const.name))
                bodies.append(body)
            branches = tuple(body.function(name, [*outside.values.values()]) for body in bodies)
            attrs: dict[str, object]
            op, attrs = "Case", {"branches": branches}
            if choice.switch.op != "_SwitchN":
                op, attrs = "If", {"else_branch": branches[0], "then_branch": branches[1]}
            operands = (predicate, *outside.values)
            self._add(Node(name, op, operands, tuple(outside.controls), attrs), region)
            for position, merge in enumerate(merges):
                outputs = Endpoint(name, position), Endpoint(name, len(merges) + position)
                self._add(Node(merge.name, "IdentityN", outputs), region)

    def _groups(self, merges: Sequence[Node], sides: Collection[Region]) -> list[list[Node]]:
        """Split merges into those that share work. One predicate may serve many conds in a row."""
        neighbours: dict[str, list[str]] = {merge.name: [] for merge in merges}
        by_name = {merge.name: merge for merge in merges}
        pending = [(m.name, [*(e.node for e in m.inputs), *m.controls]) for m in merges]
        while pending:
            name, sources = pending.pop()
            for source in sources:
                if self._region_of.get(source) in sides and not self._is_free(source, sides):
                    if source not in neighbours:
                        pending.append((source, self._sources(source)))
                    neighbours.setdefault(source, []).append(name)
                    neighbours[name].append(source)
        groups = []
        for merge in merges:
            group, reached = [], [merge.name]
            while reached:
                if (name := reached.pop()) in neighbours:
                    reached += neighbours.pop(name)
                    group += [by_name[name]] if name in by_name else []
            groups += [group] if group else []
        return groups

    def _is_free(self, name: str, sides: Collection[Region]) -> bool:
        """Tell whether a node only marks a branch's start or is a constant: those may be copied."""

        def inner_sources(name: str) -> list[str]:
            return [each for each in self._sources(name) if self._region_of.get(each) in sides]

        def is_start(name: str) -> bool:
            return self._nodes[name].op == "Identity" and not inner_sources(name)

        if self._nodes[name].op == "Const":
            return all(map(is_start, inner_sources(name)))
        return is_start(name)

    def _rebuild_loop(self, frame: Region) -> None:
        loop = self._regions.loops[frame]
        if loop.test is None or not loop.exits:
            raise FormatError("A loop lacks its LoopCond or an Exit.", node=loop.enters[0].name)
        test = Endpoint(loop.test.name)
        iteration, end = (*frame, Branch(test, 1)), (*frame, Branch(test, 0))
        for enter in loop.enters:
            self._region_of[enter.name] = frame[:-1]
        starts, steps = self._edges(loop, iteration)
        variables = {merge.name: index for index, merge in enumerate(loop.merges)}
        name, outside = f"{loop.test.name}:loop", _Outside()
        cond = self._cut([frame], [test], [], outside, variables)
        waits = [control for merge in loop.merges for control in merge.controls]
        body = self._cut([frame, iteration], steps, waits, outside, variables)
        passed_on = list(outside.values.values())
        args = [*variables, *passed_on]
        attrs = {"cond": cond.function(name, args), "body": body.function(name, args, passed_on)}
        inputs = (*starts, *outside.values)
        self._add(Node(name, "While", inputs, tuple(outside.controls), attrs), frame[:-1])
        for node in loop.exits:
            source = self._regions.source(node.inputs[0]).node
            if source not in variables or self._regions.of_value(node.inputs[0]) != end:
                raise FormatError("An Exit must take a variable of its loop.", node=node.name)
            result = Endpoint(name, variables[source])
            self._nodes[node.name] = replace(self._nodes[node.name], inputs=(result,), controls=())

    def _edges(self, loop: Loop, iteration: Region) -> tuple[list[Endpoint], list[Endpoint]]:
        """Return the first and the next value of each of a loop's variables."""
        starts, steps = [], []
        for merge in loop.merges:
            start, step = sorted(merge.inputs, key=self._regions.is_back_edge)
            if self._regions.of_value(step) not in (iteration, iteration[:-1]):
                raise FormatError("A NextIteration lies outside its loop's body.", node=step.node)
            starts.append(start)
            steps.append(step)
        return starts, steps
