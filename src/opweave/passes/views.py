"""Rules that merge chains of views and paddings."""

from opweave.core.tensor import Call, Tensor, is_concrete, producer
from opweave.passes.rewrite import is_shared, rule
from opweave.primitives.shape import Pad, Reshape, Slice, Transpose


@rule(Reshape)
def merge_reshapes(reshape: Reshape, x: Tensor) -> Tensor | None:
    if x.type.shape == reshape.shape:
        return x
    match producer(x):
        case Call(Reshape(), [source]):
            return reshape(source)
    return None


@rule(Transpose)
def merge_transposes(transpose: Transpose, x: Tensor) -> Tensor | None:
    """Also turns a transpose that moves only axes of size 1 into a reshape."""
    moved = [axis for axis in transpose.order if x.type.shape[axis] != 1]
    if moved == sorted(moved):
        return Reshape(transpose.infer(x.type).shape)(x)
    match producer(x):
        case Call(Transpose(order=inner), [source]):
            return Transpose(tuple(inner[axis] for axis in transpose.order))(source)
    return None


@rule(Slice)
def merge_slices(outer: Slice, x: Tensor) -> Tensor | None:
    if outer.sizes == x.type.shape and all(step == 1 for step in outer.steps):
        return x
    match producer(x):
        case Call(Slice() as inner, [source]):
            axes = list(zip(inner.starts, inner.steps, outer.starts, outer.steps, strict=True))
            starts = tuple(first + start * stride for first, stride, start, _ in axes)
            return Slice(starts, outer.sizes, tuple(a * b for _, a, _, b in axes))(source)
    return None


@rule(Pad)
def merge_pads(outer: Pad, x: Tensor, fill: Tensor) -> Tensor | None:
    match producer(x):
        case Call(Pad(widths=inner), [source, other]) if _are_same(fill, other) and not is_shared(
            x
        ):
            pairs = zip(inner, outer.widths, strict=True)
            return Pad(tuple((a + c, b + d) for (a, b), (c, d) in pairs))(source, fill)
    return None


def _are_same(a: Tensor, b: Tensor) -> bool:
    return is_concrete(a) and is_concrete(b) and a.numpy().tobytes() == b.numpy().tobytes()
