"""The formulas of neural networks that passes and back ends recognise by name.

Operands are float32 or float64: the functions that apply these widen narrower ones.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from opweave.core.tensor import Tensor
from opweave.ir.types import TensorType
from opweave.operations import reduce
from opweave.operations.elementwise import erfc, exp, log, sqrt, tanh
from opweave.operations.gradients import stop_gradient
from opweave.operations.shape import matrix_transpose
from opweave.primitives.composite import Composite
from opweave.primitives.elementwise import broadcast_shape
from opweave.primitives.linalg import MatMul

_T = TypeVar("_T")

# An elementwise expression as plain data: the number of an argument, or a tuple of a primitive and
# the formulas of its operands.
Formula: TypeAlias = int | tuple[Any, ...]


def evaluate(formula: Formula, arguments: Sequence[_T], apply: Callable[..., _T]) -> _T:
    """Work out a formula, with `apply(primitive, *operands)` for each step."""
    if isinstance(formula, int):
        return arguments[formula]
    primitive, *operands = formula
    return apply(primitive, *(evaluate(each, arguments, apply) for each in operands))


def _less_its_maximum(x: Tensor, axis: int) -> Tensor:
    """The shift only prevents overflow in a softmax, so its gradient would come to nothing."""
    return x - stop_gradient(reduce.max(x, axis, keepdims=True))


@dataclass(frozen=True)
class Softmax(Composite):
    axis: int

    def body(self, x: Tensor) -> Tensor:
        weights = exp(_less_its_maximum(x, self.axis))
        return weights * (1 / reduce.sum(weights, self.axis, keepdims=True))


@dataclass(frozen=True)
class LogSoftmax(Composite):
    axis: int

    def body(self, x: Tensor) -> Tensor:
        shifted = _less_its_maximum(x, self.axis)
        return shifted - log(reduce.sum(exp(shifted), self.axis, keepdims=True))


@dataclass(frozen=True)
class Normalize(Composite):
    """Bring the mean over `axes` to 0, and the variance to 1."""

    axes: tuple[int, ...]
    epsilon: float

    def body(self, x: Tensor) -> Tensor:
        centred = x - reduce.mean(x, self.axes, keepdims=True)
        variance = reduce.mean(centred * centred, self.axes, keepdims=True)
        return centred * (1 / sqrt(variance + self.epsilon))


@dataclass(frozen=True)
class Gelu(Composite):
    approximate: bool

    def body(self, x: Tensor) -> Tensor:
        if self.approximate:
            return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * erfc(x * -math.sqrt(0.5))


@dataclass(frozen=True)
class Attention(Composite):
    """weight(softmax(score(queries @ keys^T))) @ values, over [*batch, positions, features].

    The formulas hold the scaling, biases and masks. Their argument 0 is what is passed through, and
    the others are the further operands, which broadcast to [*batch, queries, keys]. `weight` only
    multiplies its argument or replaces it by zero. All operands have one rank.
    """

    score: Formula
    weight: Formula

    def infer(self, queries: TensorType, *others: TensorType) -> TensorType:
        batch = broadcast_shape(*(x.shape[:-2] for x in (queries, *others)))
        return queries.with_shape(*batch, queries.shape[-2], others[1].shape[-1])

    def body(self, queries: Tensor, keys: Tensor, values: Tensor, *extras: Tensor) -> Tensor:
        def through(formula: Formula, x: Tensor) -> Tensor:
            return evaluate(formula, [x, *extras], lambda primitive, *xs: primitive(*xs))

        scores = through(self.score, MatMul()(queries, matrix_transpose(keys)))
        return MatMul()(through(self.weight, Softmax(scores.ndim - 1)(scores)), values)
