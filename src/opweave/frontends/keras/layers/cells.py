"""Recurrent cells. Each takes a whole sequence, as [steps, batch, ...], and returns a `Cell`.

So the product with the inputs is one large one, outside the loop.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers import dropout as dropping
from opweave.frontends.keras.layers.convolution import convolve
from opweave.frontends.keras.layers.layout import Padding, Sizes
from opweave.frontends.keras.registry import Activation, DataFormat, Presence, layer
from opweave.ir.dims import Shape

_WEIGHTS: dict[str, Presence] = {"kernel": True, "recurrent_kernel": True, "bias": "use_bias"}

Step: TypeAlias = Callable[[list[Tensor], Tensor], list[Tensor]]


class Cell(NamedTuple):
    """`step` maps the states and a row of `inputs` to the next states. The first is the output."""

    inputs: Tensor
    state_shapes: list[Shape]
    step: Step


def _dropped(xs: Tensor, call: Call, rate: float) -> Tensor:
    """Dropout hides the same features at every step."""
    return dropping.dropout(xs, call=call, rate=rate, noise_shape=[1] + [None] * (xs.ndim - 1))


def _dropper(shape: Shape, xs: Tensor, call: Call, rate: float) -> Activation:
    if not (call.training and rate > 0):
        return lambda state: state
    keep = dropping.dropout(ops.full(shape, 1, dtype=xs.dtype), call=call, rate=rate)
    return lambda state: state * keep


def _products(xs: Tensor, call: Call, units: int, gates: int, rate: float) -> tuple[Tensor, Tensor]:
    """Return the inputs' share of the gates, without the bias, and the recurrent kernel."""
    kernel = call.weight("kernel", xs.type.shape[-1], gates * units)
    return _dropped(xs, call, rate) @ kernel, call.weight("recurrent_kernel", units, gates * units)


def _parts(x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    return ops.split(x, [x.type.shape[axis] // count] * count, axis % x.ndim)


@layer("SimpleRNNCell", weights=_WEIGHTS)
def simple_cell(
    xs: Tensor,
    *,
    call: Call,
    units: int,
    activation: Activation = ops.tanh,
    use_bias: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
) -> Cell:
    inputs, kernel = _products(xs, call, units, 1, dropout)
    shape = xs.type.shape[1], units
    drop = _dropper(shape, xs, call, recurrent_dropout)
    return Cell(call.biased(inputs), [shape], lambda s, x: [activation(x + drop(s[0]) @ kernel)])


def _lstm_update(
    gates: list[Tensor], carry: Tensor, activation: Activation, squash: Activation
) -> list[Tensor]:
    admit, forget, candidate, emit = gates
    carry = squash(forget) * carry + squash(admit) * activation(candidate)
    return [squash(emit) * activation(carry), carry]


@layer("LSTMCell", weights=_WEIGHTS)
def lstm_cell(
    xs: Tensor,
    *,
    call: Call,
    units: int,
    activation: Activation = ops.tanh,
    recurrent_activation: Activation = ops.sigmoid,
    use_bias: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
) -> Cell:
    inputs, kernel = _products(xs, call, units, 4, dropout)
    shape = xs.type.shape[1], units
    drop = _dropper(shape, xs, call, recurrent_dropout)

    def step(states: list[Tensor], x: Tensor) -> list[Tensor]:
        gates = _parts(x + drop(states[0]) @ kernel, 4)
        return _lstm_update(gates, states[1], activation, recurrent_activation)

    return Cell(call.biased(inputs), [shape, shape], step)


@layer("GRUCell", weights=_WEIGHTS)
def gru_cell(
    xs: Tensor,
    *,
    call: Call,
    units: int,
    activation: Activation = ops.tanh,
    recurrent_activation: Activation = ops.sigmoid,
    use_bias: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    reset_after: bool = False,
) -> Cell:
    inputs, kernel = _products(xs, call, units, 3, dropout)
    shape = xs.type.shape[1], units
    drop = _dropper(shape, xs, call, recurrent_dropout)
    biases = call.weight("bias", 2, 3 * units) if use_bias and reset_after else None
    inputs = call.biased(inputs) if biases is None else inputs + biases[0]

    def step(states: list[Tensor], x: Tensor) -> list[Tensor]:
        seen = drop(states[0])
        product = seen @ (kernel if reset_after else kernel[:, : 2 * units])
        product = product if biases is None else product + biases[1]
        gates = recurrent_activation(x[:, : 2 * units] + product[:, : 2 * units])
        update, reset = _parts(gates, 2)
        if reset_after:
            recalled = reset * product[:, 2 * units :]
        else:
            recalled = (reset * seen) @ kernel[:, 2 * units :]
        return [update * states[0] + (1 - update) * activation(x[:, 2 * units :] + recalled)]

    return Cell(inputs, [shape], step)


@layer("ConvLSTMCell", weights=_WEIGHTS)
def conv_lstm_cell(
    xs: Tensor,
    *,
    call: Call,
    filters: int,
    kernel_size: Any,
    strides: Sizes = 1,
    padding: Padding = "valid",
    data_format: DataFormat | None = None,
    dilation_rate: Sizes = 1,
    activation: Activation = ops.tanh,
    recurrent_activation: Activation = ops.sigmoid,
    use_bias: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
) -> Cell:
    channels = 1 if data_format == "channels_first" else -1
    steps, batch, *frame = xs.type.shape
    frames = ops.reshape(_dropped(xs, call, dropout), [steps * batch, *frame])
    kernel = call.weight("kernel", *kernel_size, None, 4 * filters)
    inputs = convolve(ops.moveaxis(frames, channels, -1), kernel, strides, padding, dilation_rate)
    space = inputs.type.shape[1:-1]
    shape = (batch, filters, *space) if channels == 1 else (batch, *space, filters)
    drop, recurrent = _dropper(shape, xs, call, recurrent_dropout), call.weight("recurrent_kernel")

    def step(states: list[Tensor], x: Tensor) -> list[Tensor]:
        total = x + convolve(ops.moveaxis(drop(states[0]), channels, -1), recurrent, 1, "same")
        gates = _parts(ops.moveaxis(total, -1, channels), 4, channels)
        return _lstm_update(gates, states[1], activation, recurrent_activation)

    inputs = ops.reshape(call.biased(inputs), [steps, batch, *space, 4 * filters])
    return Cell(inputs, [shape, shape], step)


@layer("StackedRNNCells")
def stacked_cells() -> None:
    """The loop runs the cells inside it, one after another over the whole sequence."""
