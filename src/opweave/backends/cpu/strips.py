"""Finding runs of jobs that can work through their tensors together, a strip of lines at a time.

What passes between them then never leaves the cache. A job qualifies by what it is seen to touch:
its generator is run on one symbolic index, and the offsets must be even in the image and the line.
"""

from collections.abc import Sequence
from dataclasses import replace

from opweave.backends.cpu.builder import Module
from opweave.backends.cpu.kernels import kernel_for
from opweave.backends.cpu.kernels.base import Kernel
from opweave.backends.cpu.kernels.chain import Chain, Reach, Stage, Window
from opweave.backends.cpu.kernels.frame import Frame, unflatten
from opweave.backends.cpu.plan import Buffer, Job, Plan, Step, blocks_of
from opweave.backends.cpu.target import Target
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape

_MAX_STAGES = 8
# Each stage that reads neighbouring lines makes every task repeat some lines at its start.
_MAX_OVERLAPPING = 2


def chain_jobs(plan: Plan, target: Target, external: Sequence[Buffer]) -> None:
    """Replace runs of the plan's jobs by chains."""
    plan.steps = _Finder(plan, target, external).chained(plan.steps)


class _Finder:
    def __init__(self, plan: Plan, target: Target, external: Sequence[Buffer]) -> None:
        self._plan, self._target = plan, target
        self._users: dict[Buffer, set[object]] = {buffer: {None} for buffer in external}
        self._survey(plan.steps)

    def _survey(self, steps: Sequence[Step]) -> None:
        for step in steps:
            for buffer in self._plan.buffers_of(step):
                self._users.setdefault(buffer, set()).add(step)
            for block in blocks_of(step):
                self._survey(block)

    def chained(self, steps: list[Step]) -> list[Step]:
        result: list[Step] = []
        while steps:
            chain = next(filter(None, map(self._chain, self._runs(steps))), None)
            if chain is not None:
                result.append(chain)
                del steps[-len(chain.stages) :]
                continue
            for block in blocks_of(steps[-1]):
                block[:] = self.chained(block)
            result.append(steps.pop())
        return result[::-1]

    def _runs(self, steps: Sequence[Step]) -> list[list[Job]]:
        """Return the runs at the end from which only the last result escapes, the best first.

        The best has the smallest inputs, since those are what must still go through memory.
        """
        jobs: list[Job] = []
        runs = []
        for step in reversed(steps[-_MAX_STAGES:]):
            if not isinstance(step, Job) or (step.anchor and not step.anchor.outputs):
                break
            jobs = [step, *jobs]
            inner = {self._plan.destination(job).buffer for job in jobs[:-1]}
            is_closed = all(self._users.get(buffer, {None}) <= set(jobs) for buffer in inner)
            escapes = self._plan.destination(jobs[-1]).buffer not in inner
            if is_closed and escapes and any(map(self._is_large, inner)):
                read = (v for job in jobs for v in job.reads if not v.is_weight_only)
                inputs = {self._plan.location_of(value).buffer for value in read} - inner
                runs.append((sum(dims.estimate(b.bytes) for b in inputs), -len(jobs), jobs))
        return [jobs for *_, jobs in sorted(runs, key=lambda run: run[:2])]

    def _is_large(self, buffer: Buffer) -> bool:
        return not dims.at_least(self._target.cache_bytes, buffer.bytes)

    def _chain(self, jobs: list[Job]) -> Chain | None:
        if any(value.type.size == 0 for job in jobs for value in (job.root, *job.reads)):
            return None  # Such a job has no lines, or touches nothing by which to judge it.
        weights = {value for job in jobs for value in job.reads if value.is_weight_only}
        if (
            sum(v.type.size * v.type.dtype.itemsize for v in weights)
            > self._target.cache_bytes // 2
        ):
            return None
        kernels = [
            kernel_for(replace(job, by_lines=True), self._plan, self._target) for job in jobs
        ]
        rank = len(kernels[-1].domain)
        for axes in dict.fromkeys([min(2, rank - 1), rank - 1]):
            if axes > 0 and (chain := self._by_lines(kernels, axes)) is not None:
                return chain
        return None

    def _by_lines(self, kernels: list[Kernel], axes: int) -> Chain | None:
        """Return the chain in which a line is an index of this many leading axes, if any."""
        images = _images_and_lines(kernels[-1].domain, axes)[0]
        windows: dict[Buffer, Window] = {}
        for kernel in kernels[:-1]:
            buffer = self._plan.destination(kernel.job).buffer
            size = dims.product(buffer.type.shape[axes:])
            if not isinstance(size, int) or not size or buffer.type.ndim < axes:
                return None
            windows[buffer] = Window(buffer, _images_and_lines(buffer.type.shape, axes)[1], size)
        stages = []
        for kernel in kernels:
            if kernel.ordered_axes < axes or _images_and_lines(kernel.domain, axes)[0] != images:
                return None
            if (stage := self._stage(kernel, axes, windows)) is None:
                return None
            stages.append(stage)
        reaches = [reach for stage in stages for reach in stage.reads.values()]
        if sum(reach.last - reach.first >= reach.step for reach in reaches) > _MAX_OVERLAPPING:
            return None
        reads = {value: None for kernel in kernels for value in kernel.job.reads}
        last = kernels[-1].job
        chain = Chain(
            last.root,
            last.location,
            nodes=[node for kernel in reversed(kernels) for node in kernel.job.nodes],
            reads={v: None for v in reads if self._plan.location_of(v).buffer not in windows},
            images=images,
            stages=stages,
        )
        return chain if chain.height(self._target) else None

    def _stage(self, kernel: Kernel, axes: int, windows: dict[Buffer, Window]) -> Stage | None:
        f = Frame(Module(), self._plan, kernel.job)
        images, lines = _images_and_lines(kernel.domain, axes)
        image, line = f.b.parameter(images), f.b.parameter(lines)
        leading = [image, *unflatten(line, kernel.domain[1:axes])] if axes > 1 else [line]
        kernel.touch(f, [*leading, *map(f.b.parameter, kernel.domain[axes:])])
        written = windows.get(self._plan.destination(kernel.job).buffer)
        reaches: dict[Window, Reach] = {}
        for buffer, offset in f.touched:
            if (window := windows.get(buffer)) is None:
                continue
            reach = _reach(offset, window, 0 if images == 1 else image, line)
            if reach is None or reaches.setdefault(window, reach).step != reach.step:
                return None
            other = reaches[window]
            reaches[window] = Reach(
                reach.step, min(reach.first, other.first), max(reach.last, other.last)
            )
        shift = 0
        if written is not None:
            step, shift, last = reaches.pop(written)
            if step != 1 or last != shift:
                return None
        per_line = kernel.units // dims.product(kernel.domain[:axes])
        return Stage(kernel, lines, per_line, reaches, written, shift)


def _images_and_lines(shape: Shape, axes: int) -> tuple[Dim, Dim]:
    return (shape[0], dims.product(shape[1:axes])) if axes > 1 else (1, dims.product(shape[:1]))


def _reach(offset: Dim, window: Window, image: Dim, line: Dim) -> Reach | None:
    """Return the lines of a window that an offset may lie in, for a given line of the reader."""
    rest = offset - image * window.lines * window.size
    stride = dims.terms(rest).get(next(iter(dims.terms(line))), 0)
    rest -= stride * line
    low, high = dims.bounds(rest)
    if stride <= 0 or stride % window.size or high - low == float("inf"):
        return None
    if not dims.symbols(rest).isdisjoint(dims.symbols((image, line))):
        return None
    return Reach(stride // window.size, int(low) // window.size, int(high) // window.size)
