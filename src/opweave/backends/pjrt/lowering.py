"""Tracing a graph, with its branches, loops and checks, through `jax.lax`."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import lax

from opweave import dtypes
from opweave.backends.pjrt.elementwise import Buffer
from opweave.backends.pjrt.faults import Faults
from opweave.backends.pjrt.rules import apply_rule, has_rule, zeros
from opweave.ir import dims
from opweave.ir.dims import Expr, Symbol
from opweave.ir.graph import Graph, Node, Value
from opweave.primitives.checks import Check, Require
from opweave.primitives.control import Cond, Control, While

# The status of the checks so far, and the values.
State: TypeAlias = tuple[Any, list[Buffer]]


def can_lower(node: Node) -> bool:
    """Tell whether XLA can run a node: it has no strings, and no size that data decides."""
    operation = node.operation
    if any(value.type.dtype == dtypes.string for value in (*node.reads, *node.outputs)):
        return False
    if isinstance(operation, Control):
        has_fixed_sizes = not node.binds and not any(graph.symbols for graph in operation.graphs)
        return has_fixed_sizes and all(can_lower(n) for g in operation.graphs for n in g.nodes)
    if isinstance(operation, Check):
        return all(value.type.dtype.kind != "c" for value in node.inputs)
    return isinstance(operation, Require) or has_rule(operation)


class Lowering:
    """What the values and symbols around a graph stand for while JAX traces it."""

    def __init__(
        self, faults: Faults, sizes: Mapping[Symbol, int], captured: Mapping[Value, Any]
    ) -> None:
        self._faults, self._sizes = faults, sizes
        self._values = {value: jnp.asarray(array) for value, array in captured.items()}

    def run(self, graph: Graph, status: Any, operands: Sequence[Buffer] = ()) -> State:
        inner = copy.copy(self)
        values = inner._values = {value: self._values[value] for value in graph.captures}
        values.update(zip(graph.inputs, operands, strict=True))
        for node in graph.nodes:
            if not isinstance(node.operation, Require):
                status, results = inner._node(node, status, [values[v] for v in node.inputs])
                values.update(zip(node.outputs, results, strict=True))
            elif self._sized(node.operation.slack) < 0:
                # This branch or loop may never run, and what follows may have no valid shapes.
                return self._faults.fail(status, node), list(map(self._stand_in, graph.outputs))
        return status, [values[value] for value in graph.outputs]

    def repeat(self, loop: While, state: State, limit: Buffer | None = None) -> tuple[State, Any]:
        """Run a loop, for at most `limit` iterations. Return its state, and whether it goes on."""

        def goes_on(state: State) -> Buffer:
            status, (flag,) = self.run(loop.test, *state)
            return flag if status is None else flag & (status[0] == 0)

        if limit is None:
            state = lax.while_loop(goes_on, lambda state: self.run(loop.body, *state), state)
        else:
            _, state = lax.while_loop(
                lambda counted: (counted[0] > 0) & goes_on(counted[1]),
                lambda counted: (counted[0] - 1, self.run(loop.body, *counted[1])),
                (limit, state),
            )
        # A condition of XLA's can give only a flag, so a check that failed in it is made again.
        status, (flag,) = self.run(loop.test, *state)
        return (status, state[1]), flag

    def _node(self, node: Node, status: Any, operands: list[Buffer]) -> State:
        match operation := node.operation:
            case Check():
                return self._faults.check(status, node, *operands), []
            case Cond(branches=branches):
                # Unsigned, a negative index is too large, and XLA clamps that to the last branch.
                index = jnp.minimum(operands[0].astype(np.uint32), len(branches) - 1)
                calls = [functools.partial(self.run, branch) for branch in branches]
                return lax.switch(index.astype(np.int32), calls, status)
            case While():
                return self.repeat(operation, (status, operands))[0]
        if operation.symbols:
            parameters = {name: self._sized(item) for name, item in operation.parameters().items()}
            operation = dataclasses.replace(operation, **parameters)
        return status, [apply_rule(operation, operands)]

    def _stand_in(self, value: Value) -> Buffer:
        return zeros(value.type.with_shape(*(max(n, 0) for n in self._sized(value.type.shape))))

    def _sized(self, item: Any) -> Any:
        if isinstance(item, Expr):
            return dims.substitute(item, self._sizes.__getitem__)
        return tuple(map(self._sized, item)) if type(item) is tuple else item
