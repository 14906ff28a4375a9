"""Matrix products and convolutions, as register tiles over packed weights.

Output positions are the rows of a matrix. They are cut into tiles line by line if an image is wide,
so that a tile's rows are evenly spaced, and otherwise across the whole image. A unit of work is a
block of tiles against one panel, sized so that the block stays in the cache for the next panel.
"""

from collections.abc import Iterator, Sequence

from opweave import dtypes
from opweave.backends.cpu.builder import Mutable
from opweave.backends.cpu.kernels import tile
from opweave.backends.cpu.kernels.base import Kernel, Pieces, nested, vectors
from opweave.backends.cpu.kernels.frame import Frame, Index, broadcast_index, unflatten
from opweave.backends.cpu.kernels.reduce import across
from opweave.backends.cpu.plan import Job, Plan
from opweave.backends.cpu.primitives import Product
from opweave.backends.cpu.target import Target
from opweave.backends.cpu.vectors import Vec
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.primitives.elementwise import ADD

# An epilogue of more cycles than this is generated once, in a loop, instead of for every sum.
_MAX_REPEATED_EPILOGUE = 8
_WIDE_LINE = 24
_MANY_THREADS = 64
# What a vector of weights adds to its multiply-add if it comes from the second cache. It was found
# on Zen 5 with one row by 128 by 512, an LSTM's step, which two threads then run 1.3 times as fast.
_FIRST_CACHE_BYTES, _SECOND_CACHE_HALF_CYCLES = 32 << 10, 3


def row_limit(space: Shape) -> int:
    """Return how tall a tile over these output positions may be."""
    is_even = dims.estimate(space[-1]) >= _WIDE_LINE or dims.product(space[:-1]) == 1
    return tile.MAX_ROWS if is_even and isinstance(space[-1], int) else tile.MAX_SCATTERED_ROWS


