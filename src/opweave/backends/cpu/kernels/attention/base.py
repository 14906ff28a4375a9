"""Attention with a running softmax: a block of scores at a time, so memory is linear.

Each query keeps the greatest score so far, the sum of its weights and the weighted sum of values.
When the greatest score grows, the sums are scaled down. A block of keys is skipped if the masks
prove that all of its weights round to zero.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opweave import dtypes
from opweave.backends.cpu import arithmetic, transcendental
from opweave.backends.cpu.builder import Builder, Mutable, Pointer
from opweave.backends.cpu.kernels import tile
from opweave.backends.cpu.kernels.base import Kernel, vectors
from opweave.backends.cpu.kernels.frame import Frame, Index, broadcast_index
from opweave.backends.cpu.plan import Job, Plan
from opweave.backends.cpu.primitives import RowAttention, TiledAttention
from opweave.backends.cpu.target import Target
from opweave.backends.cpu.vectors import Vec
from opweave.core.primitive import Primitive
from opweave.dtypes import DType
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Value
from opweave.operations.composites import Formula, evaluate
from opweave.primitives.elementwise import EXP, Cast, Elementwise

# Rounding makes a computed dot product exceed the exact one's bound by far less than this factor.
_MARGIN = 1.01


class Keys(NamedTuple):
    """`size` rows from `first` of a part of the keys and values, which starts at `offset`."""

    keys: Value
    values: Value
    offset: Dim
    first: Dim
    size: Dim


class AttentionKernel(Kernel):
    kind = "attention"

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        assert job.anchor is not None
        assert isinstance(job.anchor.operation, RowAttention | TiledAttention)
        self._operation, result = job.anchor.operation, job.anchor.outputs[0].type
        self._queries, *rest = job.anchor.inputs
        self._key_bound = rest.pop() if self._operation.has_bound else None
        parts = self._operation.parts
        self._parts = list(zip(rest[:parts], rest[parts : 2 * parts], strict=True))
        self._extras = rest[2 * parts :]
        self._dtype, self._lanes = result.dtype, target.lanes(result.dtype)
        self._batch, self._rows = result.shape[:-2], result.shape[-2]
        self._depth, self._width = int(self._queries.type.shape[-1]), int(result.shape[-1])
        self._length = sum(keys.type.shape[-2] for keys, _ in self._parts)
        scores = dims.product(result.shape[:-1]) * self._length
        self.flops = 2 * scores * (self._depth + self._width)
        self.cycles = scores * (self._depth + self._width + 20) // (2 * self._lanes)

    def _fetch(self, f: Frame, value: Value, index: Index) -> Vec:
        return f.fetch(value, broadcast_index(index, value.type.shape))

    def _blocks(self, b: Builder, size: int) -> Iterator[Keys]:
        offset: Dim = 0
        for keys, values in self._parts:
            length = keys.type.shape[-2]
            for block in b.range(0, dims.ceil_divide(length, size)):
                count = size if length % size == 0 else dims.minimum(length - block * size, size)
                yield Keys(keys, values, offset, block * size, b.named(count, size + 1))
            offset += length

    def _may_skip(self, block: Keys, size: int) -> bool:
        return self._operation.skips and not dims.at_least(size, block.keys.type.shape[-2])

    def _dot_bound(self, f: Frame, total: Vec) -> Vec:
        """Bound the dot products of queries whose elements' magnitudes have this sum."""
        if self._key_bound is None:
            return total.like(np.finfo(self._dtype).max)
        return total * (f.read(self._key_bound, []) * _MARGIN)

    def _matters(self, extras: Sequence[Vec], bound: Vec, peak: Vec) -> Vec:
        """Tell whether a weight may not be 0. A score is monotonic in its dot product."""
        low, high = (through(self._operation.score, dot, extras) for dot in (-bound, bound))
        cutoff = _cutoff(self._dtype)
        return ~((low - peak < cutoff) & (high - peak < cutoff))

    def _least(self, b: Builder) -> Vec:
        """A finite start for the greatest score keeps masked scores from giving -inf + inf."""
        return b.constant(np.finfo(self._dtype).min, self._dtype)

    def _add_values(
        self,
        f: Frame,
        batch: Index,
        block: Keys,
        weight: Callable[[int, Dim], Vec],
        rows: int,
        shrink: Callable[[int], Vec],
        sums: Pointer,
    ) -> None:
        """For each row of `sums`, scale it by its shrink and add the weighted values."""
        b, lanes = f.b, self._lanes
        most = min((self.target.registers - 2) // (rows + 1), 8)
        whole, rest = divmod(self._width, most * lanes)
        spans = [(0, whole, most, lanes), (whole * most * lanes, 1, rest // lanes, lanes)]
        spans.append((self._width - rest % lanes, 1, 1, rest % lanes))
        for start, repeats, count, size in (span for span in spans if 0 not in span[1:]):
            for panel in b.range(0, repeats):
                columns = [start + (panel * count + v) * size + b.lanes(size) for v in range(count)]

                def left(row: int, term: Index) -> Vec:
                    return weight(row, term[0])

                def right(vector: int, term: Index, columns: Index = columns) -> Vec:
                    at = [*batch, block.first + term[0], columns[vector]]
                    return self._fetch(f, block.values, at)

                shape = rows, count, size
                totals = tile.multiply(b, self._dtype, shape, [block.size], left, right)
                for row, row_totals in enumerate(totals):
                    factor = shrink(row)
                    for column, total in zip(columns, row_totals, strict=True):
                        old = b.load(sums, row * self._width + column, changes=True)
                        b.store(sums, row * self._width + column, old.times_plus(factor, total))

    def _finish(self, f: Frame, index: Index, sums: Pointer, total: Vec) -> None:
        b = f.b
        scale = (b.index(self._length) > 0).select(total.like(1.0) / total, 0.0)
        fill = self._without_softmax(f, index, total) if self._operation.weight else None
        for at in vectors(b, self._width, self._lanes):
            result = b.load(sums, at, changes=True) * scale
            f.result([*index, at], result if fill is None else (total > 0).select(result, fill))

    def _without_softmax(self, f: Frame, index: Index, total: Vec) -> Vec:
        """The result of a query whose softmax is NaN: 0 if a later mask replaces every weight.

        DeBERTa relies on that for its padding, whose scores are all -inf.
        """
        b, (*batch, query) = f.b, index
        result = Mutable(b, b.constant(0, self._dtype))
        with b.when(~(total > 0)):
            for key in b.range(0, self._length):
                pair = (key, query) if isinstance(self._operation, TiledAttention) else (query, key)
                extras = [self._fetch(f, x, [*batch, *pair]) for x in self._extras]
                weight = through(self._operation.weight, b.constant(np.nan, self._dtype), extras)
                result.set(result.get() + weight)
        return result.get()


def through(formula: Formula, x: Vec, extras: Sequence[Vec]) -> Vec:
    def apply(primitive: Primitive, *operands: Vec) -> Vec:
        if isinstance(primitive, Cast):
            return operands[0].cast(primitive.dtype)
        assert isinstance(primitive, Elementwise)
        return arithmetic.compute(primitive, *operands)

    return evaluate(formula, [x, *extras], apply)


def _cutoff(dtype: DType) -> float:
    """Return the exponent below which a weight is 0."""
    return transcendental.LEAST_EXPONENT if dtype == dtypes.float32 else -746.0


def decay(x: Vec) -> Vec:
    is_single = x.dtype == dtypes.float32
    return transcendental.exp_of_negative(x) if is_single else arithmetic.compute(EXP, x)
