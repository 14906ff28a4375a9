"""Random numbers. Given seeds, they are the ones that TensorFlow draws on a CPU."""

from collections.abc import Callable

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable, state_variable
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, ShapeError
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import Sizes, lowers
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.layout import scalar, size_list
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.operations import philox

_PHILOX, _AUTO_SELECT = 1, 3
_STATE = dtypes.uint64, [3]
_Sampler = Callable[..., Array]


def _check_algorithm(alg: Tensor) -> None:
    message = "The random algorithm {} is not Philox, which is the only one for a CPU."
    ops.check((scalar("algorithm", alg) == _PHILOX) | (alg == _AUTO_SELECT), message, alg)


def _seeded(seed: Tensor) -> Tensor:
    seed = ops.conform(seed, [2], "The seed must be 2 integers, not {}.", seed.type)
    return ops.host_call(philox.state_of_seed, [seed], [_STATE])[0]


def _keyed(key: Tensor, counter: Tensor, alg: Tensor) -> Tensor:
    _check_algorithm(alg)
    expect_rank(counter, "counter", 1)
    key = ops.conform(key, [1], "The key must be 1 integer, not {}.", key.type)
    return ops.astype(ops.concat([ops.narrow(counter, 0, 0, 2), key]), dtypes.uint64)


def _reserved(scope: Scope, seed: int, seed2: int, blocks: Dim) -> Tensor:
    """Return the state of this node's own stream, which then moves on by `blocks`."""
    if seed == seed2 == 0:
        return ops.host_call(philox.fresh_state, [], [_STATE], effect=True)[0]
    assert scope.node is not None
    start = state_variable(np.zeros(1, np.int64), scope.node.name)
    key = "random", scope.caller, scope.node.name, seed, seed2
    counter = scope.resources.setdefault(key, start)
    position = counter.read()
    counter.assign(position + blocks)
    return ops.astype(ops.concat([position, ops.asarray(np.array([seed2, seed]))]), dtypes.uint64)


def _blocks_for(shape: Sizes) -> Dim:
    return dims.product(size_list("shape", shape)) * philox.RESERVE


def _draw(sampler: _Sampler, state: Tensor, shape: Sizes, dtype: DType, *limits: Tensor) -> Tensor:
    if sampler in (philox.integers, philox.full_integers):
        fits = dtype.kind in "iu" and dtype.itemsize >= 4
    else:
        fits = dtypes.kind(dtype) == "f"
    if not fits:
        raise DTypeError(f"This op cannot draw values of the type {dtypes.name(dtype)}.")
    sizes = size_list("shape", shape)
    operands = [state, *(scalar("minval or maxval", limit) for limit in limits)]
    return ops.host_call(sampler, operands, [(dtype, sizes)], shape=sizes, dtype=dtype)[0]


def _register_stateless(name: str, sampler: _Sampler, default: DType = dtypes.float32) -> None:
    @lowers(name)
    def from_seed(shape: Sizes, seed: Tensor, *, dtype: DType = default) -> Tensor:
        return _draw(sampler, _seeded(seed), shape, dtype)

    @lowers(f"{name}V2")
    def from_key(
        shape: Sizes, key: Tensor, counter: Tensor, alg: Tensor, *, dtype: DType = default
    ) -> Tensor:
        return _draw(sampler, _keyed(key, counter, alg), shape, dtype)


def _register_stateful(name: str, sampler: _Sampler) -> None:
    @lowers(name)
    def draw(shape: Sizes, *, dtype: DType, seed: int = 0, seed2: int = 0, scope: Scope) -> Tensor:
        return _draw(sampler, _reserved(scope, seed, seed2, _blocks_for(shape)), shape, dtype)


_register_stateless("StatelessRandomUniform", philox.uniform)
_register_stateless("StatelessRandomNormal", philox.normal)
_register_stateless("StatelessTruncatedNormal", philox.truncated_normal)
_register_stateless("StatelessRandomUniformFullInt", philox.full_integers, dtypes.uint64)
_register_stateful("RandomUniform", philox.uniform)
_register_stateful("RandomStandardNormal", philox.normal)
_register_stateful("TruncatedNormal", philox.truncated_normal)


@lowers("StatelessRandomUniformInt")
def stateless_uniform_int(shape: Sizes, seed: Tensor, minval: Tensor, maxval: Tensor) -> Tensor:
    return _draw(philox.integers, _seeded(seed), shape, minval.dtype, minval, maxval)


@lowers("StatelessRandomUniformIntV2")
def stateless_uniform_int_v2(
    shape: Sizes, key: Tensor, counter: Tensor, alg: Tensor, minval: Tensor, maxval: Tensor
) -> Tensor:
    return _draw(philox.integers, _keyed(key, counter, alg), shape, minval.dtype, minval, maxval)


@lowers("RandomUniformInt")
def random_uniform_int(
    shape: Sizes, minval: Tensor, maxval: Tensor, *, seed: int = 0, seed2: int = 0, scope: Scope
) -> Tensor:
    state = _reserved(scope, seed, seed2, _blocks_for(shape))
    return _draw(philox.integers, state, shape, minval.dtype, minval, maxval)


