"""Deciding which values are stored, and grouping the nodes between them into jobs.

The walk is from the outputs back, so a node is placed when all of its readers are. Views are never
stored for their own sake. An elementwise node joins its reader's job if that computes each element
once. A reduction or a product takes over the elementwise job that reads it, as its epilogue. The
operands of a concatenation or a padding are computed straight into their part of the result.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opweave.backends.cpu.plan import Branch, Job, Location, Loop, Plan, Step
from opweave.backends.cpu.primitives import Stored, ToBytes
from opweave.core.primitive import FromDims
from opweave.ir.dims import Dim
from opweave.ir.graph import Graph, Node, Value
from opweave.passes.in_place import overwritten
from opweave.primitives.checks import Check, Require
from opweave.primitives.control import Cond, While
from opweave.primitives.elementwise import Bitcast, Cast, Elementwise
from opweave.primitives.indexing import Gather, Scatter
from opweave.primitives.ranking import TopK
from opweave.primitives.reduce import ArgReduce, Cumulative, Reduce
from opweave.primitives.shape import Broadcast, Concat, Iota, Pad, Reshape, Transpose, View

# These bound the generator's recursion and the size of its index expressions.
_MAX_DEPTH, _MAX_VIEWS = 64, 6
_POINTWISE = (Elementwise, Cast, Bitcast, Stored)


class _Reader(NamedTuple):
    """A job that reads a value through the nodes in `path`, which change the index."""

    job: Job
    path: tuple[Node, ...] = ()
    repeats: bool = False


def fuse(graph: Graph, locations: dict[Value, Location], results: Sequence[Location]) -> Plan:
    """Plan a graph whose inputs and captures lie at `locations`, and outputs go to `results`."""
    plan = Plan(locations=dict(locations))
    plan.steps = _Block(plan, graph).steps(results)
    return plan


class _Block:
    def __init__(self, plan: Plan, graph: Graph) -> None:
        self._plan, self._graph = plan, graph
        self._readers: dict[Value, dict[_Reader, int]] = {}  # With the depth of each.
        self._needed: set[Value] = set()
        self._overwritten = {value for node in graph.nodes for value in overwritten(node)}
        self._own = {value for node in graph.nodes for value in node.outputs}
        self._reversed: list[Step] = []
        for node in graph.nodes:
            if isinstance(node.operation, View) and node.inputs[0] in self._overwritten:
                self._overwritten.add(node.outputs[0])
            for location, value in enumerate(node.outputs):
                if (source := _overwrites(node, location)) is not None:
                    plan.aliases[value] = source

    def steps(self, results: Sequence[Location | None]) -> list[Step]:
        """Plan the nodes. An output without a location in `results` may lie anywhere."""
        for value, location in zip(self._graph.outputs, results, strict=True):
            if location is None:
                self._needed.add(value)
            else:
                self._send(value, location)
        for node in reversed(self._graph.nodes):
            self._visit(node)
        return self._reversed[::-1]

    def _send(self, value: Value, location: Location) -> None:
        """Have a value computed at a location or, if it already has one, copied there."""
        if value in self._own and not self._plan.is_stored(value):
            self._plan.locations[value] = location
        else:
            self._copy(value, location)

    def _copy(self, value: Value, location: Location) -> None:
        self._reversed.append(job := Job(value, location))
        self._read(value, _Reader(job), 0)

    def _read(self, value: Value, reader: _Reader, depth: int) -> None:
        readers = self._readers.setdefault(value, {})
        readers[reader] = max(depth, readers.get(reader, 0))
        if value not in self._own:
            reader.job.reads[value] = None

    def _store(self, value: Value) -> Location:
        if not self._plan.is_stored(value):
            self._plan.locations[value] = Location.new(value.type)
        for reader in self._readers.get(value, ()):
            reader.job.reads[value] = None
        return self._plan.locations.get(value) or Location.new(value.type)

    def _visit(self, node: Node) -> None:
        match node.operation:
            case Require():
                self._reversed.append(node)
            case Check():
                self._anchor(node, self._job(node.inputs[0], node), inlines=True)
            case While() | Cond():
                self._control(node)
            case Concat(axis=axis):
                self._join(node.inputs, self._store(node.outputs[0]), axis)
            case Pad(widths=widths):
                location = self._store(node.outputs[0])
                self._send(node.inputs[0], location.from_corner([before for before, _ in widths]))
                self._read(
                    node.inputs[1], _Reader(self._job(node.outputs[0], node), (node,), True), 0
                )
            case Scatter(in_place=in_place):
                location = self._store(node.outputs[0])
                job = self._job(node.outputs[0], node)
                for value in node.inputs[1:]:
                    self._read(value, _Reader(job, (node,)), 0)
                if not in_place:
                    self._copy(node.inputs[0], location)
            case View() | Gather() | Iota() | FromDims():
                self._inline(node)
            case operation if isinstance(operation, _POINTWISE):
                self._inline(node)
            case TopK() | ToBytes():  # These use their result's memory as they like.
                self._store(node.outputs[0])
                self._anchor(node, self._job(node.outputs[0], node), inlines=False)
            case operation:
                inlines = isinstance(operation, Reduce | ArgReduce | Cumulative)
                self._anchor(node, self._epilogue_job(node), inlines)

    def _join(self, parts: Sequence[Value], location: Location, axis: int) -> None:
        corner: list[Dim] = [0] * len(location.strides)
        for part in parts:
            self._send(part, location.from_corner(corner))
            corner[axis] += part.type.shape[axis]

    def _job(self, root: Value, anchor: Node | None = None) -> Job:
        self._reversed.append(job := Job(root, anchor=anchor, nodes=[anchor] if anchor else []))
        return job

    def _must_store(self, value: Value) -> bool:
        return value in self._needed or self._plan.is_stored(value)

    def _inline(self, node: Node) -> None:
        (value,) = node.outputs
        readers = self._readers.get(value, {})
        if self._must_store(value) or not self._may_inline(node, readers):
            self._store(value)
            readers = {_Reader(self._job(value)): 0}
        for (job, path, repeats), depth in readers.items():
            job.nodes.append(node)
            for operand in node.inputs:
                moves, spreads = _access(node, operand)
                reader = _Reader(job, (*path, node) if moves else path, repeats or spreads)
                self._read(operand, reader, depth + 1)

    def _may_inline(self, node: Node, readers: dict[_Reader, int]) -> bool:
        if any(depth > _MAX_DEPTH or len(r.path) > _MAX_VIEWS for r, depth in readers.items()):
            return False
        if isinstance(node.operation, View | Iota | FromDims):
            return True
        if isinstance(node.operation, Stored) or not self._overwritten.isdisjoint(node.inputs):
            return False
        if isinstance(node.operation, Gather) and all(r.job.anchor is None for r in readers):
            return True  # It costs no more than loading its stored result would.
        return len(readers) == 1 and not next(iter(readers)).repeats

    def _epilogue_job(self, node: Node) -> Job:
        """Return the job that alone reads each of the node's elements once, or else a new one."""
        (value,) = node.outputs
        match list(self._readers.get(value, ())):
            case [_Reader(Job(anchor=None) as job, path, False)] if not self._must_store(value):
                # That job may come after the scatter that overwrites an operand.
                may_wait = self._overwritten.isdisjoint(node.inputs)
                if may_wait and all(_keeps_last_axis(view) for view in path):
                    job.anchor, job.transposes = node, path
                    job.nodes.append(node)
                    return job
        self._store(value)
        return self._job(value, node)

    def _anchor(self, node: Node, job: Job, inlines: bool) -> None:
        for value in node.inputs:
            self._read(value, _Reader(job, (node,), repeats=not inlines), 0)

    def _control(self, node: Node) -> None:
        self._needed.update(node.reads)
        locations = [self._store(value) for value in node.outputs]
        shared = [value in self._plan.aliases for value in node.outputs]
        if isinstance(node.operation, Cond):
            results = [
                None if alias else location
                for location, alias in zip(locations, shared, strict=True)
            ]
            branches = [_Block(self._plan, graph).steps(results) for graph in node.operation.graphs]
            self._reversed.append(Branch(node.inputs[0], branches))
            return
        assert isinstance(node.operation, While)
        self._reversed.append(self._loop(node.operation, node.outputs, locations))
        for initial, location, alias in zip(node.inputs, locations, shared, strict=True):
            if not alias:
                self._copy(initial, location)

    def _loop(self, loop: While, carried: Sequence[Value], locations: Sequence[Location]) -> Loop:
        """The body reads the carried values until its end, so new ones wait in other buffers."""
        for graph in loop.graphs:
            self._plan.aliases.update(zip(graph.inputs, carried, strict=True))
        results: list[Location | None] = [None] * len(carried)
        copies: list[Step] = []
        for number, value in enumerate(carried):
            if number not in loop.in_place:
                waiting = Value(value.type)
                results[number] = self._plan.locations[waiting] = Location.new(value.type)
                copies.append(Job(waiting, locations[number], reads={waiting: None}))
        test = _Block(self._plan, loop.test).steps([None])
        body = _Block(self._plan, loop.body).steps(results)
        return Loop(test, loop.test.outputs[0], body + copies, list(carried))


def _access(node: Node, operand: Value) -> tuple[bool, bool]:
    """Tell whether a node reads an operand at other flat indices than its own, and repeatedly."""
    operation, grows = node.operation, operand.type.size != node.outputs[0].type.size
    if isinstance(operation, Gather):
        is_table = operand is node.inputs[0]
        return is_table or grows, is_table
    if isinstance(operation, View):
        return not isinstance(operation, Reshape), isinstance(operation, Broadcast) and grows
    return False, grows


def _keeps_last_axis(view: Node) -> bool:
    operation = view.operation
    return isinstance(operation, Transpose) and operation.order[-1] == len(operation.order) - 1


def _overwrites(node: Node, result: int) -> Value | None:
    """Return the operand or capture in whose memory a node leaves this result."""
    match node.operation:
        case Scatter(in_place=True):
            return node.inputs[0]
        case While(donated=donated) if result in donated:
            return node.inputs[result]
        case Cond(branches=branches):
            for branch in branches:
                value = first = branch.outputs[result]
                while value.producer in branch.nodes and value.producer is not None:
                    source = _overwrites(value.producer, value.producer.outputs.index(value))
                    if source is None:
                        break
                    value = source
                if value is not first:
                    return value
    return None
