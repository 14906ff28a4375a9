"""Winograd's 3x3 convolution, F(m, 3), with 4 times (m = 4) or 2.25 times (m = 2) fewer products.

Each patch is evaluated at m + 2 points per axis, multiplied by the weights at the same points, and
interpolated. The points are 0, some pairs +-p, and infinity. For m = 4, the pairs 5/8 and 3/2 give
a third of the rounding error of the usual 1 and 2.
"""

import math
from collections.abc import Sequence

import numpy as np

from opweave.backends.cpu.builder import Pointer
from opweave.backends.cpu.kernels import tile
from opweave.backends.cpu.kernels.base import Kernel, Pieces, vectors
from opweave.backends.cpu.kernels.frame import Frame, Index, flatten, unflatten
from opweave.backends.cpu.kernels.product import panel_columns
from opweave.backends.cpu.plan import Job, Plan
from opweave.backends.cpu.primitives import WinogradInput, WinogradProduct
from opweave.backends.cpu.target import Target
from opweave.backends.cpu.vectors import Vec
from opweave.dtypes import Array
from opweave.ir import dims
from opweave.ir.dims import Dim

_PAIRS = {2: (1.0,), 4: (0.625, 1.5)}
# Register tiles in a block, whose products wait in scratch memory for the output transform.
_BLOCK = 5


