"""Attention for many queries, in register tiles."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from opweave import dtypes
from opweave.backends.cpu.builder import Mutable, Pointer
from opweave.backends.cpu.kernels import tile
from opweave.backends.cpu.kernels.attention.base import AttentionKernel, Keys, decay, through
from opweave.backends.cpu.kernels.base import vectors
from opweave.backends.cpu.kernels.frame import Frame, Index, unflatten
from opweave.backends.cpu.plan import Job, Plan
from opweave.backends.cpu.target import Target
from opweave.backends.cpu.vectors import Vec
from opweave.dtypes import DType
from opweave.ir import dims
from opweave.ir.dims import Dim

_TILE_ROWS, _PANELS = 6, 3
# The keys in a block. With AVX2, its scores, queries and keys then about fill the first cache.
TILED_KEYS = 72


def query_panel(target: Target, dtype: DType) -> int:
    """Return how many queries lie in the lanes of one register tile."""
    return target.lanes(dtype) * (4 if target.registers > 16 and target.vector_bytes < 64 else 2)


def query_block(target: Target, dtype: DType) -> int:
    return _PANELS * query_panel(target, dtype)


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
    size: Dim
    panels: Dim


class TiledAttentionKernel(AttentionKernel):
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

    def _attend(self, f: Frame, state: _State, queries: _Queries, block: Keys) -> None:
        b = f.b
        for panel in b.range(0, queries.panels, _PANELS):
            self._dots(f, state, queries, block, panel)
            self._softmax(f, state, queries, block, panel * self._panel + b.lanes(self._panel))
        for piece in b.range(0, dims.ceil_divide(queries.size, _TILE_ROWS)):
            top = piece * _TILE_ROWS

            def weight(row: int, key: Dim, top: Dim = top) -> Vec:
                return b.load(state.scores, key * self._block + top + row, changes=True)

            def shrink(row: int, top: Dim = top) -> Vec:
                return b.load(state.shrinks, top + row, changes=True)

            sums = b.advance(state.sums, top * self._width)
            self._add_values(f, queries.batch, block, weight, _TILE_ROWS, shrink, sums)

    def _start(self, f: Frame, state: _State, queries: _Queries) -> None:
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

    def _extras_at(self, f: Frame, queries: _Queries, key: Dim, lanes: Dim) -> list[Vec]:
        return [self._fetch(f, x, [*queries.batch, key, queries.top + lanes]) for x in self._extras]

    @contextmanager
    def _unless_masked(
        self, f: Frame, state: _State, queries: _Queries, block: Keys
    ) -> Iterator[None]:
        if not self._may_skip(block, TILED_KEYS):
            yield
            return
        b = f.b
        matters, at = Mutable(b, b.constant(False, dtypes.bool_)), Mutable(b, b.index(0))
        with b.forever() as leave_unless:
            leave_unless((at.get() < b.index(block.size)) & ~matters.get())
            key = block.first + b.as_dim(at.get(), TILED_KEYS)
            for panel in b.range(0, queries.panels, _PANELS):
                lanes = panel * self._panel + b.lanes(self._panel)
                bound, peak = (b.load(x, lanes, changes=True) for x in (state.bounds, state.peaks))
                flags = self._matters(self._extras_at(f, queries, key, lanes), bound, peak)
                exists = b.index(lanes).cast(dtypes.int32) < b.index(queries.size).cast(
                    dtypes.int32
                )
                matters.set(matters.get() | (flags & exists).any())
            at.set(at.get() + 1)
        with b.when(matters.get()):
            yield

    def _dots(self, f: Frame, state: _State, queries: _Queries, block: Keys, panel: Dim) -> None:
        b, lanes, length = f.b, self._lanes, block.keys.type.shape[-2]
        packed = b.advance(state.queries, panel * self._depth * self._panel)
        for piece in b.range(0, dims.ceil_divide(block.size, _TILE_ROWS)):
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
            dots = tile.multiply(b, self._dtype, shape, [self._depth], left, right)
            for row, row_dots in enumerate(dots):
                for vector, dot in enumerate(row_dots):
                    column = panel * self._panel + vector * lanes + b.lanes(lanes)
                    b.store(state.scores, (top + row) * self._block + column, dot)

    def _softmax(self, f: Frame, state: _State, queries: _Queries, block: Keys, lanes: Dim) -> None:
        b, operation = f.b, self._operation
        before = b.load(state.peaks, lanes, changes=True)
        peak, total = Mutable(b, before), Mutable(b, before.like(0).spread(before.lanes))
        for key in b.range(0, block.size, TILED_KEYS):
            at, extras = (
                key * self._block + lanes,
                self._extras_at(f, queries, block.first + key, lanes),
            )
            score = through(operation.score, b.load(state.scores, at, changes=True), extras)
            b.store(state.scores, at, score)
            peak.set(peak.get().maximum(score))
        after = peak.get()
        for key in b.range(0, block.size, TILED_KEYS):
            at = key * self._block + lanes
            weight = decay(b.load(state.scores, at, changes=True) - after)
            total.set(total.get() + weight)
            if operation.weight != 0:
                extras = self._extras_at(f, queries, block.first + key, lanes)
                weight = through(operation.weight, weight, extras)
            b.store(state.scores, at, weight)
        shrink = decay(before - after)
        b.store(state.peaks, lanes, after)
        b.store(state.shrinks, lanes, shrink)
        b.store(
            state.totals,
            lanes,
            b.load(state.totals, lanes, changes=True).times_plus(shrink, total.get()),
        )
