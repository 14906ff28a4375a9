"""Formulas that stay one node until a back end expands them or replaces them by a kernel."""

from dataclasses import dataclass
from typing import Any

from opweave.core.primitive import Primitive
from opweave.core.tensor import Tensor, is_weight_only
from opweave.core.trace import context
from opweave.ir.types import TensorType


@dataclass(frozen=True)
class Composite(Primitive):
    """A named formula, whose `body` is its whole meaning.

    Only a trace that goes to the compiler records one. Everywhere else, as in eager code, under
    `grad` and `vmap` or in `save`, applying it applies the body, so it needs no other rule.
    """

    def body(self, *operands: Any) -> Tensor:
        """Compute the result with other primitives."""
        raise NotImplementedError

    def infer(self, *operands: Any) -> TensorType:
        first: TensorType = operands[0]
        return first

    def apply(self, *operands: Tensor) -> tuple[Tensor, ...]:
        is_kept = context.trace is not None and context.trace.keeps_composites
        if is_kept and not all(map(is_weight_only, operands)):
            return super().apply(*operands)
        return (self.body(*operands),)
