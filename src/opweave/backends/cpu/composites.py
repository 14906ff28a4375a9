"""Replacing composites by kernels of this back end. The others are expanded."""

import math
from dataclasses import dataclass, replace

from opweave import dtypes
from opweave import operations as ops
from opweave.backends.cpu.arithmetic import RULES
from opweave.backends.cpu.kernels.attention.rows import ROW_KEYS
from opweave.backends.cpu.kernels.attention.tiled import TILED_KEYS, query_block, query_panel
from opweave.backends.cpu.primitives import RowAttention, Stored, TiledAttention
from opweave.backends.cpu.target import Target
from opweave.core.tensor import Call, Tensor, producer
from opweave.ir import dims
from opweave.ir.graph import Graph, Value
from opweave.ir.types import TensorType
from opweave.operations.composites import Attention, Formula, Gelu
from opweave.passes.editing import Nodes
from opweave.passes.rewrite import Rule, rewrite, rule
from opweave.passes.simplify import VIEW_RULES
from opweave.primitives import elementwise as p
from opweave.primitives.composite import Composite
from opweave.primitives.control import While
from opweave.primitives.indexing import Scatter
from opweave.primitives.shape import Concat, Reshape, View, padded_along

# A head wider than this is a large matrix product, and its blocks would not fit in the cache.
_MAX_FEATURES = 512
# With more queries than this, part of a tile's lanes is better than reading the keys for each.
_MAX_ROW_QUERIES = 3
_MAX_PARTS = 3
_MONOTONIC = {p.ADD, p.SUBTRACT, p.MULTIPLY, p.DIVIDE, p.NEGATIVE, p.MAXIMUM, p.MINIMUM}
_MONOTONIC |= {p.SELECT, p.TANH}


@rule(Gelu)
def gelu_by_erf(gelu: Gelu, x: Tensor) -> Tensor | None:
    """erf takes half the time of erfc. Far below 0, the result is then right to 1e-6 absolutely."""
    if gelu.approximate or x.dtype != dtypes.float32:
        return None
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


def fuse_attention(graph: Graph, target: Target) -> Graph:
    """Return a graph, which may be edited, with attention kernels in place of the composites."""
    if not any(isinstance(node.operation, Attention) for node in graph.walk()):
        return graph

    def replacement(attention: Attention, *operands: Tensor) -> Tensor | None:
        return _kernel(target, attention, *operands)

    return _carry_magnitudes(rewrite(graph, [Rule((Attention,), replacement), *VIEW_RULES]))


@dataclass(frozen=True)
class Magnitude(Composite):
    """A scalar that no element's magnitude exceeds. It is NaN if an element is."""

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape()

    def body(self, x: Tensor) -> Tensor:
        return ops.max(ops.abs(x))


def _kernel(
    target: Target,
    attention: Attention,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    *extras: Tensor,
) -> Tensor | None:
    sizes = queries.type.shape[-1], values.type.shape[-1]
    if not all(isinstance(size, int) and 0 < size <= _MAX_FEATURES for size in sizes):
        return None
    is_native = _is_native(attention.score) and _is_native(attention.weight)
    if not is_native or queries.dtype not in (dtypes.float32, dtypes.float64):
        return None
    rows = queries.type.shape[-2]
    by_rows = dims.at_least(_MAX_ROW_QUERIES, rows)
    key_parts, value_parts = _parts(keys), _parts(values)
    lengths = [[part.type.shape[-2] for part in parts] for parts in (key_parts, value_parts)]
    if not by_rows or lengths[0] != lengths[1]:
        is_reread = dims.estimate(rows) > query_block(target, queries.dtype)
        key_parts, value_parts = ([_gathered(x) if is_reread else x] for x in (keys, values))

    steps = _steps_of_score(attention.score)
    masks = {number for number, x in enumerate(extras, 1) if x.type.shape[-1] != 1}
    block = ROW_KEYS if by_rows else TILED_KEYS
    long = [part for part in key_parts if not dims.at_least(block, part.type.shape[-2])]
    skips = bool(long and _arguments(attention.score) & masks) and all(map(_is_monotonic, steps))
    # A mask that is added hides a key only if the dot product is small beside it.
    adds_mask = any(
        step[0] in (p.ADD, p.SUBTRACT) and _arguments(operand) & masks
        for step in steps
        for operand in step[1:]
        if 0 not in _arguments(operand)
    )
    bounds = [Magnitude()(part) for part in long] if skips and adds_mask else []
    while len(bounds) > 1:
        bounds.append(p.MAXIMUM(bounds.pop(), bounds.pop()))
    if not by_rows:
        extras = tuple(_by_panels(x, query_panel(target, queries.dtype)) for x in extras)
    kind = RowAttention if by_rows else TiledAttention
    kernel = kind(attention.score, attention.weight, len(key_parts), skips, bool(bounds))
    return kernel(queries, *key_parts, *value_parts, *extras, *bounds)


