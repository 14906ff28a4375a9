"""One step of an LSTM. `project` does the work on the inputs of all steps at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import FormatError, UnsupportedError
from opweave.formats.tflite import Operator
from opweave.frontends.tflite.fixed_functions import (
    inverse_sqrt,
    short_logistic,
    short_tanh,
    varying_shift,
)
from opweave.frontends.tflite.fixed_point import Multiplier, high_multiply, rescale, rounding_shift
from opweave.frontends.tflite.products import integer_sums, real_sums
from opweave.frontends.tflite.quantized import activate, centred, dequantize, requantize
from opweave.frontends.tflite.registry import Operand
from opweave.ir.dims import Dim


class Gate(NamedTuple):
    input: Operand
    recurrent: Operand
    peephole: Operand | None
    bias: Operand
    norm: Operand | None


class Weights(NamedTuple):
    """The gates are input (which may be left out), forget, cell and output."""

    gates: Sequence[Gate]
    projection: Operand | None
    projection_bias: Operand | None

    @property
    def state_sizes(self) -> tuple[Dim, Dim]:
        units, outputs = self.gates[0].recurrent.tensor.type.shape
        return outputs, units

    def split(self, joined: Tensor) -> list[Tensor]:
        return ops.split(joined, [self.state_sizes[1]] * len(self.gates), 1)


def _clipped(x: Tensor, limit: float) -> Tensor:
    return ops.clip(x, -limit, limit) if limit > 0 else x


class RealCell:
    """Float state, with float or dynamic-range weights."""

    def __init__(self, weights: Weights, options: Mapping[str, Any]) -> None:
        self.weights, self._options = weights, options

    def project(self, x: Operand) -> Tensor:
        return self._times(x.tensor, [gate.input for gate in self.weights.gates])

    def step(self, projected: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        gates, activation = self.weights.gates, self._options["activation"]
        sums = self.weights.split(projected + self._times(hidden, [g.recurrent for g in gates]))

        def gate(index: int, memory: Tensor) -> Tensor:
            total, (_, _, peephole, bias, norm) = sums[index], gates[index]
            if peephole is not None:
                total += memory * (
                    dequantize(peephole) if peephole.is_quantized else peephole.tensor
                )
            if norm is not None:
                total -= ops.mean(total, 1, keepdims=True)
                total *= norm.tensor / ops.sqrt(ops.mean(total * total, 1, keepdims=True) + 1e-8)
            return total + bias.tensor

        forget = ops.sigmoid(gate(-3, memory))
        admit = ops.sigmoid(gate(0, memory)) if len(gates) == 4 else 1 - forget
        memory = forget * memory + admit * activate(gate(-2, memory), activation)
        memory = _clipped(memory, self._options["cell_clip"])
        hidden = ops.sigmoid(gate(-1, memory)) * activate(memory, activation)
        if self.weights.projection is not None:
            hidden = self._times(hidden, [self.weights.projection], self.weights.projection_bias)
            hidden = _clipped(hidden, self._options["projection_clip"])
        return hidden, memory

    def _times(self, x: Tensor, matrices: Sequence[Operand], bias: Operand | None = None) -> Tensor:
        """Multiply by matrices side by side: as one, unless each has its own scale."""
        if not matrices[0].is_quantized:
            matrices = [matrices[0].holding(ops.concat([each.tensor for each in matrices]))]
        asymmetric = self._options["asymmetric"]
        columns = (each.holding(ops.matrix_transpose(each.tensor)) for each in matrices)
        parts = [
            real_sums(ops.matmul, x, w, bias, axes=[1], asymmetric=asymmetric) for w in columns
        ]
        return ops.concat(parts, axis=1)


def _short(x: Tensor) -> Tensor:
    return ops.clip(x, -32768, 32767)


def _looked_up(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    table = ops.astype(function(ops.iota(1 << 16, dtypes.int32) - 32768), dtypes.int16)
    return ops.astype(ops.gather(table, x + 32768, clamp=True), dtypes.int32)


def _normalized(x: Tensor, weights: Operand, bias: Operand) -> Tensor:
    """Layer normalisation of 16-bit rows, with 10 further bits for the mean."""
    size, wide = int(x.type.shape[1]), ops.astype(x, dtypes.int64)
    mean = ops.truncate_divide(ops.sum(wide, 1, keepdims=True) * 1024, size)
    squares = ops.sum(wide * wide, 1, keepdims=True) * (2**20 // size)
    variance = ops.astype(ops.truncate_divide(squares - mean * mean, 2**20), dtypes.int32)
    mantissa, count = inverse_sqrt(
        ops.where(variance < 1, max(1, int(10000 * weights.scale)), variance)
    )
    normal = varying_shift(
        high_multiply(1024 * x - ops.astype(mean, dtypes.int32), mantissa), count
    )
    total = rounding_shift(normal * ops.astype(weights.tensor, dtypes.int32) + bias.tensor, 10)
    factor, exponent = Multiplier.of(weights.scale)
    return _short(rescale(total, Multiplier(factor, exponent + 12)))


class IntegerCell:
    """Inputs, outputs and weights of 8 bits, with gates and memory of 16."""

    # The scale of what goes into a gate's activation.
    _GATE_SCALE = np.float32(2**-12)

    def __init__(self, weights: Weights, state: Sequence[Operand], operator: Operator) -> None:
        if len(operator.intermediates) != 5:
            raise UnsupportedError("An integer LSTM needs 16-bit gates.")
        # Before a layer normalisation, each gate's sums have a scale of their own.
        sums = zip(weights.gates, operator.intermediates[4 - len(weights.gates) : 4], strict=True)
        self._scales = [
            Operand(info).scale if gate.norm else self._GATE_SCALE for gate, info in sums
        ]
        self.weights, self._options = weights, operator.options
        self._output, self._memory = state
        self._hidden = Operand(replace(operator.intermediates[4], dtype=dtypes.int8))
        self._integer_bits = 15 + round(math.log2(self._memory.scale))
        if not 0 <= self._integer_bits <= 6:
            raise FormatError("The scale of an LSTM's cell state must be from 2**-15 to 2**-9.")

    def project(self, x: Operand) -> Tensor:
        gates = self.weights.gates
        biases = 0 if gates[0].norm else ops.concat([gate.bias.tensor for gate in gates])
        return _short(self._times(x, [gate.input for gate in gates], biases))

    def step(self, projected: Tensor, output: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        gates, memory = self.weights.gates, ops.astype(memory, dtypes.int32)
        recurrent = self._times(self._output.holding(output), [gate.recurrent for gate in gates])
        sums = self.weights.split(_short(projected + recurrent))

        def summed(index: int, memory: Tensor) -> Tensor:
            total, (_, _, peephole, bias, norm) = sums[index], gates[index]
            if peephole is not None:
                ratio = 2.0 ** (self._integer_bits - 15) * peephole.scale / self._scales[index]
                total = _short(total + rescale(memory * centred(peephole), Multiplier.of(ratio)))
            return total if norm is None else _normalized(total, norm, bias)

        def gate(index: int, memory: Tensor) -> Tensor:
            return _looked_up(short_logistic, summed(index, memory))

        forget = gate(-3, memory)
        admit = gate(0, memory) if len(gates) == 4 else 32767 - forget
        update = admit * _looked_up(lambda x: short_tanh(x, 3), summed(-2, memory))
        memory = rounding_shift(forget * memory, 15) + rounding_shift(
            update, 15 + self._integer_bits
        )
        memory = _clipped(
            _short(memory), int(min(self._options["cell_clip"] / self._memory.scale, 32767))
        )
        shown = gate(-1, memory) * _looked_up(lambda x: short_tanh(x, self._integer_bits), memory)
        output = requantize(shown, np.float32(2**-30) / self._hidden.scale, self._hidden)
        return self._projected(output), ops.astype(memory, dtypes.int16)

    def _projected(self, hidden: Tensor) -> Tensor:
        _, matrix, bias = self.weights
        if matrix is None:
            return hidden
        columns = matrix.holding(ops.matrix_transpose(matrix.tensor))
        sums = integer_sums(ops.matmul, self._hidden.holding(hidden), columns, bias, dtypes.int32)
        output = requantize(
            sums, matrix.scale * self._hidden.scale / self._output.scale, self._output
        )
        return _clipped(
            output, int(min(self._options["projection_clip"] / self._output.scale, 127))
        )

    def _times(self, x: Operand, matrices: Sequence[Operand], bias: Any = 0) -> Tensor:
        joined = ops.matrix_transpose(ops.concat([each.tensor for each in matrices]))
        sums = ops.matmul(centred(x), centred(matrices[0].holding(joined))) + bias
        ratios = [each.scale * x.scale / n for each, n in zip(matrices, self._scales, strict=True)]
        return rescale(sums, Multiplier.of(np.repeat(ratios, int(self.weights.state_sizes[1]))))
