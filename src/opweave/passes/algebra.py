"""Rules of arithmetic, among them the folding of batch normalisation into weights."""

from opweave.core.tensor import Call, Tensor, is_concrete, is_weight_only, producer
from opweave.passes.rewrite import absorbing, is_shared, rule
from opweave.primitives.elementwise import (
    ADD,
    DIVIDE,
    MULTIPLY,
    NEGATIVE,
    POW,
    SUBTRACT,
    Elementwise,
)
from opweave.primitives.linalg import Conv, MatMul
from opweave.primitives.shape import Reshape


def _is_scalar(y: Tensor, number: int, beside: Tensor) -> bool:
    """Tell whether y is this number, in a shape that leaves the other operand's unchanged."""
    is_number = (
        is_concrete(y) and y.type.size == 1 and y.dtype.kind in "iuf" and y.numpy().item() == number
    )
    return is_number and y.ndim <= beside.ndim


@rule(MULTIPLY, DIVIDE, POW)
def drop_factor_of_one(primitive: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    return x if _is_scalar(y, 1, x) else None


@rule(POW)
def square_by_product(power: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    return MULTIPLY(x, x) if _is_scalar(y, 2, x) else None


@rule(POW)
def cube_by_products(power: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    return MULTIPLY(MULTIPLY(x, x), x) if _is_scalar(y, 3, x) and x.dtype.itemsize > 2 else None


def _per_column(y: Tensor, x: Tensor) -> Tensor | None:
    """Return a weight-only float operand as a vector, if it varies only along x's last axis."""
    if (
        is_weight_only(x)
        or not is_weight_only(y)
        or y.dtype.kind != "f"
        or not 0 < x.ndim >= y.ndim
    ):
        return None
    if y.type.size not in (1, x.type.shape[-1]) or any(size != 1 for size in y.type.shape[:-1]):
        return None
    return Reshape((y.type.size,))(y)


def _biased_product(x: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """Take apart `product + bias`, if it multiplies by weights and has no other reader."""
    bias = None
    match producer(x):
        case Call(primitive, [left, right]) if primitive == ADD and not is_shared(x):
            x, bias = left, _per_column(right, left)
            if bias is None:
                return None
    match producer(x):
        case Call(Conv() | MatMul(), [_, weights]) if is_weight_only(weights) and not is_shared(x):
            return x, bias
    return None


@rule(MULTIPLY)
def fold_scale(multiply: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    """(product(x, w) + b) * s -> product(x, w * s) + b * s."""
    if (scale := _per_column(y, x)) is None or (parts := _biased_product(x)) is None:
        return None
    (product, bias), call = parts, producer(parts[0])
    assert call is not None and isinstance(call.primitive, Conv | MatMul)
    with absorbing(product):
        scaled = call.primitive(call.operands[0], MULTIPLY(call.operands[1], scale))
    with absorbing(x):
        return scaled if bias is None else ADD(scaled, MULTIPLY(bias, scale))


@rule(ADD, SUBTRACT)
def merge_biases(primitive: Elementwise, x: Tensor, y: Tensor) -> Tensor | None:
    """(product + a) +- b -> product + (a +- b)."""
    if (shift := _per_column(y, x)) is None or (parts := _biased_product(x)) is None:
        return None
    product, bias = parts
    if bias is None:
        return ADD(product, NEGATIVE(shift)) if primitive == SUBTRACT else None
    with absorbing(x):
        return ADD(product, primitive(bias, shift))
