"""Reductions over axes and over windows, by any body. The usual bodies become primitives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.frontends.hlo import bodies
from opweave.frontends.hlo.lowerings.indexing import combine_rows
from opweave.frontends.hlo.lowerings.shapes import dilated, padded
from opweave.frontends.hlo.registry import Body, lowers
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.primitives import elementwise as p
from opweave.primitives.reduce import Cumulative

Combine = Callable[..., list[Tensor]]
_REDUCTIONS = {
    p.ADD: ops.sum,
    p.MULTIPLY: ops.prod,
    p.MAXIMUM: ops.max,
    p.MINIMUM: ops.min,
    p.AND: ops.all,
    p.OR: ops.any,
}


def _primitive(body: Combine, xs: Sequence[Tensor]) -> p.Elementwise | None:
    combine = bodies.combiner(body, xs[0].dtype) if len(xs) == 1 else None
    return None if combine in (p.AND, p.OR) and xs[0].dtype != dtypes.bool_ else combine


def _with_initial(combine: p.Elementwise, x: Tensor, initial: Tensor) -> Tensor:
    low, high = dtypes.extremes(x.dtype)
    neutral = {p.MAXIMUM: low, p.MINIMUM: high, p.MULTIPLY: 1, p.AND: 1}.get(combine, 0)
    return x if is_concrete(initial) and initial.numpy() == neutral else combine(x, initial)


def _pick_extreme(
    combine: p.Elementwise, x: Tensor, i: Tensor, y: Tensor, j: Tensor
) -> list[Tensor]:
    """The body of JAX's argmax or argmin."""
    wins = (ops.less(y, x) if combine == p.MAXIMUM else ops.less(x, y)) | ops.not_equal(x, x)
    return [ops.where(wins, x, y), ops.where(wins | ops.equal(x, y) & ops.less(i, j), i, j)]


def _arg_extreme(body: Combine, xs: Sequence[Tensor], axes: Sequence[int]) -> list[Tensor] | None:
    if len(xs) != 2 or dtypes.kind(xs[0].dtype) not in "iuf" or xs[1].dtype.kind not in "iu":
        return None
    (values, indices), types = xs, [x.dtype for x in xs] * 2
    found = bodies.formula(body, types)
    for combine in (p.MAXIMUM, p.MINIMUM):
        if found == bodies.formula(functools.partial(_pick_extreme, combine), types):
            best = _REDUCTIONS[combine](values, axes, keepdims=True)
            is_best = ops.equal(values, best) | ops.isnan(values)
            first = ops.min(ops.where(is_best, indices, dtypes.extremes(indices.dtype)[1]), axes)
            return [ops.squeeze(best, axes), first]
    return None


