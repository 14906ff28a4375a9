"""The native form of each elementwise primitive."""

import operator
from collections.abc import Callable
from typing import cast

from opweave import dtypes
from opweave.backends.cpu import transcendental
from opweave.backends.cpu.builder import Builder, Mutable
from opweave.backends.cpu.vectors import Vec, aligned
from opweave.primitives import elementwise as p


def compute(primitive: p.Elementwise, *operands: Vec) -> Vec:
    dtype = operands[-1].dtype
    if not dtypes.is_half(dtype) or primitive == p.SELECT:
        return RULES[primitive](*operands)
    result = RULES[primitive](*(operand.cast(dtypes.float32) for operand in operands))
    return result.cast(primitive.result(dtype))


def _from_library(name: str, float32: Callable[[Vec], Vec] | None = None) -> Callable[..., Vec]:
    def rule(x: Vec, *others: Vec) -> Vec:
        return float32(x) if float32 and x.dtype == dtypes.float32 else x.library(name, *others)

    return rule


def _abs(x: Vec) -> Vec:
    if x.dtype.kind == "f":
        return x.intrinsic("fabs")
    return x.maximum(-x) if x.dtype.kind == "i" else x


def _sigmoid(x: Vec) -> Vec:
    if x.dtype == dtypes.float32:
        return transcendental.sigmoid(x)
    return x.like(1.0) / ((-x).library("exp") + 1.0)


def _extreme(choose: Callable[[Vec, Vec], Vec]) -> Callable[[Vec, Vec], Vec]:
    def rule(x: Vec, y: Vec) -> Vec:
        if x.constant is not None:
            x, y = y, x
        if x.dtype.kind != "f" or (y.constant is not None and y.constant == y.constant):
            return choose(x, y)
        return y.differs(y).select(y, choose(x, y))

    return rule


def _divided(x: Vec, y: Vec) -> tuple[Vec, Vec]:
    """Return the truncated integer quotient and remainder, for any divisor."""
    if y.constant is not None and y.constant > 0:  # LLVM turns this into a multiplication.
        return x / y, x % y
    # The processor traps on a divisor of 0, and on the least integer over -1.
    negates = y.equals(-1) if x.dtype.kind == "i" else y.differs(y)
    safe = (y.equals(0) | negates).select(1, y)
    return y.equals(0).select(0, negates.select(-x, x / safe)), x % safe


def _floor_divided(x: Vec, y: Vec) -> tuple[Vec, Vec]:
    quotient, rest = _divided(x, y)
    rounded_up = rest.differs(0) & ((rest ^ y) < 0)
    return rounded_up.select(quotient - 1, quotient), rounded_up.select(rest + y, rest)


def _pow(x: Vec, y: Vec) -> Vec:
    if x.dtype.kind == "f":
        return x.library("pow", y)
    b = cast(Builder, x.builder)
    x, y = aligned(x, y.maximum(0))
    result, square, bits = Mutable(b, x.like(1).spread(x.lanes)), Mutable(b, x), Mutable(b, y)
    for _ in b.range(0, 8 * x.dtype.itemsize):
        result.set((bits.get() & 1).differs(0).select(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return result.get()


def _shift_count(y: Vec) -> Vec:
    return y.maximum(0).minimum(8 * y.dtype.itemsize - 1)


RULES: dict[p.Elementwise, Callable[..., Vec]] = {
    p.NEGATIVE: operator.neg,
    p.ABS: _abs,
    p.FLOOR: lambda x: x.intrinsic("floor"),
    p.CEIL: lambda x: x.intrinsic("ceil"),
    p.ROUND: lambda x: x.intrinsic("rint"),
    p.SQRT: lambda x: x.intrinsic("sqrt"),
    p.EXP: _from_library("exp", transcendental.exp),
    p.EXPM1: _from_library("expm1", transcendental.expm1),
    p.LOG: _from_library("log", transcendental.log),
    p.LOG1P: _from_library("log1p", transcendental.log1p),
    p.TANH: _from_library("tanh", transcendental.tanh),
    p.ERF: _from_library("erf", transcendental.erf),
    p.ERFC: _from_library("erfc", transcendental.erfc),
    p.SIGMOID: _sigmoid,
    p.SIN: _from_library("sin", transcendental.sin),
    p.COS: _from_library("cos", transcendental.cos),
    **{each: _from_library(each.name) for each in (p.TAN, p.SINH, p.COSH)},
    **{each: _from_library(each.name) for each in (p.ASIN, p.ACOS, p.ATAN, p.ATAN2)},
    **{each: _from_library(each.name) for each in (p.ASINH, p.ACOSH, p.ATANH)},
    p.INVERT: operator.invert,
    p.ADD: operator.add,
    p.SUBTRACT: operator.sub,
    p.MULTIPLY: operator.mul,
    p.DIVIDE: lambda x, y: x / y if x.dtype.kind == "f" else _divided(x, y)[0],
    p.FMOD: lambda x, y: x.library("fmod", y) if x.dtype.kind == "f" else _divided(x, y)[1],
    p.FLOOR_DIVIDE: lambda x, y: _floor_divided(x, y)[0],
    p.REMAINDER: lambda x, y: _floor_divided(x, y)[1],
    p.POW: _pow,
    p.MAXIMUM: _extreme(Vec.maximum),
    p.MINIMUM: _extreme(Vec.minimum),
    p.AND: operator.and_,
    p.OR: operator.or_,
    p.XOR: operator.xor,
    p.SHIFT_LEFT: lambda x, y: x << _shift_count(y),
    p.SHIFT_RIGHT: lambda x, y: x >> _shift_count(y),
    p.EQUAL: Vec.equals,
    p.NOT_EQUAL: Vec.differs,
    p.LESS: operator.lt,
    p.LESS_EQUAL: operator.le,
    p.SELECT: Vec.select,
}
