"""The fused recurrent cells of TensorFlow 1's graphs."""

from collections.abc import Sequence
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.layout import scalar
from opweave.ir.dims import Dim

_LSTM_OUTPUTS = "i", "cs", "f", "o", "ci", "co", "h"


def _shaped(name: str, x: Tensor, *shape: Dim) -> Tensor:
    return ops.conform(x, shape, f"The input {name} must have the shape {{}}.", shape)


def _gates(x: Tensor, h: Tensor, w: Tensor, b: Tensor, count: int) -> list[Tensor]:
    expect_rank(x, "input x", 2)
    expect_rank(h, "state", 2)
    size = h.type.shape[1]
    gates = ops.concat([x, h], axis=1) @ _shaped("w", w, x.type.shape[1] + size, count * size)
    return ops.split(gates + _shaped("b", b, count * size), [size] * count, 1)


def _lstm_step(
    x: Tensor,
    cs_prev: Tensor,
    h_prev: Tensor,
    weights: Sequence[Tensor],
    order: str,
    forget_bias: float,
    cell_clip: float,
    use_peephole: bool,
) -> tuple[Tensor, ...]:
    """`order` names the gates as the weights hold them: input, cell, forget and output."""
    w, *peepholes, b = weights
    gates = dict(zip(order, _gates(x, h_prev, w, b, 4), strict=True))
    cs_prev = _shaped("cs_prev", cs_prev, *h_prev.type.shape)

    def gate(name: str, cell: Tensor, bias: float = 0) -> Tensor:
        total = gates[name] + bias if bias else gates[name]
        if use_peephole:
            total += cell * _shaped(f"wc{name}", peepholes["ifo".index(name)], cell.type.shape[1])
        return ops.sigmoid(total)

    i, f, ci = gate("i", cs_prev), gate("f", cs_prev, forget_bias), ops.tanh(gates["c"])
    cs = i * ci + f * cs_prev
    if cell_clip > 0:
        cs = ops.clip(cs, -cell_clip, cell_clip)
    o, co = gate("o", cs), ops.tanh(cs)
    return i, cs, f, o, ci, co, o * co


@lowers("LSTMBlockCell", outputs=_LSTM_OUTPUTS)
def lstm_block_cell(
    x: Tensor,
    cs_prev: Tensor,
    h_prev: Tensor,
    w: Tensor,
    wci: Tensor,
    wcf: Tensor,
    wco: Tensor,
    b: Tensor,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Tensor, ...]:
    weights = w, wci, wcf, wco, b
    return _lstm_step(x, cs_prev, h_prev, weights, "icfo", forget_bias, cell_clip, use_peephole)


def _lstm_loop(
    steps: Tensor, x: Tensor, cs_prev: Tensor, h_prev: Tensor, *cell: Any
) -> tuple[Tensor, ...]:
    """Run the first `steps` of x. The results for the others are zeros."""
    expect_rank(x, "input x", 3)
    steps = ops.as_indices(scalar("seq_len_max", steps))
    message = "The seq_len_max {} is not from 0 to the {} time steps."
    ops.check((steps >= 0) & (steps <= x.type.shape[0]), message, steps, x.type.shape[0])

    def advance(values: Any) -> list[Tensor]:
        time, cs, h, *histories = values
        results = _lstm_step(ops.gather(x, time, clamp=True), cs, h, *cell)
        rows = zip(histories, results, strict=True)
        return [time + 1, results[1], results[-1], *(ops.scatter(a, time, b) for a, b in rows)]

    def is_running(values: Any) -> Tensor:
        return values[0] < steps

    empty = ops.zeros((x.type.shape[0], *h_prev.type.shape), dtype=x.dtype)
    start = [ops.zeros((), dtype=dtypes.int64), cs_prev, h_prev, *[empty] * len(_LSTM_OUTPUTS)]
    final: Any = ops.while_loop(is_running, advance, start)
    return tuple(final[3:])


@lowers("BlockLSTM", outputs=_LSTM_OUTPUTS)
def block_lstm(
    seq_len_max: Tensor,
    x: Tensor,
    cs_prev: Tensor,
    h_prev: Tensor,
    w: Tensor,
    wci: Tensor,
    wcf: Tensor,
    wco: Tensor,
    b: Tensor,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Tensor, ...]:
    weights = w, wci, wcf, wco, b
    cell = weights, "icfo", forget_bias, cell_clip, use_peephole
    return _lstm_loop(seq_len_max, x, cs_prev, h_prev, *cell)


@lowers("BlockLSTMV2", outputs=_LSTM_OUTPUTS)
def block_lstm_v2(
    seq_len_max: Tensor,
    x: Tensor,
    cs_prev: Tensor,
    h_prev: Tensor,
    w: Tensor,
    wci: Tensor,
    wcf: Tensor,
    wco: Tensor,
    b: Tensor,
    *,
    cell_clip: float = 0.0,
    use_peephole: bool = False,
) -> tuple[Tensor, ...]:
    weights = w, wci, wcf, wco, b
    return _lstm_loop(seq_len_max, x, cs_prev, h_prev, weights, "ifco", 0, cell_clip, use_peephole)


@lowers("GRUBlockCell", outputs=("r", "u", "c", "h"))
def gru_block_cell(
    x: Tensor, h_prev: Tensor, w_ru: Tensor, w_c: Tensor, b_ru: Tensor, b_c: Tensor
) -> tuple[Tensor, ...]:
    r, u = map(ops.sigmoid, _gates(x, h_prev, w_ru, b_ru, 2))
    c = ops.tanh(_gates(x, h_prev * r, w_c, b_c, 1)[0])
    return r, u, c, u * (h_prev - c) + c
