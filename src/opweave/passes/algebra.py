"""Rules that replace arithmetic with a constant by something cheaper."""

from opweave import dtypes
from opweave.core.tensor import Tensor, is_concrete
from opweave.passes.rewrite import rule
from opweave.primitives.elementwise import DIVIDE, MULTIPLY, POW, Cast, Elementwise


def _is_scalar(y: Tensor, number: int, beside: Tensor) -> bool:
    """Tell whether y is this number, in a shape that leaves the other operand's unchanged."""
    if not is_concrete(y) or y.type.size != 1 or dtypes.kind(y.dtype) not in "iuf":
        return False
    return y.numpy().item() == number and y.ndim <= beside.ndim


@rule(MULTIPLY, DIVIDE, POW)
def drop_factor_of_one(primitive: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    return x if _is_scalar(y, 1, x) else None


@rule(POW)
def square_by_product(power: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    return MULTIPLY(x, x) if _is_scalar(y, 2, x) else None


@rule(POW)
def cube_by_products(power: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    """GELU is often spelt with a cube. Half precision is rounded only once."""
    if not _is_scalar(y, 3, x):
        return None
    if not dtypes.is_half(x.dtype):
        return MULTIPLY(MULTIPLY(x, x), x)
    wide = Cast(dtypes.float32)(x)
    return Cast(x.dtype)(MULTIPLY(MULTIPLY(wide, wide), wide))
