"""The table of StableHLO ops, and the values that pass between them.

A lowering takes its operands by position. Its keyword-only parameters choose among the op's
attributes, `attrs` (all of them), `regions` (a `Body` for each), `types` (the declared `Type` of
each result) and `out` (the first of those).
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.graph.registry import REGISTRY, F
from opweave.frontends.hlo import sizes
from opweave.ir.dims import Shape


class Lowering(NamedTuple):
    function: Callable[..., Any]
    is_elementwise: bool


LOWERINGS: dict[str, Lowering] = {}


def lowers(*names: str, elementwise: bool = False) -> Callable[[F], F]:
    """An elementwise lowering may get operands that only broadcast to one shape."""

    def register(function: F) -> F:
        for name in names:
            assert name not in LOWERINGS, name
            LOWERINGS[name] = Lowering(function, elementwise)
        return function

    return register


@dataclass(frozen=True)
class Body:
    """A region. `unchanged` has the indices at which it is known to return its own argument.

    One that is written for scalars also takes arrays, and treats each element alone.
    """

    function: Callable[[Sequence[Any]], list[Any]]
    unchanged: Collection[int] = ()

    def __call__(self, *arguments: Any) -> list[Tensor]:
        return list(map(materialize, self.function(arguments)))


@dataclass(frozen=True, eq=False)
class Broadcast:
    """A broadcast that waits until an op needs it.

    StableHLO spells every broadcast out. Passes and kernels know a bias or a scale by its shape.
    """

    source: Tensor
    shape: Shape


def materialize(value: Any) -> Any:
    if isinstance(value, Broadcast):
        return ops.broadcast_to(value.source, value.shape)
    return value.tensor() if isinstance(value, sizes.Comparison) else value


def apply(op: str, operands: Sequence[Any], available: Mapping[str, Any]) -> list[Any]:
    """Return an op's results, which may need `materialize`."""
    function, is_elementwise = LOWERINGS[op]
    keywords = {name: available[name] for name in _keywords(function) if name in available}
    if (known := sizes.evaluate(op, operands, available)) is not None:
        return known
    if is_elementwise:
        sources, shape = _compact(op, operands)
        result = function(*sources, **keywords)
        return [result if result.type.shape == shape else Broadcast(result, shape)]
    result = function(*map(materialize, operands), **keywords)
    return result if isinstance(result, list) else [result]


def _compact(op: str, operands: Sequence[Any]) -> tuple[list[Tensor], Shape]:
    """Return operands of one shape, or scalars, without their broadcasts, and that shape."""
    values = [x if isinstance(x, Broadcast) else materialize(x) for x in operands]
    shapes = [x.type.shape for x in values if isinstance(x, Tensor) and x.ndim]
    shapes += [x.shape for x in values if isinstance(x, Broadcast) and x.shape]
    message = "The operands of {} have the different shapes {}.", op, tuple(shapes)
    shape = ops.common_shape(shapes or [()], *message)
    sources = []
    for value in values:
        x = value.source if isinstance(value, Broadcast) else value
        pairs = zip(x.type.shape, shape[len(shape) - x.ndim :], strict=True)
        sources.append(ops.conform(x, [1 if n == 1 else size for n, size in pairs], *message))
    return sources, shape


@functools.cache
def _keywords(function: Callable[..., Any]) -> list[str]:
    return inspect.getfullargspec(function).kwonlyargs


def tensorflow_op(name: str, *inputs: Any, **attrs: Any) -> Any:
    """Apply the lowering of a TensorFlow op that means the same."""
    return REGISTRY[name](inputs, attrs, None)
