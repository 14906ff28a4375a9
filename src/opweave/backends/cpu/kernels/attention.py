"""Attention with a running softmax: a block of scores at a time, so memory is linear.

Each query keeps the greatest score so far, the sum of its weights and the weighted sum of values.
When the greatest score grows, the sums are scaled down. A block of keys is skipped if the masks
prove that all of its weights round to zero.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from opweave import dtypes
from opweave.backends.cpu import arithmetic, transcendental
from opweave.backends.cpu.builder import Builder, Mutable, Pointer
from opweave.backends.cpu.kernels import tile
from opweave.backends.cpu.kernels.base import Kernel, vectors
from opweave.backends.cpu.kernels.frame import Frame, Index, broadcast_index, unflatten
from opweave.backends.cpu.kernels.reduce import across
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
from opweave.primitives.elementwise import ADD, EXP, MAXIMUM, Cast, Elementwise

_TILE_ROWS, _PANELS = 6, 3
# The keys in a block. With AVX2, its scores, queries and keys then about fill the first cache.
TILED_KEYS, ROW_KEYS = 72, 32
# Rounding makes a computed dot product exceed the exact one's bound by far less than this factor.
_MARGIN = 1.01


def query_panel(target: Target, dtype: DType) -> int:
    """Return how many queries lie in the lanes of one register tile."""
    return target.lanes(dtype) * (4 if target.registers > 16 and target.vector_bytes < 64 else 2)


def query_block(target: Target, dtype: DType) -> int:
    return _PANELS * query_panel(target, dtype)


class _Keys(NamedTuple):
    """`count` rows from `first` of a part of the keys and values, which starts at `offset`."""

    keys: Value
    values: Value
    offset: Dim
    first: Dim
    count: Dim


class _AttentionKernel(Kernel):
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

    def _blocks(self, b: Builder, size: int) -> Iterator[_Keys]:
        offset: Dim = 0
        for keys, values in self._parts:
            length = keys.type.shape[-2]
            for block in b.range(0, dims.ceil_divide(length, size)):
                count = size if length % size == 0 else dims.minimum(length - block * size, size)
                yield _Keys(keys, values, offset, block * size, b.named(count, size + 1))
            offset += length

    def _may_skip(self, block: _Keys, size: int) -> bool:
        return self._operation.skips and not dims.at_least(size, block.keys.type.shape[-2])

    def _dot_bound(self, f: Frame, total: Vec) -> Vec:
        """Bound the dot products of queries whose elements' magnitudes have this sum."""
        if self._key_bound is None:
            return total.like(np.finfo(self._dtype).max)
        return total * (f.read(self._key_bound, []) * _MARGIN)

    def _matters(self, extras: Sequence[Vec], bound: Vec, peak: Vec) -> Vec:
        """Tell whether a weight may not be 0. A score is monotonic in its dot product."""
        low, high = (_through(self._operation.score, dot, extras) for dot in (-bound, bound))
        cutoff = _cutoff(self._dtype)
        return ~((low - peak < cutoff) & (high - peak < cutoff))

    def _least(self, b: Builder) -> Vec:
        """A finite start for the greatest score keeps masked scores from giving -inf + inf."""
        return b.constant(np.finfo(self._dtype).min, self._dtype)

    def _add_values(
        self,
        f: Frame,
        batch: Index,
        block: _Keys,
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
                totals = tile.multiply(b, self._dtype, shape, [block.count], left, right, _nothing)
                for row, row_totals in enumerate(totals):
                    factor = shrink(row)
                    for column, total in zip(columns, row_totals, strict=True):
                        old = b.load(sums, row * self._width + column, changes=True)
                        b.store(sums, row * self._width + column, old.times_plus(factor, total))

    def _finish(self, f: Frame, index: Index, sums: Pointer, total: Vec) -> None:
        b = f.b
        scale = (b.index(self._length) > 0).select(total.like(1.0) / total, 0.0)
        for at in vectors(b, self._width, self._lanes):
            f.result([*index, at], b.load(sums, at, changes=True) * scale)


class TiledAttentionKernel(_AttentionKernel):
    """Lanes run along the queries, so a softmax needs no sums across lanes, and keys no packing.

    The further operands are [*batch, keys, queries], with the queries padded to whole panels.
    """

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        self._panel = query_panel(target, self._dtype)
        self._block = query_block(target, self._dtype)
        self._query_blocks = dims.ceil_divide(self._rows, self._block)
        self.units = dims.product(self._batch) * self._query_blocks

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, size = f.b, self._block
        scratch = functools.partial(b.scratch, self._dtype)
        state = _State(
            *map(scratch, (self._depth * size, TILED_KEYS * size, size * self._width)),
            *(scratch(size) for _ in range(4)),
        )
        # The last tile of rows may reach past the last panel. Denormals there would slow it.
        for memory, count in ((state.scores, TILED_KEYS * size), (state.shrinks, size)):
            for at in vectors(b, count, self._lanes):
                b.store(memory, at, b.constant(0, self._dtype))
        for unit in b.range(begin, end, self.units):
            *batch, number = unflatten(unit, (*self._batch, self._query_blocks))
            batch = list(map(b.named, batch, self._batch))
            top = b.named(number, self._query_blocks) * size
            rows = b.named(dims.minimum(self._rows - top, size), size + 1)
            queries = _Queries(batch, top, rows, dims.ceil_divide(rows, self._panel))
            self._start(f, state, queries)
            for block in self._blocks(b, TILED_KEYS):
                with self._unless_masked(f, state, queries, block):
                    self._attend(f, state, queries, block)
            for row in b.range(0, rows, size):
                total = b.load(state.totals, row, changes=True)
                sums = b.advance(state.sums, row * self._width)
                self._finish(f, [*batch, top + row], sums, total)

    def _attend(self, f: Frame, state: "_State", queries: "_Queries", block: _Keys) -> None:
        b = f.b
        for panel in b.range(0, queries.panels, _PANELS):
            self._dots(f, state, queries, block, panel)
            self._softmax(f, state, queries, block, panel * self._panel + b.lanes(self._panel))
        for piece in b.range(0, dims.ceil_divide(queries.count, _TILE_ROWS)):
            top = piece * _TILE_ROWS

            def weight(row: int, key: Dim, top: Dim = top) -> Vec:
                return b.load(state.scores, key * self._block + top + row, changes=True)

            def shrink(row: int, top: Dim = top) -> Vec:
                return b.load(state.shrinks, top + row, changes=True)

            sums = b.advance(state.sums, top * self._width)
            self._add_values(f, queries.batch, block, weight, _TILE_ROWS, shrink, sums)

    def _start(self, f: Frame, state: "_State", queries: "_Queries") -> None:
        """Transpose the queries, repeating the last in the lanes after it, and clear the sums."""
        b, panel, zero = f.b, self._panel, f.b.constant(0, self._dtype)
        for number in b.range(0, queries.panels, _PANELS):
            packed = b.advance(state.queries, number * self._depth * panel)
            for lane in b.range(0, panel):
                row = dims.minimum(queries.top + number * panel + lane, self._rows - 1)
                index = [*queries.batch, b.named(row, self._rows)]
                for at in vectors(b, self._depth, self._lanes):
                    b.store(packed, at * panel + lane, self._fetch(f, self._queries, [*index, at]))
            lanes, magnitude = b.lanes(panel), Mutable(b, zero.spread(panel))
            for at in b.range(0, self._depth if self._key_bound else 0):
                element = b.load(packed, at * panel + lanes, changes=True)
                magnitude.set(magnitude.get() + element.intrinsic("fabs"))
            b.store(state.bounds, number * panel + lanes, self._dot_bound(f, magnitude.get()))
            b.store(state.peaks, number * panel + lanes, self._least(b))
            b.store(state.totals, number * panel + lanes, zero)
        for at in vectors(b, self._block * self._width, self._lanes):
            b.store(state.sums, at, zero)

    def _extras_at(self, f: Frame, queries: "_Queries", key: Dim, lanes: Dim) -> list[Vec]:
        return [self._fetch(f, x, [*queries.batch, key, queries.top + lanes]) for x in self._extras]

    @contextmanager
    def _unless_masked(
        self, f: Frame, state: "_State", queries: "_Queries", block: _Keys
    ) -> Iterator[None]:
        if not self._may_skip(block, TILED_KEYS):
            yield
            return
        b = f.b
        matters, at = Mutable(b, b.constant(False, dtypes.bool_)), Mutable(b, b.index(0))
        with b.forever() as leave_unless:
            leave_unless((at.get() < b.index(block.count)) & ~matters.get())
            key = block.first + b.as_dim(at.get(), TILED_KEYS)
            for panel in b.range(0, queries.panels, _PANELS):
                lanes = panel * self._panel + b.lanes(self._panel)
                bound, peak = (b.load(x, lanes, changes=True) for x in (state.bounds, state.peaks))
                flags = self._matters(self._extras_at(f, queries, key, lanes), bound, peak)
                exists = b.index(lanes).cast(dtypes.int32) < b.index(queries.count).cast(
                    dtypes.int32
                )
                matters.set(matters.get() | (flags & exists).any())
            at.set(at.get() + 1)
        with b.when(matters.get()):
            yield

    def _dots(
        self, f: Frame, state: "_State", queries: "_Queries", block: _Keys, panel: Dim
    ) -> None:
        b, lanes, length = f.b, self._lanes, block.keys.type.shape[-2]
        packed = b.advance(state.queries, panel * self._depth * self._panel)
        for piece in b.range(0, dims.ceil_divide(block.count, _TILE_ROWS)):
            top = piece * _TILE_ROWS
            keys = [
                b.named(dims.minimum(block.first + top + row, length - 1), length)
                for row in range(_TILE_ROWS)
            ]

            def left(row: int, term: Index, keys: Index = keys) -> Vec:
                return self._fetch(f, block.keys, [*queries.batch, keys[row], term[0]])

            def right(vector: int, term: Index) -> Vec:
                at = term[0] * self._panel + vector * lanes + b.lanes(lanes)
                return b.load(packed, at, changes=True)

            shape = _TILE_ROWS, self._panel // lanes, lanes
            dots = tile.multiply(b, self._dtype, shape, [self._depth], left, right, _nothing)
            for row, row_dots in enumerate(dots):
                for vector, dot in enumerate(row_dots):
                    column = panel * self._panel + vector * lanes + b.lanes(lanes)
                    b.store(state.scores, (top + row) * self._block + column, dot)

    def _softmax(
        self, f: Frame, state: "_State", queries: "_Queries", block: _Keys, lanes: Dim
    ) -> None:
        b, operation = f.b, self._operation
        before = b.load(state.peaks, lanes, changes=True)
        peak, total = Mutable(b, before), Mutable(b, before.like(0).spread(before.lanes))
        for key in b.range(0, block.count, TILED_KEYS):
            at, extras = (
                key * self._block + lanes,
                self._extras_at(f, queries, block.first + key, lanes),
            )
            score = _through(operation.score, b.load(state.scores, at, changes=True), extras)
            b.store(state.scores, at, score)
            peak.set(peak.get().maximum(score))
        after = peak.get()
        for key in b.range(0, block.count, TILED_KEYS):
            at = key * self._block + lanes
            weight = _decay(b.load(state.scores, at, changes=True) - after)
            total.set(total.get() + weight)
            if operation.weight != 0:
                extras = self._extras_at(f, queries, block.first + key, lanes)
                weight = _through(operation.weight, weight, extras)
            b.store(state.scores, at, weight)
        shrink = _decay(before - after)
        b.store(state.peaks, lanes, after)
        b.store(state.shrinks, lanes, shrink)
        b.store(
            state.totals,
            lanes,
            b.load(state.totals, lanes, changes=True).times_plus(shrink, total.get()),
        )


class _State(NamedTuple):
    """The scratch memory for a block of queries. The last four have an element for each."""

    queries: Pointer
    scores: Pointer
    sums: Pointer
    peaks: Pointer
    totals: Pointer
    shrinks: Pointer
    bounds: Pointer


class _Queries(NamedTuple):
    batch: Index
    top: Dim
    count: Dim
    panels: Dim


class RowAttentionKernel(_AttentionKernel):
    """For few queries, as in generation: lanes run along the features, and then along the keys."""

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        self.units = dims.product(self._batch) * self._rows
        self.cycles *= 2  # Each key and value is loaded for one multiply-add.

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, zero = f.b, f.b.constant(0, self._dtype)
        scores, sums = b.scratch(self._dtype, ROW_KEYS), b.scratch(self._dtype, self._width)
        for unit in b.range(begin, end, self.units):
            shape = (*self._batch, self._rows)
            index = list(map(b.named, unflatten(unit, shape), shape))
            for at in vectors(b, self._width, self._lanes):
                b.store(sums, at, zero)
            peak, total = Mutable(b, self._least(b)), Mutable(b, zero)
            bound = self._dot_bound(f, self._over_features(f, index, None))
            for block in self._blocks(b, ROW_KEYS):
                with b.when(self._block_matters(f, index, block, bound, peak.get())):
                    shrink = self._softmax(f, index, block, scores, peak, total)

                    def weight(row: int, key: Dim) -> Vec:
                        return b.load(scores, key, changes=True)

                    self._add_values(f, index[:-1], block, weight, 1, lambda row: shrink, sums)  # noqa: B023
            self._finish(f, index, sums, total.get())

    def _over_features(self, f: Frame, index: Index, key: tuple[Value, Dim] | None) -> Vec:
        """Return the query's dot product with a key, or else the sum of its magnitudes."""
        b, totals = f.b, {}
        for start in range(0, self._depth, self._lanes):
            at = start + b.lanes(size := min(self._lanes, self._depth - start))
            x = f.read(self._queries, broadcast_index([*index, at], self._queries.type.shape))
            total = totals.get(size, x.like(0))
            if key is None:
                totals[size] = total + x.intrinsic("fabs").spread(size)
            else:
                totals[size] = x.times_plus(
                    self._fetch(f, key[0], [*index[:-1], key[1], at]), total
                ).spread(size)
        first, *rest = (across(ADD, total) for total in totals.values())
        return sum(rest, first)

    def _extras_at(self, f: Frame, index: Index, block: _Keys, at: Dim) -> list[Vec]:
        return [self._fetch(f, x, [*index, block.offset + block.first + at]) for x in self._extras]

    def _block_matters(self, f: Frame, index: Index, block: _Keys, bound: Vec, peak: Vec) -> Vec:
        b = f.b
        if not self._may_skip(block, ROW_KEYS):
            return b.constant(True, dtypes.bool_)
        matters = Mutable(b, b.constant(False, dtypes.bool_))
        for at in vectors(b, block.count, ROW_KEYS):
            flags = self._matters(self._extras_at(f, index, block, at), bound, peak)
            matters.set(matters.get() | flags.any())
        return matters.get()

    def _softmax(
        self, f: Frame, index: Index, block: _Keys, scores: Pointer, peak: Mutable, total: Mutable
    ) -> Vec:
        """Leave a block's weights in `scores`, and return the factor for the earlier sums."""
        b, before = f.b, peak.get()
        for key in b.range(0, block.count, ROW_KEYS):
            b.store(scores, key, self._over_features(f, index, (block.keys, block.first + key)))
        for at in vectors(b, block.count, self._lanes):
            dots, extras = b.load(scores, at, changes=True), self._extras_at(f, index, block, at)
            b.store(scores, at, score := _through(self._operation.score, dots, extras))
            peak.set(peak.get().maximum(across(MAXIMUM, score)))
        after = peak.get()
        shrink = _decay(before - after)
        total.set(total.get() * shrink)
        for at in vectors(b, block.count, self._lanes):
            weight = _decay(b.load(scores, at, changes=True) - after)
            total.set(total.get() + across(ADD, weight))
            if self._operation.weight != 0:
                extras = self._extras_at(f, index, block, at)
                weight = _through(self._operation.weight, weight, extras)
            b.store(scores, at, weight)
        return shrink


def _nothing(term: Index) -> None:
    """There is nothing to fetch ahead."""


def _through(formula: Formula, x: Vec, extras: Sequence[Vec]) -> Vec:
    def apply(primitive: Primitive, *operands: Vec) -> Vec:
        if isinstance(primitive, Cast):
            return operands[0].cast(primitive.dtype)
        assert isinstance(primitive, Elementwise)
        return arithmetic.compute(primitive, *operands)

    return evaluate(formula, [x, *extras], apply)


def _cutoff(dtype: DType) -> float:
    """Return the exponent below which a weight is 0."""
    return transcendental.LEAST_EXPONENT if dtype == dtypes.float32 else -746.0


def _decay(x: Vec) -> Vec:
    is_single = x.dtype == dtypes.float32
    return transcendental.exp_of_negative(x) if is_single else arithmetic.compute(EXP, x)
