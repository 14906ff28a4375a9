"""Values in generated code, and their arithmetic. With builder.py, this is all of LLVM's syntax."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from opweave import dtypes
from opweave.dtypes import DType


class Emitter(Protocol):
    """What a value needs of the `Builder` that made it."""

    module: Any

    def constant(self, value: Any, dtype: DType) -> Vec: ...
    def pure(self, text: str, dtype: DType, lanes: int, depth: int) -> Vec: ...


# bfloat16 is only ever moved or converted, so it is held as its bits.
_FLOATS = {dtypes.float16: "half", dtypes.float32: "float", dtypes.float64: "double"}


@functools.cache
def type_text(dtype: DType, lanes: int = 1) -> str:
    scalar = _FLOATS.get(dtype) or ("i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}")
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def mangled(dtype: DType, lanes: int) -> str:
    """Return the type as the names of intrinsics spell it."""
    scalar = f"f{8 * dtype.itemsize}" if dtype in _FLOATS else type_text(dtype)
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def literal_text(value: Any, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind in "iu":
        half = 1 << (8 * dtype.itemsize - 1)
        return str((int(value) + half) % (2 * half) - half)
    if dtype.itemsize == 2:
        bits = int(np.array(value, dtype).view(np.uint16))
        return f"0xH{bits:04X}" if dtype == dtypes.float16 else literal_text(bits, dtypes.int16)
    return "0x" + struct.pack(">d", float(dtype.type(value))).hex()


class Vec:
    """A scalar or a vector. In arithmetic a scalar spreads over the other operand's lanes.

    `depth` is that of the scope that defines it, and `constant` its value if it is a literal.
    """

    __slots__ = ("builder", "constant", "depth", "dtype", "lanes", "text")

    def __init__(
        self,
        builder: Emitter,
        text: str,
        dtype: DType,
        lanes: int,
        depth: int,
        constant: Any = None,
    ) -> None:
        self.builder, self.text, self.dtype = builder, text, dtype
        self.lanes, self.depth, self.constant = lanes, depth, constant

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, other: Any) -> Vec:
        """Return a Python number as a constant of this one's type."""
        return other if isinstance(other, Vec) else self.builder.constant(other, self.dtype)

    def spread(self, lanes: int) -> Vec:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        if self.constant is not None:
            return Vec(self.builder, f"splat ({self})", self.dtype, lanes, 0, self.constant)
        vector = type_text(self.dtype, lanes)
        first = self._make(f"insertelement {vector} poison, {self}, i64 0", lanes=lanes)
        return first._make(
            f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )

    def pick(self, positions: Sequence[int]) -> Vec:
        """Return these lanes."""
        if self.lanes == 1 or list(positions) == list(range(self.lanes)):
            return self
        if len(positions) == 1:
            return self._make(f"extractelement {self}, i64 {positions[0]}", lanes=1)
        mask = (
            f"<{len(positions)} x i32> <{', '.join(f'i32 {position}' for position in positions)}>"
        )
        return self._make(f"shufflevector {self}, {self.type} poison, {mask}", lanes=len(positions))

    def _make(self, text: str, *others: Vec, dtype: DType | None = None, lanes: int = 0) -> Vec:
        depth = max([self.depth, *(other.depth for other in others)])
        dtype = self.dtype if dtype is None else dtype
        return self.builder.pure(text, dtype, lanes or self.lanes, depth)

    def _binary(self, other: Any, floats: str, signed: str, unsigned: str = "") -> Vec:
        left, right = aligned(self, self.like(other))
        name = {"f": floats, "i": signed}.get(self.dtype.kind, unsigned or signed)
        dtype = dtypes.bool_ if "cmp" in name else self.dtype
        return left._make(f"{name} {left}, {right.text}", right, dtype=dtype)

    def __add__(self, other: Any) -> Vec:
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Any) -> Vec:
        return self._binary(other, "fsub", "sub")

    def __mul__(self, other: Any) -> Vec:
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Any) -> Vec:
        """Integers truncate. Their divisor must be safe wherever the division may be hoisted to."""
        return self._binary(other, "fdiv", "sdiv", "udiv")

    def __mod__(self, other: Any) -> Vec:
        return self._binary(other, "frem", "srem", "urem")

    def __and__(self, other: Any) -> Vec:
        return self._binary(other, "", "and")

    def __or__(self, other: Any) -> Vec:
        return self._binary(other, "", "or")

    def __xor__(self, other: Any) -> Vec:
        return self._binary(other, "", "xor")

    def __lshift__(self, other: Any) -> Vec:
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Any) -> Vec:
        return self._binary(other, "", "ashr", "lshr")

    def __lt__(self, other: Any) -> Vec:
        return self._binary(other, "fcmp olt", "icmp slt", "icmp ult")

    def __le__(self, other: Any) -> Vec:
        return self._binary(other, "fcmp ole", "icmp sle", "icmp ule")

    def __gt__(self, other: Any) -> Vec:
        return self.like(other) < self

    def __ge__(self, other: Any) -> Vec:
        return self.like(other) <= self

    def equals(self, other: Any) -> Vec:
        return self._binary(other, "fcmp oeq", "icmp eq")

    def differs(self, other: Any) -> Vec:
        return self._binary(other, "fcmp une", "icmp ne")

    def __neg__(self) -> Vec:
        return self._make(f"fneg {self}") if self.dtype.kind == "f" else self.like(0) - self

    def __invert__(self) -> Vec:
        return self ^ -1

    def select(self, if_true: Any, if_false: Any) -> Vec:
        model = if_true if isinstance(if_true, Vec) else if_false
        flag, yes, no = aligned(self, model.like(if_true), model.like(if_false))
        return yes._make(f"select {flag}, {yes}, {no}", flag, no)

    def maximum(self, other: Any) -> Vec:
        """Passes on a NaN in this one, but not in `other`: one instruction on every target."""
        return (self < other).select(other, self)

    def minimum(self, other: Any) -> Vec:
        return (self > other).select(other, self)

    def times_plus(self, factor: Any, addend: Any) -> Vec:
        """self * factor + addend, fused where the processor can."""
        if self.dtype.kind != "f":
            return self * factor + addend
        return self.intrinsic("fmuladd", factor, addend)

    def dot_plus(self, weights: Vec, addend: Vec, intrinsic: str | None) -> Vec:
        """Multiply each group of narrow `weights` by this group, and add its sum to an int32."""
        group, lanes = self.lanes, addend.lanes
        if intrinsic is None:
            for position in range(group):
                column = weights.pick(range(position, group * lanes, group)).cast(addend.dtype)
                addend += self.pick([position]).cast(addend.dtype) * column
            return addend
        words = self.regrouped(addend.dtype).spread(lanes)
        if group == 2:
            pairs = words.regrouped(self.dtype)
            return addend + addend._call(f"llvm.{intrinsic}", [pairs, weights], [pairs, weights])
        operands = [words, weights.regrouped(addend.dtype)]
        if intrinsic.startswith("aarch64"):
            operands = [words.regrouped(self.dtype), weights]
        return addend._call(f"llvm.{intrinsic}", [addend, *operands], operands)

    def pair_sums(self, weights: Vec, intrinsic: str) -> Vec:
        """Multiply each four int8 `weights` by these four uint8, and sum each pair in an int16."""
        x = self.regrouped(dtypes.int32).spread(weights.lanes // 4).regrouped(self.dtype)
        return x.regrouped(dtypes.int16)._call(f"llvm.{intrinsic}", [x, weights], [x, weights])

    def regrouped(self, dtype: DType) -> Vec:
        """Return the same bits as lanes of another width."""
        if dtype == self.dtype:
            return self
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self._make(f"bitcast {self} to {type_text(dtype, lanes)}", dtype=dtype, lanes=lanes)

    def bits(self) -> Vec:
        """Return 8, 16, 32 or 64 flags as an unsigned integer, the first in its lowest bit."""
        dtype = np.dtype(f"u{self.lanes // 8}")
        return self._make(f"bitcast {self} to {type_text(dtype)}", dtype=dtype, lanes=1)

    def any(self) -> Vec:
        """Tell whether a flag is true in some lane."""
        if self.lanes == 1:
            return self
        name = f"llvm.vector.reduce.or.{mangled(self.dtype, self.lanes)}"
        return self.pick([0])._call(name, [self], [self])

    def ones(self) -> Vec:
        """Count the bits that are set."""
        return self.intrinsic("ctpop").cast(dtypes.int64)

    def trailing_zeros(self) -> Vec:
        """Count the bits below the lowest that is set, which is all of them for 0."""
        operands = [self, self.builder.constant(False, dtypes.bool_)]
        count = self._call(f"llvm.cttz.{mangled(self.dtype, self.lanes)}", operands, [])
        return count.cast(dtypes.int64)

    def intrinsic(self, name: str, *others: Any) -> Vec:
        first, *rest = operands = aligned(self, *map(self.like, others))
        return first._call(f"llvm.{name}.{mangled(first.dtype, first.lanes)}", operands, rest)

    def library(self, name: str, *others: Vec) -> Vec:
        """Call a function of the C library on each lane."""
        operands = aligned(self, *others)
        name += "f" if self.dtype == dtypes.float32 else ""
        results = []
        for lane in range(operands[0].lanes):
            first, *rest = scalars = [operand.pick([lane]) for operand in operands]
            results.append(first._call(name, scalars, rest))
        return joined(results)

    def _call(self, name: str, operands: Sequence[Vec], others: Sequence[Vec]) -> Vec:
        self.builder.module.declare(f"{self.type} @{name}({', '.join(x.type for x in operands)})")
        return self._make(f"call {self.type} @{name}({', '.join(map(str, operands))})", *others)

    def bitcast(self, dtype: DType) -> Vec:
        if type_text(dtype) == type_text(self.dtype):
            return Vec(self.builder, self.text, dtype, self.lanes, self.depth)
        return self._convert("bitcast", dtype)

    def cast(self, dtype: DType) -> Vec:
        source, kind = self.dtype, dtypes.kind(dtype)
        if source == dtype:
            return self
        if dtypes.is_bfloat16(source):
            bits = self.bitcast(dtypes.uint16).cast(dtypes.uint32) << 16
            return bits.bitcast(dtypes.float32).cast(dtype)
        if dtypes.is_bfloat16(dtype):
            return self.cast(dtypes.float32)._rounded_to_bfloat16().bitcast(dtype)
        if dtypes.float16 in (source, dtype) and not (source.kind == kind == "f"):
            return self.cast(dtypes.float32).cast(dtype)
        if kind == "b":
            return self.differs(0)
        if source.kind == "f":
            return self._cast_float(dtype)
        if kind == "f":
            return self._convert("sitofp" if source.kind == "i" else "uitofp", dtype)
        if source.kind == "b" or source.itemsize < dtype.itemsize:
            return self._convert("sext" if source.kind == "i" else "zext", dtype)
        return (
            self._convert("trunc", dtype)
            if source.itemsize > dtype.itemsize
            else self.bitcast(dtype)
        )

    def _cast_float(self, dtype: DType) -> Vec:
        if dtype.kind == "f":
            return self._convert(
                "fpext" if self.dtype.itemsize < dtype.itemsize else "fptrunc", dtype
            )
        # Going through a wider signed type wraps small overflows, as TensorFlow's casts do.
        wide = dtypes.int32 if np.can_cast(dtype, dtypes.int32) else dtypes.int64
        result = self._convert("fptoui" if dtype == dtypes.uint64 else "fptosi", wide)
        return result._make(f"freeze {result}").cast(dtype)

    def _rounded_to_bfloat16(self) -> Vec:
        bits = self.bitcast(dtypes.uint32)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        result = self.differs(self).select(0x7FC0, nearest_even)
        return result.cast(dtypes.uint16)

    def _convert(self, name: str, dtype: DType) -> Vec:
        return self._make(f"{name} {self} to {type_text(dtype, self.lanes)}", dtype=dtype)


def aligned(*values: Vec) -> list[Vec]:
    lanes = max([value.lanes for value in values])
    return [value.spread(lanes) for value in values]


def joined(scalars: Sequence[Vec]) -> Vec:
    """Return a vector with one of these in each lane."""
    first = scalars[0]
    if len(scalars) == 1:
        return first
    vector = Vec(first.builder, "poison", first.dtype, len(scalars), 0)
    for lane, scalar in enumerate(scalars):
        vector = vector._make(f"insertelement {vector}, {scalar}, i64 {lane}", scalar)
    return vector
