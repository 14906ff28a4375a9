"""Skip-grams of a sentence, and the signs of hashes."""

import re

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host.hashes import fingerprint
from opweave.frontends.tensorflow.host.strings import objects

MAX_SKIP_GRAMS = 1 << 22


def skip_grams(x: Array, *, size: int, skips: int, shorter: bool) -> Array:
    """In LiteRT's order: each gram comes after those that extend it."""
    text = x.item()
    # LiteRT never takes the first byte for a space, and then drops the word that it starts.
    first, *rest = re.split(rb"\s", text[1:])
    words = [
        word for word in (text[:1] + first, *rest) if word and not (rest and word[:1].isspace())
    ]
    found: list[bytes] = []
    pending = [(False, [start]) for start in reversed(range(len(words) * (len(words) >= size)))]
    for _ in range(2 * MAX_SKIP_GRAMS):
        if not pending:
            return objects(found)
        is_extended, gram = pending.pop()
        if not is_extended and len(gram) < size:
            following = range(gram[-1] + 1, min(gram[-1] + skips + 2, len(words)))
            pending += [(True, gram), *((False, [*gram, index]) for index in reversed(following))]
        elif shorter or len(gram) == size:
            found.append(b" ".join(words[index] for index in gram))
    raise OpweaveError(f"The sentence has over {MAX_SKIP_GRAMS:,} skip-grams.")


def hash_signs(seeds: Array, x: Array, weights: Array) -> Array:
    """Tell for each seed whether the weighted sum of its hashes with the rows of x is positive."""
    data = _serialized(x) if x.dtype == dtypes.string else x.tobytes()
    size = len(data) // max(len(x), 1)
    rows = [data[size * row :][:size] for row in range(len(x))]
    keys = objects(seed.tobytes() + row for seed in seeds.flat for row in rows)
    hashes = fingerprint(keys).view(np.int64).reshape(*seeds.shape, len(x))
    return ((hashes * weights.astype(np.float64)).sum(-1) > 0).astype(np.int32)


def _serialized(x: Array) -> bytes:
    """LiteRT hashes equal parts of a string tensor's buffer: a count, offsets and the text."""
    offsets = np.cumsum([4 * (x.size + 2), *map(len, x.flat)])
    return np.array([x.size, *offsets], "<i4").tobytes() + b"".join(x.flat)
