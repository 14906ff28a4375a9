"""Seeing that an operand was widened from a narrow type, so that it can be stored as that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opweave import dtypes
from opweave.backends.cpu.quantize import Scaled
from opweave.core.tensor import Call, Tensor, is_concrete, producer
from opweave.dtypes import DType
from opweave.primitives.elementwise import MULTIPLY, SUBTRACT, XOR, Bitcast, Cast
from opweave.primitives.shape import Pad, Reshape, Transpose, View

_MAX_OFFSET = 256


class Narrow(NamedTuple):
    """An operand that equals `tensor - offset`."""

    tensor: Tensor
    offset: int = 0


def as_int16(x: Tensor) -> Narrow | None:
    def source(leaf: Tensor) -> Narrow | None:
        match producer(leaf):
            case Call(Cast(), [narrow]) if np.can_cast(narrow.dtype, dtypes.int16):
                return Narrow(
                    narrow if narrow.dtype == dtypes.int16 else Cast(dtypes.int16)(narrow)
                )
        return _constant(leaf, dtypes.int16)

    return _below_views(x, source)


def as_bytes(x: Tensor, dtype: DType) -> Narrow | None:
    """Return x as int8 or uint8, if it is a widened byte less a zero point."""

    def source(leaf: Tensor) -> Narrow | None:
        if leaf.dtype == dtype:
            return Narrow(leaf)
        if leaf.dtype in (dtypes.int8, dtypes.uint8):
            flipped = XOR(Bitcast(dtype)(leaf), Tensor(np.array(0x80).astype(dtype)))
            return Narrow(flipped, 128 if dtype == dtypes.uint8 else -128)
        match producer(leaf):
            case Call(Cast(), [narrow]) if narrow.dtype.kind in "iu" and np.can_cast(
                narrow.dtype, leaf.dtype
            ):
                return source(narrow) if leaf.dtype.kind == "i" else None
            case Call(primitive, [wide, zero]) if primitive == SUBTRACT and _is_small(zero):
                if wide.type.shape == leaf.type.shape and (found := source(wide)) is not None:
                    offset = found.offset + zero.numpy().item()
                    return Narrow(found.tensor, offset) if abs(offset) <= _MAX_OFFSET else None
        return _constant(leaf, dtype)

    return _below_views(x, source)


def as_float(x: Tensor) -> Tensor:
    found = _below_views(x, lambda leaf: Narrow(Cast(dtypes.float32)(leaf)))
    return Cast(dtypes.float32)(x) if found is None else found.tensor


def as_scaled(weights: Tensor) -> Scaled | None:
    """Return float32 weights as the file's 8-bit or 16-bit ones, with scales of the same rank."""
    if weights.dtype.itemsize <= 2 and weights.dtype.kind != "b":
        return Scaled(weights, None)
    match producer(weights):
        case Call(Cast(), [source]) if np.can_cast(source.dtype, weights.dtype) or (
            source.dtype == dtypes.int32 and weights.dtype == dtypes.float32
        ):
            return as_scaled(source)
        case Call(primitive, [source, zero]) if primitive == SUBTRACT and is_concrete(zero):
            is_same = source.type == weights.type and not zero.numpy().any()
            return as_scaled(source) if is_same else None
        case Call(primitive, [source, factor]) if primitive == MULTIPLY:
            if (
                source.type == weights.type
                and factor.dtype.kind == "f"
                and (found := as_scaled(source))
            ):
                factor = Reshape((1,) * (source.ndim - factor.ndim) + factor.type.shape)(factor)
                return Scaled(
                    found.stored, factor if found.scales is None else found.scales * factor
                )
        case Call(Transpose() as view, [source]) if found := as_scaled(source):
            return Scaled(view(found.stored), None if found.scales is None else view(found.scales))
        case Call(Reshape(shape=shape) as view, [source]) if found := as_scaled(source):
            if (scales := found.scales) is None:
                return Scaled(view(found.stored), None)
            columns = scales.type.size
            if shape and (columns == 1 or columns == scales.type.shape[-1] == shape[-1]):
                return Scaled(view(found.stored), Reshape((*[1] * len(shape[1:]), columns))(scales))
    return None


def _is_small(x: Tensor) -> bool:
    return is_concrete(x) and x.type.size == 1 and abs(x.numpy().item()) <= _MAX_OFFSET


def _constant(x: Tensor, dtype: DType, offset: int = 0) -> Narrow | None:
    if not is_concrete(x):
        return None
    values = np.asarray(x.numpy().astype(np.int64) + offset)
    return Narrow(Tensor(values.astype(dtype))) if (values.astype(dtype) == values).all() else None


def _below_views(x: Tensor, source: Callable[[Tensor], Narrow | None]) -> Narrow | None:
    """Convert what lies under the views and paddings, so that it is stored narrow."""
    match producer(x):
        case Call(View() as view, [inner]):
            found = _below_views(inner, source)
            return found and Narrow(view(found.tensor), found.offset)
        case Call(Pad() as pad, [inner, fill]):
            found = _below_views(inner, source)
            border = found and _constant(fill, found.tensor.dtype, found.offset)
            return found and border and Narrow(pad(found.tensor, border.tensor), found.offset)
    return source(x)
