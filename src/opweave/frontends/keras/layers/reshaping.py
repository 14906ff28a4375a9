"""Layers that only move elements."""

from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.keras.layers.images import Interpolation, resized
from opweave.frontends.keras.layers.layout import Sizes, any_data_format, per_axis
from opweave.frontends.keras.registry import DataFormat, layer
from opweave.ir import dims


@layer("Reshape")
def reshape(x: Tensor, *, target_shape: list[int]) -> Tensor:
    """An unknown size comes from one example, so an empty batch is no problem."""
    known = dims.product(size for size in target_shape if size != -1)
    rest = dims.product(x.type.shape[1:]) // known if -1 in target_shape else 0
    return ops.reshape(x, [x.type.shape[0], *(rest if n == -1 else n for n in target_shape)])


@layer("Flatten")
def flatten(x: Tensor, *, data_format: DataFormat | None = None) -> Tensor:
    if data_format == "channels_first" and x.ndim > 1:
        x = ops.moveaxis(x, 1, -1)
    return ops.reshape(x, [x.type.shape[0], dims.product(x.type.shape[1:])])


@layer("Permute")
def permute(x: Tensor, *, dims: list[int]) -> Tensor:
    return ops.permute_dims(x, [0, *dims])


@layer("RepeatVector")
def repeat_vector(x: Tensor, *, n: int) -> Tensor:
    return ops.broadcast_to(x[:, None], [x.type.shape[0], n, *x.type.shape[1:]])


def _pairs(value: Any, rank: int) -> list[list[int]]:
    """Return (before, after) for each spatial axis. With one axis, the pair stands alone."""
    is_lone_pair = rank == 1 and isinstance(value, list) and len(value) == 2
    return per_axis([value] if is_lone_pair else value, rank, lambda pair: per_axis(pair, 2))


@layer("ZeroPadding{}")
@any_data_format
def zero_padding(x: Tensor, *, padding: Any) -> Tensor:
    return ops.pad(x, [(0, 0), *_pairs(padding, x.ndim - 2), (0, 0)])


@layer("Cropping{}")
@any_data_format
def cropping(x: Tensor, *, cropping: Any) -> Tensor:
    pairs = _pairs(cropping, x.ndim - 2)
    return x[(slice(None), *(slice(before, -after or None) for before, after in pairs))]


@layer("UpSampling{}")
@any_data_format
def up_sampling(x: Tensor, *, size: Sizes, interpolation: Interpolation = "nearest") -> Tensor:
    batch, *space, channels = x.type.shape
    pairs = list(zip(space, per_axis(size, len(space)), strict=True))
    larger = [old * factor for old, factor in pairs]
    if interpolation != "nearest":
        return resized(x, larger, interpolation)
    spaced = ops.reshape(x, [batch, *(n for old in space for n in (old, 1)), channels])
    repeated = ops.broadcast_to(spaced, [batch, *(n for pair in pairs for n in pair), channels])
    return ops.reshape(repeated, [batch, *larger, channels])
