"""Turning a traced graph into TensorFlow ops: its sizes, branches, loops and checks."""

from __future__ import annotations

import functools
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.core.primitive import origin
from opweave.core.tensor import Tensor
from opweave.core.trace import Trace
from opweave.errors import UnsupportedError
from opweave.formats.graph import Endpoint, Function, FunctionRef, Shape
from opweave.frontends.tensorflow.export.builder import Builder, Output, outputs_of
from opweave.ir import dims
from opweave.ir.dims import Atom, Dim, Expr, Symbol
from opweave.ir.graph import Graph, Node, Value
from opweave.primitives.checks import Check, Require, ToDim
from opweave.primitives.control import Cond, While

# A rule takes the emitter, the node and its operands, and returns the node's one or more results.
Rule = Callable[..., Any]
RULES: dict[type, Rule] = {}


def emits(kind: type) -> Callable[[Rule], Rule]:
    return lambda rule: RULES.setdefault(kind, rule)


class Emitter:
    """Fills one graph or function. `effects` names the nodes that every run of it must include."""

    def __init__(self, builder: Builder) -> None:
        self.op = builder
        self.effects: list[str] = []
        self._values: dict[Value, Output] = {}
        self._sizes: dict[Dim, Output] = {}
        self._axes: dict[Symbol, tuple[Output, int]] = {}

    def run(self, graph: Graph, inputs: Sequence[Output]) -> list[Output]:
        self._bind(graph.inputs, inputs)
        for node in graph.nodes:
            with origin(*node.origins):
                if (rule := RULES.get(type(node.operation))) is None:
                    raise no_equivalent(node)
                results = rule(self, node, *(self._values[value] for value in node.inputs))
            self._bind(node.outputs, [results] if isinstance(results, Output) else results)
        return [self._values[value] for value in graph.outputs]

    def inline(self, node: Node, function: Callable[..., Tensor]) -> Output:
        """Emit a function of a node's operands, for a primitive that no one op matches."""
        with Trace().active() as trace:
            graph = trace.finish([function(*(trace.input(value.type) for value in node.inputs))])
        return self.run(graph, [self._values[value] for value in node.inputs])[0]

    def size(self, dim: Dim) -> Output:
        """Return a dimension as an int64 scalar."""
        if dim not in self._sizes:
            if isinstance(dim, Expr):
                terms = [self._term(*term) for term in dims.sorted_terms(dim)]
                self._sizes[dim] = functools.reduce(functools.partial(self.op, "AddV2"), terms)
            else:
                self._sizes[dim] = self.op.constant(dim, dtypes.int64)
        return self._sizes[dim]

    def sizes(self, shape: Sequence[Dim]) -> Output:
        """Return dimensions as an int64 vector."""
        if dims.symbols(tuple(shape)):
            return self.op("Pack", list(map(self.size, shape)))
        return self.op.constant(np.array(shape, np.int64))

    def cast(self, x: Output, dtype: Any) -> Output:
        return x if x.dtype == dtype else self.op("Cast", x, DstT=dtype)

    def require(self, passed: Output, message: str) -> None:
        self.effects.append(self.op.add("Assert", passed, [message]).name)

    def _term(self, atoms: Sequence[Atom], factor: int) -> Output:
        factors = [*map(self._atom, atoms), *[self.size(factor)] * (factor != 1 or not atoms)]
        return functools.reduce(functools.partial(self.op, "Mul"), factors)

    def _atom(self, atom: Atom) -> Output:
        if isinstance(atom, Symbol):
            if atom.dim not in self._sizes:
                self._sizes[atom.dim] = self._size_of(*self._axes[atom])
            return self._sizes[atom.dim]
        if atom.kind == "named":
            return self.size(atom.left)
        if atom.kind == "max":
            return self.op("Maximum", self.size(atom.left), self.size(atom.right))
        return self.op("FloorDiv", self.size(atom.left), self.size(dims.maximum(atom.right, 1)))

    def _size_of(self, x: Output, axis: int) -> Output:
        shape = self.op("Shape", x, out_type=dtypes.int64)
        return self.op("StridedSlice", shape, [axis], [axis + 1], [1], shrink_axis_mask=1)

    def _bind(self, values: Iterable[Value], outputs: Iterable[Output]) -> None:
        for value, output in zip(values, outputs, strict=True):
            self._values[value] = output
            for axis, size in enumerate(value.type.shape):
                if symbol := dims.as_symbol(size):
                    self._axes.setdefault(symbol, (output, axis))

    def _closure(self, node: Node) -> tuple[list[Value | Expr], list[Output]]:
        """Return what a node's graphs use from outside them, and the tensors that hold it."""
        values = list(dict.fromkeys(node.reads[len(node.inputs) :]))
        symbols = [s.dim for s in sorted(node.operation.symbols, key=lambda s: s.serial)]
        return [*values, *symbols], [
            *map(self._values.__getitem__, values),
            *map(self.size, symbols),
        ]

    def _function(
        self,
        graph: Graph,
        captured: Sequence[Value | Expr],
        like: Sequence[Output],
        *,
        returns_captured: bool = False,
    ) -> FunctionRef:
        """Add a function of the graph's inputs and then of what it captures."""
        inner = Emitter(Builder(self.op.functions))
        args = [Output(Endpoint(inner.op.reserve("input")), x.dtype) for x in like]
        own, outer = args[: len(graph.inputs)], args[len(graph.inputs) :]
        for key, arg in zip(captured, outer, strict=True):
            if isinstance(key, Value):
                inner._values[key] = arg
            else:
                inner._sizes[key] = arg
        made = [inner.op("Identity", x) for x in inner.run(graph, own)]
        results = [*made, *outer] if returns_captured else made
        name = f"block_{len(self.op.functions)}"
        self.op.functions[name] = Function(
            name,
            args=tuple(arg.endpoint.node for arg in args),
            arg_types=tuple(arg.dtype for arg in args),
            nodes=inner.op.nodes,
            results=tuple(result.endpoint for result in results),
            result_types=tuple(result.dtype for result in results),
            control_results=tuple(inner.effects),
        )
        return FunctionRef(name)

    def _control(self, node: Node, op: str, *inputs: Any, **attrs: Any) -> list[Output]:
        added = self.op.add(op, *inputs, **attrs)
        if node.has_effect:
            self.effects.append(added.name)
        return outputs_of(added)[: len(node.outputs)]


