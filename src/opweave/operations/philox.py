"""The Philox 4x32-10 generator, and TensorFlow's ways to turn its words into samples.

A state is three uint64: the counter's low and high halves, and the key. Each value of the counter
gives a block of four 32-bit words.
"""

import math
import os
from collections.abc import Callable

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError

# How far apart TensorFlow keeps the streams of samples that may need any number of words.
RESERVE = 256
_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
_KEY_STEPS = np.array([[0x9E3779B9], [0xBB67AE85]], np.uint32)
_ROUNDS = 10
_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_TRUNCATION = 2


def _blocks(state: Array, offsets: Array) -> Array:
    """Return the block at each offset from the counter, as [offsets, 4]."""
    low = state[0] + offsets.astype(np.uint64)
    counters = np.stack([low, state[1] + (low < state[0])])
    even, odd = counters.astype(np.uint32), (counters >> 32).astype(np.uint32)
    key = np.array([[state[2]], [state[2] >> 32]]).astype(np.uint32)
    for _ in range(_ROUNDS):
        products = (even * _MULTIPLIERS)[::-1]
        even, odd = (products >> 32).astype(np.uint32) ^ odd ^ key, products.astype(np.uint32)
        key += _KEY_STEPS
    return np.stack([even[0], odd[0], even[1], odd[1]], 1)


