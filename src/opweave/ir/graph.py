"""Graphs: immutable lists of nodes in an order in which they can run.

The graphs inside a branch or a loop see the values and symbols of the graphs around them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

from opweave.ir import dims
from opweave.ir.dims import Symbol
from opweave.ir.types import TensorType


@dataclasses.dataclass(frozen=True)
class Operation:
    """What the IR knows of a primitive. A subclass's fields are its parameters."""

    # It must run even if nothing uses its results, and is never merged with an equal one.
    has_effect: ClassVar[bool] = False
    # It cannot fail on operands of the right types, so it may run where it was not asked for.
    can_speculate: ClassVar[bool] = True
    # Type inference invents the symbols in its results' shapes, since they depend on the data.
    invents_sizes: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__

    def infer(self, *operands: Any) -> TensorType | tuple[TensorType, ...]:
        """Return the type of the result, or of each result, from the operands' types."""
        raise NotImplementedError

    def result_types(self, operands: Iterable[TensorType]) -> tuple[TensorType, ...]:
        types = self.infer(*operands)
        return (types,) if isinstance(types, TensorType) else types

    def parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return ()

    def map_graphs(self, function: Callable[[Graph], Graph]) -> Self:
        """Return this operation with each inner graph replaced."""
        return self

    @property
    def binds(self) -> frozenset[Symbol]:
        """The symbols that it gives values to, other than those in its results' shapes."""
        return frozenset()

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols whose values it needs."""
        own = dims.symbols(tuple(self.parameters().values())) - self.binds
        return own.union(*(graph.free_symbols for graph in self.graphs))


class Value:
    """A tensor in a graph: an input, or a result of `producer`.

    A weight-only value depends on constants and weights alone, so it is prepared before any call.
    """

    __slots__ = ("is_weight_only", "producer", "type")

    def __init__(
        self, type: TensorType, producer: Node | None = None, is_weight_only: bool = False
    ) -> None:
        self.type, self.producer, self.is_weight_only = type, producer, is_weight_only

    def __repr__(self) -> str:
        return f"<Value {self.type}>"


class Node:
    """One use of an operation. `origins` names the model nodes that it came from."""

    def __init__(
        self,
        operation: Operation,
        inputs: Sequence[Value],
        types: Iterable[TensorType],
        origins: tuple[str, ...] = (),
        is_weight_only: bool = False,
    ) -> None:
        self.operation, self.inputs, self.origins = operation, tuple(inputs), origins
        self.outputs = tuple(Value(type, self, is_weight_only) for type in types)
        captured = (value for graph in operation.graphs for value in graph.captures)
        self.reads = (*self.inputs, *captured)
        inner = (node.has_effect for graph in operation.graphs for node in graph.nodes)
        self.has_effect: bool = operation.has_effect or any(inner)

    @property
    def origin(self) -> str | None:
        """The model node to name in a fault."""
        return self.origins[-1] if self.origins else None

    @cached_property
    def needs(self) -> frozenset[Symbol]:
        """The symbols that must have values before it runs."""
        return self.operation.symbols | shape_symbols(self.reads)

    @cached_property
    def binds(self) -> frozenset[Symbol]:
        """The symbols that get their values when it runs."""
        if self.operation.invents_sizes:
            return self.operation.binds | (shape_symbols(self.outputs) - self.needs)
        return self.operation.binds


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """`symbols` are those that take their values from the shapes of the inputs."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    symbols: frozenset[Symbol] = frozenset()

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        """The values of enclosing graphs that it uses."""
        own = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        used = [*(value for node in self.nodes for value in node.reads), *self.outputs]
        return tuple(value for value in dict.fromkeys(used) if value not in own)

    @cached_property
    def own_symbols(self) -> frozenset[Symbol]:
        return self.symbols.union(*(node.binds for node in self.nodes))

    @cached_property
    def free_symbols(self) -> frozenset[Symbol]:
        used = shape_symbols([*self.inputs, *self.outputs]).union(*(n.needs for n in self.nodes))
        return used - self.own_symbols

    def walk(self) -> Iterator[Node]:
        """Yield every node, those of inner graphs included."""
        for node in self.nodes:
            yield node
            for graph in node.operation.graphs:
                yield from graph.walk()

    def users(self) -> dict[Value, list[Node | None]]:
        """Return each value's readers in order; None stands for a use as an output."""
        users: dict[Value, list[Node | None]] = {}
        for node in self.nodes:
            for value in node.reads:
                users.setdefault(value, []).append(node)
        for value in self.outputs:
            users.setdefault(value, []).append(None)
        return users

    def pruned(self) -> Graph:
        """Return it without the nodes that neither an output nor an effect needs."""
        live: set[Value | Symbol] = {*self.outputs, *shape_symbols(self.outputs)}
        kept = []
        for node in reversed(self.nodes):
            if node.has_effect or not live.isdisjoint([*node.outputs, *node.binds]):
                kept.append(node)
                live.update(node.reads, node.needs)
        return dataclasses.replace(self, nodes=tuple(reversed(kept)))


def shape_symbols(values: Iterable[Value]) -> frozenset[Symbol]:
    return dims.symbols(tuple(value.type.shape for value in values if not value.type.is_static))
