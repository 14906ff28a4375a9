"""Recognising what a region over scalars computes, so that a primitive can stand in for it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from opweave.core.tensor import Tensor
from opweave.core.trace import Trace, context
from opweave.dtypes import DType
from opweave.ir.types import TensorType
from opweave.primitives import elementwise as p

_COMBINERS = (p.ADD, p.MULTIPLY, p.MAXIMUM, p.MINIMUM, p.AND, p.OR)


def formula(body: Callable[..., Sequence[Tensor]], types: Sequence[DType]) -> tuple[Hashable, ...]:
    """Return each result as nested (primitive, *operands), in which an argument is its index."""
    trace = context.trace.child() if context.trace else Trace()
    with trace.active():
        graph = trace.finish(body(*(trace.input(TensorType(dtype, ())) for dtype in types)))
    terms: dict[Any, Hashable] = {value: index for index, value in enumerate(graph.inputs)}
    for node in graph.nodes:
        term = (node.operation, *(terms.get(value, value) for value in node.inputs))
        terms.update(dict.fromkeys(node.outputs, term))
    return tuple(terms.get(value, value) for value in graph.outputs)


def combiner(body: Callable[..., Sequence[Tensor]], dtype: DType) -> p.Elementwise | None:
    """Return the commutative primitive that is all a body of two arguments does, if it is."""
    found = formula(body, [dtype, dtype])
    return next((c for c in _COMBINERS if found in (((c, 0, 1),), ((c, 1, 0),))), None)
