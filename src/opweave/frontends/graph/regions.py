"""Finding the branch or loop in which each node of a TensorFlow 1 dataflow graph runs.

A node runs only if all its inputs are alive, so it lies in the innermost of their regions. `Switch`
and `Enter` lead into a region; `Merge` and `Exit` lead out of one.
"""

import graphlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from opweave import config
from opweave.errors import FormatError, UnsupportedError
from opweave.formats.graph import Endpoint, Node

_ROLES = ("Switch", "Merge", "Enter", "Exit", "NextIteration")
ROLES = {prefix + role: role for role in _ROLES for prefix in ("", "Ref")}
ROLES |= {"LoopCond": "LoopCond", "_SwitchN": "Switch"}


class Branch(NamedTuple):
    predicate: Endpoint
    side: int


# From the outside in: the names of loops' frames, and branches. A loop's body is a branch too.
Region: TypeAlias = tuple[str | Branch, ...]


@dataclass
class Loop:
    name: str
    enters: list[Node] = field(default_factory=list)
    merges: list[Node] = field(default_factory=list)
    exits: list[Node] = field(default_factory=list)
    test: Node | None = None


@dataclass
class Choice:
    """The merges that end the branches on one predicate. `switch` is one of their switches."""

    switch: Node
    merges: list[Node] = field(default_factory=list)


def role(node: Node) -> str | None:
    return ROLES.get(node.op)


def side_count(switch: Node) -> int:
    return int(switch.attrs.get("num_outs", 2))


