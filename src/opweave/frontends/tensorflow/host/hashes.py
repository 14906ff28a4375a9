"""TensorFlow's hash functions, from arrays of strings to arrays of uint64."""

from collections.abc import Callable

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array
from opweave.frontends.tensorflow.host.farmhash import fingerprint64
from opweave.frontends.tensorflow.host.strings import each, lengths
from opweave.runtime.routines import Routines

_MURMUR_FACTOR = np.uint64(0xC6A4A7935BD1E995)
_MURMUR_SEED = np.uint64(0xDECAFCAFFE)
_SIP_STATE = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").tolist()


def fingerprint(x: Array, *, routines: Routines | None = None) -> Array:
    return routines.fingerprint(x) if routines else each(fingerprint64, x, dtypes.uint64)


def combine(first: Array, second: Array) -> Array:
    """TensorFlow's FingerprintCat64."""
    return _finish((first ^ _MURMUR_FACTOR ^ _scramble(second)) * _MURMUR_FACTOR)


def murmur(x: Array) -> Array:
    """MurmurHash64A, which is TensorFlow's Hash64."""

    def digest(words: Array, sizes: Array) -> Array:
        state = _MURMUR_SEED ^ sizes * _MURMUR_FACTOR
        for word in _scramble(words[:-1]):
            state = (state ^ word) * _MURMUR_FACTOR
        return _finish(np.where(sizes % 8, (state ^ words[-1]) * _MURMUR_FACTOR, state))

    return _by_word_count(digest, x)


def sip(x: Array, key: tuple[int, ...]) -> Array:
    """SipHash-2-4, which is TensorFlow's StrongKeyedHash."""

    def digest(words: Array, sizes: Array) -> Array:
        starts = [start ^ key[index % 2] % 2**64 for index, start in enumerate(_SIP_STATE)]
        state = [np.full(len(sizes), start, np.uint64) for start in starts]
        for word in (*words[:-1], words[-1] | sizes << 56):
            state[3] ^= word
            _sip_rounds(state, 2)
            state[0] ^= word
        state[2] ^= 0xFF
        _sip_rounds(state, 4)
        return np.bitwise_xor.reduce(state)

    return _by_word_count(digest, x)


def _scramble(word: Array) -> Array:
    word = word * _MURMUR_FACTOR
    return (word ^ word >> 47) * _MURMUR_FACTOR


def _finish(state: Array) -> Array:
    state = (state ^ state >> 47) * _MURMUR_FACTOR
    return state ^ state >> 47


def _sip_rounds(state: list[Array], count: int) -> None:
    for _ in range(count):
        for target, source, bits in ((0, 1, 13), (2, 3, 16), (0, 3, 21), (2, 1, 17)):
            state[target] += state[source]
            state[source] = _rotate(state[source], bits) ^ state[target]
            if source == 1:
                state[target] = _rotate(state[target], 32)


def _rotate(word: Array, bits: int) -> Array:
    return word << bits | word >> (64 - bits)


def _by_word_count(digest: Callable[[Array, Array], Array], x: Array) -> Array:
    """Hash together the strings that have as many whole 8-byte words.

    `digest` gets their sizes, and a row for each word. The last row is the rest, padded with zeros.
    """
    strings = x.ravel()
    sizes = lengths(strings.tolist()).astype(np.uint64)
    counts = sizes // 8 + 1
    hashes = np.empty(x.size, np.uint64)
    order = counts.argsort()
    distinct, starts = np.unique(counts[order], return_index=True)
    for count, group in zip(distinct.tolist(), np.split(order, starts)[1:], strict=True):
        words = strings[group].astype(f"S{8 * count}").view("<u8").reshape(-1, count)
        hashes[group] = digest(words.T, sizes[group])
    return hashes.reshape(x.shape)