def _reduce(
    body: Combine, xs: Sequence[Tensor], initial: Sequence[Tensor], axes: Sequence[int]
) -> list[Tensor]:
    xs = [ops.astype(x, first.dtype) for x, first in zip(xs, initial, strict=True)]
    if combine := _primitive(body, xs):
        return [_with_initial(combine, _REDUCTIONS[combine](xs[0], axes), initial[0])]
    shape = xs[0].type.shape
    others = [axis for axis in range(len(shape)) if axis not in axes]
    size, rest = dims.product(shape[axis] for axis in axes), [shape[axis] for axis in others]
    xs = [ops.conform(x, shape, "The operands of a reduction differ in shape.") for x in xs]

    def combined(left: Sequence[Tensor], right: Sequence[Tensor]) -> list[Tensor]:
        return [ops.broadcast_to(x, right[0].type.shape) for x in body(*left, *right)]

    if ops.proves(size - 1) and (extreme := _arg_extreme(body, xs, axes)):
        return combined(initial, extreme)
    xs = [ops.reshape(ops.permute_dims(x, [*sorted(axes), *others]), (size, *rest)) for x in xs]
    if not isinstance(size, int) or not size:
        starts = [ops.broadcast_to(x, rest) for x in initial]
        return ops.scan(lambda carried, row: (combined(carried, row), []), starts, xs)[0]
    while size > 1:  # Neighbours are combined, which keeps the order for a body that needs it.
        pairs = combined(*([ops.narrow(x, 0, at, size // 2, 2) for x in xs] for at in (0, 1)))
        xs = [ops.concat([y, x[size - size % 2 :]]) for x, y in zip(xs, pairs, strict=True)]
        size -= size // 2
    return combined(initial, [x[0] for x in xs])


@lowers("reduce")
def reduce(*operands: Tensor, dimensions: Sequence[int], regions: Sequence[Body]) -> list[Tensor]:
    count = len(operands) // 2
    initial = [ops.reshape(x, ()) for x in operands[count:]]
    return _reduce(regions[0], operands[:count], initial, list(dimensions))


def _widths(padding: Any, rank: int) -> list[list[Dim]]:
    return (
        [[0, 0]] * rank
        if padding is None
        else np.reshape(np.array(padding, object), (rank, 2)).tolist()
    )


def _windows(
    x: Tensor, window: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    """Return what each window covers, as [steps, window, steps, window, ...]."""
    for axis in reversed(range(x.ndim)):
        span = (window[axis] - 1) * dilations[axis] + 1
        steps = dims.maximum((x.type.shape[axis] - span) // strides[axis] + 1, 0)
        if window[axis] == 1:
            x = ops.expand_dims(ops.narrow(x, axis, 0, steps, strides[axis]), axis + 1)
        else:
            indices = (
                ops.iota(steps)[:, None] * strides[axis] + ops.iota(window[axis]) * dilations[axis]
            )
            x = ops.gather(x, indices, axis, clamp=True)
    return x


def _running(
    combine: p.Elementwise, x: Tensor, window: Sequence[Dim], widths: list[list[Dim]]
) -> Tensor | None:
    """JAX writes a running total as a window as long as its axis, padded on one side."""
    wide = [axis for axis in range(x.ndim) if (window[axis], widths[axis]) != (1, [0, 0])]
    if len(wide) != 1 or window[axis := wide[0]] != (size := x.type.shape[wide[0]]):
        return None
    if widths[axis] not in ([size - 1, 0], [0, size - 1]):
        return None
    flipped = [axis] * (widths[axis][1] != 0)
    totals = Cumulative(combine, axis)(ops.widened(ops.flip(x, axis=flipped)))
    return ops.flip(ops.astype(totals, x.dtype), axis=flipped)


def _pool(
    combine: p.Elementwise, x: Tensor, window: Sequence[Any], strides: Sequence[int]
) -> Tensor:
    """The first axis without a window is the batch, and the rest of them are the channels."""
    space = [axis for axis in range(x.ndim) if (window[axis], strides[axis]) != (1, 1)]
    if not space:
        return x
    others = [axis for axis in range(x.ndim) if axis not in space]
    groups = others[:1], space, others[1:]
    batch, sizes, channels = ([x.type.shape[axis] for axis in group] for group in groups)
    order = [axis for group in groups for axis in group]
    image = ops.reshape(
        ops.permute_dims(x, order), (dims.product(batch), *sizes, dims.product(channels))
    )
    pool = ops.sum_pool if combine == p.ADD else ops.max_pool
    image = pool(
        image, [window[axis] for axis in space], [strides[axis] for axis in space], "VALID"
    )
    result = ops.reshape(image, (*batch, *image.type.shape[1:-1], *channels))
    return ops.permute_dims(result, [order.index(axis) for axis in range(x.ndim)])


@lowers("reduce_window")
def reduce_window(
    *operands: Tensor,
    regions: Sequence[Body],
    window_dimensions: Sequence[Dim],
    window_strides: Sequence[int] = (),
    base_dilations: Sequence[int] = (),
    window_dilations: Sequence[int] = (),
    padding: Any = None,
) -> list[Tensor]:
    count, rank, window = len(operands) // 2, operands[0].ndim, window_dimensions
    initial = [ops.reshape(x, ()) for x in operands[count:]]
    strides, dilations = window_strides or [1] * rank, window_dilations or [1] * rank
    for size in (*window, *strides, *dilations, *base_dilations):
        ops.require(size - 1, "A window cannot have a size, stride or dilation of {}.", size)
    widths = _widths(padding, rank)
    xs = [dilated(x, base_dilations, fill) for x, fill in zip(operands, initial, strict=False)]
    combine = _primitive(regions[0], xs) if max(dilations, default=1) == 1 else None
    if combine in (p.ADD, p.MULTIPLY) and max(strides, default=1) == 1:
        assert combine is not None
        totals = _running(combine, xs[0], window, widths)
        if totals is not None and _with_initial(combine, totals, initial[0]) is totals:
            return [totals]
    xs = [padded(x, widths, fill) for x, fill in zip(xs, initial, strict=True)]
    sizes = zip(xs[0].type.shape, window, strict=True)
    fits = all(isinstance(k, int) and dims.bounds(n - k)[1] >= 0 for n, k in sizes)
    if combine and combine in (p.ADD, p.MAXIMUM) and fits and xs[0].dtype.kind != "c":
        return [_with_initial(combine, _pool(combine, xs[0], window, strides), initial[0])]
    covered = [_windows(x, window, strides, dilations) for x in xs]
    return _reduce(regions[0], covered, initial, range(1, 2 * rank, 2))


@lowers("@stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(*operands: Tensor, regions: Sequence[Body]) -> list[Tensor]:
    names = "window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"
    attrs = dict(zip(names, map(ops.to_dims, operands[-5:]), strict=True))
    return reduce_window(*operands[:-5], regions=regions, **attrs)


@lowers("select_and_scatter")
def select_and_scatter(
    x: Tensor,
    source: Tensor,
    initial: Tensor,
    *,
    regions: Sequence[Body],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] = (),
    padding: Any = None,
) -> Tensor:
    select, combine = regions
    ones, widths, nowhere = (
        [1] * x.ndim,
        _widths(padding, x.ndim),
        ops.asarray(-1, dtype=dtypes.int64),
    )
    indices = padded(ops.reshape(ops.iota(x.type.size), x.type.shape), widths, nowhere)
    covered = [
        _windows(each, window_dimensions, window_strides or ones, ones)
        for each in (padded(x, widths), indices)
    ]

    def choose(a: Tensor, i: Tensor, b: Tensor, j: Tensor) -> list[Tensor]:
        keeps = ops.less(j, 0) | ops.less_equal(0, i) & select(a, b)[0]
        return [ops.where(keeps, a, b), ops.where(keeps, i, j)]

    starts = [ops.zeros((), dtype=x.dtype), nowhere]
    chosen = _reduce(choose, covered, starts, range(1, 2 * x.ndim, 2))[1]
    table = ops.broadcast_to(initial, [x.type.size])
    (result,) = combine_rows(
        [table], ops.reshape(chosen, [-1]), [ops.reshape(source, [-1])], combine
    )
    return ops.reshape(result, x.type.shape)
