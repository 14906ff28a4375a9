"""Primitives that stop a run, and the one that turns data into a dimension."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opweave.core.primitive import Primitive
from opweave.core.rows import Rows
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import OpweaveError, ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr, Symbol
from opweave.ir.graph import Node
from opweave.ir.types import TensorType
from opweave.primitives.shape import for_each_example, of_one_rank


@dataclass(frozen=True)
class Check(Primitive):
    """Fail unless every element of the first operand is true.

    The other operands broadcast to it; their elements at the first false index fill the message.
    """

    has_effect: ClassVar[bool] = True
    can_speculate: ClassVar[bool] = False
    message: str

    def infer(self, passed: TensorType, *details: TensorType) -> tuple[()]:
        return ()

    def reference(self, passed: Array, *details: Array) -> tuple[()]:
        if not passed.all():
            index = np.argmin(passed)
            raise self.error([np.broadcast_to(x, passed.shape).flat[index] for x in details])
        return ()

    def batch(self, *operands: Tensor) -> None:
        self.apply(*for_each_example(*of_one_rank(*operands)))

    def error(self, details: Sequence[Any]) -> OpweaveError:
        return OpweaveError(self.message.format(*details))

    def keeps_rows_apart(self, rows: Rows, node: Node) -> bool:
        return True  # A batch that fails it is run again request by request.


@dataclass(frozen=True)
class Require(Primitive):
    """Fail if `slack` is negative. Dimensions, shapes and text in `details` fill the message."""

    has_effect: ClassVar[bool] = True
    can_speculate: ClassVar[bool] = False
    slack: Dim
    message: str
    details: tuple[Any, ...] = ()
    kind: type[OpweaveError] = ShapeError

    def infer(self) -> tuple[()]:
        return ()

    def reference(self) -> tuple[()]:
        if self.slack < 0:
            raise self.error(lambda symbol: symbol.dim)
        return ()

    def error(self, value_of: Callable[[Symbol], Dim]) -> OpweaveError:
        def show(detail: Any) -> Any:
            if isinstance(detail, TensorType):
                return detail.with_shape(*show(detail.shape))
            if isinstance(detail, tuple):
                return [show(part) for part in detail]
            return dims.substitute(detail, value_of) if isinstance(detail, Expr) else detail

        return self.kind(self.message.format(*map(show, self.details)))

    def keeps_rows_apart(self, rows: Rows, node: Node) -> bool:
        # An upper limit that a batch meets is met by each of its rows.
        return all(
            factor < 0 and all(_grows_with_rows(atom, rows) for atom in term)
            for term, factor in dims.terms(self.slack).items()
            if any(not rows.count.symbols.isdisjoint(atom.symbols) for atom in term)
        )


def _grows_with_rows(atom: dims.Atom, rows: Rows) -> bool:
    """Tell whether a factor is the number of rows, or is apart from them and never negative."""
    is_apart = rows.count.symbols.isdisjoint(atom.symbols)
    return atom.bounds[0] >= 0 and (is_apart or isinstance(atom, Symbol))


@dataclass(frozen=True)
class ToDim(Primitive):
    """Give the symbol `dim` the value of an integer scalar."""

    can_speculate: ClassVar[bool] = False
    dim: Expr

    @property
    def binds(self) -> frozenset[Symbol]:
        return self.dim.symbols

    def infer(self, x: TensorType) -> tuple[()]:
        return ()
