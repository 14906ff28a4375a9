"""A loop's trip count. Its gradient needs that first, to make room for each iteration."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.errors import UnsupportedError
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Node, Value
from opweave.operations.control import Values
from opweave.primitives.elementwise import ADD, AND, LESS, LESS_EQUAL
from opweave.transforms.replay import Replay, at_once, is_unrepeatable


def trip_count(replay: Replay, loop: Node) -> Dim:
    test, _ = loop.operation.graphs
    is_plain = not any(node.has_effect for node in test.nodes)
    count = _from_counters(replay, loop, test.outputs[0]) if is_plain else None
    return dims.maximum(_by_running(replay, loop) if count is None else count, 0)


def _from_counters(replay: Replay, loop: Node, flag: Value) -> Dim | None:
    """Read the count off a condition that only compares counters with limits."""
    test, _ = loop.operation.graphs
    node = flag.producer
    if node is None or node not in test.nodes:
        return None
    if node.operation == AND:
        first, second = (_from_counters(replay, loop, each) for each in node.inputs)
        return None if first is None or second is None else dims.minimum(first, second)
    if node.operation not in (LESS, LESS_EQUAL):
        return None
    counter, limit = node.inputs
    if counter not in test.inputs or limit not in test.captures or limit.type.shape:
        return None
    index = test.inputs.index(counter)
    if counter.type.shape or not _counts_by_one(replay, loop, index):
        return None
    start, stop = map(ops.to_dims, replay.fetch([loop.inputs[index], limit]))
    return stop - start + int(node.operation == LESS_EQUAL)


def _counts_by_one(replay: Replay, loop: Node, index: int) -> bool:
    _, body = loop.operation.graphs
    counter, node = body.inputs[index], body.outputs[index].producer
    if counter.type.dtype.kind not in "iu" or node is None or node.operation != ADD:
        return False
    step = replay.tensors.get(node.inputs[1])
    return node.inputs[0] is counter and step is not None and is_concrete(step) and int(step) == 1


def _by_running(replay: Replay, loop: Node) -> Dim:
    if is_unrepeatable(loop):
        raise UnsupportedError("A loop that draws random numbers has a gradient only if counted.")
    test, body = loop.operation.graphs
    plain = replay.plain()

    def holds(values: Values) -> Tensor:
        return plain.call(test, values[1:])[0]

    def advance(values: Values) -> Values:
        return [ops.add(values[0], 1), *plain.call(body, values[1:])]

    initial = [ops.zeros((), dtype=dtypes.int64), *replay.fetch(loop.inputs)]
    count = at_once(lambda: ops.while_loop(holds, advance, initial)[0])
    assert isinstance(count, Tensor)
    return ops.to_dims(count)
