"""Giving threads something to share in a reduction that has few results."""

from opweave.core.tensor import Tensor, is_weight_only
from opweave.ir import dims
from opweave.passes.rewrite import rule
from opweave.primitives.reduce import Reduce
from opweave.primitives.shape import Reshape

_LONG, _FEW_RESULTS = 1 << 15, 256
_PARTS = range(4, 129)


@rule(Reduce)
def split_long_reduction(reduce: Reduce, x: Tensor) -> Tensor | None:
    """Reduce in parts, and then reduce the parts. Their number depends on the shape alone."""
    result = reduce.infer(x.type)
    if (
        is_weight_only(x)
        or dims.estimate(x.type.size) < _LONG
        or dims.estimate(result.size) > _FEW_RESULTS
    ):
        return None
    first, *others = reduce.axes
    length = x.type.shape[first]
    if dims.estimate(dims.product(x.type.shape[:first])) >= _PARTS.start:
        return None
    if others:
        return Reduce(reduce.combine, (first,))(Reduce(reduce.combine, tuple(others))(x))
    parts = next((n for n in reversed(_PARTS) if length % n == 0), None)
    if parts is None or dims.estimate(length) < parts * _PARTS.stop // 8:
        return None
    cut = Reshape((*x.type.shape[:first], parts, length // parts, *x.type.shape[first + 1 :]))(x)
    partial = Reduce(reduce.combine, (first + 1,))(cut)
    return Reshape(result.shape)(Reduce(reduce.combine, (first,))(partial))