class ProductKernel(Kernel):
    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        assert job.anchor is not None and isinstance(job.anchor.operation, Product)
        self._product, (self._x, self._weights) = job.anchor.operation, job.anchor.inputs
        result, rank = job.anchor.outputs[0].type, len(self._product.strides)
        self._dtype, self._lanes = result.dtype, target.lanes(result.dtype)
        self._panels, *terms, width = self._weights.type.shape[-rank - 3 :]
        self._terms, self._width = tuple(terms), int(width) // self._product.group
        depth, space = dims.product(terms), result.shape[-rank - 1 : -1]
        self.kind = "matmul" if depth == terms[-1] else "conv"

        limit = row_limit(space)
        height = tile.most_rows(
            target, result.dtype, max(self._width // self._lanes, 1), limit, self._product.by_pairs
        )
        self._height = tile.MAX_SCATTERED_ROWS if self._width == 1 else height
        by_lines = limit > tile.MAX_SCATTERED_ROWS and (
            self.kind == "conv" or height > tile.MAX_SCATTERED_ROWS
        )
        by_lines |= job.by_lines and rank > 2
        cut = result.ndim - (2 if by_lines else rank + 1)
        self._lines, self._line = result.shape[:cut], result.shape[cut:-1]
        self._pieces = Pieces(dims.product(self._line), self._height)
        self._tiles = dims.product(self._lines) * self._pieces.count

        row_bytes = dims.estimate(depth) * result.dtype.itemsize
        weight_bytes = row_bytes * dims.estimate(self._product.columns)
        self._streams_weights = weight_bytes > target.cache_bytes // 4 and not job.by_lines
        self._block = 1
        if self._streams_weights:
            most = max(target.cache_bytes * 3 // 8 // (row_bytes * self._height), 4)
            tiles = dims.estimate(self._tiles)
            self._block = dims.ceil_divide(tiles, dims.ceil_divide(tiles, most))
            self._block = self._block if isinstance(self._tiles, int) else most
        self._blocks = dims.ceil_divide(self._tiles, self._block)
        # A unit is a block by a panel. Where those are too few for a large machine, it is a tile by
        # a panel, in the same order, and tasks get whole blocks for as long as there are enough.
        is_coarse = dims.estimate(self._blocks * self._panels) < _MANY_THREADS
        self.least_units = self._block if is_coarse else 1
        self.units = self._blocks * self._panels * self.least_units
        self.domain, self.ordered_axes = result.shape, len(self._lines) if self._block == 1 else 0
        self.flops = 2 * result.size * depth * self._product.group
        self.cycles = result.size * (depth + 2 * self.cycles_per_vector) // (2 * self._lanes)
        # With few rows, loading the weights dominates.
        half_cycles = 1 if weight_bytes <= _FIRST_CACHE_BYTES else _SECOND_CACHE_HALF_CYCLES
        self.cycles += self._weights.type.size * half_cycles // (2 * self._lanes)

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, panels, parts = f.b, self._panels, self.least_units
        first_unit, last_unit = begin, end
        begin, end = begin // parts, dims.ceil_divide(end, parts)
        for block in b.range(begin // panels, dims.ceil_divide(end, panels), self._blocks):
            first = dims.maximum(begin - block * panels, 0)
            last = dims.minimum(end - block * panels, panels)
            if self._block == 1:
                for rows in self._rows(f, block):
                    for panel in b.range(first, last, panels):
                        self._tile(f, rows, panel, None)
                continue
            start = block * self._block
            for panel in b.range(first, last, panels):
                low, high = start, start + self._block
                if parts > 1:
                    shift = start - (block * panels + panel) * parts
                    low = dims.maximum(low, first_unit + shift)
                    high = dims.minimum(high, last_unit + shift)
                for number in b.range(low, dims.minimum(high, self._tiles), self._tiles):
                    for rows in self._rows(f, number):
                        self._tile(f, rows, panel, number - start)

    def touch(self, f: Frame, index: Index) -> None:
        term = [*map(f.b.parameter, self._terms)]
        f.fetch(self._weights, self._weight_index(index[:-1], f.b.parameter(self._panels), term, 0))
        f.fetch(self._x, self._x_index(f, index[:-1], term))
        f.result(index, f.b.constant(0, self._dtype))

    def _rows(self, f: Frame, number: Dim) -> Iterator["_Rows"]:
        line, piece = unflatten(number, (dims.product(self._lines), self._pieces.count))
        outer = unflatten(f.b.named(line, dims.product(self._lines)), self._lines)
        for start, size in self._pieces.at(f.b, f.b.named(piece, self._pieces.count)):
            yield _Rows(f, self._pieces, outer, self._line, start, size)

    def _x_index(self, f: Frame, row: Index, term: Index) -> Index:
        product, rank = self._product, len(self._product.strides)
        space = zip(row[len(row) - rank :], product.strides, term, product.dilations, strict=False)
        batch = broadcast_index(row[: len(row) - rank], self._x.type.shape[: -rank - 1])
        group = 4 // self._x.type.dtype.itemsize if product.group > 1 else 1
        channel = term[-1] * group + f.b.lanes(group)
        return [*batch, *(at * s + tap * d for at, s, tap, d in space), channel]

    def _weight_index(self, row: Index, panel: Dim, term: Index, column: Dim) -> Index:
        rank = len(self._product.strides)
        batch = broadcast_index(row[: len(row) - rank], self._weights.type.shape[: -rank - 3])
        return [*batch, panel, *term, column]

    def _tile(self, f: Frame, rows: "_Rows", panel: Dim, in_block: Dim | None) -> None:
        if self._width == 1:
            self._dot_products(f, rows, panel)
            return
        b, lanes, group = f.b, self._lanes, self._product.group

        def left(row: int, term: Index) -> Vec:
            x = f.fetch(self._x, self._x_index(f, rows.all[row], term))
            return x.regrouped(self.target.byte_type or dtypes.uint8) if group == 4 else x

        def right(vector: int, term: Index) -> Vec:
            column = vector * lanes * group + b.lanes(lanes * group)
            stored = f.fetch(self._weights, self._weight_index(rows.all[0], panel, term, column))
            return stored if group == 4 else stored.cast(self._x.type.dtype)

        def prefetch(terms: list[Index]) -> None:
            if in_block is not None and self._weights.is_weight_only:
                first = self._weight_index(rows.all[0], panel + 1, [0] * len(self._terms), 0)
                start = self.plan.location_of(self._weights).offset_of(first)
                tiles = min(self._block, dims.estimate(self._tiles))
                tile.prefetch_share(f, self._weights, start, self._terms, terms, in_block, tiles)

        shape = rows.size, self._width // lanes, lanes
        sums = tile.multiply(
            b, self._dtype, shape, self._terms, left, right, prefetch, self._times_plus
        )
        self._finish(f, rows, panel, sums)

    def _times_plus(self, x: Vec, weights: Vec, total: Vec) -> Vec:
        target, product = self.target, self._product
        if product.group == 1:
            return x.times_plus(weights, total)
        if product.by_pairs and target.byte_pairs:
            pairs = x.pair_sums(weights, target.byte_pairs)
            return pairs.like(1).spread(2).dot_plus(pairs, total, target.pair_dot)
        return x.dot_plus(
            weights, total, target.pair_dot if product.group == 2 else target.byte_dot
        )

    def _finish(self, f: Frame, rows: "_Rows", panel: Dim, sums: list[list[Vec]]) -> None:
        """Apply the epilogue to the columns that exist, and store them."""
        b, lanes, width, columns = f.b, self._lanes, self._width, self._product.columns
        if self.cycles_per_vector <= _MAX_REPEATED_EPILOGUE and isinstance(columns, int):
            for first, count in panel_columns(f, panel, width, columns):
                starts = range(0, int(count), lanes)
                for row, row_sums in zip(rows.all, sums, strict=True):
                    for start, total in zip(starts, row_sums, strict=False):
                        kept = min(lanes, int(count) - start)
                        f.result([*row, first + start + b.lanes(kept)], total.pick(range(kept)))
            return
        spill = b.stack(self._dtype, rows.size * width)
        for number, total in enumerate(total for row_sums in sums for total in row_sums):
            b.store(spill, number * lanes + b.lanes(lanes), total)
        for first, count in panel_columns(f, panel, width, columns):
            for step in b.range(0, rows.size):
                row = rows.at(step)
                for at in vectors(b, count, 2 * lanes if width == 2 * lanes else lanes):
                    f.result([*row, first + at], b.load(spill, step * width + at, changes=True))

    def _dot_products(self, f: Frame, rows: "_Rows", column: Dim) -> None:
        """With too few columns to fill a vector, lanes run along the terms instead."""
        b, lanes = f.b, self._lanes
        merged = 2 if self._product.dilations[-1] == 1 else 1
        outer_sizes, run_sizes = self._terms[:-merged], self._terms[-merged:]
        run = dims.product(run_sizes)
        rest = run % lanes
        sums = {
            width: [Mutable(b, b.constant(0, self._dtype).spread(width)) for _ in rows.all]
            for width in (lanes, rest if isinstance(rest, int) else 1)
            if width
        }
        for outer in nested(b, outer_sizes):
            for at in vectors(b, run, lanes):
                term = [*outer, *unflatten(at, run_sizes)]
                weights = f.fetch(self._weights, self._weight_index(rows.all[0], column, term, 0))
                for row, total in zip(rows.all, sums[b.lanes_of([at])], strict=True):
                    total.set(
                        f.fetch(self._x, self._x_index(f, row, term)).times_plus(
                            weights, total.get()
                        )
                    )
        spill = b.stack(self._dtype, rows.size)
        for number, parts in enumerate(zip(*sums.values(), strict=True)):
            first, *others = (across(ADD, part.get()) for part in parts)
            b.store(spill, number, sum(others, first))
        for step in b.range(0, rows.size) if self._pieces.may_overrun else [b.lanes(rows.size)]:
            f.result([*rows.at(step), column], b.load(spill, step, changes=True))


class _Rows:
    """The output positions of one tile."""

    def __init__(
        self, f: Frame, pieces: Pieces, outer: Sequence[Dim], line: Shape, start: Dim, size: int
    ) -> None:
        self._b, self._pieces, self._outer, self._line = f.b, pieces, outer, line
        self._start, self.size = start, size
        self.all = [self.at(step) for step in range(size)]

    def at(self, step: Dim) -> Index:
        return [
            *self._outer,
            *unflatten(self._pieces.index(self._b, self._start + step), self._line),
        ]


def panel_columns(f: Frame, panel: Dim, width: int, columns: Dim) -> Iterator[tuple[Dim, Dim]]:
    """Yield a panel's first column and count, under a condition if the last panel is short."""
    b, whole, rest = f.b, columns // width, columns % width
    if rest == 0:
        yield panel * width, width
        return
    if whole != 0:
        with b.when(b.index(panel) < b.index(whole)):
            yield b.named(panel, whole) * width, width
    with b.when(b.index(panel).equals(b.index(whole))):
        yield whole * width, rest
