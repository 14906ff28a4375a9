"""WordPiece from a lookup table. Python splits each word once, and remembers the result."""

import functools
import re
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host import tables
from opweave.frontends.tensorflow.host.row_splits import splits_of
from opweave.frontends.tensorflow.host.strings import lengths, objects
from opweave.frontends.tensorflow.host.text.characters import Memo

# A character of UTF-8, or as much of one as there is.
_CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]?"
    rb"|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{0,2}|.",
    re.DOTALL,
)


@dataclass(frozen=True)
class Rules:
    """`unknown` is None if text that is not in the vocabulary is kept."""

    suffix: bytes
    max_bytes: int
    max_characters: int
    unknown: bytes | None
    splits_unknown: bool


class _Vocabulary:
    def __init__(self, content: tables.Content | None, rules: Rules) -> None:
        if content is None:
            raise OpweaveError("The table has not been initialised.")
        self._rules, self._known = rules, set(content.keys[content.values != -1].tolist())
        longest = max([1, *map(len, self._known)])
        self._reach = min(rules.max_characters, longest) if rules.max_characters > 0 else longest
        self.pieces = Memo(lambda word: self._split(word)[0])
        self.offsets = Memo(lambda word: np.array(self._split(word)[1], np.int64).tobytes())

    def _split(self, word: bytes) -> tuple[list[bytes], list[int]]:
        """Return the pieces, and the start and end of each."""
        rules, known = self._rules, self._known
        whole = word if rules.unknown is None else rules.unknown
        if len(word) > rules.max_bytes:  # tensorflow-text ends this at the unknown token's length.
            return [whole], [0, len(whole)]
        bounds = (
            range(len(word) + 1)
            if word.isascii()
            else [0, *accumulate(map(len, _CHARACTER.findall(word)))]
        )
        offsets: list[int] = []
        pieces, first, count = [], 0, len(bounds) - 1
        while first < count:
            start, prefix = bounds[first], rules.suffix if first else b""
            for last in range(min(first + self._reach, count), first, -1):
                if (piece := prefix + word[start : bounds[last]]) in known:
                    break
            else:
                if not rules.splits_unknown:
                    return [whole], [0, len(word)]
                piece = piece if rules.unknown is None else prefix + rules.unknown
            pieces.append(piece)
            offsets += start, bounds[last]
            first = last
        return pieces, offsets


_vocabulary = functools.lru_cache(maxsize=8)(_Vocabulary)


def pieces(x: Array, table: Array, *, rules: Rules, as_splits: bool) -> tuple[Array, Array]:
    rows = [*map(_vocabulary(table.item(), rules).pieces.__getitem__, x.ravel().tolist())]
    counts = lengths(rows)
    return objects(chain.from_iterable(rows)), splits_of(counts) if as_splits else counts


def offsets(x: Array, table: Array, *, rules: Rules) -> tuple[Array, Array]:
    rows = map(_vocabulary(table.item(), rules).offsets.__getitem__, x.ravel().tolist())
    found = np.frombuffer(b"".join(rows), np.int64)
    return found[::2].copy(), found[1::2].copy()
