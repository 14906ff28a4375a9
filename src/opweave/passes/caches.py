"""Bringing a loop's key-value cache into the form in which the loop can overwrite it.

That form is a `Scatter` of rows straight into the carried value; see `in_place.py`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Call, Tensor, is_concrete, producer
from opweave.core.trace import context
from opweave.ir import dims
from opweave.ir.graph import Graph, Node, Value
from opweave.passes.editing import Nodes
from opweave.passes.rewrite import rule
from opweave.primitives.control import While
from opweave.primitives.elementwise import EQUAL, SELECT, Cast, Elementwise
from opweave.primitives.indexing import Scatter
from opweave.primitives.shape import Broadcast, Concat, Iota, Reshape, Slice, Transpose, cut_along


def _without_ones(x: Tensor) -> Tensor:
    """Look through a reshape that only adds or drops axes of size 1."""
    sizes = [*_long_axes(x).values()]
    match producer(x):
        case Call(Reshape(), [source]) if [*_long_axes(source).values()] == sizes:
            return source
    return x


def _long_axes(x: Tensor) -> dict[int, dims.Dim]:
    return {axis: size for axis, size in enumerate(x.type.shape) if size != 1}


def _cut_below_ones(cut: Slice, x: Tensor) -> tuple[Slice, Tensor]:
    """Return the same slice of what lies under a reshape of axes of size 1."""
    source = _without_ones(x)
    axes = dict(zip(_long_axes(source), _long_axes(x), strict=True))
    starts, sizes, steps = (
        tuple(each[axes[axis]] if axis in axes else usual for axis in range(source.ndim))
        for each, usual in ((cut.starts, 0), (cut.sizes, 1), (cut.steps, 1))
    )
    return Slice(starts, sizes, tuple(map(int, steps))), source


def _from_parts(cut: Slice, x: Tensor, room: int) -> Callable[[], Tensor] | None:
    """Return how to take a slice from the parts of a concatenation, if it leaves some out."""
    inner, source = _cut_below_ones(cut, x)
    match producer(source):
        case Call(Concat(axis=axis) as concat, parts) if room and inner.steps[axis] == 1:
            start, size = inner.starts[axis], inner.sizes[axis]
        case _:
            return None

    def moved(start: dims.Dim, size: dims.Dim) -> Slice:
        starts, sizes = list(inner.starts), list(inner.sizes)
        starts[axis], sizes[axis] = start, size
        return Slice(tuple(starts), tuple(sizes), inner.steps)

    cuts = [moved(0, part.type.shape[axis]) for part in parts]
    if size == source.type.shape[axis]:
        if not all(_from_parts(*pair, room - 1) for pair in zip(cuts, parts, strict=True)):
            return None
        return lambda: concat(*(each(part) for each, part in zip(cuts, parts, strict=True)))
    for part in parts:
        if dims.at_least(start, 0) and dims.at_least(part.type.shape[axis], start + size):
            return lambda: moved(start, size)(part)
        start -= part.type.shape[axis]
    return None


@rule(Slice)
def slice_of_concat(cut: Slice, x: Tensor) -> Tensor | None:
    """concat(cache, new)[:-1] -> cache, also where such concatenations have been stacked."""
    is_empty = any(not dims.at_least(size, 1) for size in cut.sizes)
    build = None if is_empty else _from_parts(cut, x, room=3)
    return None if build is None else Reshape(cut.sizes)(build())


@rule(Concat)
def concat_of_slices(concat: Concat, *parts: Tensor) -> Tensor | None:
    """concat(x[:1], x[1:]) -> x."""
    match producer(parts[0]):
        case Call(Slice() as first, [source]):
            start = at = first.starts[concat.axis]
        case _:
            return None
    for part in parts:
        size = part.type.shape[concat.axis]
        starts = tuple(at if axis == concat.axis else 0 for axis in range(part.ndim))
        call = producer(part)
        if not call or call.primitive != Slice(starts, part.type.shape, (1,) * part.ndim):
            return None
        if call.operands[0] is not source:
            return None
        at += size
    whole = cut_along(source, concat.axis, start, at - start)
    return whole if whole.type == concat.infer(*(part.type for part in parts)) else None


def _below_views(x: Tensor) -> Tensor:
    while (call := producer(x)) and isinstance(call.primitive, Reshape | Broadcast):
        x = call.operands[0]
    return x


def _counts_up(x: Tensor) -> bool:
    """Tell whether the elements of x are 0, 1, 2 and so on."""
    if is_concrete(x):
        return bool(np.array_equal(x.numpy().ravel(), np.arange(x.numpy().size)))
    match producer(x):
        case Call(Reshape(), [source]):
            return _counts_up(source)
        case Call(Cast(), [source]) if x.dtype.kind == "i" and x.dtype.itemsize >= 4:
            return source.dtype.kind == "i" and _counts_up(source)
    return (call := producer(x)) is not None and isinstance(call.primitive, Iota)


@rule(SELECT)
def select_of_one_row(
    select: Elementwise, flags: Tensor, new: Tensor, old: Tensor
) -> Tensor | None:
    """where(positions == step, new, cache) -> a scatter of one row, in a loop."""
    assert context.trace is not None
    if not context.trace.repeats or len(_long_axes(flags)) != 1:
        return None
    ((axis, length),) = _long_axes(flags).items()
    axis += old.ndim - flags.ndim
    if select.infer(flags.type, new.type, old.type) != old.type or old.dtype == dtypes.string:
        return None
    if new.ndim + axis >= old.ndim and new.type.shape[axis - old.ndim] != 1:
        return None
    match producer(_below_views(flags)):
        case Call(primitive, operands) if primitive == EQUAL and operands[0].dtype.kind == "i":
            positions, step = sorted(operands, key=lambda each: each.type.size == 1)
        case _:
            return None
    if step.type.size != 1 or positions.type.size != length or not _counts_up(positions):
        return None
    shape = old.type.shape
    row = ops.moveaxis(Broadcast((*shape[:axis], 1, *shape[axis + 1 :]))(new), axis, 0)
    updated = Scatter()(ops.moveaxis(old, axis, 0), Reshape((1,))(ops.as_indices(step)), row)
    return ops.moveaxis(updated, 0, axis)


def carry_as_scattered(graph: Graph) -> Graph:
    """Have loops carry a value in the layout in which they scatter into it.

    Return an edited graph, in which the views around the scatter cancel, or else the same one.
    """
    nodes = Nodes()
    for node in graph.nodes:
        operation, nodes.origins = node.operation.map_graphs(carry_as_scattered), node.origins
        inputs, outputs = list(node.inputs), list(node.outputs)
        after = Nodes()
        for index in range(len(inputs)) if isinstance(operation, While) else ():
            assert isinstance(operation, While) and isinstance(node.operation, While)
            if views := _views_to_scatter(node.operation.body, index):
                test, body = (_taking(each, index, views) for each in operation.graphs)
                operation = replace(operation, test=test, body=_giving(body, index, views))
                inputs[index] = _through(nodes, views, inputs[index])
                result, outputs[index] = outputs[index], Value(inputs[index].type)
                _back(after, views, outputs[index], result)
        nodes.keep(node, operation, inputs, outputs)
        nodes += after
    return nodes.in_place_of(graph)


def _views_to_scatter(body: Graph, index: int) -> list[Node]:
    """Return the views between a carried value and the scatters that give its successor."""
    if not body.symbols.isdisjoint(dims.symbols(body.inputs[index].type.shape)):
        return []
    views: list[Node] | None = None
    value = body.outputs[index]
    while (node := value.producer) and isinstance(node.operation, Scatter | Reshape | Transpose):
        if isinstance(node.operation, Scatter):
            views = []
        elif views is not None:
            views.insert(0, node)
        value = node.inputs[0]
    if value is not body.inputs[index] or not views:
        return []
    return views if all(body.own_symbols.isdisjoint(view.needs) for view in views) else []


def _through(nodes: Nodes, views: list[Node], value: Value) -> Value:
    for view in views:
        value = nodes.add(view.operation, value)
    return value


def _back(nodes: Nodes, views: list[Node], value: Value, giving: Value) -> None:
    for view in reversed(views):
        forth, shape = view.operation, view.inputs[0].type.shape
        inverse = forth.inverse if isinstance(forth, Transpose) else Reshape(shape)
        value = nodes.add(inverse, value, giving=giving if view is views[0] else None)


def _taking(graph: Graph, index: int, views: list[Node]) -> Graph:
    nodes, inputs = Nodes(), list(graph.inputs)
    inputs[index] = Value(views[-1].outputs[0].type)
    _back(nodes, views, inputs[index], graph.inputs[index])
    return replace(graph, inputs=tuple(inputs), nodes=(*nodes, *graph.nodes))


def _giving(graph: Graph, index: int, views: list[Node]) -> Graph:
    nodes, outputs = Nodes(graph.nodes), list(graph.outputs)
    outputs[index] = _through(nodes, views, outputs[index])
    return replace(graph, nodes=tuple(nodes), outputs=tuple(outputs))
