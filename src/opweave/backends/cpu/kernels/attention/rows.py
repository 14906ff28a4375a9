"""Attention for one query at a time."""

from opweave import dtypes
from opweave.backends.cpu.builder import Mutable, Pointer
from opweave.backends.cpu.kernels.attention.base import AttentionKernel, Keys, decay, through
from opweave.backends.cpu.kernels.base import vectors
from opweave.backends.cpu.kernels.frame import Frame, Index, broadcast_index, unflatten
from opweave.backends.cpu.kernels.reduce import across
from opweave.backends.cpu.plan import Job, Plan
from opweave.backends.cpu.target import Target
from opweave.backends.cpu.vectors import Vec
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Value
from opweave.primitives.elementwise import ADD, MAXIMUM

# The keys in a block, which is the unit in which an unfilled cache is skipped.
ROW_KEYS = 32


class RowAttentionKernel(AttentionKernel):
    """For few queries, as in generation: lanes run along the features, and then along the keys."""

    def __init__(self, job: Job, plan: Plan, target: Target) -> None:
        super().__init__(job, plan, target)
        self.units = dims.product(self._batch) * self._rows
        self.cycles *= 2  # Each key and value is loaded for one multiply-add.

    def emit(self, f: Frame, begin: Dim, end: Dim) -> None:
        b, zero = f.b, f.b.constant(0, self._dtype)
        scores, sums = b.scratch(self._dtype, ROW_KEYS), b.scratch(self._dtype, self._width)
        for unit in b.range(begin, end, self.units):
            shape = (*self._batch, self._rows)
            index = list(map(b.named, unflatten(unit, shape), shape))
            for at in vectors(b, self._width, self._lanes):
                b.store(sums, at, zero)
            peak, total = Mutable(b, self._least(b)), Mutable(b, zero)
            bound = self._dot_bound(f, self._over_features(f, index, None))
            for block in self._blocks(b, ROW_KEYS):
                with b.when(self._block_matters(f, index, block, bound, peak.get())):
                    shrink = self._softmax(f, index, block, scores, peak, total)

                    def weight(row: int, key: Dim) -> Vec:
                        return b.load(scores, key, changes=True)

                    self._add_values(f, index[:-1], block, weight, 1, lambda row: shrink, sums)  # noqa: B023
            self._finish(f, index, sums, total.get())

    def _over_features(self, f: Frame, index: Index, key: tuple[Value, Dim] | None) -> Vec:
        """Return the query's dot product with a key, or else the sum of its magnitudes."""
        b = f.b
        totals: dict[int, Vec] = {}
        for start in range(0, self._depth, self._lanes):
            at = start + b.lanes(size := min(self._lanes, self._depth - start))
            x = f.read(self._queries, broadcast_index([*index, at], self._queries.type.shape))
            total = totals.get(size, x.like(0))
            if key is None:
                totals[size] = total + x.intrinsic("fabs").spread(size)
            else:
                totals[size] = x.times_plus(
                    self._fetch(f, key[0], [*index[:-1], key[1], at]), total
                ).spread(size)
        first, *rest = (across(ADD, total) for total in totals.values())
        return sum(rest, first)

    def _extras_at(self, f: Frame, index: Index, block: Keys, at: Dim) -> list[Vec]:
        return [self._fetch(f, x, [*index, block.offset + block.first + at]) for x in self._extras]

    def _block_matters(self, f: Frame, index: Index, block: Keys, bound: Vec, peak: Vec) -> Vec:
        b = f.b
        if not self._may_skip(block, ROW_KEYS):
            return b.constant(True, dtypes.bool_)
        matters = Mutable(b, b.constant(False, dtypes.bool_))
        for at in vectors(b, block.size, ROW_KEYS):
            flags = self._matters(self._extras_at(f, index, block, at), bound, peak)
            matters.set(matters.get() | flags.any())
        return matters.get()

    def _softmax(
        self, f: Frame, index: Index, block: Keys, scores: Pointer, peak: Mutable, total: Mutable
    ) -> Vec:
        """Leave a block's weights in `scores`, and return the factor for the earlier sums."""
        b, before = f.b, peak.get()
        for key in b.range(0, block.size, ROW_KEYS):
            b.store(scores, key, self._over_features(f, index, (block.keys, block.first + key)))
        for at in vectors(b, block.size, self._lanes):
            dots, extras = b.load(scores, at, changes=True), self._extras_at(f, index, block, at)
            b.store(scores, at, score := through(self._operation.score, dots, extras))
            peak.set(peak.get().maximum(across(MAXIMUM, score)))
        after = peak.get()
        shrink = decay(before - after)
        total.set(total.get() * shrink)
        for at in vectors(b, block.size, self._lanes):
            weight = decay(b.load(scores, at, changes=True) - after)
            total.set(total.get() + across(ADD, weight))
            if self._operation.weight != 0:
                extras = self._extras_at(f, index, block, at)
                weight = through(self._operation.weight, weight, extras)
            b.store(scores, at, weight)
        return shrink
