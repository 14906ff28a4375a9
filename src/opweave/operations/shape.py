"""Functions that make, rearrange, cut, join and pad tensors. All take symbolic sizes."""

from collections.abc import Sequence
from typing import Any

from opweave import dtypes
from opweave.core.size import plain
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr, Shape
from opweave.operations.convert import asarray, same_type
from opweave.operations.sizes import normalize_axes, normalize_axis, proves, require, require_equal
from opweave.primitives.shape import Broadcast, Concat, Iota, Pad, Reshape, Slice, Transpose


def as_shape(sizes: Sequence[Dim]) -> Shape:
    """Return sizes as a shape, requiring that none is negative."""
    shape = _plain(sizes)
    for size in shape:
        require(size, "The shape {} has a negative size.", shape)
    return shape


def full(shape: Sequence[Dim], fill_value: Any, *, dtype: DType | None = None) -> Tensor:
    return broadcast_to(asarray(fill_value, dtype=dtype), shape)


def zeros(shape: Sequence[Dim], *, dtype: DType = dtypes.float32) -> Tensor:
    """Return zeros, or empty strings."""
    return full(shape, b"" if dtype == dtypes.string else 0, dtype=dtype)


def iota(size: Dim, dtype: DType = dtypes.int64) -> Tensor:
    return Iota(as_shape([size])[0], dtype)()


def reshape(x: Tensor, /, shape: Sequence[Dim]) -> Tensor:
    """One size may be -1, or turn out to be, and is then whatever is left."""
    target = asked = _plain(shape)
    message = "A tensor of the shape {} cannot be reshaped to {}.", x.type.shape, asked
    if open_axes := [axis for axis, size in enumerate(asked) if not proves(size)]:
        for axis in open_axes:
            require(asked[axis] + 1, *message)
        wildcards = sum(dims.if_negative(asked[axis], 1, 0) for axis in open_axes)
        require(1 - wildcards, "The shape {} has more than one size of -1.", asked)
        given = [n if proves(n) else dims.if_negative(n, 1, n) for n in asked]
        rest = _quotient(x.type.shape, given)
        target = tuple(n if proves(n) else dims.if_negative(n, rest, n) for n in asked)
    require_equal(x.type.size, dims.product(target), *message)
    return x if target == x.type.shape else Reshape(target)(x)


def _quotient(above: Sequence[Dim], below: Sequence[Dim]) -> Dim:
    """Divide one product by another. As in TensorFlow, zeros cancel one another."""
    factors, divisors = list(above), []
    for size in below:
        if size in factors:
            factors.remove(size)
        else:
            divisors.append(size)
    top, bottom = (dims.product(dims.maximum(n, 1) for n in each) for each in (factors, divisors))
    if 0 in below:
        return top // bottom
    divisor = dims.product(divisors)
    return dims.if_negative(divisor - 1, top // bottom, dims.product(factors) // divisor)


def conform(x: Tensor, shape: Sequence[Dim], message: str, *details: Any) -> Tensor:
    """Require that x has this shape, and return it typed so."""
    if tuple(shape) == x.type.shape:
        return x
    require(0 if len(shape) == x.ndim else -1, message, *details)
    for size, wanted in zip(x.type.shape, shape, strict=True):
        require_equal(size, wanted, message, *details)
    return Reshape(_plain(shape))(x)


def common_shape(shapes: Sequence[Shape], message: str, *details: Any) -> Shape:
    """Require that shapes are equal, and return the simplest form of them."""
    common = shapes[0]
    for shape in shapes[1:]:
        require(0 if len(shape) == len(common) else -1, message, *details)
        pairs = zip(common, shape, strict=True)
        common = tuple(require_equal(a, b, message, *details) for a, b in pairs)
    return common


def expand_dims(x: Tensor, /, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, x.ndim + 1)
    return Reshape((*x.type.shape[:axis], 1, *x.type.shape[axis:]))(x)


def squeeze(x: Tensor, /, axis: int | Sequence[int]) -> Tensor:
    axes = normalize_axes(axis, x.ndim)
    for each in axes:
        message = "Axis {} of the shape {} cannot be squeezed, since its size is not 1."
        require_equal(x.type.shape[each], 1, message, each, x.type.shape)
    return Reshape(tuple(n for a, n in enumerate(x.type.shape) if a not in axes))(x) if axes else x


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    order = normalize_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"{list(axes)} is not an order of the {x.ndim} axes of {x.type}.")
    return x if order == tuple(range(x.ndim)) else Transpose(order)(x)


def moveaxis(x: Tensor, source: int, destination: int, /) -> Tensor:
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return permute_dims(x, order)


def matrix_transpose(x: Tensor, /) -> Tensor:
    return moveaxis(x, -1, -2)


def broadcast_to(x: Tensor, /, shape: Sequence[Dim]) -> Tensor:
    target = as_shape(shape)
    message = "A tensor of the shape {} cannot be broadcast to {}.", x.type.shape, target
    require(len(target) - x.ndim, *message)
    for size, wanted in zip(reversed(x.type.shape), reversed(target), strict=False):
        require_equal((size - 1) * (size - wanted), 0, *message)
    return x if target == x.type.shape else Broadcast(target)(x)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that NumPy's rules give, also where a symbolic size may turn out to be 1."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            other = result[axis]
            if other == 1:
                result[axis] = size
            elif size not in (1, other):
                message = "The shapes " + " and ".join(["{}"] * len(shapes)) + " do not broadcast."
                apart = [dims.maximum(d, -d) for d in (size - 1, other - 1, size - other)]
                require(-dims.minimum(dims.minimum(*apart[:2]), apart[2]), message, *shapes)
                result[axis] = _larger(size, other)
    return tuple(result)


