"""Pools: over windows, over all of space, and to a given size."""

import functools
import math
from collections.abc import Callable

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers.layout import Padding, Sizes, any_data_format, per_axis, widths
from opweave.frontends.keras.registry import DataFormat, layer, op
from opweave.ir import dims


def _pool(
    pool: Callable[..., Tensor],
    x: Tensor,
    *,
    pool_size: Sizes = 2,
    strides: Sizes | None = None,
    padding: Padding = "valid",
) -> Tensor:
    rank = x.ndim - 2
    return pool(x, per_axis(pool_size, rank), per_axis(strides or pool_size, rank), widths(padding))


for _kind, _function in ("Max", ops.max_pool), ("Average", ops.avg_pool):
    _layer = any_data_format(functools.partial(_pool, _function))
    layer(f"{_kind}Pooling{{}}")(op(f"{_kind}Pool")(_layer))


def _space(x: Tensor, data_format: str | None) -> range:
    return range(2, x.ndim) if data_format == "channels_first" else range(1, x.ndim - 1)


@layer("GlobalMaxPooling{}")
def global_max_pooling(
    x: Tensor, *, data_format: DataFormat | None = None, keepdims: bool = False
) -> Tensor:
    return ops.max(x, _space(x, data_format), keepdims=keepdims)


@layer("GlobalAveragePooling{}")
def global_average_pooling(
    x: Tensor, *, call: Call, data_format: DataFormat | None = None, keepdims: bool = False
) -> Tensor:
    axes = _space(x, data_format)
    if call.mask is None or x.ndim != 3:
        return ops.mean(x, axes, keepdims=keepdims)
    keep = ops.expand_dims(ops.astype(call.mask, dtypes.bool_), 3 - axes[0])
    count = ops.sum(ops.astype(keep, x.dtype), axes, keepdims=keepdims)
    return ops.sum(ops.where(keep, x, 0), axes, keepdims=keepdims) / count


def _adaptive(is_average: bool, x: Tensor, *, output_size: Sizes) -> Tensor:
    """Window i covers the cells from floor(i * n / m) up to ceil((i + 1) * n / m)."""
    for axis, count in enumerate(per_axis(output_size, x.ndim - 2), 1):
        size, window = x.type.shape[axis], ops.iota(count)[:, None]
        start, stop = window * size // count, ((window + 1) * size + count - 1) // count
        cells = start + ops.iota(dims.ceil_divide(size, count) + 1)
        covered = ops.gather(ops.moveaxis(x, axis, -1), cells, x.ndim - 1, clamp=True)
        if is_average:
            total = ops.sum(ops.where(cells < stop, covered, 0), -1)
            x = total / ops.astype((stop - start)[:, 0], x.dtype)
        else:
            x = ops.max(ops.where(cells < stop, covered, -math.inf), -1)
        x = ops.moveaxis(x, -1, axis)
    return x


for _kind in ("Max", "Average"):
    _layer = any_data_format(functools.partial(_adaptive, _kind == "Average"))
    layer(f"Adaptive{_kind}Pooling{{}}")(op(f"Adaptive{_kind}Pool")(_layer))
