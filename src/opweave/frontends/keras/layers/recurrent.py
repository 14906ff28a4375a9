"""The loop around recurrent cells, in one direction or in both."""

from typing import Any, Literal

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError, UnsupportedError
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers.cells import Cell
from opweave.frontends.keras.records import Layer, leaves
from opweave.frontends.keras.registry import Masked, entry_of, layer


def _split_inputs(inputs: Any, initial_state: Any, call: Call) -> tuple[Tensor, list[Any], Any]:
    """Keras 2 lists the first states after the sequence."""
    x, *states = leaves(inputs)
    states = [state for state in states or leaves(initial_state) if state is not None]
    return x, states, next(iter(leaves(call.mask)), None)


def _cells(layer: Layer) -> list[Layer]:
    if layer.kind == "StackedRNNCells":
        return [cell for inner in layer.children.values() for cell in _cells(inner)]
    if not layer.kind.endswith("Cell") or entry_of(layer) is None:
        raise UnsupportedError(f"A recurrent layer cannot have {layer.class_name} as its cell.")
    return [layer]


def _loop(
    cell: Cell, states: list[Tensor], keep: Tensor | None, zeroes: bool, all_steps: bool
) -> tuple[Tensor, list[Tensor]]:
    """Return all outputs or the last, and the last states.

    A masked step leaves the states alone. Its output is zeros, or the output before it.
    """
    count = len(states)

    def step(carried: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new = cell.step(carried[:count], rows[0])
        output = new[0]
        if keep is not None:
            kept = rows[1][(..., *[None] * (output.ndim - 1))]
            output = ops.where(kept, output, 0 if zeroes else carried[-1])
            new = [*(ops.where(kept, a, b) for a, b in zip(new, carried, strict=False)), output]
        return new, [output] * all_steps

    if keep is None:
        last, outputs = ops.scan(step, states, [cell.inputs])
    else:
        before = ops.zeros(states[0].type.shape, dtype=states[0].dtype)
        last, outputs = ops.scan(step, [*states, before], [cell.inputs, keep])
    return outputs[0] if all_steps else last[0 if keep is None else -1], last[:count]


@layer("RNN", "SimpleRNN", "LSTM", "GRU", "ConvLSTM{}")
def rnn(
    inputs: Any,
    initial_state: Any = None,
    *,
    call: Call,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    passes_mask: bool = True,
    masks_with_state: bool = True,
    num_constants: Literal[0] = 0,
) -> list[Masked]:
    """Backwards, the outputs come in the order in which they are made."""
    x, given, mask = _split_inputs(inputs, initial_state, call)

    def by_step(part: Tensor) -> Tensor:
        part = part if time_major else ops.moveaxis(part, 1, 0)
        return ops.flip(part, axis=0) if go_backwards else part

    x, keep = by_step(call.floats(x)), None
    if mask is not None and (masks_with_state or call.is_mask_given or not given):
        keep = ops.reshape(by_step(ops.astype(mask, dtypes.bool_)), x.type.shape[:2])
    layers = _cells(call.layer.children["cell"])
    states: list[Tensor] = []
    for each in layers:
        inner, entry = call.inner(each), entry_of(each)
        assert entry is not None
        cell = entry.function(ops.astype(x, each.dtype or x.dtype), call=inner, **inner.options())
        dtype, shapes = cell.inputs.dtype, cell.state_shapes
        names = [f"state_{len(states) + index}" for index in range(len(shapes))]
        kept = [_state(call, *pair, dtype) for pair in zip(names, shapes, strict=True) if stateful]
        if given:
            first = [ops.astype(ops.asarray(s), dtype) for s in given[len(states) :][: len(shapes)]]
        else:
            first = [v.read() for v in kept] or [ops.zeros(shape, dtype=dtype) for shape in shapes]
        message = "The initial state {} does not fit the layer."
        first = [ops.conform(s, n, message, s.type) for s, n in zip(first, shapes, strict=True)]
        all_steps = return_sequences or each is not layers[-1]
        x, last = _loop(cell, first, keep, zero_output_for_mask, all_steps)
        for variable, value in zip(kept, last, strict=False):
            variable.assign(ops.stop_gradient(value))
        states += last
    if return_sequences and not time_major:
        x = ops.moveaxis(x, 0, 1)
    rest = [Masked(state, None) for state in states if return_state]
    return [Masked(x, mask if return_sequences and passes_mask else None), *rest]


def _state(call: Call, name: str, shape: Any, dtype: Any) -> Any:
    if not all(isinstance(size, int) for size in shape):
        raise ShapeError("A stateful layer needs a model whose input has a fixed batch size.")
    return call.state(name, np.zeros(shape, dtype))


@layer("Bidirectional")
def bidirectional(
    inputs: Any,
    initial_state: Any = None,
    *,
    call: Call,
    merge_mode: Literal["concat", "sum", "mul", "ave", None] = "concat",
    passes_mask: bool = True,
    masks_with_state: bool = True,
    num_constants: Literal[0] = 0,
) -> list[Masked]:
    x, states, mask = _split_inputs(inputs, initial_state, call)
    used = mask if masks_with_state or call.is_mask_given or not states else None
    halves = states[: len(states) // 2], states[len(states) // 2 :]
    (ahead, *ahead_states), (back, *back_states) = (
        call.inner(inner).apply(x, half, mask=used)
        for inner, half in zip(call.layer.children.values(), halves, strict=True)
    )
    a, b, options = ahead.tensor, back.tensor, call.layer.children["forward_layer"].options
    if options.get("return_sequences"):
        b = ops.flip(b, axis=0 if options.get("time_major") else 1)
    match merge_mode:
        case "concat":
            outputs = [ops.concat([a, b], axis=-1)]
        case "sum" | "ave":
            outputs = [a + b if merge_mode == "sum" else (a + b) / 2]
        case "mul":
            outputs = [a * b]
        case _:
            outputs = [a, b]
    mask = mask if passes_mask and options.get("return_sequences") else None
    return [*(Masked(output, mask) for output in outputs), *ahead_states, *back_states]
