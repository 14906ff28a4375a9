"""Storing weights in a narrow type, and scaling activations to bytes.

Weights are narrowed by primitives of the `prepare` graph, so the weight store and compiled models
hold only the packed narrow form.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.backends.cpu.primitives import ToBytes
from opweave.core.primitive import Primitive
from opweave.core.tensor import Tensor, is_weight_only
from opweave.dtypes import Array, DType
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.passes.rewrite import Rule
from opweave.primitives.indexing import Gather
from opweave.primitives.shape import Reshape, cut_along

# Fewer weights than this, or shorter rows of a table, save nothing beside their scales.
_MIN_WEIGHTS, _MIN_ROW = 1024, 16
# Weights are worked on in pieces of this many, which stay in the cache and take no memory.
_PIECE = 1 << 17
_LEAST_FACTOR = 2.0**-10
_TINY = float(np.finfo(np.float32).tiny)


class Scaled(NamedTuple):
    """Weights that equal `stored * scales`. None stands for scales of 1."""

    stored: Tensor
    scales: Tensor | None


def _pieces(x: Array) -> Iterator[tuple[EllipsisType, slice]]:
    """Yield the subscripts of runs of columns."""
    step = max(_PIECE * x.shape[-1] // x.size, 64)
    return ((..., slice(start, start + step)) for start in range(0, x.shape[-1], step))


@dataclass(frozen=True)
class ChannelFactors(Primitive):
    """For each row of [..., terms, columns], the greatest share of a column's peak that it reaches.

    Dividing a row by this costs no column any precision, and multiplying its activations by it
    shrinks those that are large where weights are small. On three BERT-like encoders, that took an
    eighth to a quarter off the error.
    """

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(*x.shape[:-1], 1)

    def reference(self, x: Array) -> Array:
        factors = np.full((*x.shape[:-1], 1), _LEAST_FACTOR, x.dtype)
        for piece in _pieces(x):
            size = np.abs(x[piece])
            size /= size.max(-2, keepdims=True, initial=_TINY)
            np.fmax(factors, size.max(-1, keepdims=True), factors)
        return factors


@dataclass(frozen=True)
class Scales(Primitive):
    """For each column of [..., terms, columns], the unit in which `dtype` holds it.

    Without VNNI, x86 sums the products of two neighbouring bytes in an int16 that saturates. With
    `by_pairs`, the unit is large enough that none does, whatever the activations. Two large weights
    seldom meet, so that costs far less than the usual cure, which is seven-bit weights.
    """

    dtype: DType
    by_pairs: bool = False

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(*x.shape[:-2], 1, x.shape[-1])

    def reference(self, x: Array) -> Array:
        return np.concatenate([self._of_piece(x[piece]) for piece in _pieces(x)], -1)

    def _of_piece(self, x: Array) -> Array:
        size = np.abs(x)
        if self.dtype != dtypes.int8:  # A power of two only keeps large weights finite.
            finite = size.max(-2, keepdims=True, initial=_TINY, where=size < np.inf)
            return np.ldexp(np.float32(1), np.maximum(np.frexp(finite)[1] - 15, -126))
        peak: Array = size.max(-2, keepdims=True, initial=127 * _TINY)
        if self.by_pairs:  # Rounding may take a sum from 127 to 128, and 255 times that still fits.
            pairs = np.abs(x[..., ::2, :] + x[..., 1::2, :])
            peak = np.maximum(peak, pairs.max(-2, keepdims=True))
        return peak / 127


@dataclass(frozen=True)
class Narrowed(Primitive):
    """Weights over their scales, rounded to `dtype`."""

    dtype: DType

    def infer(self, x: TensorType, scales: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array, scales: Array) -> Array:
        result = np.empty_like(x, self.dtype)
        for piece in _pieces(x):
            ratios = x[piece] / scales[piece]
            result[piece] = np.rint(ratios, ratios) if self.dtype == dtypes.int8 else ratios
        return result


@dataclass(frozen=True)
class ColumnTotals(Primitive):
    """The float32 sum of each column of narrow [..., terms, columns], with no wide copy of it."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(dtypes.float32, (*x.shape[:-2], 1, x.shape[-1]))

    def reference(self, x: Array) -> Array:
        totals: Array = x.sum(-2, np.int32, keepdims=True).astype(np.float32)
        return totals


