"""Fused plain RNNs and SVDF. Their state is in variable tensors, and lasts from call to call."""

from collections.abc import Mapping
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import FormatError
from opweave.frontends.tflite.fixed_point import Multiplier, rescale
from opweave.frontends.tflite.lowerings.recurrent import keep_state, read_state, swapped
from opweave.frontends.tflite.products import integer_sums, real_sums
from opweave.frontends.tflite.quantized import activate, centred, requantize
from opweave.frontends.tflite.registry import Operand, lowers


def _columns(weights: Operand) -> Operand:
    return weights.holding(ops.matrix_transpose(weights.tensor))


def _times(x: Tensor, weights: Operand, bias: Operand | None, asymmetric: bool) -> Tensor:
    return real_sums(ops.matmul, x, _columns(weights), bias, axes=[-1], asymmetric=asymmetric)


def _run(
    x: Tensor,
    cell: tuple[Operand, ...],
    options: Mapping[str, Any],
    *,
    extra: Any = 0,
    backward: bool = False,
) -> Tensor:
    """Apply a cell along the first axis of x. `extra` is added to the sums of the inputs."""
    weights, recurrent, bias, state = cell
    sums = _times(x, weights, bias, options["asymmetric"]) + extra

    def step(carried: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        total = row[0] + _times(carried[0], recurrent, None, options["asymmetric"])
        hidden = activate(total, options["activation"])
        return [hidden], [hidden]

    (last,), (outputs,) = ops.scan(
        step, [read_state(state, sums.type.shape[1:])], [sums], reverse=backward
    )
    keep_state(state, last)
    return outputs


@lowers("RNN")
def rnn(x: Operand, *cell: Operand, **options: Any) -> Tensor:
    return _run(x.tensor[None], cell, options)[0]


@lowers("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(x: Operand, *cell: Operand, time_major: bool, **options: Any) -> Tensor:
    return swapped(_run(swapped(x.tensor, time_major), cell, options), time_major)


@lowers("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    x: Operand, *rest: Any, time_major: bool, merge_outputs: bool, **options: Any
) -> Any:
    """A second input with weights goes both ways. Without them it is the backward input."""
    optional: list[Any] = [*rest[8:], None, None, None]
    second, *second_weights = optional[:3]
    halves = []
    for backward, weights in enumerate(second_weights):
        source = second if backward and second and not weights else x
        extra = (
            _times(swapped(second.tensor, time_major), weights, None, options["asymmetric"])
            if weights
            else 0
        )
        cell = rest[4 * backward :][:4]
        outputs = _run(
            swapped(source.tensor, time_major), cell, options, extra=extra, backward=bool(backward)
        )
        halves.append(swapped(outputs, time_major))
    return ops.concat(halves, axis=2) if merge_outputs else halves


@lowers("SVDF")
def svdf(
    x: Operand,
    feature_weights: Operand,
    time_weights: Operand,
    bias: Operand | None,
    state: Operand,
    *,
    out: Operand,
    rank: int,
    activation: str,
    asymmetric: bool,
) -> Tensor:
    """Each filter weighs its own last few responses, and `rank` filters add up to a unit."""
    batch, (filters, memory) = x.tensor.type.shape[0], time_weights.tensor.type.shape
    if rank < 1 or filters % rank:
        raise FormatError(f"The rank {rank} does not divide the {filters} filters.")
    taps = time_weights.tensor
    if x.is_quantized:
        sums = integer_sums(ops.matmul, x, _columns(feature_weights), None, dtypes.int32)
        steps = rescale(sums, Multiplier.of(x.scale * feature_weights.scale / state.scale))
        newest = ops.astype(ops.clip(steps + state.zero_point, *state.limits), state.dtype)
    else:
        newest = _times(x.tensor, feature_weights, None, asymmetric)
        if time_weights.is_quantized:
            taps = ops.astype(ops.bitcast(taps, dtypes.int8), x.dtype) * time_weights.scale
    history = ops.concat(
        [read_state(state, (batch, filters, memory))[..., 1:], newest[..., None]], axis=2
    )
    keep_state(state, history)
    if x.is_quantized:
        history, taps = centred(state.holding(history)), ops.astype(taps, dtypes.int32)
    total = ops.sum(ops.reshape(history * taps, (batch, filters // rank, rank * memory)), 2)
    total = total if bias is None else total + bias.tensor
    if not x.is_quantized:
        return activate(total, activation)
    # The integer kernel leaves the activation to the range of its output.
    return requantize(total, state.scale * time_weights.scale / out.scale, out)