def declared_shape(value: Value) -> Shape:
    return tuple(size if isinstance(size, int) else None for size in value.type.shape)


def no_equivalent(node: Node) -> UnsupportedError:
    return UnsupportedError(
        f"The step {node.operation.name!r} cannot be saved: it runs as Python code, "
        "and no TensorFlow op stands for it."
    )


@emits(Cond)
def _cond(emit: Emitter, node: Node, index: Output) -> list[Output]:
    captured, inputs = emit._closure(node)
    return emit._control(
        node,
        "Case",
        index,
        inputs,
        branches=[emit._function(graph, captured, inputs) for graph in node.operation.graphs],
        Tout=[value.type.dtype for value in node.outputs],
        output_shapes=list(map(declared_shape, node.outputs)),
    )


@emits(While)
def _while(emit: Emitter, node: Node, *initial: Output) -> list[Output]:
    captured, extra = emit._closure(node)
    inputs = [*initial, *extra]
    test, body = node.operation.graphs
    shapes = [declared_shape(x) if isinstance(x, Value) else () for x in (*node.outputs, *captured)]
    return emit._control(
        node,
        "While",
        inputs,
        cond=emit._function(test, captured, inputs),
        body=emit._function(body, captured, inputs, returns_captured=True),
        output_shapes=shapes,
    )


@emits(Check)
def _check(emit: Emitter, node: Any, passed: Output, *details: Output) -> tuple[()]:
    axes = np.arange(node.inputs[0].type.ndim, dtype=np.int32)
    emit.require(emit.op("All", passed, axes), _without_details(node.operation.message))
    return ()


@emits(Require)
def _require(emit: Emitter, node: Any) -> tuple[()]:
    passed = emit.op("GreaterEqual", emit.size(node.operation.slack), 0)
    emit.require(passed, _without_details(node.operation.message))
    return ()


@emits(ToDim)
def _to_dim(emit: Emitter, node: Any, x: Output) -> tuple[()]:
    emit._sizes[node.operation.dim] = emit.cast(x, dtypes.int64)
    return ()


def _without_details(message: str) -> str:
    pieces = string.Formatter().parse(message)
    return "".join(text + ("" if field is None else "?") for text, field, _, _ in pieces)
