"""The subscripts that StridedSlice and its kin encode in three vectors and five masks.

A size that depends on data keeps a loop on the host, so an index that does stays a tensor.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from opweave import operations as ops
from opweave.core import known
from opweave.core.tensor import Call, Tensor, producer
from opweave.core.trace import context
from opweave.errors import ShapeError
from opweave.frontends.tensorflow import integers
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.primitives.elementwise import ADD
from opweave.primitives.shape import Concat, Reshape


class Masks(NamedTuple):
    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink_axis: int


@dataclass(frozen=True)
class Subscript:
    """`items` is a key for `ops.index` with no ellipsis and an item for every axis."""

    items: tuple[Any, ...]

    def read(self, x: Tensor) -> Tensor:
        return x[self.items]

    def write(self, x: Tensor, value: Tensor) -> Tensor:
        """Return x with `value`, broadcast, in place of what `read` gives."""
        items = list(self.items)
        while items and _is_whole(items[-1]):
            items.pop()
        depth = sum(item is not None for item in items)
        outer, inner = x.type.shape[:depth], x.type.shape[depth:]
        count = dims.product(outer)
        indices = ops.reshape(ops.iota(count), outer)[tuple(items)]
        updates = ops.broadcast_to(value, indices.type.shape + inner)
        return ops.reshape(
            ops.scatter(ops.reshape(x, (count, *inner)), indices, updates), x.type.shape
        )


def decode(rank: int, begin: Tensor, end: Tensor, strides: Any, masks: Masks) -> Subscript:
    steps = integers.vector(strides, "strides")
    starts, stops = elements(begin, "begin", len(steps)), elements(end, "end", len(steps))
    before: list[Any] = []
    after: list[Any] = []
    items = before
    for bit, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        has = Masks(*(mask >> bit & 1 for mask in masks))
        if has.ellipsis:
            if items is after:
                raise ShapeError("A subscript may have only one ellipsis.")
            items = after
        elif has.new_axis:
            items.append(None)
        elif has.shrink_axis:
            if step <= 0:
                raise ShapeError(f"A single index needs a positive stride, not {step}.")
            items.append(ops.to_dims(start) if is_known(start) else start)
        else:
            items += _range(None if has.begin else start, None if has.end else stop, step)
    taken = sum(item is not None for item in before + after)
    if taken > rank:
        raise ShapeError(f"A subscript of {taken} axes does not fit a tensor of {rank} axes.")
    return Subscript((*before, *[slice(None)] * (rank - taken), *after))


def _range(start: Tensor | None, stop: Tensor | None, step: int) -> list[Any]:
    if start is not None and stop is not None and step > 0 and _is_row_in_loop(start, stop):
        # x[i:i+1] is taken as x[i][None]. Where TensorFlow would give no rows, that fails.
        ops.check(start != -1, "The slice [-1:0] is empty, but this loop needs it to be one row.")
        return [start, None]
    low, high = (None if end is None else ops.to_dims(end) for end in (start, stop))
    return [slice(low, high, step)]


def _is_row_in_loop(start: Tensor, stop: Tensor) -> bool:
    trace = context.trace
    while trace is not None and not trace.repeats:
        trace = trace.parent
    return trace is not None and not is_known(start) and distance(start, stop) == 1


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is None and item.step in (None, 1)


def is_known(scalar: Tensor) -> bool:
    """Tell whether an integer scalar follows from constants and shapes alone."""
    return known.elements(scalar).item() is not known.UNKNOWN


def elements(vector: Tensor, name: str, length: int) -> list[Tensor]:
    """Return an integer vector's elements: the very scalars, if it was packed from scalars."""
    ops.expect_kind(f"The input {name!r}", vector, "iu")
    message = "The input {!r} must have the shape [{}], not {}."
    return _unpacked(ops.conform(vector, [length], message, name, length, vector.type.shape))


def _unpacked(vector: Tensor) -> list[Tensor]:
    match producer(vector):
        case Call(Concat(), parts) if all(part.type.is_static for part in parts):
            return [scalar for part in parts for scalar in _unpacked(part)]
        case Call(Reshape(), (source,)) if not source.ndim:
            return [source]
    return list(vector)


def distance(start: Tensor, stop: Tensor) -> Dim | None:
    """Return `stop - start` if `stop` was computed by adding a known number to `start`."""
    call = producer(stop)
    if call is None or call.primitive != ADD:
        return None
    for base, offset in (call.operands, call.operands[::-1]):
        if base is start and is_known(offset):
            result: Dim = ops.to_dims(offset)
            return result
    return None