def _larger(a: Dim, b: Dim) -> Dim:
    """Return whichever of two sizes that broadcast is not 1."""
    if not isinstance(a, Expr) or not isinstance(b, Expr):
        return b if isinstance(a, Expr) else a
    return dims.maximum(a, b) * dims.clamp(a * b, 0, 1)


def align(operands: Sequence[Tensor], skip: int = 0) -> list[Tensor]:
    """Broadcast what primitives do not broadcast themselves, ignoring the last `skip` axes."""
    shapes = [x.type.shape[: x.ndim - skip] for x in operands]
    common = broadcast_shapes(*shapes)
    aligned = []
    for x, shape in zip(operands, shapes, strict=True):
        pairs = zip(shape, common[len(common) - len(shape) :], strict=True)
        target = tuple(1 if size == 1 else wanted for size, wanted in pairs)
        aligned.append(x if target == shape else Broadcast(target + x.type.shape[len(shape) :])(x))
    return aligned


def strided(x: Tensor, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[int]) -> Tensor:
    """Cut a box that the caller has checked to lie inside x."""
    steps = tuple(
        1 if size in (0, 1) else int(step) for size, step in zip(sizes, steps, strict=True)
    )
    if tuple(sizes) == x.type.shape and all(step == 1 for step in steps):
        return x
    return Slice(_plain(starts), _plain(sizes), steps)(x)


def narrow(x: Tensor, axis: int, start: Dim, size: Dim, step: int = 1) -> Tensor:
    """Take `size` elements from `start` on along an axis. They must lie inside it."""
    axis = normalize_axis(axis, x.ndim)
    message = "A slice of {} elements from {} on does not fit axis {} of the shape {}."
    last = start + (size - 1) * step
    low, high = (start, last) if step > 0 else (last, start)
    for slack in (size, low, x.type.shape[axis] - 1 - high):
        require(slack, message, size, start, axis, x.type.shape)
    return strided(
        x,
        _replaced([0] * x.ndim, axis, start),
        _replaced(x.type.shape, axis, size),
        _replaced([1] * x.ndim, axis, step),
    )


def flip(x: Tensor, /, *, axis: int | Sequence[int] | None = None) -> Tensor:
    axes = normalize_axes(axis, x.ndim)
    starts = [n - 1 if a in axes else 0 for a, n in enumerate(x.type.shape)]
    return strided(x, starts, x.type.shape, [-1 if a in axes else 1 for a in range(x.ndim)])


def split(x: Tensor, sizes: Sequence[Dim], axis: int) -> list[Tensor]:
    axis = normalize_axis(axis, x.ndim)
    message = "Axis {} of the shape {} cannot be split into the sizes {}."
    require_equal(sum(sizes), x.type.shape[axis], message, axis, x.type.shape, tuple(sizes))
    parts = []
    start: Dim = 0
    for size in as_shape(sizes):
        starts = _replaced([0] * x.ndim, axis, start)
        parts.append(strided(x, starts, _replaced(x.type.shape, axis, size), [1] * x.ndim))
        start += size
    return parts


def concat(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    parts = same_type("concat", *arrays)
    if not parts:
        raise ShapeError("There is nothing to concatenate.")
    axis = normalize_axis(axis, parts[0].ndim)
    shapes = tuple(part.type.shape for part in parts)
    message = "The shapes {} cannot be joined along axis {}.", shapes, axis
    require(0 if len(set(map(len, shapes))) == 1 else -1, *message)
    common = common_shape([_replaced(shape, axis, 0) for shape in shapes], *message)
    parts = [conform(x, _replaced(common, axis, x.type.shape[axis]), *message) for x in parts]
    parts = [part for part in parts if part.type.shape[axis] != 0] or parts[:1]
    return Concat(axis)(*parts) if len(parts) > 1 else parts[0]


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    parts = same_type("stack", *arrays)
    if not parts:
        raise ShapeError("There is nothing to stack.")
    shapes = tuple(part.type.shape for part in parts)
    common_shape(shapes, "Tensors of the different shapes {} cannot be stacked.", shapes)
    return concat([expand_dims(part, axis) for part in parts], axis=axis)


def tile(x: Tensor, repetitions: Sequence[Dim], /) -> Tensor:
    if len(repetitions) != x.ndim:
        raise ShapeError(f"{x.type} cannot be tiled by {list(repetitions)}: the ranks differ.")
    pairs = list(zip(as_shape(repetitions), x.type.shape, strict=True))
    spread = Reshape(tuple(n for _, size in pairs for n in (1, size)))(x)
    repeated = broadcast_to(spread, [n for pair in pairs for n in pair])
    return Reshape(tuple(count * size for count, size in pairs))(repeated)


def pad(x: Tensor, widths: Sequence[Sequence[Dim]], fill: Any = None) -> Tensor:
    """Add `fill`, by default zero, before and after each axis."""
    pairs = tuple((before, after) for before, after in map(_plain, widths))
    if len(pairs) != x.ndim:
        raise ShapeError(f"{x.type} cannot be padded by {len(pairs)} pairs of widths.")
    for pair in pairs:
        for width in pair:
            require(width, "The padding {} has a negative width.", pairs)
    if all(pair == (0, 0) for pair in pairs):
        return x
    value = zeros((), dtype=x.dtype) if fill is None else same_type("pad", x, fill)[1]
    return Pad(pairs)(x, conform(value, (), "The value to pad with must be a scalar."))


def _plain(sizes: Sequence[Dim]) -> Shape:
    return tuple(plain(size) if isinstance(size, Expr) else int(size) for size in sizes)


def _replaced(items: Sequence[Any], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])
