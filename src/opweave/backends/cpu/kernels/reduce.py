"""Reductions, running totals and pools: maps whose every element takes a loop."""

import functools
import itertools
from collections.abc import Callable

from opweave import dtypes
from opweave.backends.cpu.arithmetic import compute
from opweave.backends.cpu.builder import Builder, Mutable
from opweave.backends.cpu.kernels.frame import Frame, Index, unflatten
from opweave.backends.cpu.kernels.map import Map
from opweave.backends.cpu.vectors import Vec
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Node, Value
from opweave.primitives.elementwise import ADD, MAXIMUM, MINIMUM, Elementwise
from opweave.primitives.reduce import ArgReduce, Cumulative, Pool, Reduce, identity

# Float sums are taken in nested blocks of this many terms, so that rounding errors grow slowly.
_BLOCK = 256
_MAX_UNROLLED = 9


class _Folding(Map):
    @property
    def node(self) -> Node:
        assert self.job.anchor is not None
        return self.job.anchor

    @property
    def x(self) -> Value:
        return self.node.inputs[0]

    def visits(self) -> tuple[Shape, int]:
        return self.node.outputs[0].type.shape, 2 * self.target.lanes(self.x.type.dtype)

    def visited(self) -> Dim:
        return self.x.type.size

    def start(self, b: Builder, combine: Elementwise, lanes: int) -> Vec:
        return b.constant(identity(combine, self.x.type.dtype), self.x.type.dtype).spread(lanes)

    def fold(
        self, b: Builder, combine: Elementwise, count: Dim, lanes: int, term: Callable[[Dim], Vec]
    ) -> Vec:
        """Combine `term(i)` for each i below `count`."""
        if count == 1:
            return term(0).spread(lanes)

        def over(span: int, start: Dim | None) -> Vec:
            """Combine the blocks of `span` terms that make up a larger block, or else the whole."""
            blocks, total = dims.ceil_divide(count, span), Mutable(b, self.start(b, combine, lanes))
            first = 0 if start is None else start * _BLOCK
            last = blocks if start is None else dims.minimum(first + _BLOCK, blocks)
            for at in b.range(first, last, blocks):
                part = term(at) if span == 1 else over(span // _BLOCK, at)
                total.set(compute(combine, total.get(), part))
            return total.get()

        rounds = combine == ADD and self.x.type.dtype.kind == "f"
        spans = (span for span in (1, _BLOCK) if not rounds or dims.at_least(span * _BLOCK, count))
        return over(next(spans, _BLOCK**2), None)


class ReduceKernel(_Folding):
    """Lanes run along the operand's last axis, whether that is reduced or kept."""

    kind = "reduce"

    @property
    def _operation(self) -> Reduce:
        assert isinstance(self.node.operation, Reduce)
        return self.node.operation

    def _run_axes(self) -> tuple[int, ...]:
        """Return the trailing reduced axes that lanes run along, if they are worth it."""
        shape, lanes = self.x.type.shape, self.target.lanes(self.x.type.dtype)
        run: tuple[int, ...] = ()
        for axis in reversed(range(len(shape))):
            length = dims.estimate(dims.product(shape[each] for each in run))
            if length >= 4 * lanes or (axis not in self._operation.axes and shape[axis] != 1):
                break
            run = (axis, *run)
        return run if dims.estimate(dims.product(shape[axis] for axis in run)) >= lanes else ()

    def visits(self) -> tuple[Shape, int]:
        shape, width = super().visits()
        return shape, 1 if self._run_axes() else 2 * width

    def visit(self, f: Frame, index: Index) -> None:
        b, combine, shape = f.b, self._operation.combine, self.x.type.shape
        run_axes = self._run_axes()
        outer_axes = tuple(axis for axis in self._operation.axes if axis not in run_axes)

        def placed(at: Index, axes: tuple[int, ...], positions: Index) -> Index:
            given = dict(zip(axes, positions, strict=True))
            return [given.get(axis, position) for axis, position in enumerate(at)]

        def over(axes: tuple[int, ...], at: Index) -> Vec:
            if axes:
                count, lanes = shape[axes[0]], b.lanes_of(index)
                return self.fold(
                    b, combine, count, lanes, lambda i: over(axes[1:], placed(at, axes[:1], [i]))
                )
            if not run_axes:
                return f.read(self.x, at)
            run = tuple(shape[axis] for axis in run_axes)
            return self._along(
                b,
                dims.product(run),
                lambda i: f.read(self.x, placed(at, run_axes, unflatten(i, run))),
            )

        f.result(index, over(outer_axes, index))

    def _along(self, b: Builder, run: Dim, element: Callable[[Dim], Vec]) -> Vec:
        """Reduce a run with four vectors at a time to hide latency, then one, then the rest."""
        combine, lanes = self._operation.combine, self.target.lanes(self.x.type.dtype)
        parts = []
        done: Dim = 0
        rest = run % lanes
        for width in (4 * lanes, lanes, max(rest, 1) if isinstance(rest, int) else 1):

            def term(number: Dim, done: Dim = done, width: int = width) -> Vec:
                return element(done + number * width + b.lanes(width))

            if (count := (run - done) // width) != 0:
                parts.append(across(combine, self.fold(b, combine, count, width, term)))
                done += count * width
        return functools.reduce(functools.partial(compute, combine), parts)


def across(combine: Elementwise, vector: Vec) -> Vec:
    """Combine a vector's lanes."""
    if vector.lanes == 1:
        return vector
    half = vector.lanes // 2
    total = across(
        combine, compute(combine, vector.pick(range(half)), vector.pick(range(half, 2 * half)))
    )
    return compute(combine, total, vector.pick([2 * half])) if vector.lanes % 2 else total


class ArgReduceKernel(_Folding):
    kind = "arg reduce"

    @property
    def _operation(self) -> ArgReduce:
        assert isinstance(self.node.operation, ArgReduce)
        return self.node.operation

    def _lanes_along(self) -> int:
        """Return how many lanes run along the axis itself: several if it is the last, and long."""
        shape, width = self.x.type.shape, super().visits()[1]
        is_last = dims.product(shape[self._operation.axis + 1 :]) == 1
        return width if is_last and dims.estimate(shape[self._operation.axis]) >= 4 * width else 1

    def visits(self) -> tuple[Shape, int]:
        shape, width = super().visits()
        return shape, 1 if self._lanes_along() > 1 else width

    def visit(self, f: Frame, index: Index) -> None:
        b, operation, dtype = f.b, self._operation, self.x.type.dtype
        axis, width = operation.axis, self._lanes_along()
        length = self.x.type.shape[axis]

        def search(best: Vec, position: Vec, begin: Dim, end: Dim, step: int) -> tuple[Vec, Vec]:
            """Look at the runs of `step` elements. Each lane keeps its best, and that one's run."""
            bests, positions = Mutable(b, best), Mutable(b, position)
            for number in b.range(begin, end):
                at = number * step + b.lanes(step)
                x = f.read(self.x, [*index[:axis], at, *index[axis + 1 :]])
                wins = x > bests.get() if operation.combine == MAXIMUM else x < bests.get()
                bests.set(wins.select(x, bests.get()))
                positions.set(wins.select(b.index(number).cast(position.dtype), positions.get()))
            return bests.get(), positions.get()

        best, position = b.constant(operation.start(dtype), dtype), b.index(0)
        done = length // width * width if width > 1 else 0
        if width > 1:
            # A vector of 32-bit counts matches its comparisons, and covers 2**32 runs.
            first = b.constant(0, dtypes.uint32).spread(width)
            bests, runs = search(best.spread(width), first, 0, length // width, width)
            positions = runs.cast(dtypes.int64) * width + b.index(b.lanes(width))
            best = across(operation.combine, bests)
            position = across(MINIMUM, bests.equals(best).select(positions, b.index(length)))
        lanes = b.lanes_of(index)
        f.result(index, search(best.spread(lanes), position.spread(lanes), done, length, 1)[1])


class CumulativeKernel(_Folding):
    kind = "cumulative"

    @property
    def _operation(self) -> Cumulative:
        assert isinstance(self.node.operation, Cumulative)
        return self.node.operation

    def visits(self) -> tuple[Shape, int]:
        (shape, width), axis = super().visits(), self._operation.axis
        return (*shape[:axis], 1, *shape[axis + 1 :]), width

    def visit(self, f: Frame, index: Index) -> None:
        b, combine, axis = f.b, self._operation.combine, self._operation.axis
        total = Mutable(b, self.start(b, combine, b.lanes_of(index)))
        for at in b.range(0, self.x.type.shape[axis]):
            position = [*index[:axis], at, *index[axis + 1 :]]
            total.set(compute(combine, total.get(), f.read(self.x, position)))
            f.result(position, total.get())


class PoolKernel(_Folding):
    kind = "pool"

    @property
    def _operation(self) -> Pool:
        assert isinstance(self.node.operation, Pool)
        return self.node.operation

    def visited(self) -> Dim:
        return dims.product([*self.domain, *self._operation.window])

    def visit(self, f: Frame, index: Index) -> None:
        pool, taps = self._operation, dims.product(self._operation.window)

        def element(tap: Index) -> Vec:
            space = zip(index[1:-1], pool.strides, tap, strict=True)
            return f.read(self.x, [index[0], *(at * s + t for at, s, t in space), index[-1]])

        if taps > _MAX_UNROLLED:
            lanes = f.b.lanes_of(index)
            total = self.fold(
                f.b, pool.combine, taps, lanes, lambda t: element(unflatten(t, pool.window))
            )
        else:
            total, *rest = map(element, itertools.product(*map(range, pool.window)))
            for each in rest:
                total = compute(pool.combine, total, each)
        f.result(index, total)
