"""The kernel that visits each element of a shape, on which the reductions build too."""

from typing import NamedTuple

from opweave.backends.cpu.builder import Module
from opweave.backends.cpu.kernels.base import Kernel, tail
from opweave.backends.cpu.kernels.frame import Frame, Index, unflatten
from opweave.backends.cpu.plan import Job, Plan
from opweave.backends.cpu.target import Target
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape

# A long run is cut into chunks that read about this many vectors, for threads to share.
_CHUNK = 128
# A run of this many vectors makes its loop's overhead and its tail negligible.
_LONG_RUN = 4


class _Loops(NamedTuple):
    """The axes that rows range over, and those that are merged into the vectorised run."""

    rows: tuple[int, ...]
    run: tuple[int, ...]


class Map(Kernel):
    kind = "map"

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        self.domain, self.width = self.visits()
        self._loops = self._choose_loops()
        self._rows = self._sizes(self._loops.rows)
        self._run = dims.product(self._sizes(self._loops.run))
        work = dims.estimate(self.visited()) // dims.estimate(dims.product(self.domain))
        self._chunk = max(_CHUNK // max(work, 1), 1)
        is_short = dims.at_least(self._chunk * self.width, self._run)
        self._chunks = 1 if is_short else dims.ceil_divide(self._run, self._chunk * self.width)
        self.units = dims.product(self._rows) * self._chunks
        self.ordered_axes = min(self._loops.run, default=len(self.domain))
        self.flops = self.visited() * max(self.arithmetic, job.anchor is not None)
        self.cycles = self.visited() * self.cycles_per_vector // target.lanes(job.root.type.dtype)

    def visits(self) -> tuple[Shape, int]:
        """Return the shape to visit, and how many elements to visit at once."""
        # Two vectors at a time hide the latency of long formulas.
        return self.job.root.type.shape, 2 * self.target.lanes(self.job.root.type.dtype)

    def visited(self) -> Dim:
        """Return how many elements all visits read."""
        return dims.product(self.domain)

    def visit(self, f: Frame, index: Index) -> None:
        f.result(index)

    def touch(self, f: Frame, index: Index) -> None:
        self.visit(f, index)

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, width, whole = f.b, self.width, self._run // self.width
        for unit in b.range(begin, end, self.units):
            row, chunk = unflatten(unit, (dims.product(self._rows), self._chunks))
            last = whole if self._chunks == 1 else dims.minimum((chunk + 1) * self._chunk, whole)
            for number in b.range(chunk * self._chunk, last, whole):
                self.visit(f, self._index(self._loops, row, number * width + b.lanes(width)))
            if self._run % width != 0:
                with b.when(b.index(chunk + 1 - self._chunks).equals(0)):
                    for at in tail(b, self._run, width):
                        self.visit(f, self._index(self._loops, row, at))

    def _sizes(self, axes: tuple[int, ...]) -> Shape:
        return tuple(self.domain[axis] for axis in axes)

    def _index(self, loops: _Loops, row: Dim, at: Dim) -> Index:
        positions = unflatten(row, self._sizes(loops.rows)) + unflatten(at, self._sizes(loops.run))
        return [
            position for _, position in sorted(zip(loops.rows + loops.run, positions, strict=True))
        ]

    def _choose_loops(self) -> _Loops:
        """Vectorise the last axis if it is long. Otherwise try merging axes, and other axes."""
        if self.job.by_lines and self.width == 1:  # With no lanes to fill, each visit is a unit.
            return _Loops(tuple(range(len(self.domain))), ())
        axes = tuple(axis for axis, size in enumerate(self.domain) if size != 1)
        options = [_Loops(axes[:cut], axes[cut:]) for cut in reversed(range(len(axes)))]
        if len(options) < 2 or self.width == 1:
            return self._complete(options[0] if options else _Loops((), ()))
        if dims.estimate(self.domain[axes[-1]]) >= _LONG_RUN * self.width:
            return self._complete(options[0])
        if self.job.by_lines:  # Lines are numbered by the first two axes.
            options = [option for option in options if min(option.run) > 1] or options[:1]
            return min(map(self._complete, options), key=self._cost)
        options += [_Loops(tuple(a for a in axes if a != axis), (axis,)) for axis in axes[-3:-1]]
        return min(map(self._complete, options), key=self._cost)

    def _complete(self, loops: _Loops) -> _Loops:
        ones = tuple(axis for axis, size in enumerate(self.domain) if size == 1)
        return _Loops(loops.rows + ones, loops.run)

    def _cost(self, loops: _Loops) -> float:
        """Return the instructions for each element, by generating a trial."""
        run = dims.product(self._sizes(loops.run))
        lanes = min(dims.estimate(run), self.width)
        f = Frame(Module(), self.plan, self.job)
        row = f.b.parameter(dims.product(self._sizes(loops.rows)))
        for number in f.b.range(0, run // lanes):
            self.visit(f, self._index(loops, row, number * lanes + f.b.lanes(lanes)))
        steps = dims.ceil_divide(dims.estimate(run), lanes)
        return (f.b.cost * steps + 8) / dims.estimate(run)
