"""Top-k: a heap of the best indices so far, in the result's own memory, which is then sorted."""

import math

from opweave import dtypes
from opweave.backends.cpu.builder import Mutable
from opweave.backends.cpu.kernels.base import Kernel, vectors
from opweave.backends.cpu.kernels.frame import Frame, Index, unflatten
from opweave.backends.cpu.plan import Job, Plan
from opweave.backends.cpu.target import Target
from opweave.backends.cpu.vectors import Vec
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Value

# Rough cycles for an element to pass down a heap.
_SIFT_CYCLES = 200


class TopKKernel(Kernel):
    kind = "top k"

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        assert job.anchor is not None and job.anchor.outputs == (job.root,)
        (self._x,) = job.anchor.inputs
        self.units = dims.product(self._x.type.shape[:-1])
        self.cycles = self._x.type.size // 2 + job.root.type.size * _SIFT_CYCLES

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, k = f.b, self.job.root.type.shape[-1]
        *leading, length = self._x.type.shape
        for unit in b.range(begin, end, self.units):
            heap = _Heap(f, self._x, unflatten(unit, tuple(leading)), k)
            for step in b.range(0, k):
                heap.sift(k - 1 - step, b.index(k - 1 - step), k)
            worst = Mutable(b, heap.key(heap.entry(b.index(0))))
            for at in vectors(b, length - k, 2 * self.target.lanes(self._x.type.dtype)):
                with b.when((f.fetch(self._x, [*heap.row, k + at]) > worst.get()).any()):
                    count = b.lanes_of([at])
                    for lane in b.range(0, count):
                        index = b.index(k + at - b.lanes(count) + lane)
                        with b.when(heap.key(index) > worst.get()):
                            heap.sift(0, index, k)
                            worst.set(heap.key(heap.entry(b.index(0))))
            for step in b.range(1, k):
                last = b.index(k - step)
                moved = heap.entry(last)
                heap.put(last, heap.entry(b.index(0)))
                heap.sift(0, moved, k - step)


class _Heap:
    """Indices into a row of x. None ranks higher than its two children, so the worst is first."""

    def __init__(self, f: Frame, x: Value, row: Index, size: Dim) -> None:
        self._f, self._x, self.row, self._size = f, x, row, size

    def entry(self, at: Vec) -> Vec:
        return self._f.read_back([*self.row, self._f.b.as_dim(at, self._size)])

    def put(self, at: Vec, index: Vec) -> None:
        self._f.write([*self.row, self._f.b.as_dim(at, self._size)], index)

    def key(self, index: Vec) -> Vec:
        at = self._f.b.as_dim(index, self._x.type.shape[-1])
        x = self._f.fetch(self._x, [*self.row, at])
        return x.equals(x).select(x, -math.inf) if x.dtype.kind == "f" else x

    def _is_worse(self, index: Vec, other: Vec) -> Vec:
        key, other_key = self.key(index), self.key(other)
        return (key < other_key) | (key.equals(other_key) & (other < index))

    def sift(self, start: Dim, index: Vec, size: Dim) -> None:
        """Put an index at `start` or below it, among the first `size` entries."""
        b = self._f.b
        hole, goes_on = Mutable(b, b.index(start)), Mutable(b, b.constant(True, dtypes.bool_))
        with b.forever() as leave_unless:
            left = hole.get() * 2 + 1
            leave_unless(goes_on.get() & (left < b.index(size)))
            right = (left + 1).minimum(b.index(size - 1))
            child = self._is_worse(self.entry(right), self.entry(left)).select(right, left)
            rises = self._is_worse(below := self.entry(child), index)
            goes_on.set(rises)
            with b.when(rises):
                self.put(hole.get(), below)
                hole.set(child)
        self.put(hole.get(), index)
