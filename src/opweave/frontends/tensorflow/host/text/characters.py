"""A batch of strings as one run of characters, and tables that are filled as they are asked."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from opweave.dtypes import Array
from opweave.frontends.tensorflow.host.row_splits import splits_of
from opweave.frontends.tensorflow.host.strings import lengths, objects

CODE_POINTS = 0x110000
# Unicode's White_Space property, which `str.isspace` is not.
WHITESPACE = frozenset(
    "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
    + "".join(map(chr, range(0x2000, 0x200B)))
)
# A memo holds at most this many entries, which is some 20 MB of words and their pieces.
_MAX_ENTRIES = 1 << 17
_MAX_KEY = 64


def decode(data: bytes) -> str:
    """Each malformed byte becomes a surrogate, which has no properties and encodes back to it."""
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class Memo(dict[Any, Any]):
    """A function of words or characters, whose known results cost a lookup in a dict."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, key: Hashable) -> Any:
        value = self._function(key)
        if not isinstance(key, bytes | str) or len(key) <= _MAX_KEY:
            if len(self) >= _MAX_ENTRIES:
                self.clear()
            self[key] = value
        return value


class Classes:
    """A function from a character to a number below 2**15 - 1, for arrays of code points."""

    def __init__(self, function: Callable[[str], int]) -> None:
        self._function = function
        self._table = np.zeros(CODE_POINTS, np.int16)  # One more than the number, or 0.

    def __call__(self, codes: Array) -> Array:
        found = self._table.take(codes)
        if not found.all():
            new = np.unique(codes[found == 0])
            self._table[new] = [self._function(chr(code)) + 1 for code in new.tolist()]
            found = self._table.take(codes)
        found -= 1
        return found


class Batch:
    """Strings joined, each followed by a line feed that belongs to none.

    `codes` has the code points. `bounds` has where each string starts in `data`, and then its size.
    """

    def __init__(self, strings: list[bytes]) -> None:
        self.data = b"\n".join([*strings, b""])
        self.bounds = splits_of(lengths(strings) + 1)
        self.is_ascii = self.data.isascii()
        if self.is_ascii:
            self.codes = np.frombuffer(self.data, np.uint8)
        else:
            text = decode(self.data).encode("utf-32-le", "surrogatepass")
            self.codes = np.frombuffer(text, np.int32)

    @functools.cached_property
    def is_malformed(self) -> Array:
        return self.codes.astype(np.int32, copy=False) >> 8 == 0xDC

    @functools.cached_property
    def offsets(self) -> Array:
        """Where each character starts in `data`, and then the size of that."""
        if self.is_ascii:
            return np.arange(len(self.data) + 1)
        starts = np.frombuffer(self.data + b"\n", np.int8) >= -64
        if np.count_nonzero(starts) == len(self.codes) + 1:
            return np.flatnonzero(starts)
        sizes = np.searchsorted([0, 0x80, 0x800, 0x10000], self.codes, side="right")
        return splits_of(np.where(self.is_malformed, 1, sizes))

    @functools.cached_property
    def feeds(self) -> Array:
        """The positions in `codes` of the line feeds after the strings."""
        positions = self.bounds[1:] - 1
        return positions if self.is_ascii else self.offsets.searchsorted(positions)

    def spans(self, is_kept: Array, is_cut: Array | None = None) -> tuple[Array, Array]:
        """Return the first and last bytes, exclusive, of the runs of characters that are kept.

        `is_cut[i]` ends a run between the characters i and i + 1.
        """
        is_kept[self.feeds] = False
        is_joined = is_kept[:-1] & is_kept[1:]
        if is_cut is not None:
            is_joined &= ~is_cut
        first, last = is_kept.copy(), is_kept.copy()
        first[1:] ^= is_joined
        last[:-1] ^= is_joined
        starts, ends = np.flatnonzero(first), np.flatnonzero(last) + 1
        return (starts, ends) if self.is_ascii else (self.offsets[starts], self.offsets[ends])

    def cut(self, starts: Array, ends: Array) -> list[bytes]:
        """Return the bytes of spans that are in order and do not overlap."""
        if b"\xff" in self.data or not len(starts):
            return [self.data[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)]
        # Splitting makes strings several times faster than slicing does, so the spans are copied
        # together with a byte between them that UTF-8 never has.
        sizes = ends - starts + 1
        limits = sizes.cumsum()
        positions = (ends + 1 - limits).repeat(sizes)
        positions += np.arange(len(positions))
        joined = np.frombuffer(self.data, np.uint8).take(positions)
        joined[limits - 1] = 0xFF
        return joined[:-1].tobytes().split(b"\xff")

    def locate(self, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
        """Return the row splits of spans, and their offsets in their own strings."""
        splits = starts.searchsorted(self.bounds)
        origins = self.bounds[:-1].repeat(splits[1:] - splits[:-1])
        return splits, starts - origins, ends - origins


def tokens_of(batch: Batch, starts: Array, ends: Array) -> tuple[Array, Array, Array, Array]:
    """Return tokens, their row splits, and their offsets."""
    return objects(batch.cut(starts, ends)), *batch.locate(starts, ends)
