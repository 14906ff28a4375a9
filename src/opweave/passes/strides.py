"""Rules that move a stride toward the inputs, so that pixels which it skips are never computed."""

from opweave.core.tensor import Call, Tensor, producer
from opweave.passes.rewrite import attributed_to, is_shared, rule
from opweave.primitives.elementwise import Elementwise
from opweave.primitives.linalg import Conv
from opweave.primitives.shape import Slice


@rule(Conv)
def slice_before_pointwise_conv(conv: Conv, x: Tensor, kernel: Tensor) -> Tensor | None:
    """A strided 1x1 convolution is a plain one of a strided slice."""
    ones = (1,) * len(conv.strides)
    if conv.strides == ones or kernel.type.shape[:-2] != ones:
        return None
    sizes = (*conv.infer(x.type, kernel.type).shape[:-1], x.type.shape[-1])
    picked = Slice((0,) * x.ndim, sizes, (1, *conv.strides, 1))(x)
    return Conv(ones, ones, conv.groups)(picked, kernel)


@rule(Slice)
def push_stride_back(cut: Slice, x: Tensor) -> Tensor | None:
    """Slice the operands of an elementwise node or a convolution instead of its result."""
    if x.ndim < 3 or min(cut.steps) < 1 or max(cut.steps[1:-1]) == 1 or is_shared(x):
        return None
    if any(start != 0 for start in cut.starts) or (cut.sizes[0], cut.sizes[-1]) != (
        x.type.shape[0],
        x.type.shape[-1],
    ):
        return None
    with attributed_to(x):
        match producer(x):
            case Call(Elementwise() as primitive, operands):
                return primitive(*(_sliced(cut, operand) for operand in operands))
            case Call(Conv() as conv, [image, kernel]):
                strides = tuple(a * b for a, b in zip(conv.strides, cut.steps[1:-1], strict=True))
                strided = Conv(strides, conv.dilations, conv.groups)
                if strided.infer(image.type, kernel.type).shape == cut.sizes:
                    return strided(image, kernel)
    return None


def _sliced(cut: Slice, operand: Tensor) -> Tensor:
    """Slice an operand along the axes on which it does not broadcast."""
    first = len(cut.sizes) - operand.ndim
    axes = zip(operand.type.shape, cut.sizes[first:], cut.steps[first:], strict=True)
    kept = [(1, 1) if size == 1 else (count, step) for size, count, step in axes]
    return Slice((0,) * operand.ndim, tuple(n for n, _ in kept), tuple(s for _, s in kept))(operand)