def is_worth_narrowing(weights: Tensor) -> bool:
    is_float = weights.dtype == dtypes.float32 and is_weight_only(weights)
    return is_float and dims.at_least(weights.type.size, _MIN_WEIGHTS)


def narrowed(weights: Tensor, dtype: DType, first: int, by_pairs: bool = False) -> Scaled:
    """Narrow weights, with a scale for each column. Its terms are the axes from `first` on."""
    if dtypes.is_bfloat16(dtype):  # It has the range of float32.
        return Scaled(ops.astype(weights, dtype), None)
    matrix = _as_matrix(weights, first)
    scales = Scales(dtype, by_pairs)(matrix)
    stored = Reshape(weights.type.shape)(Narrowed(dtype)(matrix, scales))
    return Scaled(stored, _for_columns(scales, weights, first))


def column_totals(stored: Tensor, first: int) -> Tensor:
    return _for_columns(ColumnTotals()(_as_matrix(stored, first)), stored, first)


def _as_matrix(weights: Tensor, first: int) -> Tensor:
    shape = weights.type.shape
    return Reshape((*shape[:first], dims.product(shape[first:-1]), shape[-1]))(weights)


def _for_columns(vector: Tensor, weights: Tensor, first: int) -> Tensor:
    """Shape it to broadcast to the product, which has an axis for each one of the window."""
    shape = weights.type.shape
    return Reshape((*shape[:first], *[1] * (weights.ndim - first - 2), shape[-1]))(vector)


def channel_factors(weights: Tensor, first: int) -> Tensor:
    """Return `ChannelFactors` of [*batch, *window, depth, columns], with the same rank."""
    factors = ChannelFactors()(_as_matrix(weights, first))
    spread = Reshape((*weights.type.shape[:-1], 1))(factors)
    return ops.max(spread, range(first, weights.ndim - 2), keepdims=True)


class Bytes(NamedTuple):
    """Activations that are close to `(bytes - zero) * scales`, with four bytes in each word."""

    words: Tensor
    zero: Tensor
    scales: Tensor


def to_bytes(x: Tensor, factors: Tensor, shared: int, operation: ToBytes) -> Bytes:
    """Scale `x * factors`, with one scale for the channels and the `shared` axes before them."""
    *rows, channels = x.type.shape
    rows, space = rows[: len(rows) - shared], rows[len(rows) - shared :]
    x = Reshape((*rows, dims.product(space), channels))(x)
    packed = operation(x, Reshape((*factors.type.shape[: len(rows)], 1, channels))(factors))
    *rows, size = packed.type.shape
    words, zero, scales = (
        Reshape((*rows, *shape))(cut_along(packed, len(rows), start, dims.product(shape)))
        for start, shape in (
            (0, (*space, operation.depth // 4)),
            (size - 2, (1,) * (shared + 1)),
            (size - 1, (1,) * (shared + 1)),
        )
    )
    return Bytes(words, zero, scales)


def table_rule(dtype: DType) -> Rule:
    """Store an embedding table narrow, with a scale for each row, and widen the rows taken."""

    def gather_narrow(gather: Gather, table: Tensor, indices: Tensor) -> Tensor | None:
        if gather.axis or table.ndim != 2 or is_weight_only(indices):
            return None
        if not is_worth_narrowing(table) or not dims.at_least(table.type.shape[1], _MIN_ROW):
            return None
        stored, scales = narrowed(ops.matrix_transpose(table), dtype, 0)
        rows = ops.astype(gather(ops.matrix_transpose(stored), indices), table.dtype)
        return rows if scales is None else rows * gather(ops.expand_dims(scales, 1), indices)

    return Rule((Gather,), gather_narrow)