def _is_native(formula: Formula) -> bool:
    if isinstance(formula, int):
        return True
    is_known = isinstance(formula[0], p.Cast) or formula[0] in RULES
    return is_known and all(map(_is_native, formula[1:]))


def _arguments(formula: Formula) -> set[int]:
    return {formula} if isinstance(formula, int) else set().union(*map(_arguments, formula[1:]))


def _steps_of_score(formula: Formula) -> list[tuple[Formula, ...]]:
    """Return the steps that the dot product passes through."""
    if isinstance(formula, int) or 0 not in _arguments(formula):
        return []
    return [formula, *(step for operand in formula[1:] for step in _steps_of_score(operand))]


def _is_monotonic(step: tuple[Formula, ...]) -> bool:
    return step[0] in _MONOTONIC and not (step[0] == p.DIVIDE and 0 in _arguments(step[2]))


def _parts(x: Tensor) -> list[Tensor]:
    """Return a cache and the newest keys or values apart, so that they need not be joined."""
    source, shape = x, x.type.shape
    match producer(x):
        case Call(Reshape(), [inner]) if inner.type.shape[-2:] == shape[-2:]:
            source = inner
    match producer(source):
        case Call(Concat(axis=axis), parts) if axis == source.ndim - 2 and len(parts) <= _MAX_PARTS:
            return [Reshape((*shape[:-2], *part.type.shape[-2:]))(part) for part in parts]
    return [x]


def _gathered(x: Tensor) -> Tensor:
    """Store a head's rows together. A multiple of 256 bytes apart, they would share cache sets."""
    source = x
    while (call := producer(source)) and isinstance(call.primitive, Reshape):
        source = call.operands[0]
    return Stored()(x) if call and isinstance(call.primitive, View) else x


def _by_panels(x: Tensor, panel: int) -> Tensor:
    """Turn [*batch, queries, keys] into [*batch, keys, whole panels of queries]."""
    x = ops.matrix_transpose(x)
    if (rows := x.type.shape[-1]) == 1:
        return x
    return Stored()(x) if rows % panel == 0 else padded_along(x, x.ndim - 1, (0, -rows % panel))


def _carry_magnitudes(graph: Graph) -> Graph:
    """Have a loop carry the magnitude of a cache, so that it looks only at what it writes there."""
    nodes = Nodes()
    for node in graph.nodes:
        operation, nodes.origins = node.operation.map_graphs(_carry_magnitudes), node.origins
        inputs, outputs = list(node.inputs), list(node.outputs)
        for index in range(len(inputs)) if isinstance(operation, While) else ():
            assert isinstance(operation, While)
            if (body := _carrying(operation.body, index)) is not None:
                scalar, test = body.inputs[-1].type, operation.test
                test = replace(test, inputs=(*test.inputs, Value(scalar)))
                operation = replace(operation, test=test, body=body)
                inputs.append(nodes.add(Magnitude(), inputs[index]))
                outputs.append(Value(scalar))
        nodes.keep(node, operation, inputs, outputs)
    return nodes.in_place_of(graph)


def _carrying(body: Graph, index: int) -> Graph | None:
    """Return a body that also carries the magnitude of one of its values, if that is of use."""
    start = Value(body.inputs[index].type.with_shape())
    known, nodes, is_used = {body.inputs[index]: start}, Nodes(), False
    for node in body.nodes:
        nodes.origins = node.origins
        bound = known.get(node.inputs[0]) if node.inputs else None
        if bound is not None and isinstance(node.operation, Magnitude):
            nodes.add(Reshape(()), bound, giving=node.outputs[0])
            is_used = True
            continue
        nodes.append(node)
        if bound is not None and isinstance(node.operation, View | Stored):
            known[node.outputs[0]] = bound
        elif bound is not None and node.operation == Scatter():
            written = nodes.add(Magnitude(), node.inputs[2])
            known[node.outputs[0]] = nodes.add(p.MAXIMUM, bound, written)
    if not is_used or body.outputs[index] not in known:
        return None
    inputs, outputs = (*body.inputs, start), (*body.outputs, known[body.outputs[index]])
    return replace(body, inputs=inputs, nodes=tuple(nodes), outputs=outputs)