class Regions:
    """Places pruned nodes. Inputs from nodes that are not among them count as fed."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self.of_node: dict[str, Region] = {}
        self.loops: dict[Region, Loop] = {}
        self.choices: dict[tuple[Region, Endpoint], Choice] = {}
        self._sources: dict[str, Endpoint] = {}
        self._frames: dict[str, Region] = {}
        self._enters: dict[str, list[Node]] = {}
        for node in nodes.values():
            _check_form(node)
            if role(node) == "Enter":
                self._enters.setdefault(_frame_name(node), []).append(node)
        for node in self._in_order():
            self.of_node[node.name] = self._place(node)

    def of_value(self, endpoint: Endpoint) -> Region:
        node = self._nodes.get(endpoint.node)
        if node is None or role(node) != "Switch":
            return self.of_node.get(endpoint.node, ())
        if endpoint.index >= side_count(node):
            raise FormatError(f"A Switch has no output {endpoint.index}.", node=node.name)
        return (*self.of_node[node.name], Branch(self.source(node.inputs[1]), endpoint.index))

    def source(self, endpoint: Endpoint) -> Endpoint:
        """Return where a value was made, looking through the nodes that only pass it on."""
        return self._sources.get(endpoint.node, endpoint)

    def is_back_edge(self, endpoint: Endpoint) -> bool:
        return endpoint.node in self._nodes and role(self._nodes[endpoint.node]) == "NextIteration"

    def _in_order(self) -> Iterator[Node]:
        """Yield nodes after their inputs, and an `Enter` after the inputs of its whole frame."""
        sorter: graphlib.TopologicalSorter[str | tuple[str]] = graphlib.TopologicalSorter()
        for node in self._nodes.values():
            inputs = [
                e.node for e in node.inputs if role(node) != "Merge" or not self.is_back_edge(e)
            ]
            if role(node) == "Enter":
                frame = (_frame_name(node),)
                sorter.add(frame, *inputs, *node.controls)
                sorter.add(node.name, frame)
            else:
                sorter.add(node.name, *inputs, *node.controls)
        try:
            order = list(sorter.static_order())
        except graphlib.CycleError as error:
            name = next(name for name in error.args[1] if isinstance(name, str))
            raise FormatError("The graph has a cycle.", node=name) from None
        return (
            self._nodes[name] for name in order if isinstance(name, str) and name in self._nodes
        )

    def _place(self, node: Node) -> Region:
        if node.inputs and (node.op == "Identity" or role(node) == "Switch"):
            self._sources[node.name] = self.source(node.inputs[0])
        if role(node) == "Enter":
            return self._place_enter(node)
        if role(node) == "Merge" and any(map(self.is_back_edge, node.inputs)):
            return self._place_loop_merge(node)
        if role(node) == "Merge" and len(node.inputs) > 1:
            return self._place_merge(node)
        if any(map(self.is_back_edge, node.inputs)):
            raise FormatError("Only a Merge may take a NextIteration's value.", node=node.name)
        region = self._innermost([node])
        match role(node):
            case "Switch":
                self.choices.setdefault((region, self.source(node.inputs[1])), Choice(node))
            case "LoopCond":
                loop = self._loop_at(region, node)
                if loop.test is not None:
                    raise FormatError("A loop has more than one LoopCond.", node=node.name)
                loop.test = node
            case "Exit":
                loop = self._loop_at(region[:-1], node)
                if loop.test is None or region[-1] != Branch(Endpoint(loop.test.name), 0):
                    raise FormatError("An Exit must follow its loop's Switch.", node=node.name)
                loop.exits.append(node)
                return region[:-2]
        return region

    def _place_enter(self, node: Node) -> Region:
        name = _frame_name(node)
        if name not in self._frames:
            self._frames[name] = region = (*self._innermost(self._enters[name]), name)
            self.loops[region] = Loop(name, self._enters[name])
        return self._frames[name]

    def _place_loop_merge(self, node: Node) -> Region:
        starts = [self._nodes.get(e.node) for e in node.inputs if not self.is_back_edge(e)]
        if len(node.inputs) != 2 or not starts or not starts[0] or role(starts[0]) != "Enter":
            raise FormatError("A loop's Merge takes an Enter and a NextIteration.", node=node.name)
        region = self.of_node[starts[0].name]
        self.loops[region].merges.append(node)
        return region

    def _place_merge(self, node: Node) -> Region:
        regions = set(map(self.of_value, node.inputs))
        first = self.of_value(node.inputs[0])
        if first and isinstance(first[-1], Branch):
            outer, predicate = first[:-1], first[-1].predicate
            choice = self.choices[outer, predicate]
            sides = {(*outer, Branch(predicate, side)) for side in range(len(node.inputs))}
            if regions == sides and len(sides) == side_count(choice.switch):
                choice.merges.append(node)
                return outer
        raise FormatError("A Merge must take one value from each side of a Switch.", node=node.name)

    def _loop_at(self, region: Region, node: Node) -> Loop:
        if region not in self.loops:
            raise FormatError(f"This {node.op} is not directly inside a loop.", node=node.name)
        return self.loops[region]

    def _innermost(self, nodes: Iterable[Node]) -> Region:
        deepest: Region = ()
        for node in nodes:
            controls = (self.of_node[name] for name in node.controls)
            for region in (*map(self.of_value, node.inputs), *controls):
                outer, deepest = sorted((region, deepest), key=len)
                if deepest[: len(outer)] != outer:
                    raise UnsupportedError(
                        "A node takes values from branches or loops that do not nest.",
                        node=node.name,
                    )
            if len(deepest) > config.MAX_NESTING:
                raise FormatError(
                    f"Branches and loops nest more than {config.MAX_NESTING} deep.", node=node.name
                )
        return deepest


def _frame_name(enter: Node) -> str:
    name = enter.attrs.get("frame_name")
    if not isinstance(name, bytes):
        raise FormatError("An Enter lacks its attribute 'frame_name'.", node=enter.name)
    return name.decode(errors="backslashreplace")


def _check_form(node: Node) -> None:
    if role(node) is None:
        return
    wanted = {"Switch": 2, "Merge": max(len(node.inputs), 1)}.get(ROLES[node.op], 1)
    if len(node.inputs) != wanted:
        raise FormatError(f"{node.op} cannot take {len(node.inputs)} inputs.", node=node.name)
    if not isinstance(node.attrs.get("num_outs", 2), int):
        raise FormatError("The attribute 'num_outs' must be an integer.", node=node.name)
