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


def sizes_of(codes: Array) -> Array:
    """Return how many bytes `encode` gives for each code point."""
    return np.where(codes >> 8 == 0xDC, 1, 1 + (codes > 0x7F) + (codes > 0x7FF) + (codes > 0xFFFF))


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
    """A function from a character to a number below 127, for arrays of code points."""

    def __init__(self, function: Callable[[str], int]) -> None:
        self._function = function
        self._table = np.zeros(CODE_POINTS, np.int8)  # One more than the number, or 0.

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

    `bounds` has where each string starts in `data`, and then its size.
    """

    def __init__(self, strings: list[bytes]) -> None:
        self.data = b"\n".join([*strings, b""])
        self.bounds = splits_of(lengths(strings) + 1)

    @property
    def strings(self) -> tuple[Array, Array]:
        """Their starts and their ends."""
        return self.bounds[:-1], self.bounds[1:] - 1

    @functools.cached_property
    def _characters(self) -> tuple[Array, Array]:
        data = np.frombuffer(self.data, np.uint8)
        codes, is_first = data.astype(np.intp), np.ones(len(data), bool)
        if not self.data.isascii():
            # Only what is not ASCII is decoded, with the byte after each run to keep them apart.
            is_taken = data > 0x7F
            is_taken[1:] |= data[:-1] > 0x7F
            positions = np.flatnonzero(is_taken)
            text = decode(data.take(positions).tobytes()).encode("utf-32-le", "surrogatepass")
            found = np.frombuffer(text, np.int32)
            sizes = sizes_of(found)
            codes[positions], is_first[positions] = found.repeat(sizes), False
            is_first[positions.take(sizes.cumsum() - sizes)] = True
        return codes, is_first

    @property
    def codes(self) -> Array:
        """For each byte, the code point of its character."""
        return self._characters[0]

    @property
    def is_first(self) -> Array:
        """For each byte, whether a character starts with it."""
        return self._characters[1]

    def spans(self, is_kept: Array, is_cut: Array | None = None) -> tuple[Array, Array]:
        """Return the starts and ends of the runs of bytes that are kept.

        `is_cut[i]` ends a run after the byte i, unless that is inside a character.
        """
        is_kept[self.strings[1]] = False
        is_joined = is_kept[:-1] & is_kept[1:]
        if is_cut is not None:
            is_joined &= ~(is_cut & self.is_first[1:])
        first, last = is_kept.copy(), is_kept.copy()
        first[1:] ^= is_joined
        last[:-1] ^= is_joined
        return np.flatnonzero(first), np.flatnonzero(last) + 1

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
