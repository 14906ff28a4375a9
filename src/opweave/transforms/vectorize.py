"""`ow.vmap`: running a function of one example on many at once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import optree

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError
from opweave.ir.dims import Dim, Expr, Symbol
from opweave.ir.graph import Graph, Node, Value
from opweave.operations.control import Values
from opweave.primitives.control import Cond, While
from opweave.primitives.gradients import CustomGradient, StopGradient
from opweave.primitives.host import Host
from opweave.primitives.indexing import Scatter
from opweave.primitives.linalg import Conv
from opweave.primitives.shape import Broadcast, Reshape, swap_leading
from opweave.transforms.closure import close_over
from opweave.transforms.flow import mapped_values
from opweave.transforms.gradient_sums import summed_to
from opweave.transforms.replay import Replay
from opweave.transforms.trees import flatten, per_leaf

R = TypeVar("R")


def vmap(function: Callable[..., R], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., R]:
    """Return a function that maps `function` over an axis of its arguments.

    `in_axes` and `out_axes` are an axis, None for "not mapped", or such items nested as the
    positional arguments and the result are. Keyword arguments are mapped over their first axis.
    """
    if not callable(function):
        raise OpweaveError(f"Only a function can be mapped, not {function!r:.60}.")
    for axis in optree.tree_leaves(in_axes) + optree.tree_leaves(out_axes):
        if type(axis) is not int:
            raise OpweaveError(f"An axis to map must be an integer or None, not {axis!r:.60}.")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @functools.wraps(function, updated=())
    def mapped_function(*args: Any, **kwargs: Any) -> Any:
        arguments: Any = args, kwargs
        leaves, nesting = optree.tree_flatten(arguments)
        axes = per_leaf(in_axes, args, "in_axes") + per_leaf(0, kwargs, "in_axes")
        indices = [index for index, axis in enumerate(axes) if axis is not None]
        inputs, size = _stacks([ops.moveaxis(ops.asarray(leaves[p]), axes[p], 0) for p in indices])
        seen = []

        def of_example(*rows: Tensor) -> list[Tensor]:
            given = dict(zip(indices, rows, strict=True))
            example: Any = nesting.unflatten(given.get(p, leaf) for p, leaf in enumerate(leaves))
            outputs, result_nesting = flatten(function(*example[0], **example[1]))
            seen.append(result_nesting)
            return outputs

        types = [x.type.with_shape(*x.type.shape[1:]) for x in inputs]
        closure = close_over(of_example, types, operands=inputs)
        graph, mapped = closure.graph, mapped_values(closure.graph)
        batch = _Batch(closure.captured, mapped, size).enter(graph, closure.placed(inputs))
        batch.run_whole(graph)
        for variable, value in zip(closure.written, closure.assigned, strict=True):
            if value in mapped:
                raise OpweaveError(f"Each example would give {variable.name!r} another value.")
        closure.assign(batch.fetch(closure.assigned))
        targets = per_leaf(out_axes, seen[0].unflatten(closure.results), "out_axes")
        return seen[0].unflatten(closure.placed(map(batch.placed, closure.results, targets)))

    return mapped_function


def _stacks(inputs: list[Tensor]) -> tuple[list[Tensor], Dim]:
    """Require that the first axes have one size."""
    if not inputs:
        raise OpweaveError("vmap needs at least one argument with an axis to map.")
    message = (
        "The mapped axes must have one size, but have {}.",
        tuple(x.type.shape[0] for x in inputs),
    )
    (size,) = ops.common_shape([x.type.shape[:1] for x in inputs], *message)
    return [ops.conform(x, (size, *x.type.shape[1:]), *message) for x in inputs], size


class _Batch(Replay):
    """A replay in which the tensors of the `mapped` values have a first axis of `size` examples."""

    def __init__(self, tensors: dict[Value, Tensor], mapped: set[Value], size: Dim) -> None:
        super().__init__(tensors)
        self._mapped, self._size = mapped, size

    def run_whole(self, graph: Graph) -> None:
        """Run the graph, one example at a time if their data decides sizes in it."""
        if not any(map(self._may_differ_in_size, graph.walk())):
            self.run(graph.nodes)
            return
        differing: set[Value | Symbol] = set(self._mapped)
        own = []
        for node in graph.nodes:
            if differing.isdisjoint([*node.reads, *node.needs]):
                self.run([node])
            else:
                own.append(node)
                differing.update(node.outputs, node.binds)
        outputs = [value for value in graph.outputs if value in differing]
        self.bind(outputs, self._one_by_one(tuple(own), outputs), frozenset())
        self._mapped.update(outputs)

    def fetch(self, values: Sequence[Value], like: Sequence[Value] = ()) -> list[Tensor]:
        tensors = super().fetch(values)
        for index, target in enumerate(like):
            if target in self._mapped:
                tensors[index] = self._stacked(values[index])
        return tensors

    def placed(self, value: Value, axis: int | None) -> Tensor:
        """Return a result with its examples along an axis."""
        if axis is not None:
            return ops.moveaxis(self._stacked(value), 0, axis)
        if value in self._mapped:
            raise ShapeError("out_axes is None for a result that differs between examples.")
        return self.tensors[value]

    def results(self, node: Node) -> Values:
        primitive = self.primitive(node)
        if self._mapped.isdisjoint(node.reads) or isinstance(primitive, StopGradient):
            return super().results(node)
        match primitive:
            case CustomGradient():
                return self._custom_gradient(node, primitive)
            case Cond() if node.inputs[0] not in self._mapped:
                return super().results(node)
            case While(test=test) if test.outputs[0] not in self._mapped:
                return super().results(node)
            case Cond() | While() | Host():
                # No example may run, and perhaps fail in, another's branch or iteration.
                return self._one_by_one((node,), node.outputs)
            case Conv() if node.inputs[1] in self._mapped and isinstance(self._size, Expr):
                return self._one_by_one((node,), node.outputs)  # Groups cannot be symbolic.
        results = primitive.batch(*map(self._with_first_axis, node.inputs))
        return [] if results is None else [results]

    def repeat(self, loop: Node) -> Values:
        """Lists go round with their rows first, so that a scatter can still write them in place."""
        test, body = loop.operation.graphs
        lists = {node.inputs[0] for node in body.walk() if isinstance(node.operation, Scatter)}
        lists &= self._mapped

        def swapped(tensors: Values) -> list[Tensor]:
            pairs = zip(body.inputs, cast(Sequence[Tensor], tensors), strict=True)
            return [swap_leading(x) if value in lists else x for value, x in pairs]

        final = ops.while_loop(
            lambda values: self.call(test, swapped(values))[0],
            lambda values: swapped(self.call(body, swapped(values), loop.outputs)),
            swapped(self.fetch(loop.inputs, loop.outputs)),
        )
        return swapped(final)

    def _may_differ_in_size(self, node: Node) -> bool:
        return bool(node.binds) and not self._mapped.isdisjoint(node.reads)

    def _with_first_axis(self, value: Value) -> Tensor:
        x = self.tensors[value]
        return x if value in self._mapped else Reshape((1, *x.type.shape))(x)

    def _stacked(self, value: Value) -> Tensor:
        x = self.tensors[value]
        return x if value in self._mapped else Broadcast((self._size, *x.type.shape))(x)

    def _one_by_one(self, nodes: tuple[Node, ...], outputs: Sequence[Value]) -> list[Tensor]:
        reads = Graph((), nodes, tuple(outputs)).captures
        graph = Graph(tuple(v for v in reads if v in self._mapped), nodes, tuple(outputs))
        plain = self.plain()
        stacks = self.fetch(graph.inputs)
        return ops.scan(lambda _, rows: ([], plain.call(graph, rows)), [], stacks)[1]

    def _custom_gradient(self, node: Node, custom: CustomGradient) -> Values:
        inputs = node.inputs[custom.count :]

        def backward(*grads: Tensor) -> list[Tensor]:
            inner = self.enter(custom.backward, grads)
            inner.run(custom.backward.nodes)
            return list(map(gradient_of, inputs, map(inner._stacked, custom.backward.outputs)))

        def gradient_of(value: Value, grad: Tensor) -> Tensor:
            x = self.tensors[value]
            if value not in self._mapped:
                return grad
            ones = (1,) * (grad.ndim - x.ndim)
            return Reshape(x.type.shape)(summed_to(grad, (self._size, *ones, *x.type.shape[1:])))

        results = [self._stacked(value) for value in node.inputs[: custom.count]]
        return ops.with_gradients(results, self.fetch(inputs), backward)
