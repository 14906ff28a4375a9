"""Computing only the part of a tensor that a later slice takes.

A classifier reads one token of a transformer's last layer, and a generator the last token's
logits. The slice goes back through every op that treats the tokens separately.
"""

from dataclasses import replace
from typing import NamedTuple

from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Graph, Node, Value
from opweave.operations.composites import Attention, Gelu, LogSoftmax, Normalize, Softmax
from opweave.passes.editing import Nodes, edit_inner
from opweave.primitives.elementwise import Cast, Elementwise
from opweave.primitives.linalg import MatMul
from opweave.primitives.reduce import Reduce
from opweave.primitives.shape import Broadcast, Reshape, Slice, Transpose


class _Part(NamedTuple):
    """`size` items from `start`, of an axis of `length` items of `inner` elements each.

    It names no axis, so a reshape leaves it as it is, even one that merges that axis with others.
    """

    length: Dim
    inner: Dim
    start: Dim
    size: Dim

    def axis_in(self, shape: Shape) -> tuple[int, Dim] | None:
        """Return the axis that holds it, and how many of that axis' indices an item covers."""
        for axis, size in enumerate(shape):
            after = dims.product(shape[axis + 1 :])
            if 0 not in (after, self.inner) and self.inner % after == 0:
                within = self.inner // after
                if size % (self.length * within) == 0:
                    return axis, within
        return None

    def shape_in(self, shape: Shape) -> Shape:
        found = self.axis_in(shape)
        assert found is not None
        axis = found[0]
        return (*shape[:axis], shape[axis] // self.length * self.size, *shape[axis + 1 :])


def push_slices_back(graph: Graph) -> Graph:
    """Return an edited graph, or the same one if there is nothing to gain."""
    graph = edit_inner(graph, push_slices_back)
    wanted: dict[Value, _Part | None] = dict.fromkeys(graph.outputs)  # None is all of it.
    narrowed: dict[Node, list[_Part | None]] = {}
    for node in reversed(graph.nodes):
        parts: list[_Part | None] | None = None
        if node.outputs and (part := wanted.get(node.outputs[0])) is not None:
            parts = None if node.outputs[0].is_weight_only else _operand_parts(node, part)
        if parts is not None:
            narrowed[node] = parts
        elif isinstance(node.operation, Slice):
            parts = [_part_taken(node.operation, node.inputs[0].type.shape)]
        for value, part in zip(node.reads, parts or [None] * len(node.reads), strict=True):
            wanted[value] = part if wanted.get(value, part) == part else None
    if not any(isinstance(node.operation, MatMul | Attention) for node in narrowed):
        return graph
    return _narrow(graph, wanted, narrowed).in_place_of(graph)


def _part_taken(cut: Slice, shape: Shape) -> _Part | None:
    for axis, length in enumerate(shape):
        start, size = cut.starts[axis], cut.sizes[axis]
        # It is about to move ahead of any check of these sizes.
        is_inside = dims.at_least(start, 0) and dims.at_least(length, start + size)
        is_known = dims.symbols((start, size)) <= dims.symbols(length)
        if size != length and cut.steps[axis] == 1 and is_inside and is_known and 0 not in shape:
            return (
                _Part(length, dims.product(shape[axis + 1 :]), start, size) if size != 0 else None
            )
    return None


def _operand_parts(node: Node, part: _Part) -> list[_Part | None] | None:
    """Return what a node needs of each operand for this part of its result, if it can do that."""
    shape = node.outputs[0].type.shape
    if (found := part.axis_in(shape)) is None:
        return None
    axis, within = found
    back = axis - len(shape)  # Counted from the end, it is the same axis in what broadcasts.
    axes: list[int | None] = [back] * len(node.inputs)
    match node.operation:
        case Reshape():
            return [part]
        case Transpose(order=order):
            axes = [order[axis] - len(shape)]
        case Elementwise() | Cast() | Gelu():
            pass
        case Broadcast() if node.inputs[0].type.is_static:
            pass
        case Reduce(axes=mixed) | Normalize(axes=mixed) if axis not in mixed:
            pass
        case Softmax(axis=mixed_axis) | LogSoftmax(axis=mixed_axis) if axis != mixed_axis:
            pass
        case MatMul() if back < -1:
            axes[1] = None if back == -2 else back
        case Attention() if back < -1:
            axes[1:3] = [None if back == -2 else back] * 2
        case _:
            return None
    parts: list[_Part | None] = []
    for value, at in zip(node.inputs, axes, strict=True):
        own = value.type.shape
        if at is None or -at > len(own) or own[at] == 1:
            parts.append(None)
            continue
        moved = part._replace(inner=within * dims.product(own[len(own) + at + 1 :]))
        if own[at] != shape[axis] or moved.axis_in(own) != (len(own) + at, within):
            return None
        parts.append(moved)
    return parts


def _narrow(
    graph: Graph, wanted: dict[Value, _Part | None], narrowed: dict[Node, list[_Part | None]]
) -> Nodes:
    nodes = Nodes()
    smaller: dict[Value, Value] = {}

    def take(value: Value, part: _Part | None) -> Value:
        if part is None or value in smaller:
            return smaller.get(value, value)
        length, inner, start, size = part
        outer = value.type.size // (length * inner)
        if (found := part.axis_in(shape := value.type.shape)) is None or shape[found[0]] != length:
            shape, axis = (outer, length, inner), 1
        else:
            axis = found[0]
        starts = tuple(start if each == axis else 0 for each in range(len(shape)))
        sizes = (*shape[:axis], size, *shape[axis + 1 :])
        cut = nodes.add(Slice(starts, sizes, (1,) * len(shape)), nodes.add(Reshape(shape), value))
        return nodes.add(Reshape(part.shape_in(value.type.shape)), cut) if found else cut

    for node in graph.nodes:
        operation, nodes.origins = node.operation, node.origins
        if node in narrowed:
            part = wanted[node.outputs[0]]
            assert part is not None
            if isinstance(operation, Reshape | Broadcast):
                operation = replace(operation, shape=part.shape_in(operation.shape))
            operands = list(map(take, node.inputs, narrowed[node]))
            smaller[node.outputs[0]] = nodes.add(operation, *operands)
        elif isinstance(operation, Slice) and (source := node.inputs[0]) in smaller:
            pairs = zip(
                operation.starts, source.type.shape, smaller[source].type.shape, strict=True
            )
            starts = tuple(start if old == new else 0 for start, old, new in pairs)
            nodes.add(replace(operation, starts=starts), smaller[source], giving=node.outputs[0])
        else:
            nodes.append(node)
    return nodes
