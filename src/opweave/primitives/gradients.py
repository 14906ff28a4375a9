"""Primitives that pass values on and change their gradients.

Only a trace that will be differentiated records them, so no pass or back end meets one.
"""

from dataclasses import dataclass
from typing import ClassVar

from opweave.core.primitive import Primitive
from opweave.core.rows import Rows
from opweave.ir.dims import Shape
from opweave.ir.graph import Graph
from opweave.ir.types import TensorType


@dataclass(frozen=True)
class StopGradient(Primitive):
    """The operand, as a constant."""

    can_speculate: ClassVar[bool] = False

    def infer(self, x: TensorType) -> TensorType:
        return x

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        return True


@dataclass(frozen=True)
class CustomGradient(Primitive):
    """Give the first operands, whose gradients `backward` turns into those of the others."""

    can_speculate: ClassVar[bool] = False
    backward: Graph

    @property
    def count(self) -> int:
        """How many operands are passed on."""
        return len(self.backward.inputs)

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return (self.backward,)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return operands[: self.count]
