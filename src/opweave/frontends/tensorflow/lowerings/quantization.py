"""Simulated quantisation, as training leaves it in a graph, and reading quantised weights."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError
from opweave.formats.graph import ElementType
from opweave.frontends.graph.registry import Static, lowers
from opweave.frontends.tensorflow.eight_bit import round_half_away
from opweave.frontends.tensorflow.lowerings.casts import element_type


def _round_half_up(x: Tensor) -> Tensor:
    return ops.floor(x + 0.5)


_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "HALF_TO_EVEN": ops.round,
    "HALF_UP": _round_half_up,
}


def lined_up(limits: tuple[Tensor, Tensor], x: Tensor, axis: int | None) -> list[Tensor]:
    """Shape the ends of a range for x: they are one number, or one for each index on `axis`."""
    if axis is None:
        return [ops.reshape(limit, ()) for limit in limits]
    axis = ops.normalize_axis(axis, x.ndim)
    shape = x.type.shape[axis : axis + 1] + (1,) * (x.ndim - axis - 1)
    message = "A range of the shape {} does not fit axis {} of {}."
    fitted = [ops.conform(end, shape[:1], message, end.type.shape, axis, x.type) for end in limits]
    return [ops.reshape(limit, shape) for limit in fitted]


def _fake_quant(x: Tensor, low: Tensor, high: Tensor, num_bits: int, narrow_range: bool) -> Tensor:
    """The range is first moved so that zero is one of its steps."""
    if not 2 <= num_bits <= 16:
        raise OpweaveError(f"num_bits must be from 2 to 16, not {num_bits}.")
    first, last = int(narrow_range), 2**num_bits - 1
    step, inverse_step = (high - low) / (last - first), (last - first) / (high - low)
    zero = _round_half_up(ops.clip(first - low / step, first, last))
    least, greatest = (first - zero) * step, (last - zero) * step
    levels = (ops.clip(x, least, greatest) - least) * inverse_step
    result = _round_half_up(levels - _round_half_up(-least * inverse_step)) * step
    is_unset = (low == 0) & (high == 0)

    def backward(grad: Tensor) -> list[Tensor]:
        """As in TensorFlow, the gradient is that of clipping alone."""
        below, above = (x < least) & ~is_unset, (x > greatest) & ~is_unset
        return [ops.where(takes, grad, 0) for takes in (~(below | above), below, above)]

    return ops.with_gradients([ops.where(is_unset, 0, result)], [x, low, high], backward)[0]


@lowers("FakeQuantWithMinMaxArgs")
def fake_quant_args(
    inputs: Tensor,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Tensor:
    if min >= max:
        raise OpweaveError(f"min must be less than max, but they are {min} and {max}.")
    return _fake_quant(inputs, ops.asarray(min), ops.asarray(max), num_bits, narrow_range)


@lowers("FakeQuantWithMinMaxVars")
def fake_quant_vars(
    inputs: Tensor, min: Tensor, max: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    low, high = lined_up((min, max), inputs, None)
    return _fake_quant(inputs, low, high, num_bits, narrow_range)


@lowers("FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_per_channel(
    inputs: Tensor, min: Tensor, max: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    low, high = lined_up((min, max), inputs, -1)
    return _fake_quant(inputs, low, high, num_bits, narrow_range)


@lowers("QuantizeAndDequantizeV2")
def quantize_and_dequantize(
    input: Tensor,
    input_min: Tensor,
    input_max: Tensor,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Tensor:
    """An axis of -1 means one range for the whole tensor."""
    ops.expect_kind("QuantizeAndDequantize", input, "f")
    input_min, input_max = ops.stop_gradient(input_min), ops.stop_gradient(input_max)
    if not isinstance(num_bits, int) or not 0 < num_bits < 63 - signed_input:
        raise OpweaveError(f"num_bits cannot be {num_bits!r:.60}.")
    if round_mode not in _ROUNDINGS:
        raise OpweaveError(f"The round_mode {round_mode!r} is not one of {list(_ROUNDINGS)}.")
    if range_given:
        low, high = lined_up((input_min, input_max), input, None if axis == -1 else axis)
        ops.check(low <= high, "The range from {} to {} is backwards.", low, high)
    else:
        others = [each for each in range(input.ndim) if each != axis]
        low, high = ops.min(input, others, keepdims=True), ops.max(input, others, keepdims=True)
    first = float(narrow_range - 2 ** (num_bits - 1) if signed_input else 0)
    last = float(2 ** (num_bits - signed_input) - 1)

    # The end that needs the smaller scale stays, and the other moves to match it.
    unlimited = float(dtypes.finfo(input.dtype).max)
    low_scale = ops.where(first * low > 0, first / low, unlimited)
    high_scale = ops.where(last * high > 0, last / high, unlimited)
    keeps_low = low_scale < high_scale
    step = ops.where(keeps_low, low / first, high / last)
    clipped = input
    if range_given:
        low, high = ops.where(keeps_low, low, first * step), ops.where(keeps_low, last * step, high)
        clipped = ops.clip(input, low, high)
    result = _ROUNDINGS[round_mode](clipped * ops.minimum(low_scale, high_scale)) * step
    return ops.with_gradient(result, input, lambda grad: grad)


@lowers("QuantizeAndDequantizeV4")
@functools.wraps(quantize_and_dequantize)
def quantize_and_dequantize_v4(
    input: Tensor, input_min: Tensor, input_max: Tensor, *, axis: int = -1, **attributes: Any
) -> Tensor:
    def backward(grad: Tensor) -> Tensor:
        """Unlike the earlier versions, it passes no gradient from outside the range."""
        low, high = lined_up((input_min, input_max), input, None if axis == -1 else axis)
        return ops.where((input >= low) & (input <= high), grad, 0)

    result = quantize_and_dequantize(input, input_min, input_max, axis=axis, **attributes)
    return ops.with_gradient(result, input, backward)


@lowers("QuantizeAndDequantizeV3")
def quantize_and_dequantize_v3(
    input: Tensor,
    input_min: Tensor,
    input_max: Tensor,
    num_bits: Static,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Tensor:
    return quantize_and_dequantize(
        input,
        input_min,
        input_max,
        signed_input=signed_input,
        num_bits=num_bits,
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )


@lowers("Dequantize")
def dequantize(
    input: Tensor,
    min_range: Tensor,
    max_range: Tensor,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: ElementType = dtypes.float32,
) -> Tensor:
    ops.expect_kind("Dequantize", input, "iu")
    low, high = lined_up((min_range, max_range), input, None if axis == -1 else axis)
    first, last = np.iinfo(input.dtype).min, np.iinfo(input.dtype).max
    levels = ops.astype(input, dtypes.float32)
    step = (high - low) / (last - first)
    if mode == "MIN_COMBINED":
        result = (levels - first) * step + low
    elif mode == "MIN_FIRST":
        start = ops.where(step == 0, low, round_half_away(low / step) * step)
        result = (start - first * step) + levels * step
    elif mode == "SCALED":
        step = ops.maximum(low / (first + narrow_range), high / last) if first else high / last
        result = levels * step
    else:
        raise OpweaveError(f"The mode {mode!r} is not MIN_COMBINED, MIN_FIRST or SCALED.")
    return ops.astype(result, element_type(dtype))
