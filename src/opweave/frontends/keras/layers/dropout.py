"""Dropout and noise, which do nothing outside training."""

import math
from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.registry import DataFormat, layer
from opweave.namespace import random

# The value to which SELU falls.
_SELU_LIMIT = -1.6732632423543772 * 1.0507009873554805


def _kept(x: Tensor, call: Call, rate: float, noise_shape: Any) -> Tensor:
    """A size of None in `noise_shape` is that of x."""
    sizes = x.type.shape[x.ndim - len(noise_shape) :] if noise_shape else x.type.shape
    pairs = zip(noise_shape or sizes, sizes, strict=True)
    shape = [size if given is None else given for given, size in pairs]
    return random.uniform(call.run.random_key(), shape) >= rate


@layer("Dropout", keeps_mask=True)
def dropout(x: Tensor, *, call: Call, rate: float, noise_shape: Any = None) -> Tensor:
    if not (call.training and rate > 0):
        return x
    return ops.where(_kept(x, call, rate, noise_shape), x * (1 / (1 - rate) if rate < 1 else 0), 0)


@layer("SpatialDropout{}", keeps_mask=True)
def spatial_dropout(
    x: Tensor,
    *,
    call: Call,
    rate: float,
    data_format: DataFormat | None = None,
    noise_shape: Any = None,
) -> Tensor:
    space = [1] * (x.ndim - 2)
    shape = [None, None, *space] if data_format == "channels_first" else [None, *space, None]
    return dropout(x, call=call, rate=rate, noise_shape=shape)


@layer("StochasticDepth")
def stochastic_depth(x: Tensor, *, call: Call, drop_path_rate: float) -> Tensor:
    """It comes from keras.applications."""
    return dropout(x, call=call, rate=drop_path_rate, noise_shape=[None] + [1] * (x.ndim - 1))


@layer("AlphaDropout", keeps_mask=True)
def alpha_dropout(x: Tensor, *, call: Call, rate: float, noise_shape: Any = None) -> Tensor:
    if not (call.training and rate > 0):
        return x
    factor = 1 / math.sqrt((1 - rate) * (1 + rate * _SELU_LIMIT**2))
    dropped = ops.where(_kept(x, call, rate, noise_shape), x, _SELU_LIMIT)
    return (dropped - _SELU_LIMIT * rate) * factor


def _noise(x: Tensor, call: Call) -> Tensor:
    return ops.astype(random.normal(call.run.random_key(), x.type.shape), x.dtype)


@layer("GaussianNoise", keeps_mask=True)
def gaussian_noise(x: Tensor, *, call: Call, stddev: float) -> Tensor:
    return x + stddev * _noise(x, call) if call.training else x


@layer("GaussianDropout", keeps_mask=True)
def gaussian_dropout(x: Tensor, *, call: Call, rate: float) -> Tensor:
    return x * (1 + math.sqrt(rate / (1 - rate)) * _noise(x, call)) if call.training else x
