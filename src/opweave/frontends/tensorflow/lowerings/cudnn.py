"""cuDNN's recurrent networks, so that a model exported on a GPU runs anywhere.

Its one vector of parameters holds all weights and then all biases. Each comes layer by layer, and
direction by direction. A direction has a [units, inputs] matrix for each gate, then the same for
the state, and then any projection; it has two biases for each gate, in the same order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import OpweaveError, UnsupportedError
from opweave.frontends.graph.registry import Static, lowers
from opweave.frontends.tensorflow import integers
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.ir import dims

# An LSTM's gates are input, forget, cell and output; a GRU's are reset, update and new.
_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}
_MAX_LAYERS = 1024
_OUTPUTS = "output", "output_h", "output_c", "reserve_space", "host_reserved"


@dataclass(frozen=True)
class _Network:
    layers: int
    units: int
    inputs: int
    mode: str
    input_mode: str
    direction: str
    projection: int

    def __post_init__(self) -> None:
        if self.mode not in _GATES:
            raise OpweaveError(f"The rnn_mode {self.mode!r} is not one of {list(_GATES)}.")
        if not 1 <= self.layers <= _MAX_LAYERS:
            raise OpweaveError(f"There must be 1 to {_MAX_LAYERS} layers, not {self.layers}.")
        skips = self.input_mode == "auto_select" and self.inputs == self.units
        if skips or self.input_mode == "skip_input":
            raise UnsupportedError("A cuDNN network that skips its input weights is not supported.")

    @property
    def cells(self) -> range:
        """Each direction of each layer is a cell."""
        return range(self.layers * _directions(self.direction))

    def weight_shapes(self, cell: int) -> list[tuple[int, int]]:
        state, directions = self.projection or self.units, _directions(self.direction)
        inputs = self.inputs if cell < directions else state * directions
        shapes = [(self.units, size) for size in (inputs, state) for _ in range(_GATES[self.mode])]
        return shapes + [(self.projection, self.units)] * bool(self.projection)

    def shapes(self) -> list[tuple[int, ...]]:
        weights = [shape for cell in self.cells for shape in self.weight_shapes(cell)]
        return [*weights, *[(self.units,)] * (2 * _GATES[self.mode] * len(self.cells))]

    def unpack(self, params: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        sizes = list(map(dims.product, self.shapes()))
        message = "The network has {} parameters, but {} are given.", sum(sizes), params.type.size
        ops.require_equal(params.type.size, sum(sizes), *message)
        flat = ops.split(ops.reshape(params, [sum(sizes)]), sizes, 0)
        parts = list(map(ops.reshape, flat, self.shapes()))
        return [x for x in parts if x.ndim == 2], [x for x in parts if x.ndim == 1]


def _directions(direction: str) -> int:
    return 2 if direction == "bidirectional" else 1


@lowers("CudnnRNNParamsSize")
def params_size(
    num_layers: Static,
    num_units: Static,
    input_size: Static,
    *,
    S: DType,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    num_proj: int = 0,
) -> Tensor:
    sizes = _sizes(num_layers, num_units, input_size)
    network = _Network(*sizes, rnn_mode, input_mode, direction, num_proj)
    return ops.from_dims([sum(map(dims.product, network.shapes()))], S)


def _sizes(layers: Static, units: Static, inputs: Static) -> tuple[int, int, int]:
    return (
        integers.scalar(layers, "num_layers"),
        integers.scalar(units, "num_units"),
        integers.scalar(inputs, "input_size"),
    )


@lowers("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2", outputs=("weights", "biases"))
def params_to_canonical(
    num_layers: Static,
    num_units: Static,
    input_size: Static,
    params: Tensor,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    num_proj: int = 0,
) -> tuple[list[Tensor], list[Tensor]]:
    sizes = _sizes(num_layers, num_units, input_size)
    return _Network(*sizes, rnn_mode, input_mode, direction, num_proj).unpack(params)


@lowers("CudnnRNNCanonicalToParams")
def canonical_to_params(
    num_layers: Tensor,
    num_units: Tensor,
    input_size: Tensor,
    weights: Annotated[list[Tensor], "num_params"],
    biases: list[Tensor],
) -> Tensor:
    return ops.concat([ops.reshape(x, [x.type.size]) for x in (*weights, *biases)])


@lowers("CudnnRNNCanonicalToParamsV2")
def canonical_to_params_v2(
    num_layers: Tensor,
    num_units: Tensor,
    input_size: Tensor,
    weights: Annotated[list[Tensor], "num_params_weights"],
    biases: list[Tensor],
) -> Tensor:
    return canonical_to_params(num_layers, num_units, input_size, weights, biases)


def _lacks(attrs: Mapping[str, Any]) -> list[str]:
    return ["CudnnRNN with skip_input"] * (attrs.get("input_mode") == b"skip_input")


@lowers("CudnnRNN", outputs=_OUTPUTS[:-1], lacks=_lacks)
@lowers("CudnnRNNV2", "CudnnRNNV3", outputs=_OUTPUTS, lacks=_lacks)
def cudnn_rnn(
    input: Tensor,
    input_h: Tensor,
    input_c: Tensor,
    params: Tensor,
    sequence_lengths: list[Tensor],
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    dropout: float = 0.0,
    num_proj: int = 0,
    is_training: bool = True,
    time_major: bool = True,
) -> tuple[Tensor, ...]:
    given = [input_h, input_c] if rnn_mode == "lstm" else [input_h]
    for x in (input, *given):
        expect_rank(x, "input or state", 3)
    x = input if time_major else ops.moveaxis(input, 0, 1)
    steps, batch, inputs = x.type.shape
    count, directions = int(input_h.type.shape[0 if time_major else 1]), _directions(direction)
    sizes = count // directions, int(given[-1].type.shape[2]), int(inputs)
    network = _Network(*sizes, rnn_mode, input_mode, direction, num_proj)
    if is_training and dropout and network.layers > 1:
        raise UnsupportedError("Dropout between the layers of a cuDNN network is not supported.")
    # cuDNN reads the states' memory cell by cell, also where their shape starts with the batch.
    states = [ops.reshape(state, (count, batch, state.type.shape[2])) for state in given]
    live = [_live_steps(lengths, steps, batch) for lengths in sequence_lengths[:1]]
    weights, biases = (_in_groups(each, count) for each in network.unpack(params))
    finals = []
    for first in network.cells[::directions]:
        outputs = []
        for cell in range(first, first + directions):
            state = [each[cell] for each in states]
            y, state = _run(rnn_mode, weights[cell], biases[cell], x, state, live, cell > first)
            outputs.append(y)
            finals.append(state)
        x = ops.concat(outputs, axis=2)
    unused = ops.zeros((), dtype=input.dtype)
    columns = zip(zip(*finals, strict=True), given, strict=True)
    h, c, *_ = [*(ops.reshape(ops.stack(new), old.type.shape) for new, old in columns), unused]
    output = x if time_major else ops.moveaxis(x, 0, 1)
    return output, h, c, unused, ops.zeros((), dtype=dtypes.int8)


def _in_groups(items: list[Tensor], count: int) -> list[list[Tensor]]:
    size = len(items) // count
    return [items[start : start + size] for start in range(0, len(items), size)]


def _live_steps(lengths: Tensor, steps: dims.Dim, batch: dims.Dim) -> Tensor:
    message = "The sequence lengths {} do not fit a batch of {}.", lengths.type, batch
    lengths = ops.as_indices(ops.conform(lengths, [batch], *message))
    ops.check(lengths <= steps, "The sequence length {} is over the {} time steps.", lengths, steps)
    return (ops.iota(steps)[:, None] < lengths)[:, :, None]


def _run(
    mode: str,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    x: Tensor,
    state: list[Tensor],
    live: list[Tensor],
    reverse: bool,
) -> tuple[Tensor, list[Tensor]]:
    """Run one cell. Past a sequence's end the state stays as it is, and the output is zero."""
    gates, units = _GATES[mode], biases[0].type.size
    of_input, of_state = (ops.concat(weights[at : at + gates]).mT for at in (0, gates))
    input_bias, state_bias = (ops.concat(biases[at : at + gates]) for at in (0, gates))

    def step(old: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        fed, recurrent = rows[0], old[0] @ of_state + state_bias
        total = ops.split(fed + recurrent, [units] * gates, 1)
        if mode == "lstm":
            c = ops.sigmoid(total[1]) * old[1] + ops.sigmoid(total[0]) * ops.tanh(total[2])
            h = ops.sigmoid(total[3]) * ops.tanh(c)
            new = [h @ weights[-1].mT if len(weights) > 2 * gates else h, c]
        elif mode == "gru":
            fed, recurrent = (ops.narrow(z, 1, 2 * units, units) for z in (fed, recurrent))
            candidate = ops.tanh(fed + ops.sigmoid(total[0]) * recurrent)
            new = [candidate + ops.sigmoid(total[1]) * (old[0] - candidate)]
        else:
            new = [ops.relu(total[0]) if mode == "rnn_relu" else ops.tanh(total[0])]
        if not live:
            return new, new[:1]
        kept = [ops.where(rows[1], *pair) for pair in zip(new, old, strict=True)]
        return kept, [ops.where(rows[1], new[0], 0)]

    state, (outputs,) = ops.scan(step, state, [x @ of_input + input_bias, *live], reverse=reverse)
    return outputs, state
