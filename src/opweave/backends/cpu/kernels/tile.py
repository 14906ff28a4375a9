"""The register tile at the heart of every product: rows of x times one panel of weights."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from opweave.backends.cpu.builder import Builder, Mutable
from opweave.backends.cpu.kernels.base import nested
from opweave.backends.cpu.kernels.frame import Frame, Index, flatten
from opweave.backends.cpu.target import CACHE_LINE, Target
from opweave.backends.cpu.vectors import Vec
from opweave.dtypes import DType
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Value

# Two multiply-add units with a latency of four cycles need eight independent sums.
_LATENCY = 4
# A tile of more sums than this hides its loop's overhead by itself, and unrolled it makes LLVM
# spill: MobileNetV2's 7x7 layers then took twice as long with AVX-512.
_SMALL_TILE, _UNROLL = 16, 4
# A sum of at most this many terms is written out whole.
_MAX_WRITTEN_OUT = 24
# Each row needs a general register for its address, unless rows are evenly spaced.
MAX_SCATTERED_ROWS, MAX_ROWS = 6, 12


def most_rows(
    target: Target, dtype: DType, vectors: int, limit: int, by_pairs: bool = False
) -> int:
    """Return the tallest tile whose sums fit beside the shorter side's operands and one more."""
    registers = target.registers - (dtype.kind != "f")  # An integer product needs one of its own.
    # Byte pairs need a vector of ones and their 16-bit sums. On AVX2, 4 rows beat 5 by a twentieth.
    registers -= 4 * by_pairs
    return max(r for r in range(1, limit + 1) if r * vectors + min(r, vectors) < registers)


def step_cycles(rows: float, vectors: int) -> float:
    """Return the cycles for one term of a tile: its multiply-adds, its loads, or their latency."""
    return max(rows * vectors / 2, (rows + vectors) / 2 * 1.2, _LATENCY)


def panel_width(target: Target, dtype: DType, rows: Dim, columns: Dim, limit: int) -> int:
    """Return the panel width with which a product of this size takes the fewest cycles."""
    lanes, height, breadth = target.lanes(dtype), dims.estimate(rows), dims.estimate(columns)
    if not isinstance(rows, int):
        height = max(height, 64)

    def cycles(vectors: int) -> tuple[float, int, bool]:
        tiles = math.ceil(height / (tallest := most_rows(target, dtype, vectors, limit)))
        panels = math.ceil(breadth / (vectors * lanes))
        total = round(panels * tiles * step_cycles(height / tiles, vectors), 3)
        # Of equals, a tall tile is worse: rows a power of two apart fill a set of the first cache.
        # With AVX-512, 6 rows multiply 1024 by 1024 matrices a tenth faster than 12 do.
        return total, -tallest * vectors, tallest > MAX_SCATTERED_ROWS

    return lanes * min(range(1, 9), key=cycles)


def multiply(
    b: Builder,
    dtype: DType,
    shape: tuple[int, int, int],
    sizes: Sequence[Dim],
    left: Callable[[int, Index], Vec],
    right: Callable[[int, Index], Vec],
    each_step: Callable[[list[Index]], None] = lambda terms: None,
    times_plus: Callable[[Vec, Vec, Vec], Vec] = Vec.times_plus,
) -> list[list[Vec]]:
    """Return the sums of `left(row, term) * right(vector, term)` over all terms within `sizes`.

    `shape` is the rows, the vectors in a row and the lanes in a vector. `each_step` is called in
    the innermost loop, with the terms of its body.
    """
    rows, vectors, lanes = shape
    zero = b.constant(0, dtype).spread(lanes)
    sums = [[Mutable(b, zero) for _ in range(vectors)] for _ in range(rows)]
    for terms in _unrolled(b, sizes, *_unrolling(dtype, rows, vectors)):
        each_step(terms)
        totals = [[each.get() for each in row] for row in sums]
        for term in terms:
            # The shorter side's operands stay in registers while the other's pass through one.
            if rows >= vectors:
                held = [right(vector, term) for vector in range(vectors)]
                for row in range(rows):
                    x = left(row, term)
                    totals[row] = [
                        times_plus(x, *pair) for pair in zip(held, totals[row], strict=True)
                    ]
            else:
                held = [left(row, term) for row in range(rows)]
                for vector in range(vectors):
                    weights = right(vector, term)
                    for row, x in enumerate(held):
                        totals[row][vector] = times_plus(x, weights, totals[row][vector])
        for each, total in zip(itertools.chain(*sums), itertools.chain(*totals), strict=True):
            each.set(total)
    return [[each.get() for each in row] for row in sums]


def prefetch_share(
    f: Frame, weights: Value, start: Dim, sizes: Shape, terms: list[Index], number: Dim, tiles: int
) -> None:
    """In the loop over `terms` of one of a block's tiles, fetch part of the panel at `start`.

    Each tile takes an even share, so that memory is never idle and never asked for a burst. With
    16 rows and weights that are not in the cache, that is a third faster than a line in each body.
    """
    step = dims.ceil_divide(int(weights.type.shape[-1]), tiles)
    ahead = start + (number * dims.product(sizes) + flatten(terms[0], sizes)) * step
    for offset in range(0, len(terms) * step, CACHE_LINE // weights.type.dtype.itemsize):
        f.prefetch(weights, ahead + offset)


def _unrolling(dtype: DType, rows: int, vectors: int) -> tuple[int, int]:
    """Return the most terms to write out whole, and the terms in the body of a longer loop."""
    # LLVM would reorder integer sums across terms, and run out of registers.
    if dtype.kind != "f" or rows * vectors > _SMALL_TILE:
        return 1, 1
    # One row waits for its weights, which the processor fetches ahead only if strides are short.
    return _MAX_WRITTEN_OUT, 1 if rows == 1 and vectors >= _LATENCY else _UNROLL


def _unrolled(b: Builder, sizes: Sequence[Dim], most: int, unroll: int) -> Iterator[list[Index]]:
    """Generate loops over `sizes`, and yield the indices that each loop body handles."""
    if 0 in sizes:
        return
    cut = len(sizes)
    while cut and dims.at_least(most, dims.product(sizes[cut - 1 :])):
        if not isinstance(sizes[cut - 1], int):
            break
        cut -= 1
    inner = list(itertools.product(*map(range, sizes[cut:])))
    if not cut:
        yield list(inner)
        return
    count, factor = sizes[cut - 1], max(unroll // len(inner), 1)
    for outer in nested(b, sizes[: cut - 1]):
        for number in b.range(0, count // factor):
            yield [(*outer, number * factor + u, *rest) for u in range(factor) for rest in inner]
        for at in b.range(count - count % factor, count):
            yield [(*outer, at, *rest) for rest in inner]
