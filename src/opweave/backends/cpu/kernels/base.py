"""What all kernel generators share."""

from collections.abc import Iterator, Sequence

from opweave.backends.cpu.builder import Builder
from opweave.backends.cpu.kernels.frame import Frame, Index
from opweave.backends.cpu.plan import Job, Plan
from opweave.backends.cpu.target import Target
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.primitives import elementwise as p

# Rough cycles for a vector; other primitives count as 1.
_CYCLES = {p.DIVIDE: 4, p.SQRT: 6} | dict.fromkeys((p.EXP, p.TANH, p.SIGMOID, p.ERF), 8)
_CYCLES |= dict.fromkeys((p.LOG, p.LOG1P, p.EXPM1, p.ERFC, p.SIN, p.COS), 16)
_CYCLES |= dict.fromkeys((p.POW, p.TAN, p.ATAN, p.ATAN2, p.FMOD), 200)


class Kernel:
    """Generates the code of a job, as `units` of work that threads may share in any way.

    `cycles` is a rough figure that decides how many tasks are worth making, and a task should have
    `least_units`. Units follow the order of the first `ordered_axes` axes of `domain`, the same
    number for each index, which lets the kernel be a stage of a chain.
    """

    kind: str
    units: Dim
    cycles: Dim
    flops: Dim = 0
    least_units = 1
    domain: Shape = ()
    ordered_axes = 0

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        self.job, self.plan, self.target = job, plan, target
        arithmetic = [n.operation for n in job.nodes if isinstance(n.operation, p.Elementwise)]
        self.arithmetic = len(arithmetic)
        self.cycles_per_vector = 2 + sum(_CYCLES.get(primitive, 1) for primitive in arithmetic)

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        raise NotImplementedError

    def touch(self, f: Frame, index: Index) -> None:
        """Make the accesses for one element of `domain`, to show where they go."""
        raise NotImplementedError


def vectors(b: Builder, count: Dim, width: int) -> Iterator[Dim]:
    """Generate loops over `count` elements, and yield the index of each lane."""
    for number in b.range(0, count // width):
        yield number * width + b.lanes(width)
    yield from tail(b, count, width)


def tail(b: Builder, count: Dim, width: int) -> Iterator[Dim]:
    """The elements after the last whole vector: one narrow vector if their number is known."""
    rest = count % width
    if not isinstance(rest, int):
        yield from b.range(count - rest, count)
    elif rest:
        yield count - rest + b.lanes(rest)


def nested(b: Builder, sizes: Sequence[Dim]) -> Iterator[tuple[Dim, ...]]:
    """Generate a loop for each size, and yield their counters."""
    if not sizes:
        yield ()
        return
    for first in b.range(0, sizes[0]):
        for rest in nested(b, sizes[1:]):
            yield first, *rest


class Pieces:
    """A cut of a run into register tiles. None is much smaller than the others, to stay efficient.

    If the length does not divide, the last two pieces of a long run overlap, which repeats a
    little work and no code. A run that may be shorter than a piece repeats its last index instead.
    """

    _FEW = 48

    def __init__(self, length: Dim, most: int) -> None:
        self._length, self._most = length, most
        self.count = dims.ceil_divide(length, most)
        self.may_overrun = not isinstance(length, int) and not dims.at_least(length, most)

    def at(self, b: Builder, number: Dim) -> Iterator[tuple[Dim, int]]:
        """Yield the start and size of a piece, under a condition for each size that it may have."""
        length, most, count = self._length, self._most, self.count
        if length % most == 0 or self.may_overrun:
            yield number * most, most
        elif not (isinstance(length, int) and isinstance(count, int)) or count > self._FEW:
            yield b.named(dims.minimum(number * most, length - most), length - most + 1), most
        else:
            size, larger = divmod(length, count)
            if not larger:
                yield number * size, size
                return
            with b.when(b.index(number) < larger):
                yield b.named(number * (size + 1), length - size), size + 1
            with b.when(b.index(number) >= larger):
                yield b.named(number * size + larger, length - size + 1), size

    def index(self, b: Builder, at: Dim) -> Dim:
        """Return an index within a piece, held inside the run."""
        return b.named(dims.minimum(at, self._length - 1), self._length) if self.may_overrun else at
