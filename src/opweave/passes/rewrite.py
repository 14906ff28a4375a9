"""The one rewrite driver: it traces a graph again, and offers each primitive to the rules.

A rule takes the primitive and its operands, and returns a tensor of the same type or None. What a
rule builds is offered to the rules in turn, so each must make progress.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from opweave.core.primitive import Const, Primitive, origin
from opweave.core.tensor import Tensor, Traced, is_weight_only
from opweave.core.trace import Trace, context
from opweave.ir.graph import Graph, Node, Value
from opweave.ir.types import TensorType
from opweave.primitives.checks import Require
from opweave.primitives.composite import Composite
from opweave.primitives.control import While


@dataclass(frozen=True)
class Rule:
    """`targets` are primitive classes, or single elementwise primitives."""

    targets: tuple[object, ...]
    function: Callable[..., Tensor | None]


def rule(*targets: object) -> Callable[[Callable[..., Tensor | None]], Rule]:
    return lambda function: Rule(targets, function)


def matcher(*targets: object) -> Callable[[Callable[..., Tensor | None]], Rule]:
    """Make a rule that finds a composite. It skips one of weights alone, which is expanded."""

    def make(function: Callable[..., Tensor | None]) -> Rule:
        @functools.wraps(function)
        def unless_weight_only(primitive: Primitive, *operands: Tensor) -> Tensor | None:
            return None if all(map(is_weight_only, operands)) else function(primitive, *operands)

        return Rule(targets, unless_weight_only)

    return make


def rewrite(graph: Graph, rules: Sequence[Rule], changing: Collection[Value] = ()) -> Graph:
    """Apply the rules in one sweep. Inputs listed as `changing` are no longer weight-only."""
    return _Rewriter(rules).replay(graph, {}, changing)


def expand_composites(graph: Graph, rules: Sequence[Rule] = ()) -> Graph:
    """Apply the rules in one sweep, and put its body in place of each composite that they leave."""
    if not rules and not any(isinstance(node.operation, Composite) for node in graph.walk()):
        return graph
    return _Rewriter(rules, expands=True).replay(graph, {})


def is_shared(tensor: Tensor) -> bool:
    """Tell a rule whether others use this operand too, so that absorbing it would repeat work."""
    assert isinstance(context.trace, _Rewriter)
    return isinstance(tensor, Traced) and tensor.value in context.trace.shared


def enclosing_loop() -> Node | None:
    """Tell a rule which loop's own graph it is in, as that loop was before this sweep."""
    assert isinstance(context.trace, _Rewriter)
    return context.trace.loop


def absorbing(*tensors: Tensor) -> AbstractContextManager[None]:
    """Return a context in which new nodes are attributed to the tensors' model nodes as well."""
    names = [name for tensor in tensors for name in _origins(tensor)]
    return origin(*dict.fromkeys((*names, *context.origins)))


def attributed_to(tensor: Tensor) -> AbstractContextManager[None]:
    """Return a context in which new nodes are attributed to `tensor`'s model nodes instead."""
    return origin(*_origins(tensor))


def _origins(tensor: Tensor) -> tuple[str, ...]:
    node = tensor.value.producer if isinstance(tensor, Traced) else None
    return node.origins if node else ()


class _Rewriter(Trace):
    def __init__(
        self,
        rules: Sequence[Rule],
        parent: _Rewriter | None = None,
        loop: Node | None = None,
        *,
        expands: bool = False,
    ) -> None:
        super().__init__(parent, repeats=loop is not None)
        self.loop = loop
        self.shared: set[Value] = parent.shared if parent else set()
        self.keeps_composites = True  # So that the rules are offered those in a body too.
        self._expands: bool = parent._expands if parent else expands
        self._rules = rules
        self._by_target: dict[object, list[Rule]] = {}
        for each in rules:
            for target in each.targets:
                self._by_target.setdefault(target, []).append(each)

    def apply(
        self,
        primitive: Primitive,
        operands: Sequence[Tensor],
        types: tuple[TensorType, ...] | None = None,
    ) -> tuple[Tensor, ...]:
        for each in self._by_target.get(type(primitive)) or self._by_target.get(primitive, []):
            if (replacement := each.function(primitive, *operands)) is not None:
                return (replacement,)
        if isinstance(primitive, Composite) and (
            self._expands or all(map(is_weight_only, operands))
        ):
            return (primitive.body(*operands),)
        return super().apply(primitive, operands, types)

    def replay(
        self, graph: Graph, tensors: dict[Value, Tensor], changing: Collection[Value] = ()
    ) -> Graph:
        users = graph.users()
        for value in graph.inputs:
            tensors[value] = self.input(
                value.type, is_weight_only=value.is_weight_only and value not in changing
            )
        with self.active():
            for node in graph.nodes:
                for value, tensor in zip(node.outputs, self._replay(node, tensors), strict=True):
                    assert tensor.type == value.type, f"a rule changed the type of {node.operation}"
                    tensors[value] = tensor
                    if isinstance(tensor, Traced) and len(set(users.get(value, ()))) > 1:
                        self.shared.add(tensor.value)
            return self.finish([tensors[value] for value in graph.outputs])

    def _replay(self, node: Node, tensors: dict[Value, Tensor]) -> tuple[Tensor, ...]:
        primitive = node.operation
        assert isinstance(primitive, Primitive)
        if isinstance(primitive, Const):
            return (Tensor(primitive.array),)
        if isinstance(primitive, Require):
            self.assume(primitive.slack)
        loop = node if isinstance(primitive, While) else None
        primitive = primitive.map_graphs(
            lambda inner: _Rewriter(self._rules, self, loop).replay(inner, tensors)
        )
        operands = [tensors[value] for value in node.inputs]
        with origin(*node.origins):
            return self.apply(primitive, operands, tuple(value.type for value in node.outputs))
