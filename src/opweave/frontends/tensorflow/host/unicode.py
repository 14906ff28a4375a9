"""Decoding and encoding Unicode text."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host.row_splits import counts_of, splits_of
from opweave.frontends.tensorflow.host.strings import lengths, objects, shown

# For each encoding, the bytes in a unit and the code points from which a further unit is needed.
ENCODINGS = {
    "utf-8": (1, [0x80, 0x800, 0x10000]),
    "utf-16-be": (2, [0x10000]),
    "utf-16-le": (2, [0x10000]),
    "utf-32-be": (4, []),
    "utf-32-le": (4, []),
    "ascii": (1, []),
    "iso8859-1": (1, []),
}
# No valid text decodes to a surrogate, so one can stand for a malformed run and tell its length.
SURROGATES = 0xD800
MARK = "opweave.mark"


@dataclass(frozen=True)
class Policy:
    """What becomes of malformed input."""

    errors: str
    replacement: int
    replaces_controls: bool = False

    def __post_init__(self) -> None:
        if self.errors not in ("strict", "replace", "ignore"):
            raise OpweaveError(f"There is no way to treat errors called {self.errors!r}.")
        if not 0 <= self.replacement <= 0x10FFFF:
            raise OpweaveError(f"The replacement {self.replacement} is not a code point.")

    def mend(self, codes: Array, splits: Array, is_bad: Array) -> tuple[Array, Array]:
        if self.errors == "ignore":
            return codes[~is_bad], splits_of(~is_bad)[splits]
        return np.where(is_bad, self.replacement, codes), splits


def decode(x: Array, *, encoding: str, policy: Policy) -> tuple[Array, Array, Array]:
    texts = [data.decode(encoding, MARK) for data in x.flat]
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.int32)
    counts = lengths(texts)
    splits, is_bad = splits_of(counts), _is_surrogate(codes)
    if policy.errors == "strict" and is_bad.any():
        row = splits.searchsorted(is_bad.argmax(), "right") - 1
        raise OpweaveError(f"String {row}, {shown(x.flat[row])}, is not valid {encoding}.")
    unit, steps = ENCODINGS[encoding]
    sizes = unit * sum((codes >= step for step in steps), np.int8(1))
    starts = splits_of(np.where(is_bad, codes - SURROGATES, sizes))
    offsets = starts[:-1] - starts[splits[:-1]].repeat(counts)
    if policy.replaces_controls:
        is_bad |= codes < 0x20
    codes, splits = policy.mend(codes, splits, is_bad)
    return splits, codes, offsets[~is_bad] if policy.errors == "ignore" else offsets


def _is_surrogate(codes: Array) -> Array:
    return codes & ~0x7FF == SURROGATES


def encode(codes: Array, splits: Array, *, encoding: str, policy: Policy) -> Array:
    counts_of(splits, codes.size)
    is_bad = _is_surrogate(codes) | (codes < 0) | (codes > 0x10FFFF)
    if policy.errors == "strict" and is_bad.any():
        raise OpweaveError(f"{codes[is_bad][0]} is not a Unicode character.")
    return _write(*policy.mend(codes, splits, is_bad), encoding)


def _write(codes: Array, splits: Array, encoding: str) -> Array:
    if encoding == "utf-8" and len(splits) > 1 and codes.all():
        # One split at NULs makes many short strings far faster than a call for each.
        joined = np.insert(codes.astype("<u4"), splits[1:-1], 0).tobytes()
        return objects(joined.decode("utf-32-le", "replace").encode().split(b"\0"))
    text = codes.astype("<u4").tobytes().decode("utf-32-le", "replace")
    return objects(text[start:stop].encode(encoding) for start, stop in pairwise(splits.tolist()))


def transcode(x: Array, *, source: str, target: str, policy: Policy) -> Array:
    splits, codes, _ = decode(x, encoding=source, policy=policy)
    return _write(codes, splits, target).reshape(x.shape)