def _words(state: Array, count: int, dtype: DType = dtypes.uint32) -> Array:
    """Return whole blocks with enough words for `count` samples of a type."""
    per_block = 2 if dtype.itemsize == 8 else 4
    return _blocks(state, np.arange(-(-count // per_block))).ravel()


def _shaped(samples: Array, shape: tuple[int, ...]) -> Array:
    return samples.ravel()[: math.prod(shape)].reshape(shape)


def fresh_state() -> Array:
    return np.frombuffer(os.urandom(24), np.uint64)


def state_of_seed(seed: Array) -> Array:
    """Scramble a stateless op's two seeds."""
    start = np.append(seed.astype(np.uint64), np.uint64(_SCRAMBLING_KEY))
    key, high = _blocks(start, np.arange(1))[0].view(np.uint64)
    return np.array([0, high, key], np.uint64)


def _fractions(words: Array, dtype: DType) -> Array:
    """Fill a mantissa with the low bits of a word, or of two for float64."""
    if dtype == dtypes.float64:
        words = words[..., 0::2].astype(np.uint64) << 32 | words[..., 1::2]
    steps = 1 << dtypes.finfo(dtype).nmant
    return ((words & (steps - 1)) / steps).astype(dtype)


def uniform(state: Array, *, shape: tuple[int, ...], dtype: DType) -> Array:
    return _shaped(_fractions(_words(state, math.prod(shape), dtype), dtype), shape)


def full_integers(state: Array, *, shape: tuple[int, ...], dtype: DType) -> Array:
    return _shaped(_words(state, math.prod(shape), dtype).view(dtype), shape)


def integers(
    state: Array, low: Array, high: Array, *, shape: tuple[int, ...], dtype: DType
) -> Array:
    if low >= high and 0 not in shape:
        raise OpweaveError(f"The minval {low} must be less than the maxval {high}.")
    unsigned = np.dtype(f"u{dtype.itemsize}")
    bits = full_integers(state, shape=shape, dtype=unsigned)
    return np.asarray(low + (bits % max(int(high) - int(low), 1)).astype(dtype))


def _box_muller(words: Array, dtype: DType) -> Array:
    """Each function is computed in float64 and rounded, which is nearest to the C library."""
    real = dtypes.float64 if dtype == dtypes.float64 else dtypes.float32
    fractions = _fractions(words, real)
    logs = np.log(np.maximum(fractions[..., 0::2], 1e-7), dtype=np.float64).astype(real)
    angles = (2 * np.pi * fractions[..., 1::2].astype(np.float64)).astype(real).astype(np.float64)
    directions = np.stack([np.sin(angles), np.cos(angles)], -1).astype(real)
    return (directions * np.sqrt(-2 * logs)[..., None]).reshape(fractions.shape)


def normal(state: Array, *, shape: tuple[int, ...], dtype: DType) -> Array:
    words = _words(state, math.prod(shape), dtype)
    return _shaped(_box_muller(words, dtype), shape).astype(dtype)


def truncated_normal(state: Array, *, shape: tuple[int, ...], dtype: DType) -> Array:
    """Each group of samples draws blocks from a stream of its own until enough are accepted."""
    size = 2 if dtype == dtypes.float64 else 4
    groups = -(-math.prod(shape) // size)
    samples, filled = np.empty((groups, size), dtype), np.zeros(groups, np.int64)
    waiting, block = np.arange(groups), 0
    while waiting.size:
        draws = _box_muller(_blocks(state, waiting * (size * RESERVE // 4) + block), dtype)
        accepted = np.abs(draws) < _TRUNCATION
        indices = filled[waiting, None] + accepted.cumsum(1) - 1
        rows, columns = np.nonzero(accepted & (indices < size))
        samples[waiting[rows], indices[rows, columns]] = draws[rows, columns]
        filled[waiting] = indices[:, -1] + 1
        waiting, block = waiting[filled[waiting] < size], block + 1
    return _shaped(samples, shape)


class _Pairs:
    """Draws float64 for many streams. A block gives two, and TensorFlow uses the second first."""

    def __init__(
        self, state: Array, positions: Array, convert: Callable[[Array, DType], Array]
    ) -> None:
        self._state, self._positions, self._convert = state, positions, convert
        self._spare, self._has_spare = np.zeros(len(positions)), np.zeros(len(positions), bool)

    def draw(self, streams: Array) -> Array:
        values, needs_block = self._spare[streams], ~self._has_spare[streams]
        fresh = streams[needs_block]
        pairs = self._convert(_blocks(self._state, self._positions[fresh]), dtypes.float64)
        self._positions[fresh] += 1
        self._spare[fresh], values[needs_block] = pairs.T
        self._has_spare[streams] = needs_block
        return values


def gamma(state: Array, alphas: Array, *, count: int) -> Array:
    """Return [alphas, count] samples, each from its own stream, by Marsaglia and Tsang's method."""
    alpha = np.repeat(alphas.astype(np.float64), count)
    positions = np.arange(alpha.size) * RESERVE
    normals, uniforms = (_Pairs(state, positions, each) for each in (_box_muller, _fractions))
    centres = alpha + np.where(alpha < 1, 2 / 3, -1 / 3)
    samples = np.empty(alpha.size)
    samples[alpha == 1] = -np.log1p(-uniforms.draw(np.flatnonzero(alpha == 1)))
    waiting = np.flatnonzero(alpha != 1)
    while waiting.size:
        x = normals.draw(waiting)
        cube = (1 + x / 3 / np.sqrt(centres[waiting])) ** 3
        done = ~(cube <= 0)  # NaN, from an alpha that is not valid, must end too.
        tried, x, cube = waiting[done], x[done], cube[done]
        u = uniforms.draw(tried)
        bound = 0.5 * x * x + centres[tried] * (1 - cube + np.log(cube))
        samples[tried] = centres[tried] * cube
        done[done] = (u < 1 - 0.0331 * x**4) | (np.log(u) < bound)
        waiting = waiting[~done]
    small = np.flatnonzero(alpha < 1)
    samples[small] *= uniforms.draw(small) ** (1 / alpha[small])
    return samples.reshape(alphas.size, count).astype(alphas.dtype)


def permutation(state: Array, *, size: int) -> Array:
    order = list(range(size))
    jumps = _words(state, size)[:size] % np.arange(size, 0, -1)
    for index, jump in enumerate(jumps.tolist()):
        order[index], order[index + jump] = order[index + jump], order[index]
    return np.array(order, np.int64)


def categorical(state: Array, logits: Array, *, count: int) -> Array:
    """Draw classes as TensorFlow does on one thread. Logits that are not finite are never drawn."""
    scores = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
    highest = scores.max(1, keepdims=True, initial=np.finfo(np.float64).min)
    totals = np.exp(scores - highest).cumsum(1)
    targets = uniform(state, shape=(len(logits), count), dtype=dtypes.float64) * totals[:, -1:]
    classes = np.empty(targets.shape, np.int64)
    for row, total in enumerate(totals):
        classes[row] = total.searchsorted(targets[row], "right")
    return classes
