"""Rules that move work out of loops."""

from opweave.core.primitive import Const, FromDims
from opweave.core.tensor import Call, Tensor, Traced, is_weight_only, producer
from opweave.core.trace import context
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Node, Value
from opweave.passes.rewrite import enclosing_loop, rule
from opweave.primitives.control import While
from opweave.primitives.elementwise import ADD, AND, LESS, LESS_EQUAL, SUBTRACT
from opweave.primitives.indexing import Gather
from opweave.primitives.linalg import MatMul

# A product of many rows is several times faster for each than products of one row.
_MAX_ROWS_PER_TRIP = 4
# So few rows may be multiplied on the chance that a loop of unknown length reads them.
_FEW_ROWS = 128


@rule(MatMul)
def hoist_product_of_rows(matmul: MatMul, x: Tensor, weights: Tensor) -> Tensor | None:
    """xs[i] @ w -> (xs @ w)[i], so that a recurrent layer projects all its inputs at once."""
    trace, loop = context.trace, enclosing_loop()
    if trace is None or loop is None or not trace.hoists_invariants:
        return None
    match producer(x):
        case Call(Gather(axis=0) as gather, [Traced() as sequence, index]) if not index.ndim:
            if sequence.trace is trace or is_weight_only(sequence) or not is_weight_only(weights):
                return None
            if weights.ndim == 2 and _may_read_most(loop, sequence.type.shape[0]):
                return gather(matmul(sequence, weights), index)
    return None


def _may_read_most(loop: Node, rows: Dim) -> bool:
    assert isinstance(loop.operation, While)
    limits = _trip_limits(loop, loop.operation, loop.operation.test.outputs[0])
    return all(
        dims.at_least(_FEW_ROWS if limit is None else _MAX_ROWS_PER_TRIP * limit, rows)
        for limit in limits
    )


def _trip_limits(node: Node, loop: While, flag: Value) -> list[Dim | None]:
    """Return the trip count that each part of the loop's test allows, or None where unknown."""
    pending = [flag]
    limits: list[Dim | None] = []
    while pending and len(limits) < len(node.inputs):
        test = pending.pop().producer
        if test is not None and test.operation == AND:
            pending += test.inputs
        else:
            limits.append(None if test is None else _counted_trips(node, loop, test))
    return limits + [None] * len(pending)


def _counted_trips(node: Node, loop: While, test: Node) -> Dim | None:
    """Return how long a comparison of a counter with a known limit holds."""
    if test.operation not in (LESS, LESS_EQUAL):
        return None
    counts_up = test.inputs[0] in loop.test.inputs
    counter, bound = test.inputs if counts_up else reversed(test.inputs)
    if counter not in loop.test.inputs:
        return None
    index = loop.test.inputs.index(counter)
    start, limit = _as_dim(node.inputs[index]), _as_dim(bound)
    step = _step(loop.body.inputs[index], loop.body.outputs[index])
    if start is None or limit is None or step != (1 if counts_up else -1):
        return None
    return (limit - start) * step + int(test.operation == LESS_EQUAL)


def _step(before: Value, after: Value) -> Dim | None:
    node = after.producer
    if node is None or node.operation not in (ADD, SUBTRACT) or node.inputs[0] is not before:
        return None
    amount = _as_dim(node.inputs[1])
    return amount if amount is None or node.operation == ADD else -amount


def _as_dim(value: Value) -> Dim | None:
    if value.producer is None or value.type.ndim or value.type.dtype.kind not in "iu":
        return None
    match value.producer.operation:
        case Const(array=array):
            return int(array)
        case FromDims(values=[dim]):
            return dim
    return None
