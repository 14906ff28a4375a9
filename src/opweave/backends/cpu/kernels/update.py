"""Kernels that write only part of their result, or none: borders, scatters and checks."""

from opweave import dtypes
from opweave.backends.cpu.arithmetic import compute
from opweave.backends.cpu.kernels.base import Kernel, nested, vectors
from opweave.backends.cpu.kernels.frame import Frame, Index, broadcast_index, unflatten
from opweave.backends.cpu.kernels.reduce import across
from opweave.backends.cpu.plan import Job, Location, Plan
from opweave.backends.cpu.target import Target
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Value
from opweave.ir.types import TensorType
from opweave.primitives.elementwise import AND
from opweave.primitives.indexing import Scatter
from opweave.primitives.shape import Pad

MAX_DETAILS = 64
# Where a failed check leaves its details, one in each word: the start of the arena.
DETAILS = Location.new(TensorType(dtypes.int64, (MAX_DETAILS,)))


class Border(Kernel):
    """Fills a padding around what another job has computed in place."""

    kind = "border"

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        assert job.anchor is not None and isinstance(job.anchor.operation, Pad)
        self._inner, self._fill = job.anchor.inputs[0].type.shape, job.anchor.inputs[1]
        self.domain, self._widths = job.root.type.shape, job.anchor.operation.widths
        first = next(axis for axis, pair in enumerate(self._widths) if pair != (0, 0))
        self.ordered_axes = min(first + 1, len(self.domain) - 1)
        self.units = dims.product(self.domain[: self.ordered_axes])
        self.cycles = (job.root.type.size - dims.product(self._inner)) // 4

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, axes = f.b, self.ordered_axes
        for unit in b.range(begin, end, self.units):
            row = unflatten(unit, self.domain[:axes])
            if not axes or self._widths[axes - 1] == (0, 0):
                self._fill_sides(f, row)
                continue
            inside = b.index(row[-1] - self._widths[axes - 1][0]).bitcast(dtypes.uint64)
            is_inside = inside < b.index(self._inner[axes - 1]).bitcast(dtypes.uint64)
            with b.when(is_inside):
                self._fill_sides(f, row)
            with b.when(~is_inside):
                self._fill_box(f, row, 0, self.domain[axes:])

    def touch(self, f: Frame, index: Index) -> None:
        f.write(index, f.read(self._fill, []))

    def _fill_sides(self, f: Frame, outer: Index) -> None:
        axis = len(outer)
        (before, after), size, rest = self._widths[axis], self._inner[axis], self.domain[axis + 1 :]
        self._fill_box(f, outer, 0, (before, *rest))
        self._fill_box(f, outer, before + size, (after, *rest))
        if any(pair != (0, 0) for pair in self._widths[axis + 1 :]):
            for at in f.b.range(0, size):
                self._fill_sides(f, [*outer, before + at])

    def _fill_box(self, f: Frame, outer: Index, start: Dim, shape: Shape) -> None:
        for at in vectors(f.b, dims.product(shape), self.target.lanes(self._fill.type.dtype)):
            first, *rest = unflatten(at, shape)
            f.write([*outer, start + first, *rest], f.read(self._fill, []))


class ScatterKernel(Kernel):
    """Runs on one thread, since updates to the same row apply in order."""

    kind, units, cycles = "scatter", 1, 0

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, node = f.b, self.job.anchor
        assert node is not None and isinstance(node.operation, Scatter)
        x, indices, updates = node.inputs
        size, *rest = x.type.shape
        for number in b.range(0, indices.type.shape[0]):
            at = f.read(indices, [number])
            with b.when((at >= 0) & (at < b.index(size))):
                row = b.as_dim(at, size)
                for outer in nested(b, rest[:-1]):
                    for last in vectors(
                        b, dims.product(rest[-1:]), self.target.lanes(x.type.dtype)
                    ):
                        inner = [*outer, last][: len(rest)]
                        update = f.read(updates, [number, *inner])
                        if (combine := node.operation.combine) is not None:
                            update = compute(combine, f.read_back([row, *inner]), update)
                        f.write([row, *inner], update)


class CheckKernel(Kernel):
    """Returns the status 1 at the first element that fails."""

    kind, units, cycles = "check", 1, 0

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        assert self.job.anchor is not None
        b, (passed, *details) = f.b, self.job.anchor.inputs
        shape, lanes = passed.type.shape, 4 * self.target.lanes(dtypes.int32)
        for outer in nested(b, shape[:-1]):
            for last in vectors(b, dims.product(shape[-1:]), lanes):
                flags = f.read(passed, [*outer, last][: len(shape)])
                with b.when(~across(AND, flags)):
                    count = b.lanes_of([last])
                    for lane in b.range(0, count):
                        at = last - b.lanes(count) + lane
                        self._report(f, passed, details, [*outer, at][: len(shape)])

    def _report(self, f: Frame, passed: Value, details: list[Value], index: Index) -> None:
        b = f.b
        with b.when(~f.read(passed, index)):
            for number, detail in enumerate(details):
                word = b.advance(f.pointer(DETAILS), number)._replace(dtype=detail.type.dtype)
                b.store(word, 0, f.read(detail, broadcast_index(index, detail.type.shape)))
            b.leave(b.index(1))
