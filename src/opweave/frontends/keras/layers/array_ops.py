"""The functions of keras.ops that only move elements."""

import functools
import itertools
from typing import Any, Literal

import numpy as np

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.keras.layers.keras_ops import alike, along, sizes
from opweave.frontends.keras.registry import op, tensorflow_op
from opweave.namespace import (
    indexing,
    linalg,
    manipulation,
)


@op("Take")
def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    x, axis = along(ops.asarray(x), axis)
    indices = ops.asarray(indices)
    return ops.gather(x, ops.where(indices < 0, indices + x.type.shape[axis], indices), axis)


@op("TakeAlongAxis")
def take_along_axis(x: Tensor, indices: Any, axis: int | None = None) -> Tensor:
    x, axis = along(x, axis)
    return indexing.take_along_axis(x, ops.asarray(indices), axis=axis)


@op("GetItem")
def get_item(x: Tensor, key: Any) -> Tensor:
    """JSON has no tuples, so a list is taken for one."""
    items = key if isinstance(key, list) else [key]
    is_plain = [not isinstance(item, Tensor | np.ndarray | list) for item in items]
    return x[tuple(sizes(k) if p else ops.asarray(k) for k, p in zip(items, is_plain, strict=True))]


op("Reshape")(lambda x, newshape: ops.reshape(x, _listed(sizes(newshape))))
op("Ravel")(lambda x: ops.reshape(x, [-1]))
op("BroadcastTo tf.broadcast_to")(lambda x, shape: ops.broadcast_to(ops.asarray(x), sizes(shape)))
op("Transpose")(lambda x, axes=None: ops.permute_dims(x, axes or range(x.ndim)[::-1]))
op("Moveaxis")(lambda x, source, destination: manipulation.moveaxis(x, source, destination))
op("Flip tf.reverse")(lambda x, axis=None: ops.flip(x, axis=axis))
op("Roll tf.roll")(
    lambda x, shift, axis=None: manipulation.roll(x, _tupled(shift), axis=_tupled(axis))
)
op("Tile")(lambda x, repeats: manipulation.tile(x, tuple(_listed(sizes(repeats)))))
op("Repeat tf.repeat")(
    lambda x, repeats, axis=None: manipulation.repeat(x, _counts(repeats), axis=axis)
)
op("Concatenate tf.concat")(lambda xs, axis=0: ops.concat(alike(*xs), axis=axis))
op("Stack tf.stack")(lambda xs, axis=0: ops.stack(alike(*xs), axis=axis))
op("Unstack tf.unstack")(lambda x, num=None, axis=0: [*manipulation.unstack(x, axis=axis)])
op("Tensordot tf.tensordot")(lambda a, b, axes=2: linalg.tensordot(*alike(a, b), axes=axes))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _counts(repeats: Any) -> Any:
    return ops.asarray(repeats) if isinstance(repeats, list | np.ndarray) else sizes(repeats)


@op("Swapaxes")
def swap_axes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return ops.permute_dims(x, order)


@op("ExpandDims tf.expand_dims")
def expand_dims(x: Any, axis: Any) -> Tensor:
    x = ops.asarray(x)
    return functools.reduce(
        ops.expand_dims, sorted(ops.normalize_axes(axis, x.ndim + len(_listed(axis)))), x
    )


@op("Squeeze tf.squeeze")
def squeeze(x: Tensor, axis: Any = None) -> Tensor:
    ones = [at for at, size in enumerate(x.type.shape) if size == 1]
    return ops.squeeze(x, ones if axis is None else axis)


@op("Split")
def split(x: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    axis, size = axis % x.ndim, x.type.shape[axis]
    if isinstance(indices_or_sections, int):
        return ops.split(x, [size // indices_or_sections] * indices_or_sections, axis)
    bounds = itertools.pairwise([0, *sizes(indices_or_sections), None])
    return [x[(*[slice(None)] * axis, slice(*pair))] for pair in bounds]


@op("Slice")
def slice_(x: Tensor, start_indices: Any, shape: Any) -> Tensor:
    start, size = (ops.from_dims(sizes(each)) for each in (start_indices, shape))
    result: Tensor = tensorflow_op("Slice", x, start, size)
    return result


@op("Pad")
def pad(
    x: Tensor,
    constant_values: Any = None,
    *,
    pad_width: Any,
    mode: Literal[
        "constant", "reflect", "symmetric", "CONSTANT", "REFLECT", "SYMMETRIC"
    ] = "constant",
) -> Tensor:
    widths = sizes(pad_width)
    widths = widths * x.ndim if len(widths) == 1 else widths
    if mode.lower() == "constant":
        return ops.pad(x, widths, constant_values)
    result: Tensor = tensorflow_op("MirrorPad", x, ops.from_dims(widths), mode=mode.upper())
    return result


def _blocks(name: str, x: Tensor, block_size: int, data_format: str | None = None) -> Any:
    layout = "NCHW" if data_format in ("NCHW", "channels_first") else "NHWC"
    return tensorflow_op(name, x, block_size=block_size, data_format=layout)


for _name, _op in ("DepthToSpace", "depth_to_space"), ("SpaceToDepth", "space_to_depth"):
    op(f"{_name} tf.nn.{_op}")(functools.partial(_blocks, _name))
