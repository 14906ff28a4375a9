"""FarmHash's Fingerprint64 in Python: the reference for runtime/native/python/farmhash.ll."""

import struct

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MASK = (1 << 64) - 1
_Pair = tuple[int, int]
_State = tuple[int, int, int, _Pair, _Pair]


def fingerprint64(data: bytes) -> int:
    """Sums and products wrap around, so they are masked only before a shift to the right."""
    size = len(data)
    factor = _K2 + 2 * size
    if size == 0:
        return _K2
    if size < 4:
        front, back = data[0] + (data[size >> 1] << 8), size + (data[-1] << 2)
        return _fold(front * _K2 ^ back * _K0) * _K2 & _MASK
    if size < 8:
        first, last = struct.unpack("<2I", data[:4] + data[-4:])
        return _mix(size + (first << 3), last, factor)
    if size <= 16:
        first, last = struct.unpack("<2Q", data[:8] + data[-8:])
        a = first + _K2
        return _mix(_rotate(last, 37) * factor + a, (_rotate(a, 25) + last) * factor, factor)
    if size > 64:
        return _long(data)
    first, second, second_last, last = struct.unpack("<4Q", data[:16] + data[-16:])
    a = first * (_K1 if size <= 32 else _K2)
    y, z = _four(a, second, last * factor, second_last * _K2, _K2, factor)
    if size <= 32:
        return z
    e, f, g, h = struct.unpack("<4Q", data[16:32] + data[-32:-16])
    return _four(e * factor, f, (y + g) * factor, (z + h) * factor, a, factor)[1]


def _long(data: bytes) -> int:
    y = 81 * _K1 + 113
    x, z = 81 * _K2 + int.from_bytes(data[:8], "little"), _fold(y * _K2 + 113) * _K2
    state = x, y, z, (0, 0), (0, 0)
    for start in range(0, len(data) - 64, 64):
        state = _block(state, data[start : start + 64], _K1, 1)
    x, y, z, (v0, v1), (w0, w1) = state
    factor = _K1 + 2 * (z & 0xFF)
    w0 += (len(data) - 1) & 63
    v0 += w0
    x, y, z, (v0, v1), (w0, w1) = _block((x, y, z, (v0, v1), (w0 + v0, w1)), data[-64:], factor, 9)
    return _mix(_mix(v0, w0, factor) + _fold(y) * _K0 + z, _mix(v1, w1, factor) + x, factor)


def _block(state: _State, block: bytes, factor: int, weight: int) -> _State:
    x, y, z, (v0, v1), (w0, w1) = state
    words = struct.unpack("<8Q", block)
    x = _rotate(x + y + v0 + words[1], 37) * factor ^ w1 * weight
    y = _rotate(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
    z = _rotate(z + w0, 33) * factor
    v = _half_block(words[:4], v1 * factor, x + w0)
    return z, y, x, v, _half_block(words[4:], z + w1, y + words[2])


def _half_block(words: tuple[int, ...], a: int, b: int) -> _Pair:
    start = a + words[0]
    total = start + words[1] + words[2]
    second = _rotate(b + start + words[3], 21) + _rotate(total, 44) + start
    return (total + words[3]) & _MASK, second & _MASK


def _four(a: int, b: int, c: int, d: int, seed: int, factor: int) -> _Pair:
    front = _rotate(a + b, 43) + _rotate(c, 30) + d
    return front, _mix(front, a + _rotate(b + seed, 18) + c, factor)


def _mix(u: int, v: int, factor: int) -> int:
    return _fold((v ^ _fold((u ^ v) * factor)) * factor) * factor & _MASK


def _fold(word: int) -> int:
    word &= _MASK
    return word ^ word >> 47


def _rotate(word: int, bits: int) -> int:
    word &= _MASK
    return (word >> bits | word << 64 - bits) & _MASK
