"""Reverse-mode differentiation of a graph.

A branch or an iteration is run again in the backward pass. So a loop keeps for each iteration only
what it carried into it, and of that only what the backward pass reads.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Self, TypeAlias

from opweave import dtypes
from opweave import operations as ops
from opweave.core.primitive import origin
from opweave.core.tensor import Tensor
from opweave.errors import UnsupportedError
from opweave.ir.graph import Graph, Node, Value, shape_symbols
from opweave.operations.control import Values
from opweave.primitives.checks import Check
from opweave.primitives.control import Cond, While
from opweave.primitives.gradients import CustomGradient
from opweave.primitives.host import Host
from opweave.primitives.indexing import Gather, Scatter
from opweave.primitives.linalg import Conv
from opweave.primitives.shape import Pad, Reshape, Slice
from opweave.transforms.closure import Closure, close_over
from opweave.transforms.gradient_sums import Cuts, GradientSums
from opweave.transforms.replay import Replay, at_once, is_unrepeatable
from opweave.transforms.trip_count import trip_count

# Takes the gradients of a node's results out of the sums, and adds those of what it reads.
_Pullback: TypeAlias = Callable[[GradientSums], None]


class Tape(Replay):
    """A replay that can then be walked back, to find the gradients of the `active` values."""

    def __init__(self, tensors: dict[Value, Tensor], active: set[Value]) -> None:
        super().__init__(tensors)
        self._active = active
        self._is_rerun = False
        self._pullbacks: dict[Node, _Pullback] = {}

    def enter(self, graph: Graph, operands: Values = ()) -> Self:
        inner = super().enter(graph, operands)
        inner._pullbacks = {}
        return inner

    def results(self, node: Node) -> Values:
        operation = node.operation
        if node.outputs and node.outputs[0] in self.tensors:
            return self.fetch(node.outputs)
        if self._is_rerun and isinstance(operation, Check):
            return []
        if self._is_rerun and is_unrepeatable(node):
            if not node.outputs:
                return []
            raise UnsupportedError(
                "Random numbers may be drawn in a differentiated branch or loop, "
                "but not in one inside another."
            )
        if isinstance(operation, Cond | While) and self._wanted(node.outputs):
            return self._branch(node) if isinstance(operation, Cond) else self._loop(node)
        return super().results(node)

    def pull(self, graph: Graph, grads: Values, sums: GradientSums) -> None:
        """Walk a graph that has run, from the gradients of its first outputs back."""
        for value, grad in zip(graph.outputs, grads, strict=False):
            if grad is not None and value in self._active:
                # A branch has symbols of its own for the sizes that data decides.
                shape = self.tensors[value].type.shape
                sums.add(value, grad if grad.type.shape == shape else Reshape(shape)(grad), shape)
        cuts = Cuts()
        for node in reversed(graph.nodes):
            cuts.flush(node.outputs, sums)
            if not sums.keys().isdisjoint(node.outputs):
                with origin(*node.origins):
                    self._pull_node(node, sums, cuts)
        cuts.flush([*graph.inputs, *graph.captures], sums)

    def _pull_node(self, node: Node, sums: GradientSums, cuts: Cuts) -> None:
        if node in self._pullbacks:
            self._pullbacks[node](sums)
            return
        grads = self.take(node.outputs, sums)
        results, operands = self.fetch(node.outputs), self.fetch(node.inputs)
        match self.primitive(node):
            case CustomGradient(backward=backward, count=count):
                self._give(node.inputs[count:], self.call(backward, grads), sums)
            case Host(gradient=gradient, options=options) if gradient is not None:
                self._give(node.inputs, gradient(grads, results, operands, **dict(options)), sums)
            case Slice() as cut if (axis := cut.only_axis(operands[0].type.shape)) is not None:
                cuts.add(node.inputs[0], operands[0].type.shape, axis, cut, grads[0])
            case primitive:
                for index, value in enumerate(node.inputs):
                    if value in self._active and not self._skips_border(node, index, grads, sums):
                        grad = primitive.vjp(index, grads[0], results[0], *operands)
                        self._give([value], [grad], sums)

    def _skips_border(
        self, node: Node, index: int, grads: list[Tensor], sums: GradientSums
    ) -> bool:
        """Take a padded image's gradient straight to the image, if none is wanted of the border."""
        conv, padding = self.primitive(node), node.inputs[index].producer
        if index or not isinstance(conv, Conv) or padding is None:
            return False
        if not isinstance(pad := self.primitive(padding), Pad):
            return False
        image, fill = padding.inputs
        is_spatial = pad.widths[0] == pad.widths[-1] == (0, 0)
        if not is_spatial or image not in self.tensors or fill in self._active:
            return False
        x, kernel = self.fetch([image, node.inputs[1]])
        self._give([image], [conv.image_vjp(grads[0], kernel, x.type.shape, pad)], sums)
        return True

    def _wanted(self, values: Iterable[Value]) -> list[Value]:
        """Return those that are to have gradients."""
        active = [value for value in dict.fromkeys(values) if value in self._active]
        return [value for value in active if value.type.dtype != dtypes.opaque]

    def take(self, values: Sequence[Value], sums: GradientSums) -> list[Tensor]:
        """Remove the values' gradients from the sums, and return them or else zeros."""
        return [
            sums.pop(value) if value in sums else ops.zeros(x.type.shape, dtype=x.dtype)
            for value, x in zip(values, self.fetch(values), strict=True)
        ]

    def _give(self, values: Sequence[Value], grads: Values, sums: GradientSums) -> None:
        for value, grad in zip(values, grads, strict=True):
            if grad is not None and value in self._active:
                sums.add(value, grad, self.tensors[value].type.shape)

    def _draws(self, graph: Graph) -> list[Value]:
        """Return the values that must be kept, since running again would not give them."""
        nodes = [node for node in graph.nodes if is_unrepeatable(node)]
        nodes = [node for node in nodes if not self._wanted(node.outputs)]
        return [value for node in nodes for value in node.outputs]

    def _rerun(self, graph: Graph, operands: Values, kept: Sequence[Value], given: Values) -> Self:
        inner = self.enter(graph, operands)
        inner._is_rerun = True
        inner.bind(kept, given, frozenset())
        inner.run(graph.nodes)
        return inner

    def _branch(self, node: Node) -> Values:
        branches, index, count = node.operation.graphs, self.fetch(node.inputs), len(node.outputs)
        kept = [value for branch in branches for value in self._draws(branch)]
        captures = self._wanted(node.reads)

        def forward(branch: Graph) -> Values:
            inner = self.enter(branch)
            inner.run(branch.nodes)
            return [*inner.fetch(branch.outputs), *map(inner.tensors.get, kept)]

        results = ops.switch(index[0], [functools.partial(forward, each) for each in branches])
        drawn = dict(zip(kept, results[count:], strict=True))

        def backward(branch: Graph, grads: Values, sums: GradientSums) -> Values:
            draws, sums = self._draws(branch), GradientSums(sums)
            self._rerun(branch, (), draws, [*map(drawn.get, draws)]).pull(branch, grads, sums)
            return [*map(sums.get, captures)]

        def pullback(sums: GradientSums) -> None:
            grads = [sums.pop(value, None) for value in node.outputs]
            calls = [functools.partial(backward, each, grads, sums) for each in branches]
            totals = zip(captures, ops.switch(index[0], calls), strict=True)
            sums.update((value, total) for value, total in totals if total is not None)

        self._pullbacks[node] = pullback
        return results[:count]

    def _loop(self, node: Node) -> Values:
        _, body = node.operation.graphs
        if body.symbols:
            raise UnsupportedError("A loop whose values change their sizes has no gradient.")
        indices = [body.inputs.index(value) for value in self._wanted(body.inputs)]
        captures = self._wanted(body.captures)
        length = trip_count(self, node)
        kept, turn_back = self._turn_back(body, indices, captures)

        def forward(carried: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            inner = self.enter(body, carried)
            inner.run(body.nodes)
            return inner.fetch(body.outputs), inner.fetch(kept)

        initial = self.fetch(node.inputs)
        results, history = at_once(lambda: ops.scan(forward, initial, [], length=length))

        def backward(grads: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            return Replay(turn_back.captured).call(turn_back.graph, [*rows, *grads]), []

        def pullback(sums: GradientSums) -> None:
            last = self.take([*(node.outputs[index] for index in indices), *captures], sums)
            first, _ = at_once(
                lambda: ops.scan(backward, last, history, length=length, reverse=True)
            )
            sums.update(zip(captures, first[len(indices) :], strict=True))
            self._give([node.inputs[index] for index in indices], first[: len(indices)], sums)

        self._pullbacks[node] = pullback
        return results

    def _turn_back(
        self, body: Graph, indices: list[int], captures: list[Value]
    ) -> tuple[list[Value], Closure]:
        """Trace one backward iteration, and return the values of the body that it reads too.

        It takes those, then the gradients of the carried `indices` and the sums for the `captures`.
        It gives the gradients and sums of the iteration before.
        """
        others = [*self._draws(body), *_list_reads(body)]
        if not shape_symbols(others).isdisjoint(body.own_symbols):
            raise UnsupportedError("A loop draws values whose sizes change, so it has no gradient.")
        offered = [*body.inputs, *others]
        summed = [*(body.inputs[index] for index in indices), *captures]

        def iteration(*tensors: Tensor) -> list[Tensor]:
            count, given, grads = len(body.inputs), tensors[: len(offered)], tensors[len(offered) :]
            inner = self._rerun(body, given[:count], others, given[count:])
            sums = GradientSums(zip(captures, grads[len(indices) :], strict=True))
            by_index = dict(zip(indices, grads, strict=False))
            inner.pull(body, [*map(by_index.get, range(count))], sums)
            return inner.take(summed, sums)

        closure = close_over(iteration, [self.sized(value.type) for value in (*offered, *summed)])
        graph, users = closure.graph, closure.graph.users()
        read = {old: new for old, new in zip(offered, graph.inputs, strict=False) if new in users}
        graph = Graph((*read.values(), *graph.inputs[len(offered) :]), graph.nodes, graph.outputs)
        return list(read), Closure(graph, closure.captured, ())


def _list_reads(body: Graph) -> list[Value]:
    """Return the rows that a loop reads from its own lists. Keeping them spares the lists."""
    lists = set(body.inputs)
    rows: list[Value] = []
    for node in body.nodes:
        if isinstance(node.operation, Scatter) and node.inputs[0] in lists:
            lists.update(node.outputs)
        elif isinstance(node.operation, Gather) and node.inputs[0] in lists:
            rows += node.outputs
    return [row for row in rows if shape_symbols([row]).isdisjoint(body.own_symbols)]
