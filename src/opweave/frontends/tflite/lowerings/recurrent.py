"""Fused LSTMs. Their state is in variable tensors, and lasts from one call to the next."""

from collections.abc import Sequence
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.variable import write
from opweave.errors import FormatError, UnsupportedError
from opweave.formats.tflite import Operator
from opweave.frontends.graph.registry import Ref
from opweave.frontends.tflite.lstm_cells import Gate, IntegerCell, RealCell, Weights
from opweave.frontends.tflite.registry import Operand, lowers
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.operations.control import Values


def _weights(operands: Sequence[Any], norms: Sequence[Any] = ()) -> Weights:
    """Sort the 17 inputs of one direction. The cell gate has no peephole."""
    peepholes = [*operands[8:10], None, operands[10]]
    columns = operands[0:4], operands[4:8], peepholes, operands[11:15], norms or [None] * 4
    gates = [Gate(*parts) for parts in zip(*columns, strict=True)]
    # Without weights of its own, the input gate is one less the forget gate.
    return Weights(gates[gates[0].input is None :], *operands[15:17])


def read_state(state: Operand, shape: Shape) -> Tensor:
    if not isinstance(state.value, Ref):
        raise FormatError(f"The state {state.info.name!r} must be a variable tensor.")
    message = "The op keeps a state of the shape {}, which does not fit a batch of {}."
    stored = state.tensor.type
    ops.require_equal(stored.size, dims.product(shape), message, stored.shape, shape[0])
    return ops.reshape(state.tensor, shape)


def keep_state(state: Operand, value: Tensor) -> None:
    write(state.value.variable, ops.reshape(value, state.tensor.type.shape))


def _run(
    cell: Any,
    x: Operand,
    state: Sequence[Operand],
    *,
    backward: bool = False,
    extra: Tensor | None = None,
) -> Tensor:
    """Apply a cell along the first axis of x. `extra` is added to the sums of the inputs."""
    steps, batch, depth = x.tensor.type.shape
    sizes = zip(state, cell.weights.state_sizes, strict=True)
    starts = [read_state(part, (batch, size)) for part, size in sizes]
    projected = cell.project(x.holding(ops.reshape(x.tensor, (steps * batch, depth))))
    projected = projected if extra is None else projected + extra
    projected = ops.reshape(projected, (steps, batch, projected.type.shape[1]))

    def advance(values: Any) -> Values:
        turn, hidden, memory, outputs = values
        step = steps - 1 - turn if backward else turn
        hidden, memory = cell.step(ops.gather(projected, step, clamp=True), hidden, memory)
        return [turn + 1, hidden, memory, ops.scatter(outputs, step, hidden)]

    outputs = ops.zeros((steps, *starts[0].type.shape), dtype=starts[0].dtype)
    initial = [ops.asarray(0, dtype=dtypes.int64), *starts, outputs]
    ends: Any = ops.while_loop(lambda values: ops.less(values[0], steps), advance, initial)
    for part, value in zip(state, ends[1:3], strict=True):
        keep_state(part, value)
    return ends[3]


def _cell(x: Operand, weights: Weights, state: Sequence[Operand], operator: Operator) -> Any:
    if operator.options.get("diagonal") or operator.options.get("kernel_type") == "BASIC":
        raise UnsupportedError("LSTMs with diagonal weights or the basic kernel are not supported.")
    if x.is_quantized:
        return IntegerCell(weights, state, operator)
    return RealCell(weights, operator.options)


def swapped(x: Tensor, time_major: bool) -> Tensor:
    return x if time_major else ops.permute_dims(x, (1, 0, 2))


@lowers("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(x: Operand, *rest: Any, operator: Operator, time_major: bool) -> Tensor:
    cell = _cell(x, _weights(rest[:17], rest[19:]), rest[17:19], operator)
    return swapped(_run(cell, x.holding(swapped(x.tensor, time_major)), rest[17:19]), time_major)


@lowers("LSTM")
def lstm(x: Operand, *rest: Any, operator: Operator) -> Tensor:
    cell = _cell(x, _weights(rest[:17], rest[19:]), rest[17:19], operator)
    return _run(cell, x.holding(x.tensor[None]), rest[17:19])[0]


@lowers("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    x: Operand, *rest: Any, operator: Operator, time_major: bool, merge_outputs: bool
) -> Any:
    """A second input with weights goes both ways. Without them it is the backward input."""
    optional: list[Any] = [*rest[38:], *[None] * 9]
    second, *second_weights = optional[:9]
    x = x.holding(swapped(x.tensor, time_major))
    second = second and second.holding(swapped(second.tensor, time_major))
    halves = []
    for backward in (False, True):
        own, state = rest[17 * backward :], rest[34 + 2 * backward :][:2]
        source, extra = second if backward and second and not any(second_weights) else x, None
        if any(second_weights):
            cell = _cell(
                second, _weights([*second_weights[4 * backward :][:4], *own[4:]]), state, operator
            )
            extra = cell.project(
                second.holding(ops.reshape(second.tensor, (-1, second.tensor.type.shape[2])))
            )
        cell = _cell(source, _weights(own), state, operator)
        outputs = _run(cell, source, state, backward=backward, extra=extra)
        halves.append(swapped(outputs, time_major))
    return ops.concat(halves, axis=2) if merge_outputs else halves
