"""The native inner loops of host ops, against the NumPy code that they stand in for."""

import hashlib
import random
import struct

import numpy as np
import pytest

from opweave import dtypes
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host import examples, hashes, selection, sparse, tokens
from opweave.frontends.tensorflow.host.strings import objects
from opweave.runtime.code import load

KEYS = (b"a", b"bb", b"")
KINDS = {1: dtypes.string, 2: dtypes.float32, 3: dtypes.int64}


@pytest.fixture(scope="module")
def routines():
    return load("define i64 @f(ptr %arguments) { ret i64 0 }").routines


def outcome(function, *arguments, **options):
    try:
        results = function(*arguments, **options)
    except OpweaveError as error:
        return str(error)
    results = results if isinstance(results, tuple) else [results]
    return [(x.dtype, x.shape, repr(x.tolist())) for x in results]


def agree(routines, function, *arguments, **options):
    wanted = outcome(function, *arguments, **options)
    assert outcome(function, *arguments, **options, routines=routines) == wanted


def test_fingerprints_of_every_length(routines):
    """The digest is of `tf.fingerprint` on the same strings, from TensorFlow 2.22."""
    strings = objects(hashlib.shake_128(b"%d" % size).digest(size) for size in range(300))
    for each in None, routines:
        found = hashes.fingerprint(strings, routines=each)
        assert (
            hashlib.sha256(found.tobytes()).hexdigest()[:32] == "86dc9a50bfb25d268e71072d1b90252b"
        )


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def feature(draw, kind):
    count = draw.choice([0, 1, 1, 3, 70])
    if kind == 1:
        items = [field(1, draw.randbytes(draw.choice([0, 2, 200]))) for _ in range(count)]
    elif kind == 2:
        items = [field(1, struct.pack(f"<{count}f", *(draw.random() for _ in range(count))))]
    else:
        items = [field(1, b"".join(varint(draw.getrandbits(64) >> n % 64) for n in range(count)))]
    return field(kind, b"".join(items))


def record(draw, kind):
    keys = draw.choices([*KEYS, b"other"], k=draw.randrange(5))
    return field(1, b"".join(field(1, field(1, k) + field(2, feature(draw, kind))) for k in keys))


def damaged(draw, data):
    at = draw.randrange(min(len(data), 24) + 1)
    return data[:at] + draw.choice(
        [b"", draw.randbytes(1) + data[at + 1 :], b"\x08\x01" + data[at:]]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_examples(routines, kind):
    draw, dtype = random.Random(kind), KINDS[kind]
    for _ in range(100):
        records = objects(record(draw, kind) for _ in range(3))
        cells = routines.find_cells(records, 1, KEYS)
        assert routines.read_cells(cells, dtype) is not None
        for _ in range(3):  # Whole at first, and then more and more damaged.
            agree(routines, examples.find_cells, records, keys=KEYS, field="features")
            agree(routines, examples.sparse_features, cells, keys=KEYS, dtype=dtype)
            records[1], cells[1, 1] = damaged(draw, records[1]), damaged(draw, cells[1, 1])


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_unique(routines, dtype):
    rng = np.random.default_rng(0)
    for size in (0, 1, 2, 31, 32, 1000):
        for spread in (3, 2**62):
            x = rng.integers(-spread, spread, size).astype(dtype)
            assert routines.unique(x.astype(np.int64)) is not None
            agree(routines, selection.unique, x, dtype=dtypes.int32)


def test_colliding_keys_are_left_to_a_dict(routines):
    keys = np.arange(500, dtype=np.uint64) * np.uint64(pow(0x9E3779B97F4A7C15, -1, 2**64))
    assert routines.unique(keys.view(np.int64)) is None
    agree(routines, selection.unique, keys, dtype=dtypes.int64)


def test_fill_empty_rows(routines):
    rng = np.random.default_rng(0)
    for _ in range(200):
        count, rank, height = rng.integers(0, 6), rng.integers(1, 4), rng.integers(-1, 7)
        indices = rng.integers(rng.choice([0, 0, 0, -1]), 5, (count, rank))
        if rng.random() < 0.8:
            indices = indices[indices[:, 0].argsort()]
        values, default = objects(b"%d" % n for n in range(count)), objects([b"-"]).reshape(())
        agree(routines, sparse.fill_empty_rows, indices, values, np.full(rank, height), default)


@pytest.mark.parametrize("pad_width", [-1, 0, 1, 2])
def test_short_texts_get_the_same_ngrams(monkeypatch, pad_width):
    data, splits = objects(b"%d" % (n % 4) for n in range(9)), np.array([0, 0, 1, 3, 9], np.int32)
    options = {"separator": b"|", "widths": (3, 1, 2), "pads": (b"<", b">"), "keep_short": False}
    wanted = outcome(tokens.ngrams, data, splits, pad_width=pad_width, **options)
    monkeypatch.setattr(tokens, "_FEW_TOKENS", 0)
    assert outcome(tokens.ngrams, data, splits, pad_width=pad_width, **options) == wanted
