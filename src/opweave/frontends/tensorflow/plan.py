"""The parts of a graph that must run: to restore it, to initialise it, and on each call."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opweave.formats.graph import Endpoint, Function, FunctionRef, Node, parse_endpoint
from opweave.frontends.graph.frames import functionalize, functionalize_body
from opweave.frontends.graph.interpreter import find_function, schedule
from opweave.frontends.graph.survey import Survey
from opweave.frontends.tensorflow.selection import PLACEHOLDERS, GraphFile, Selection

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_NOT_RESOURCES = ("Const", "NoOp", *PLACEHOLDERS, *_CALLS)


@dataclass(frozen=True)
class Stage:
    """`needed` has every node that it runs, those inside functions too."""

    nodes: Mapping[str, Node]
    targets: Sequence[str]
    needed: Sequence[Node]
    unsupported: Sequence[Node]


@dataclass(frozen=True)
class LoadPlan:
    restore: Stage
    init: Stage
    call: Stage

    @property
    def unsupported(self) -> list[Node]:
        return [*self.call.unsupported, *self.init.unsupported, *self.restore.unsupported]


def make_plan(source: GraphFile, selection: Selection) -> LoadPlan:
    """Only the variables and tables that the call uses are restored and initialised."""
    planner = _Planner(source)
    fed = {*selection.fed, *source.assets}
    nodes = functionalize(source.graph.nodes, fed, selection.fetches, ())
    call = planner.stage(nodes, fed, selection.fetches, ())
    restore = init = Stage({}, (), (), ())
    if source.init_ops:
        init = planner.set_up(source.init_ops, set(source.assets))
    if source.saved and (saver := source.saved.saver):
        fed = {parse_endpoint(saver.filename_tensor), *source.assets}
        restore = planner.set_up([saver.restore_op], fed, restoring=True)
    return LoadPlan(restore, init, call)


def _resource_name(node: Node) -> Any:
    """Return the name under which a node's variable or table is shared, if it makes one."""
    # A dense table takes the keys that mark its buckets. No other resource is made from inputs.
    if node.op in _NOT_RESOURCES or (node.inputs and "MutableDenseHashTable" not in node.op):
        return None
    return node.attrs.get("shared_name") or node.name.encode()


class _Planner:
    def __init__(self, source: GraphFile) -> None:
        self._graph = source.graph
        self._survey = Survey(source.graph.functions)
        self._wanted: set[Any] = set()  # The resources that the stages so far use.

    def stage(
        self,
        nodes: Mapping[str, Node],
        fed: Collection[Endpoint],
        fetches: Sequence[Endpoint],
        targets: Sequence[str],
        *,
        restoring: bool = False,
    ) -> Stage:
        needed = self._survey.reachable(schedule(nodes, fed, fetches, targets), fetches)
        self._wanted.update(filter(None, map(_resource_name, needed)))
        return Stage(nodes, targets, needed, self._survey.unsupported(needed, restoring=restoring))

    def set_up(self, ops: Sequence[str], fed: set[Endpoint], *, restoring: bool = False) -> Stage:
        """Return the steps of restore or init ops that concern the wanted resources."""
        nodes = functionalize(self._graph.nodes, fed, (), ops)
        order = schedule(nodes, fed, (), ops)
        while True:
            count = len(self._wanted)
            concerned = self._concerned(order, ())
            targets = [name for name in _steps(nodes, ops) if name in concerned]
            trimmed = {name: self._trimmed(nodes[name], concerned) for name in targets if restoring}
            stage = self.stage({**nodes, **trimmed}, fed, (), targets, restoring=restoring)
            # One table may be filled from another, which is then wanted too.
            if restoring or len(self._wanted) == count:
                return stage

    def _concerned(self, order: Iterable[Node], given: Iterable[str]) -> set[str]:
        """Return the nodes that a wanted resource reaches, as an input or inside a function."""
        concerned = set(given)
        for node in order:
            inside = map(_resource_name, self._survey.reachable([node], None))
            if any(x.node in concerned for x in node.inputs) or not self._wanted.isdisjoint(inside):
                concerned.add(node.name)
        return concerned

    def _trimmed(self, call: Node, concerned: set[str]) -> Node:
        """TensorFlow 2 restores everything in one function; return a call of a part of it."""
        if call.op not in _CALLS or not isinstance(callee := call.attrs.get("f"), FunctionRef):
            return call
        function = functionalize_body(find_function(self._graph.functions, callee))
        if len(function.args) != len(call.inputs):
            return call
        sources = dict(zip(function.args, call.inputs, strict=True))
        fed = set(map(Endpoint, function.args))
        roots = [*function.control_results, *(result.node for result in function.results)]
        order = schedule(function.nodes, fed, (), roots)
        inner = self._concerned(order, (arg for arg in sources if sources[arg].node in concerned))
        steps = tuple(name for name in _steps(function.nodes, roots) if name in inner)
        used = {x.node for node in schedule(function.nodes, fed, (), steps) for x in node.inputs}
        args = tuple(arg for arg in function.args if arg in used)
        part = Function(function.name, args, (), function.nodes, (), (), steps)
        return dataclasses.replace(
            call, inputs=tuple(map(sources.__getitem__, args)), attrs={"f": part}
        )


def _steps(nodes: Mapping[str, Node], roots: Iterable[str]) -> list[str]:
    """Return the nodes that do the work, looking through those that only group them."""
    steps, seen, pending = [], set(), list(roots)[::-1]
    while pending:
        if (name := pending.pop()) in seen or name not in nodes:
            continue
        seen.add(name)
        if (node := nodes[name]).op in ("NoOp", "Identity"):
            pending += reversed([*(x.node for x in node.inputs), *node.controls])
        else:
            steps.append(name)
    return steps
