"""Scaling each row of activations to bytes, in two passes while it is in the cache."""

import numpy as np

from opweave import dtypes
from opweave.backends.cpu.builder import Mutable
from opweave.backends.cpu.kernels.base import Kernel, vectors
from opweave.backends.cpu.kernels.frame import Frame, Index, broadcast_index, unflatten
from opweave.backends.cpu.kernels.reduce import across
from opweave.backends.cpu.plan import Job, Plan
from opweave.backends.cpu.primitives import ToBytes
from opweave.backends.cpu.target import Target
from opweave.backends.cpu.transcendental import ROUNDER
from opweave.backends.cpu.vectors import Vec
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.primitives.elementwise import ADD, MAXIMUM, MINIMUM

# The zero is rounded up to a whole level, which one spare level leaves room for.
_LEVELS = 254


class ToBytesKernel(Kernel):
    kind = "to bytes"

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        assert job.anchor is not None and isinstance(job.anchor.operation, ToBytes)
        self._operation, (self._x, self._factors) = job.anchor.operation, job.anchor.inputs
        self._rows, self._lanes = job.root.type.shape[:-1], target.lanes(dtypes.float32)
        self._pixels, self._depth = self._x.type.shape[-2], int(self._x.type.shape[-1])
        self.units = dims.product(self._rows)
        self.cycles = self.units * (self._pixels * self._depth * 4 // self._lanes + 50)

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, words = f.b, self._operation.depth // 4
        for unit in b.range(begin, end, self.units):
            row = unflatten(unit, self._rows)
            low, high, poison = self._range(f, row)
            scale = (high * (1 / _LEVELS) - low * (1 / _LEVELS)).maximum(np.finfo("f").tiny)
            inverse = scale.like(1.0) / scale
            zero = (-low * inverse).intrinsic("ceil") + np.iinfo(self._operation.dtype).min
            for pixel in b.range(0, self._pixels):
                for at in vectors(b, self._depth, 4 * self._lanes):
                    count = b.lanes_of([at])
                    levels = self._element(f, row, pixel, at).times_plus(inverse, zero + ROUNDER)
                    stored = levels.bitcast(dtypes.int32).cast(self._operation.dtype).spread(count)
                    # Only the last run can be short. The weights beyond it are 0.
                    start = at - b.lanes(count)
                    size = count if count == 4 * self._lanes else 4 * words - start
                    assert isinstance(size, int)
                    padded = (
                        stored.spread(size)
                        if count == 1
                        else stored.pick([lane % count for lane in range(size)])
                    )
                    column = pixel * words + start // 4 + b.lanes(size // 4)
                    f.write([*row, column], padded.regrouped(dtypes.float32))
            f.write([*row, self._pixels * words], zero)
            f.write([*row, self._pixels * words + 1], scale + poison)

    def _element(self, f: Frame, row: Index, pixel: Dim, at: Dim) -> Vec:
        x, factor = (
            f.fetch(each, broadcast_index([*row, pixel, at], each.type.shape))
            for each in (self._x, self._factors)
        )
        return x * factor

    def _range(self, f: Frame, row: Index) -> list[Vec]:
        """Return the least and the greatest of 0 and the elements, and NaN if one is not finite."""
        b, width = f.b, 2 * self._lanes
        zeros = b.constant(0, dtypes.float32).spread(width)
        low, high, poison = (Mutable(b, zeros) for _ in range(3))
        for pixel in b.range(0, self._pixels):
            for at in vectors(b, self._depth, width):
                x = self._element(f, row, pixel, at)
                x = x.pick([lane % x.lanes for lane in range(width)])
                low.set(low.get().minimum(x))
                high.set(high.get().maximum(x))
                poison.set(x.times_plus(0.0, poison.get()))
        pairs = (MINIMUM, low), (MAXIMUM, high), (ADD, poison)
        return [across(combine, each.get()) for combine, each in pairs]
