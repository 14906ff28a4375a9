"""Adding up the gradients that reach each value."""

from collections.abc import Iterable

from opweave import operations as ops
from opweave.core.tensor import Call, Tensor, is_concrete, producer
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Value
from opweave.primitives.elementwise import ADD
from opweave.primitives.indexing import Scatter
from opweave.primitives.shape import Broadcast, Concat, Reshape, Slice, cut_along, padded_along


class GradientSums(dict[Value, Tensor]):
    """The gradient so far of each value that has one."""

    def add(self, value: Value, grad: Tensor, shape: Shape) -> None:
        """Add a gradient of this shape, or of one to which it was broadcast."""
        grad = summed_to(grad, shape)
        self[value] = _added(self[value], grad) if value in self else grad


class Cuts:
    """Gradients of slices along one axis, put by until they can be joined.

    Padding each to the whole would cost the square of their number.
    """

    def __init__(self) -> None:
        self._parts: dict[Value, dict[tuple[Shape, int], list[tuple[int, Tensor]]]] = {}

    def add(self, value: Value, shape: Shape, axis: int, cut: Slice, grad: Tensor) -> None:
        parts = self._parts.setdefault(value, {}).setdefault((shape, axis), [])
        parts.append((int(cut.starts[axis]), grad))

    def flush(self, values: Iterable[Value], sums: GradientSums) -> None:
        """Add to the sums what was put by for these values."""
        for value in values:
            for (shape, axis), parts in self._parts.pop(value, {}).items():
                waiting = sorted(parts, key=lambda part: part[0])
                while waiting:
                    joined, waiting = _joined(waiting, shape[axis], axis)
                    sums.add(value, joined, shape)


def _joined(
    parts: list[tuple[int, Tensor]], size: Dim, axis: int
) -> tuple[Tensor, list[tuple[int, Tensor]]]:
    """Join parts in order, with zeros in the gaps, and return too those that would overlap."""
    row, overlapping, end = [], [], 0
    for start, grad in parts:
        if start < end:
            overlapping.append((start, grad))
        else:
            row.append(grad if start == end else padded_along(grad, axis, (start - end, 0)))
            end = start + int(grad.type.shape[axis])
    whole = Concat(axis)(*row) if len(row) > 1 else row[0]
    return whole if end == size else padded_along(whole, axis, (0, size - end)), overlapping


def summed_to(grad: Tensor, shape: Shape) -> Tensor:
    """Undo a broadcast from `shape`."""
    if grad.type.shape == shape:
        return grad
    sizes = (1,) * (grad.ndim - len(shape)) + shape
    grad = ops.sum(grad, [axis for axis, size in enumerate(sizes) if size == 1], keepdims=True)
    for axis, size in enumerate(sizes):
        if size != grad.type.shape[axis] and not ops.proves(size - 2):
            grad = _summed_if_one(grad, axis, size)
    return Reshape(shape)(grad)


def _summed_if_one(grad: Tensor, axis: int, size: Dim) -> Tensor:
    """Only the run tells whether a symbolic size was 1, and so was repeated."""
    missing = dims.maximum(size - grad.type.shape[axis], 0)
    padded = padded_along(grad, axis, (0, missing))
    total = ops.sum(grad, axis, keepdims=True)
    return ops.where(ops.from_dims(size) == 1, total, cut_along(padded, axis, 0, size))


def _added(total: Tensor, grad: Tensor) -> Tensor:
    """A gather's gradient touches only its rows, which keeps a loop over a sequence linear."""
    for dense, sparse in ((total, grad), (grad, total)):
        match producer(sparse):
            case Call(Scatter() as scatter, [base, *rows]) if scatter.combine == ADD:
                if is_zero(base):
                    return scatter(dense, *rows)
    return ADD(total, grad)


def is_zero(x: Tensor) -> bool:
    match producer(x):
        case Call(Broadcast(), [source]):
            x = source
    return is_concrete(x) and not x.numpy().any()