def weight_transform(size: int) -> Array:
    """Return the [points, 9] matrix that evaluates a 3x3 kernel, with interpolation's divisors."""
    points = [0.0, *(sign * p for p in _PAIRS[size] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    line = np.array([*rows, [0, 0, 1]])
    return np.kron(line, line).astype(np.float32)


def _evaluate(x: Sequence[Vec]) -> list[Vec]:
    """Transform one line of a patch: each point's row is the product of (t - q) over the others."""
    if len(x) == 4:
        return [x[2] - x[0], x[2] + x[1], x[2] - x[1], x[3] - x[1]]
    a, b = _PAIRS[4]

    def end(low: Vec, middle: Vec, high: Vec) -> Vec:
        return low.times_plus((a * b) ** 2, middle.times_plus(-(a * a + b * b), high))

    result = [end(x[0], x[2], x[4])]
    for p, other in ((a, b), (b, a)):
        even, odd = x[2].times_plus(-other * other, x[4]), x[1].times_plus(-other * other, x[3])
        result += [odd.times_plus(p, even), odd.times_plus(-p, even)]
    return [*result, end(x[1], x[3], x[5])]


def _interpolate(m: Sequence[Vec]) -> list[Vec]:
    """Transform one line back: output i is the sum of each product times its point to the i."""
    if len(m) == 4:
        return [m[0] + (m[1] + m[2]), (m[1] - m[2]) + m[3]]
    a, b = _PAIRS[4]
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even_a + even_b,
        odd_a.times_plus(a, odd_b * b),
        even_a.times_plus(a**2, even_b * b**2),
        odd_a.times_plus(a**3, odd_b.times_plus(b**3, m[5])),
    ]


class WinogradInputKernel(Kernel):
    kind = "winograd input"

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        assert job.anchor is not None and isinstance(job.anchor.operation, WinogradInput)
        self._size, (self._x,) = job.anchor.operation.tile, job.anchor.inputs
        self._result = job.anchor.outputs[0].type
        self.units = dims.product(self._result.shape[:3])
        self.domain, self.ordered_axes = self._result.shape, 3
        self.cycles = self._result.size // 2

    def touch(self, f: Frame, index: Index) -> None:
        image, y, x, _, channel = index
        i, j = (f.b.parameter(self._size + 2) for _ in range(2))
        f.result(index, f.fetch(self._x, [image, y * self._size + i, x * self._size + j, channel]))

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, size, span = f.b, self._size, self._size + 2
        for unit in b.range(begin, end, self.units):
            image, y, x = unflatten(unit, self._result.shape[:3])
            for channel in vectors(
                b, self._result.shape[-1], self.target.lanes(self._result.dtype)
            ):
                lines = [
                    _evaluate(
                        [
                            f.fetch(self._x, [image, y * size + i, x * size + j, channel])
                            for i in range(span)
                        ]
                    )
                    for j in range(span)
                ]
                for i, line in enumerate(zip(*lines, strict=True)):
                    for j, element in enumerate(_evaluate(line)):
                        f.result([image, y, x, i * span + j, channel], element)


class WinogradProductKernel(Kernel):
    """A unit is a block of patches and one panel: a product for each point, then the way back."""

    kind = "winograd conv"

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        assert job.anchor is not None and isinstance(job.anchor.operation, WinogradProduct)
        self._conv, (self._patches, self._weights) = job.anchor.operation, job.anchor.inputs
        self._dtype, self._grid = self._patches.type.dtype, self._patches.type.shape[:3]
        self._lanes = target.lanes(self._dtype)
        self._panels, self._points, self._depth, self._width = map(int, self._weights.type.shape)
        self._height = tile.most_rows(
            target, self._dtype, self._width // self._lanes, tile.MAX_SCATTERED_ROWS
        )
        self.domain = (*self._grid, self._conv.columns)
        self.ordered_axes = 2 if job.by_lines else 0
        self._lines, self._line = self._grid[: self.ordered_axes], self._grid[self.ordered_axes :]
        self._blocks = Pieces(dims.product(self._line), _BLOCK * self._height)
        self.units = dims.product(self._lines) * self._blocks.count * self._panels
        self.flops = 18 * job.anchor.outputs[0].type.size * self._depth  # As if it were direct.
        self.cycles = self._patches.type.size * self._conv.columns // (2 * self._lanes)

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b = f.b
        products = b.scratch(self._dtype, _BLOCK * self._height * self._points * self._width)
        for unit in b.range(begin, end, self.units):
            *line, block, panel = unflatten(unit, (*self._lines, self._blocks.count, self._panels))
            panel = b.named(panel, self._panels)
            for start, count in self._blocks.at(b, block):
                for point in b.range(0, self._points):
                    pieces = Pieces(count, self._height)
                    for number in b.range(0, pieces.count):
                        for first, size in pieces.at(b, number):
                            sums = self._multiply(
                                f,
                                [self._patch(f, line, start + first + n) for n in range(size)],
                                panel,
                                point,
                                number,
                            )
                            for row, row_sums in enumerate(sums):
                                for vector, total in enumerate(row_sums):
                                    at = vector * self._lanes + b.lanes(self._lanes)
                                    b.store(products, self._offset(first + row, point, at), total)
                for step in b.range(0, count):
                    self._transform_back(
                        f, products, step, self._patch(f, line, start + step), panel
                    )

    def touch(self, f: Frame, index: Index) -> None:
        image, y, x, column = index
        point, channel = f.b.parameter(self._points), f.b.parameter(self._depth)
        i, j = (f.b.parameter(self._conv.tile) for _ in range(2))
        pixel = [image, y * self._conv.tile + i, x * self._conv.tile + j, column]
        f.result(pixel, f.fetch(self._patches, [image, y, x, point, channel]))

    def _patch(self, f: Frame, line: Index, number: Dim) -> Index:
        return [*line, *unflatten(self._blocks.index(f.b, number), self._line)]

    def _offset(self, step: Dim, point: Dim, column: Dim) -> Dim:
        return flatten([step, point, column], (0, self._points, self._width))

    def _multiply(
        self, f: Frame, rows: list[Index], panel: Dim, point: Dim, number: Dim
    ) -> list[list[Vec]]:
        b, lanes = f.b, self._lanes

        def left(row: int, term: Index) -> Vec:
            return f.fetch(self._patches, [*rows[row], point, *term])

        def right(vector: int, term: Index) -> Vec:
            return f.fetch(self._weights, [panel, point, *term, vector * lanes + b.lanes(lanes)])

        def prefetch(terms: list[Index]) -> None:
            start = flatten([panel, point + 1, 0, 0], self._weights.type.shape)
            tiles = min(
                _BLOCK, dims.ceil_divide(dims.estimate(dims.product(self._line)), self._height)
            )
            tile.prefetch_share(f, self._weights, start, (self._depth,), terms, number, tiles)

        shape = len(rows), self._width // lanes, lanes
        return tile.multiply(b, self._dtype, shape, [self._depth], left, right, prefetch)

    def _transform_back(
        self, f: Frame, products: Pointer, step: Dim, patch: Index, panel: Dim
    ) -> None:
        b, conv, lanes, width = f.b, self._conv, self._lanes, self._width
        size, span, (image, y, x) = conv.tile, conv.tile + 2, patch
        pixels = b.scratch(self._dtype, size * size * width)
        for at in vectors(b, width, lanes):
            lines = [
                _interpolate(
                    [
                        b.load(products, self._offset(step, i * span + j, at), changes=True)
                        for i in range(span)
                    ]
                )
                for j in range(span)
            ]
            for i, line in enumerate(zip(*lines, strict=True)):
                for j, element in enumerate(_interpolate(line)):
                    b.store(pixels, (i * size + j) * width + at, element)
        rows, columns = (
            size if length % size == 0 else dims.minimum(length - at * size, size)
            for length, at in ((conv.height, y), (conv.width, x))
        )
        for first, count in panel_columns(f, panel, width, conv.columns):
            for down in b.range(0, rows, size):
                for right in b.range(0, columns, size):
                    for at in vectors(b, count, width):
                        element = b.load(pixels, (down * size + right) * width + at, changes=True)
                        f.result([image, y * size + down, x * size + right, first + at], element)
