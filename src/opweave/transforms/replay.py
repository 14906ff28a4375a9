"""Running a graph's nodes again, now or into the current trace."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar, cast

from opweave import operations as ops
from opweave.core.primitive import Const, Primitive, context, origin
from opweave.core.tensor import Tensor
from opweave.execution.lock import Lock
from opweave.execution.options import Options
from opweave.execution.stages import compile_program
from opweave.execution.tracing import trace_function
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr, Symbol
from opweave.ir.graph import Graph, Node, Value
from opweave.ir.types import TensorType
from opweave.operations.control import Values
from opweave.primitives.checks import Require, ToDim
from opweave.primitives.control import Cond, While
from opweave.primitives.gradients import CustomGradient, StopGradient
from opweave.primitives.host import HostEffect

_T = TypeVar("_T")


class Replay:
    """What the values and symbols of a graph stand for in one run of it."""

    def __init__(self, tensors: dict[Value, Tensor]) -> None:
        self.tensors = tensors
        self.sizes: dict[Symbol, Dim] = {}

    def plain(self) -> "Replay":
        """Return a replay of the same values that transforms nothing."""
        plain = Replay(self.tensors)
        plain.sizes = self.sizes
        return plain

    def enter(self, graph: Graph, operands: Values = ()) -> Self:
        """Return the replay of an inner graph, with its inputs set and nothing run yet."""
        inner = copy.copy(self)
        inner.tensors = {value: self.tensors[value] for value in graph.captures}
        inner.sizes = dict(self.sizes)
        inner.bind(graph.inputs, operands, graph.symbols)
        return inner

    def call(self, graph: Graph, operands: Values = (), like: Sequence[Value] = ()) -> list[Tensor]:
        inner = self.enter(graph, operands)
        inner.run(graph.nodes)
        return inner.fetch(graph.outputs, like)

    def fetch(self, values: Sequence[Value], like: Sequence[Value] = ()) -> list[Tensor]:
        """Return the values' tensors. `like` are the values that they go on to be, if any."""
        return [self.tensors[value] for value in values]

    def bind(self, values: Sequence[Value], tensors: Values, symbols: frozenset[Symbol]) -> None:
        """Set the values, and those of the `symbols` that are in their shapes."""
        for value, tensor in zip(values, tensors, strict=True):
            assert tensor is not None
            self.tensors[value] = tensor
            # From the end, since a mapped tensor has one more axis in front.
            for size, actual in zip(value.type.shape[::-1], tensor.type.shape[::-1], strict=False):
                if symbols and (symbol := dims.as_symbol(size)) in symbols:
                    self.sizes[symbol] = actual

    def run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            with origin(*node.origins):
                self.bind(node.outputs, self.results(node), node.binds)

    def results(self, node: Node) -> Values:
        operands = self.fetch(node.inputs)
        match self.primitive(node):
            case Const(array=array):
                return [Tensor(array)]
            case Require(slack=slack, message=message, details=details, kind=kind):
                ops.require(slack, message, *details, kind=kind)
                return []
            case ToDim():
                self.sizes.update(dict.fromkeys(node.binds, ops.to_dims(operands[0])))
                return []
            case Cond(branches=branches):
                calls = [functools.partial(self.call, each, (), node.outputs) for each in branches]
                return ops.switch(operands[0], calls)
            case While():
                return at_once(lambda: self.repeat(node))
            case StopGradient():
                return [ops.stop_gradient(operands[0])]
            case CustomGradient(backward=backward, count=count):
                return ops.with_gradients(
                    operands[:count], operands[count:], lambda *grads: self.call(backward, grads)
                )
            case primitive:
                return primitive.apply(*operands)

    def repeat(self, loop: Node) -> Values:
        test, body = loop.operation.graphs
        return ops.while_loop(
            lambda values: self.call(test, values)[0],
            lambda values: self.call(body, values, loop.outputs),
            self.fetch(loop.inputs, loop.outputs),
        )

    def primitive(self, node: Node) -> Primitive:
        """Return a node's primitive, with the sizes of this run in its parameters."""
        primitive = cast(Primitive, node.operation)
        if primitive.graphs or self.sizes.keys().isdisjoint(primitive.symbols):
            return primitive
        parameters = {name: self.sized(item) for name, item in primitive.parameters().items()}
        return dataclasses.replace(primitive, **parameters)

    def sized(self, item: Any) -> Any:
        """Put the sizes of this run into a dimension, a type, or tuples of them."""
        if isinstance(item, Expr):
            return dims.substitute(item, lambda symbol: self.sizes.get(symbol, symbol.dim))
        if isinstance(item, TensorType):
            return item.with_shape(*self.sized(item.shape))
        return tuple(map(self.sized, item)) if type(item) is tuple else item


def at_once(loop: Callable[[], _T]) -> _T:
    """Run a loop, eagerly as one NumPy program. Op by op, each write to a list would copy it."""
    if context.trace is not None:
        return loop()
    return cast(_T, compile_program(trace_function(loop, []), Options("numpy"), Lock())())


def is_unrepeatable(node: Node) -> bool:
    """Tell whether a second run could give other results, as when it draws random numbers."""
    if isinstance(node.operation, Cond | While):
        return any(is_unrepeatable(each) for graph in node.operation.graphs for each in graph.nodes)
    return isinstance(node.operation, HostEffect)
