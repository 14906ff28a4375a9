"""The kernel that takes several others through their tensors together, a strip at a time.

The tensors between stages exist only as windows of a few lines in scratch memory. A stage is
called with an address that is shifted so that the lines it touches fall in the window. Lines that
the next strip needs again are moved to the window's start rather than computed twice.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from opweave import dtypes
from opweave.backends.cpu.builder import Pointer
from opweave.backends.cpu.kernels.base import Kernel
from opweave.backends.cpu.kernels.frame import Frame
from opweave.backends.cpu.kernels.map import Map
from opweave.backends.cpu.plan import Buffer, Job, Plan
from opweave.backends.cpu.target import Target
from opweave.backends.cpu.vectors import Vec
from opweave.ir import dims
from opweave.ir.dims import Dim, Symbol

_MAX_HEIGHT = 32
# With no weights to reuse, a strip is best kept in the first cache. For softmax and layer
# normalisation, this was a tenth faster than 32 lines of 3 or 4 KB.
_LIGHT_STRIP_BYTES = 16 << 10


class Window(NamedTuple):
    """A buffer seen as `lines` lines of `size` elements for each image."""

    buffer: Buffer
    lines: Dim
    size: int

    @property
    def line_bytes(self) -> int:
        return self.size * self.buffer.type.dtype.itemsize


class Reach(NamedTuple):
    """Line i of a stage touches the lines from `i * step + first` to `i * step + last`."""

    step: int
    first: int
    last: int


@dataclass(eq=False)
class Stage:
    """Its line i is the kernel's units from `i * per_line` on, and line `i + shift` of `writes`."""

    kernel: Kernel
    lines: Dim
    per_line: Dim
    reads: dict[Window, Reach]
    writes: Window | None
    shift: int


@dataclass(eq=False)
class Chain(Job):
    images: Dim = 1
    stages: list[Stage] = field(default_factory=list)

    def spans(self, height: int) -> dict[Window, tuple[int, int]]:
        """Return the lines of each window that the first `height` lines of the result need."""
        spans: dict[Window, tuple[int, int]] = {}
        for stage in reversed(self.stages):
            wanted = (0, height) if stage.writes is None else spans[stage.writes]
            begin, end = (at - stage.shift for at in wanted)
            for window, (step, first, last) in stage.reads.items():
                low, high = begin * step + first, (end - 1) * step + last + 1
                earlier = spans.get(window, (low, high))
                spans[window] = min(low, earlier[0]), max(high, earlier[1])
        return spans

    def steps(self) -> dict[Window, int] | None:
        """Return how far each window moves for a line of the result, if all its readers agree."""
        steps: dict[Window, int] = {}
        for stage in reversed(self.stages):
            if stage.writes is not None and stage.writes not in steps:
                return None
            own = 1 if stage.writes is None else steps[stage.writes]
            if any(
                steps.setdefault(w, own * r.step) != own * r.step for w, r in stage.reads.items()
            ):
                return None
        return steps

    def height(self, target: Target) -> int:
        """Return the most lines of the result whose windows fit in half the cache, maybe 0."""

        def size(height: int) -> int:
            spans = self.spans(height).items()
            return sum(window.line_bytes * (end - begin) for window, (begin, end) in spans)

        if not self.steps():
            return 0
        room = target.cache_bytes // 2
        if all(isinstance(stage.kernel, Map) for stage in self.stages):
            room = min(room, max(size(1), _LIGHT_STRIP_BYTES))
        return max((n for n in range(1, _MAX_HEIGHT + 1) if size(n) <= room), default=0)


class ChainKernel(Kernel):
    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        assert isinstance(job, Chain)
        self._chain, kernels = job, [stage.kernel for stage in job.stages]
        self._lines, self._height = job.stages[-1].lines, job.height(target)
        self._steps, self._spans = job.steps() or {}, job.spans(1)
        self.kind = " + ".join(kernel.kind for kernel in kernels if kernel.kind != "border")
        self.units = job.images * self._lines
        self.flops = sum(kernel.flops for kernel in kernels)
        self.cycles = sum(kernel.cycles for kernel in kernels)
        repeated = max(
            (end - begin) / self._steps[w] - 1 for w, (begin, end) in self._spans.items()
        )
        self.least_units = max(round(12 * repeated), 1)

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, lines, height = f.b, self._lines, self._height
        blocks = {
            window: b.scratch(window.buffer.type.dtype, (high - low) * window.size)
            for window, (low, high) in self._chain.spans(height).items()
        }
        for image in b.range(begin // lines, dims.ceil_divide(end, lines), self._chain.images):
            first = b.named(dims.maximum(begin - image * lines, 0), lines)
            last = b.named(dims.minimum(end - image * lines, lines), lines + 1)
            for strip in b.range(0, dims.ceil_divide(last - first, height)):
                top = first + strip * height
                bottom = dims.minimum(top + height, last)
                for window, block in blocks.items():
                    self._keep_overlap(f, window, block, strip)
                for stage in self._chain.stages:
                    self._run(f, stage, blocks, image, (top, bottom), b.index(strip) > 0)

    def _needed(self, window: Window, top: Dim, bottom: Dim) -> tuple[Dim, Dim]:
        step, (low, high) = self._steps[window], self._spans[window]
        return top * step + low, (bottom - 1) * step + high

    def _overlap(self, window: Window) -> int:
        low, high = self._spans[window]
        return max(high - low - self._steps[window], 0)

    def _keep_overlap(self, f: Frame, window: Window, block: Pointer, strip: Dim) -> None:
        if overlap := self._overlap(window):
            with f.b.when(f.b.index(strip) > 0):
                source = f.b.advance(block, self._height * self._steps[window] * window.size)
                f.b.move(block, source, overlap * window.size)

    def _run(
        self,
        f: Frame,
        stage: Stage,
        blocks: dict[Window, Pointer],
        image: Dim,
        strip: tuple[Dim, Dim],
        continues: Vec,
    ) -> None:
        b, (begin, end) = f.b, strip
        if stage.writes is not None:
            begin, end = self._needed(stage.writes, *strip)
            begin += b.as_dim(continues.cast(dtypes.int64)) * self._overlap(stage.writes)
            begin, end = (dims.clamp(at - stage.shift, 0, stage.lines) for at in (begin, end))
        frame = Frame(b.module, self.plan, stage.kernel.job)
        frame.b.scratch_used = b.scratch_used
        stage.kernel.emit(frame, frame.b.parameter(), frame.b.parameter())
        words = b.stack(dtypes.int64, len(frame.arguments))
        windows = {window.buffer: window for window in blocks}
        for argument, number in frame.arguments.items():
            if isinstance(argument, Symbol):
                word = b.index(argument.dim)
            elif (window := windows.get(argument.buffer)) is None:
                word = b.address(f.pointer(argument))
            else:
                start = image * window.lines + self._needed(window, *strip)[0]
                word = b.address(b.advance(blocks[window], argument.offset - start * window.size))
            b.store(words, number, word)
        with b.when(b.index(begin) < b.index(end)):
            units = ((image * stage.lines + at) * stage.per_line for at in (begin, end))
            b.call(frame.b.finish(), words, *units)