def _gamma(state: Tensor, shape: Sizes, alpha: Tensor) -> Tensor:
    sizes = size_list("shape", shape)
    leading = sizes[: max(len(sizes) - alpha.ndim, 0)]
    message = "The shape {} must end with that of alpha, {}.", sizes, alpha.type.shape
    alpha = ops.conform(alpha, sizes[len(leading) :], *message)
    count = dims.product(leading)
    results = [(alpha.dtype, (alpha.type.size, count))]
    (samples,) = ops.host_call(philox.gamma, [state, alpha], results, count=count)
    return ops.reshape(ops.matrix_transpose(samples), sizes)


@lowers("StatelessRandomGammaV2")
def stateless_gamma_v2(shape: Sizes, seed: Tensor, alpha: Tensor) -> Tensor:
    return _gamma(_seeded(seed), shape, alpha)


@lowers("StatelessRandomGammaV3")
def stateless_gamma_v3(
    shape: Sizes, key: Tensor, counter: Tensor, alg: Tensor, alpha: Tensor
) -> Tensor:
    return _gamma(_keyed(key, counter, alg), shape, alpha)


@lowers("StatelessRandomGetAlg")
def get_alg() -> Tensor:
    return ops.asarray(_PHILOX, dtype=dtypes.int32)


@lowers("StatelessRandomGetKeyCounter", outputs=("key", "counter"))
def get_key_counter(seed: Tensor) -> tuple[Tensor, Tensor]:
    state = _seeded(seed)
    return state[2:], state[:2]


@lowers("StatelessRandomGetKeyCounterAlg", outputs=("key", "counter", "alg"))
def get_key_counter_alg(seed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return *get_key_counter(seed), get_alg()


@lowers("RngReadAndSkip")
def rng_read_and_skip(resource: Variable, alg: Tensor, delta: Tensor) -> Tensor:
    _check_algorithm(alg)
    old = resource.read()
    expect_rank(old, "generator's state", 1)
    state = ops.narrow(old, 0, 0, 3)
    low, high = (ops.astype(state[at : at + 1], dtypes.uint64) for at in (0, 1))
    moved = low + ops.astype(scalar("delta", delta), dtypes.uint64) * philox.RESERVE
    counter = ops.concat([moved, high + ops.astype(moved < low, dtypes.uint64)])
    resource.assign(ops.concat([ops.astype(counter, old.dtype), old[2:]]))
    return state


@lowers("RngSkip")
def rng_skip(resource: Variable, algorithm: Tensor, delta: Tensor) -> None:
    rng_read_and_skip(resource, algorithm, delta)


def _shuffled(value: Tensor, state: Tensor) -> Tensor:
    if not value.ndim:
        return value
    size = value.type.shape[0]
    (order,) = ops.host_call(philox.permutation, [state], [(dtypes.int64, [size])], size=size)
    return ops.gather(value, order, clamp=True)


@lowers("StatelessShuffle")
def stateless_shuffle(value: Tensor, key: Tensor, counter: Tensor, alg: Tensor) -> Tensor:
    return _shuffled(value, _keyed(key, counter, alg))


@lowers("RandomShuffle")
def random_shuffle(value: Tensor, *, seed: int = 0, seed2: int = 0, scope: Scope) -> Tensor:
    swaps = (value.type.shape[0] - 1) * dims.minimum(value.type.size, 1) if value.ndim else 0
    return _shuffled(value, _reserved(scope, seed, seed2, dims.ceil_divide(swaps, 4)))


def _samples_shape(logits: Tensor, num_samples: Sizes) -> tuple[Dim, ...]:
    expect_rank(logits, "logits", 2)
    if isinstance(num_samples, list):
        raise ShapeError(f"The num_samples must be a scalar, not {num_samples}.")
    ops.require(logits.type.shape[1] - 1, "The logits {} have no classes.", logits.type)
    return ops.as_shape([logits.type.shape[0], num_samples])


def _classes(state: Tensor, logits: Tensor, shape: tuple[Dim, ...], dtype: DType) -> Tensor:
    results = [(dtypes.int64, shape)]
    (classes,) = ops.host_call(philox.categorical, [state, logits], results, count=shape[1])
    return ops.astype(classes, dtype)


@lowers("StatelessMultinomial")
def stateless_multinomial(
    logits: Tensor, num_samples: Sizes, seed: Tensor, *, output_dtype: DType = dtypes.int64
) -> Tensor:
    return _classes(_seeded(seed), logits, _samples_shape(logits, num_samples), output_dtype)


@lowers("Multinomial")
def multinomial(
    logits: Tensor,
    num_samples: Sizes,
    *,
    seed: int = 0,
    seed2: int = 0,
    output_dtype: DType = dtypes.int64,
    scope: Scope,
) -> Tensor:
    rows, count = shape = _samples_shape(logits, num_samples)
    words = 2 * 4 * dims.ceil_divide(count, 4)  # Two for each sample, in groups of four samples.
    state = _reserved(scope, seed, seed2, rows * words * philox.RESERVE)
    return _classes(state, logits, shape, output_dtype)
