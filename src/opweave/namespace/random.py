"""Random numbers from explicit keys: one key gives the same numbers, eager or compiled.

A key is two int64, and works as the seed of TensorFlow's stateless ops does.
"""

from collections.abc import Callable
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError
from opweave.namespace.arguments import as_dtype, as_float, as_shape, as_size, as_tensor
from opweave.operations import philox

__all__ = [
    "bernoulli",
    "categorical",
    "fold_in",
    "key",
    "normal",
    "permutation",
    "randint",
    "split",
    "truncated_normal",
    "uniform",
]


def _integer(value: Any, what: str) -> Tensor:
    x = as_tensor(value)
    ops.expect_kind(what, x, "iu")
    return ops.conform(ops.astype(x, dtypes.int64), (), "{} takes a scalar, not {}.", what, x.type)


def _state(key: Any) -> Tensor:
    key = as_tensor(key)
    if key.dtype.kind not in "iu" or key.ndim != 1:
        raise DTypeError(f"A key comes from ow.random.key or split; it cannot be {key.type}.")
    seed = ops.conform(key, [2], "A key is 2 integers, not {}.", key.type)
    return ops.host_call(philox.state_of_seed, [seed], [(dtypes.uint64, [3])])[0]


def _draw(
    sampler: Callable[..., Array], key: Any, shape: Any, dtype: DType, *limits: Tensor
) -> Tensor:
    shape = ops.as_shape(as_shape(shape, dtype))
    operands = [_state(key), *limits]
    return ops.host_call(sampler, operands, [(dtype, shape)], shape=shape, dtype=dtype)[0]


def _floats(sampler: Callable[..., Array], key: Any, shape: Any, dtype: Any) -> Tensor:
    dtype = as_dtype(dtype, dtypes.float32)
    if dtypes.kind(dtype) != "f":
        raise DTypeError(f"These numbers are floats; they cannot be {dtypes.name(dtype)}.")
    return _draw(sampler, key, shape, dtype)


def key(seed: Any) -> Tensor:
    """Return the key for an integer."""
    return ops.stack([ops.asarray(0), _integer(seed, "ow.random.key")])


def split(key: Any, num: int = 2) -> Tensor:
    """Return `num` new keys, as rows."""
    return _draw(philox.full_integers, key, (num, 2), dtypes.int64)


def fold_in(key: Any, data: Any) -> Tensor:
    """Return a new key for an integer, such as the number of a step."""
    first = _draw(philox.full_integers, key, (), dtypes.int64)
    return ops.stack([first, _integer(data, "fold_in")])


def uniform(
    key: Any, shape: Any = (), *, minval: Any = 0, maxval: Any = 1, dtype: Any = None
) -> Tensor:
    """Draw floats evenly from `minval` up to, but without, `maxval`."""
    fractions = _floats(philox.uniform, key, shape, dtype)
    low, high = as_tensor(minval, fractions.dtype), as_tensor(maxval, fractions.dtype)
    return fractions * (high - low) + low


def normal(key: Any, shape: Any = (), *, dtype: Any = None) -> Tensor:
    """Draw normal numbers with the mean 0 and the variance 1."""
    return _floats(philox.normal, key, shape, dtype)


def truncated_normal(key: Any, shape: Any = (), *, dtype: Any = None) -> Tensor:
    """Draw standard normal numbers that lie between -2 and 2."""
    return _floats(philox.truncated_normal, key, shape, dtype)


def randint(key: Any, shape: Any, minval: Any, maxval: Any) -> Tensor:
    """Draw int64 from `minval` up to, but without, `maxval`."""
    limits = _integer(minval, "randint"), _integer(maxval, "randint")
    return _draw(philox.integers, key, shape, dtypes.int64, *limits)


def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Tensor:
    """Draw bools that are true with the probability `p`, by default in its shape."""
    p = ops.widened(as_float(p))
    return uniform(key, p.type.shape if shape is None else shape, dtype=p.dtype) < p


def categorical(key: Any, logits: Any) -> Tensor:
    """Draw a class for each vector of logits along the last axis."""
    logits = ops.widened(as_float(logits))
    ops.expect_kind("categorical", logits, "f")
    count = logits.type.shape[-1] if logits.ndim else 0
    ops.require(count - 1, "The logits {} have no classes.", logits.type)
    rows = ops.reshape(logits, [-1, count])
    results = [(dtypes.int64, [rows.type.shape[0], 1])]
    (classes,) = ops.host_call(philox.categorical, [_state(key), rows], results, count=1)
    ops.check(classes < count, "A vector of logits has no finite element.")
    return ops.reshape(classes, logits.type.shape[:-1])


def permutation(key: Any, x: Any) -> Tensor:
    """Return the rows of x, or the integers below x, in a random order."""
    rows = as_tensor(x) if as_tensor(x).ndim else ops.iota(as_size(x))
    size = rows.type.shape[0]
    (order,) = ops.host_call(philox.permutation, [_state(key)], [(dtypes.int64, [size])], size=size)
    return ops.gather(rows, order, clamp=True)
