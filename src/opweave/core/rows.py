"""The terms in which primitives say whether they keep the rows of a batch apart.

A value is *shared* if it depends on neither the rows nor their number. It is *laid out in rows* if
exactly one axis has a multiple of the number of rows as its size, and block i along that axis is
what row i would give if it came alone. Its shape shows which of the two a value claims to be.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from opweave.ir import dims
from opweave.ir.dims import Dim, Expr, Shape
from opweave.ir.graph import Value


@dataclass(frozen=True)
class Rows:
    """The rows of a batch, of which there are `count`."""

    count: Expr

    def are_in(self, item: object) -> bool:
        """Tell whether a dimension, or nested tuples of them, depend on the number of rows."""
        return not self.count.symbols.isdisjoint(dims.symbols(item))

    def axes(self, shape: Shape) -> list[int]:
        return [axis for axis, size in enumerate(shape) if self.are_in(size)]

    def fit(self, shape: Shape) -> bool:
        """Tell whether a shape is that of a shared value, or of one laid out in rows."""
        sizes = [shape[axis] for axis in self.axes(shape)]
        return len(sizes) <= 1 and all(self._block(size) * self.count == size for size in sizes)

    def lie_alike(self, *groups: Iterable[Value]) -> bool:
        """Tell whether values that stand for one another have their rows on the same axis."""
        layouts = [
            [[(axis, x.type.shape[axis]) for axis in self.axes(x.type.shape)] for x in group]
            for group in groups
        ]
        return all(layout == layouts[0] for layout in layouts)

    def _block(self, size: Dim) -> Dim:
        """Return what a size is when there is one row."""
        return dims.substitute(size, lambda s: 1 if s in self.count.symbols else s.dim)
