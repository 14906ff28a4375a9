"""The base class of primitives, and the two that tracing itself needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from opweave.core.context import context as context
from opweave.core.device import pjrt
from opweave.core.tensor import DeviceTensor, Tensor
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError, UnsupportedError
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Node, Operation
from opweave.ir.types import TensorType

if TYPE_CHECKING:
    from opweave.core.rows import Rows


@contextmanager
def origin(*names: str) -> Iterator[None]:
    """Attribute the nodes made and the errors raised inside to these model nodes."""
    outer, context.origins = context.origins, names
    try:
        yield
    except OpweaveError as error:
        if error.node is None and names:
            error.node = names[-1]
        raise
    finally:
        context.origins = outer


@dataclasses.dataclass(frozen=True)
class Primitive(Operation):
    """One operation's meaning: its type, NumPy reference, gradient, batching rule and row rule.

    A primitive assumes that its operands fit; the functions in `operations` see to that.
    """

    # Its reference only moves elements about, so it can move symbolic ones too.
    moves_elements: ClassVar[bool] = False

    def reference(self, *operands: Any) -> Any:
        """Return the result as an array, or a tuple of them, leaving the operands unchanged."""
        raise NotImplementedError

    def fold(self, *operands: Array) -> Array | None:
        """Return what is known of the result's elements from what is known of the operands'."""
        return self.reference(*operands) if self.moves_elements and not self.symbols else None

    def vjp(self, index: int, grad: Tensor, out: Tensor, *operands: Any) -> Tensor | None:
        """Return the gradient of the operand at `index` from that of the result, or None for zero.

        It may have a shape to which the operand's broadcasts. Complex numbers are not conjugated.
        """
        raise UnsupportedError(
            f"The operation {self.name} has no gradient. "
            "Put ow.stop_gradient after it, or give it one with ow.custom_gradient."
        )

    def batch(self, *operands: Any) -> Tensor | None:
        """Apply it to each example on the operands' first axis. A size of 1 there serves all."""
        raise UnsupportedError(f"The operation {self.name} cannot be mapped over examples.")

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, *operands: Any) -> bool:
        """Tell from shapes whether each block along the result's `axis` reads only its own row."""
        return False

    def keeps_rows_apart(self, rows: Rows, node: Node) -> bool:
        """Tell whether a node's results are shared or laid out in rows, if its operands are."""
        reads_rows = any(rows.are_in(value.type.shape) for value in node.reads)
        if not reads_rows and rows.count.symbols.isdisjoint(node.needs):
            return True
        if len(node.outputs) != 1 or not node.inputs:
            return False
        out, *operands = (value.type.shape for value in (*node.outputs, *node.inputs))
        return any(self.is_rowwise(rows, axis, out, *operands) for axis in rows.axes(out))

    def evaluate(self, *operands: Tensor) -> tuple[Tensor, ...]:
        if DeviceTensor in map(type, operands):
            return pjrt().evaluate(self, operands)
        with np.errstate(all="ignore"):
            results = self.reference(*(operand.numpy() for operand in operands))
        return tuple(map(Tensor, results)) if isinstance(results, tuple) else (Tensor(results),)

    def apply(self, *operands: Tensor) -> tuple[Tensor, ...]:
        """Run it now, or record it if a function is being traced."""
        if context.trace is None:
            return self.evaluate(*operands)
        return context.trace.apply(self, operands)

    def __call__(self, *operands: Tensor) -> Tensor:
        (result,) = self.apply(*operands)
        return result


@dataclasses.dataclass(frozen=True, eq=False)
class Const(Primitive):
    """An array that a graph holds."""

    array: Array

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self) -> TensorType:
        return TensorType(self.array.dtype, self.array.shape)

    def reference(self) -> Array:
        return self.array


@dataclasses.dataclass(frozen=True)
class FromDims(Primitive):
    """A small integer tensor whose elements are dimensions, in row-major order."""

    values: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def reference(self) -> Array:
        return np.array(self.values, np.int64).astype(self.dtype).reshape(self.shape)

    def fold(self) -> Array:  # type: ignore[override]
        return np.array(self.values, object).reshape(self.shape)
