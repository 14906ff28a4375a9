"""Branches and loops. Back ends run their graphs; eager code never makes them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from opweave.core.primitive import Primitive
from opweave.core.rows import Rows
from opweave.ir import dims
from opweave.ir.graph import Graph, Node
from opweave.ir.types import TensorType


@dataclass(frozen=True)
class Control(Primitive):
    can_speculate: ClassVar[bool] = False
    invents_sizes: ClassVar[bool] = True


@dataclass(frozen=True)
class Cond(Control):
    """Run the branch that an int32 scalar picks, or the last if it is out of range.

    A result's size is a new symbol wherever the branches do not agree on one from outside.
    """

    branches: tuple[Graph, ...]

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self.branches

    def map_graphs(self, function: Callable[[Graph], Graph]) -> Self:
        return replace(self, branches=tuple(map(function, self.branches)))

    def infer(self, index: TensorType) -> tuple[TensorType, ...]:
        inner = frozenset().union(*(branch.own_symbols for branch in self.branches))
        types = []
        for values in zip(*(branch.outputs for branch in self.branches), strict=True):
            shape = [
                sizes[0]
                if len(set(sizes)) == 1 and inner.isdisjoint(dims.symbols(sizes))
                else dims.fresh()
                for sizes in zip(*(value.type.shape for value in values), strict=True)
            ]
            types.append(values[0].type.with_shape(*shape))
        return tuple(types)

    def keeps_rows_apart(self, rows: Rows, node: Node) -> bool:
        return rows.lie_alike(node.outputs, *(branch.outputs for branch in self.branches))


@dataclass(frozen=True)
class While(Control):
    """While `test` of the carried values gives true, replace them by `body` of them.

    A size that changes between iterations is a symbol that each graph takes from its inputs.
    `in_place` lists the carried values that the body overwrites. The loop first copies those,
    unless they are `donated` by an enclosing loop.
    """

    test: Graph
    body: Graph
    in_place: tuple[int, ...] = ()
    donated: tuple[int, ...] = ()

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self.test, self.body

    def map_graphs(self, function: Callable[[Graph], Graph]) -> Self:
        return replace(self, test=function(self.test), body=function(self.body))

    def infer(self, *initial: TensorType) -> tuple[TensorType, ...]:
        return tuple(
            value.type.with_shape(
                *(
                    dims.fresh() if dims.as_symbol(size) in self.body.symbols else size
                    for size in value.type.shape
                )
            )
            for value in self.body.inputs
        )

    def keeps_rows_apart(self, rows: Rows, node: Node) -> bool:
        inner = self.test.inputs, self.body.inputs, self.body.outputs
        return rows.lie_alike(node.inputs, *inner, node.outputs)
