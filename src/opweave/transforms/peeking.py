"""Letting Python branch on the values of a function that is differentiated eagerly."""

from collections.abc import Sequence

from opweave import dtypes
from opweave.core.tensor import Tensor, Traced
from opweave.core.trace import Trace, context
from opweave.dtypes import Array
from opweave.ir.graph import Graph, Node
from opweave.transforms.closure import captured_by
from opweave.transforms.replay import Replay, is_unrepeatable


class PeekingTrace(Trace):
    """The trace of a function to differentiate, which knows the tensors that its inputs stand for.

    It gives away only integers and bools. A float would leave the trace, and lose its gradient.
    """

    def __init__(self, operands: Sequence[Tensor]) -> None:
        super().__init__(context.trace)
        self.is_differentiated = True
        self._operands, self._replay = operands, Replay({})
        self._done: set[Node] = set()

    def peek(self, tensor: Traced) -> Array | None:
        is_eager = self.parent is None or isinstance(self.parent, PeekingTrace)
        if not is_eager or dtypes.kind(tensor.dtype) not in "biu":
            return None
        inputs = tuple(self.inputs[: len(self._operands)])
        waiting = tuple(node for node in self.nodes if node not in self._done)
        graph = Graph(inputs, tuple(n for n in waiting if not is_unrepeatable(n)), (tensor.value,))
        graph = graph.pruned()
        drawn = {value for node in waiting if is_unrepeatable(node) for value in node.outputs}
        if not drawn.isdisjoint(graph.captures) or graph.free_symbols - self._replay.sizes.keys():
            return None
        replay = self._replay
        replay.tensors = captured_by(graph, self) | replay.tensors
        replay.bind(inputs, self._operands, frozenset())
        outer, context.trace = context.trace, self.parent
        try:
            replay.run(graph.nodes)
            self._done.update(graph.nodes)
            return replay.tensors[tensor.value].numpy()
        finally:
            context.trace = outer
