"""Counter-based random bits. A state is a 64-bit key and then the counter's 64-bit words."""

from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.frontends.hlo.registry import lowers, tensorflow_op
from opweave.ir import dims


def _halves(x: Tensor) -> list[Tensor]:
    return [ops.astype(x, dtypes.uint32), ops.astype(ops.bitwise_right_shift(x, 32), dtypes.uint32)]


def _philox(key: list[Tensor], low: Tensor, high: Tensor) -> list[Tensor]:
    words = [*_halves(low), *_halves(high)]
    for _ in range(10):
        first, second = (
            _halves(ops.astype(words[at], dtypes.uint64) * factor)
            for at, factor in ((0, 0xD2511F53), (2, 0xCD9E8D57))
        )
        words = [second[1] ^ words[1] ^ key[0], second[0], first[1] ^ words[3] ^ key[1], first[0]]
        key = [key[0] + 0x9E3779B9, key[1] + 0xBB67AE85]
    return words


def _threefry(key: list[Tensor], counters: Tensor) -> list[Tensor]:
    keys = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    x, y = (word + each for word, each in zip(_halves(counters), key, strict=True))
    for turn in range(1, 6):
        for bits in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            x += y
            y = (ops.bitwise_left_shift(y, bits) | ops.bitwise_right_shift(y, 32 - bits)) ^ x
        x, y = x + keys[turn % 3], y + keys[(turn + 1) % 3] + turn
    return [x, y]


def random_bits(state: Tensor, shape: Any, dtype: Any, *, threefry: bool) -> list[Tensor]:
    """Return the next state, and the generator's blocks one after another."""
    if state.dtype != dtypes.uint64 or state.type.shape not in ((2,), (3,)):
        raise ShapeError(f"The state of a generator must be two or three uint64, not {state.type}.")
    size = dims.product(shape) * (2 if dtype.itemsize == 8 else 1)
    count = dims.ceil_divide(size, 2 if threefry else 4)
    counters = state[1] + ops.astype(ops.iota(count + 1), dtypes.uint64)
    carries = ops.astype(counters < state[1], dtypes.uint64)
    highs = state[2 % state.type.shape[0]] + carries
    key = _halves(state[0])
    blocks = _threefry(key, counters[:-1]) if threefry else _philox(key, counters[:-1], highs[:-1])
    words = ops.narrow(ops.reshape(ops.stack(blocks, axis=1), [-1]), 0, 0, size)
    if dtype.itemsize == 8:
        words = tensorflow_op("Bitcast", ops.reshape(words, [-1, 2]), type=dtype)
    following = ops.stack([state[0], counters[-1], highs[-1]])[: state.type.shape[0]]
    return [following, ops.reshape(ops.astype(words, dtype), shape)]


@lowers("rng_bit_generator", "@stablehlo.dynamic_rng_bit_generator")
def rng_bit_generator(state: Tensor, shape: Tensor | None = None, *, types: Any) -> list[Tensor]:
    """The survey refuses THREE_FRY, whose blocks XLA lays out in an order of its own."""
    sizes = types[1].shape if shape is None else ops.to_dims(shape)
    return random_bits(state, sizes, types[1].dtype, threefry=False)
