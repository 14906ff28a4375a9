"""WordPiece, from a lookup table or from the stored automaton of `FastWordpieceTokenizer`.

Either splits one word at a time in Python, and remembers the result.
"""

import functools
import re
import struct
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

import numpy as np

from opweave.dtypes import Array
from opweave.errors import FormatError, OpweaveError
from opweave.frontends.tensorflow.host import tables
from opweave.frontends.tensorflow.host.row_splits import counts_of, splits_of
from opweave.frontends.tensorflow.host.strings import lengths, objects
from opweave.frontends.tensorflow.host.text.characters import (
    WHITESPACE,
    Batch,
    Classes,
    Memo,
)
from opweave.frontends.tensorflow.host.text.stored import Trie, root_table, trusting

# A piece of a word: its id, and its first and last byte, exclusive.
_PIECE = struct.Struct("3i")
_UNKNOWN, _WHOLE_WORD = -1, -2
# A character of UTF-8, or as much of one as there is.
_CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]?"
    rb"|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{0,2}|.",
    re.DOTALL,
)


class _Vocabulary:
    """`split` gives the numbers of a word's pieces in one list, and `spell` a piece's text."""

    def __init__(
        self, split: Callable[[bytes], list[int]], spell: Callable[[bytes, int, int, int], bytes]
    ) -> None:
        def packed(word: bytes) -> bytes:
            numbers = split(word)
            return struct.pack(f"{len(numbers)}i", *numbers)

        self._numbers = numbers = Memo(packed)
        self._texts = Memo(
            lambda word: [spell(word, *x) for x in _PIECE.iter_unpack(numbers[word])]
        )

    def numbers(self, words: list[bytes]) -> tuple[Array, Array]:
        """Return how many pieces each word has, and a row of three numbers for each piece."""
        found = [*map(self._numbers.__getitem__, words)]
        return lengths(found) // _PIECE.size, np.frombuffer(b"".join(found), np.int32).reshape(
            -1, 3
        )

    def texts(self, words: list[bytes]) -> Array:
        return objects(chain.from_iterable(map(self._texts.__getitem__, words)))


@dataclass(frozen=True)
class Rules:
    """`unknown` is None if text that is not in the vocabulary is kept."""

    suffix: bytes
    max_bytes: int
    max_characters: int
    unknown: bytes | None
    splits_unknown: bool


@functools.lru_cache(maxsize=8)
def _of_table(content: tables.Content | None, rules: Rules) -> _Vocabulary:
    if content is None:
        raise OpweaveError("The table has not been initialised.")
    known = set(content.keys[content.values != -1].tolist())
    longest = max(map(len, known), default=1)
    reach = min(rules.max_characters, longest) if rules.max_characters > 0 else longest

    def split(word: bytes) -> list[int]:
        if len(word) > rules.max_bytes:  # tensorflow-text ends this at the unknown token's length.
            return [_WHOLE_WORD, 0, len(word if rules.unknown is None else rules.unknown)]
        bounds, pieces, first = _character_bounds(word), [], 0
        while first < len(bounds) - 1:
            start, prefix = bounds[first], rules.suffix if first else b""
            lasts = range(min(first + max(reach, 1), len(bounds) - 1), first, -1)
            last = next((n for n in lasts if prefix + word[start : bounds[n]] in known), None)
            if last is None and not rules.splits_unknown:
                return [_WHOLE_WORD, 0, len(word)]
            first = last or first + 1
            pieces += 0 if last else _UNKNOWN, start, bounds[first]
        return pieces

    def spell(word: bytes, kind: int, start: int, end: int) -> bytes:
        text = word[start:end] if kind == 0 or rules.unknown is None else rules.unknown
        return rules.suffix + text if start else text

    return _Vocabulary(split, spell)


def _character_bounds(word: bytes) -> range | list[int]:
    if word.isascii():
        return range(len(word) + 1)
    return [0, *accumulate(map(len, _CHARACTER.findall(word)))]


def table_pieces(x: Array, table: Array, *, rules: Rules) -> Array:
    return _of_table(table.item(), rules).texts(x.ravel().tolist())


def table_offsets(x: Array, table: Array, *, rules: Rules, as_splits: bool) -> tuple[Array, ...]:
    counts, numbers = _of_table(table.item(), rules).numbers(x.ravel().tolist())
    starts, ends = (numbers[:, column].astype(np.int64) for column in (1, 2))
    return splits_of(counts) if as_splits else counts, starts, ends


_IDEOGRAPHS = (
    *((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF)),
    *((0x2A700, 0x2CEAF), (0x2F800, 0x2FA1F)),
)
_LETTER, _SPACE, _ALONE = range(3)


@Classes
def _roles(character: str) -> int:
    """Punctuation, all of ASCII's symbols among it, and CJK ideographs are words by themselves."""
    if character in WHITESPACE:
        return _SPACE
    is_symbol = "!" <= character <= "~" and not character.isalnum()
    is_ideograph = any(first <= ord(character) <= last for first, last in _IDEOGRAPHS)
    return (
        _ALONE
        if is_symbol or is_ideograph or unicodedata.category(character)[0] == "P"
        else _LETTER
    )


class _Automaton:
    """A trie whose nodes say which pieces to give, and where to go on, when no edge fits.

    A piece is stored as its length less one in 8 bits, its id in 22, and a bit for a suffix.
    """

    _NO_LINK = 0xFFFFFFFF

    def __init__(self, model: bytes) -> None:
        self._root = root = root_table(model)
        trie, failures = Trie(root.array(0, "I")), root.array(1, "Q").view(np.uint32)
        self._bases, self._labels, self._values = map(
            memoryview, (trie.bases, trie.labels, trie.values)
        )
        self._links, self._pops = (memoryview(failures[at::2].copy()) for at in range(2))
        self._pool, self._of_suffix_alone = root.ints(2), root.ints(8)
        self._suffix_root, self._after_punctuation = root.scalar(3, "I"), root.scalar(9, "I")
        self._max_bytes, self._unknown_id = root.scalar(4, "i"), root.scalar(7, "i")
        self._suffix, self._unknown = bytes(root.view(5)), bytes(root.view(6))
        self.takes_sentences = root.scalar(10, "?")
        self.vocabulary = _Vocabulary(self._split, self._spell)

    def _split(self, word: bytes) -> list[int]:
        stored = self._walk(word) if len(word) <= self._max_bytes else None
        if stored is None:
            return [self._unknown_id, 0, len(word)]
        pieces, start = [], 0
        for piece in stored:
            end = (
                start + (piece & 0xFF) + 1 + (len(self._suffix) if piece >> 30 and not start else 0)
            )
            pieces += piece >> 8 & 0x3FFFFF, start, end
            start = end
        return pieces

    def _walk(self, word: bytes) -> list[int] | None:
        bases, labels, node = self._bases, self._labels, 0
        stored: list[int] = []
        for byte in word:
            while labels[child := bases[node] ^ byte] != byte:
                if (node := self._fail(node, stored, len(word))) == self._NO_LINK:
                    return None
            node = child
        if node == self._suffix_root and word and not stored:
            alone = self._of_suffix_alone
            return (
                None
                if [piece >> 8 & 0x3FFFFF for piece in alone] == [self._unknown_id]
                else [*alone]
            )
        while node and node not in (self._suffix_root, self._after_punctuation):
            if (node := self._fail(node, stored, len(word))) == self._NO_LINK:
                return None
        return stored

    def _fail(self, node: int, stored: list[int], limit: int) -> int:
        if len(stored) > limit:
            raise FormatError("The tokeniser's stored model is damaged.")
        if (value := self._values[node]) >= 0:
            stored.append(value)
        elif self._links[node] != self._NO_LINK:
            start, last = divmod(self._pops[node], 256)
            stored += (self._pool[position] for position in range(start, start + last + 1))
        return self._links[node]

    def _spell(self, word: bytes, id: int, start: int, end: int) -> bytes:
        text = self._unknown if id == self._unknown_id else word[start:end]
        return self._suffix + text if start else text

    @functools.cached_property
    def spellings(self) -> tuple[Array, Array]:
        """The text of each id at the start of a sentence, and after other text."""
        if not self._root.scalar(11, "?"):
            raise OpweaveError("The tokeniser was exported without support_detokenization=True.")
        pairs = [*zip(self._root.strings(12), self._root.array(13, "?").tolist(), strict=False)]
        first = objects(self._suffix + text if is_suffix else text for text, is_suffix in pairs)
        return first, objects(text if is_suffix else b" " + text for text, is_suffix in pairs)


_automaton = functools.lru_cache(maxsize=8)(_Automaton)


def _words(strings: list[bytes]) -> tuple[list[bytes], Array, Array]:
    """Return the words of sentences, their row splits, and where they start."""
    batch = Batch(strings)
    roles = _roles(batch.codes)
    is_alone = roles == _ALONE
    starts, ends = batch.spans(roles != _SPACE, is_alone[:-1] | is_alone[1:])
    return batch.cut(starts, ends), *batch.locate(starts, ends)[:2]


@trusting
def fast_pieces(x: Array, model: Array) -> Array:
    automaton = _automaton(model.item())
    return automaton.vocabulary.texts(
        _words(x.tolist())[0] if automaton.takes_sentences else x.tolist()
    )


@trusting
def fast_ids(x: Array, model: Array) -> tuple[Array, ...]:
    """Return the ids, their row splits, and their offsets."""
    automaton = _automaton(model.item())
    if automaton.takes_sentences:
        words, rows, origins = _words(x.tolist())
    else:
        words, rows, origins = x.tolist(), np.arange(len(x) + 1), np.zeros(len(x), np.int64)
    counts, numbers = automaton.vocabulary.numbers(words)
    origins = origins.repeat(counts)
    return (
        numbers[:, 0].astype(np.int64),
        splits_of(counts)[rows],
        numbers[:, 1] + origins,
        numbers[:, 2] + origins,
    )


@trusting
def fast_sentences(ids: Array, splits: Array, model: Array) -> Array:
    first, later = _automaton(model.item()).spellings
    starts = splits[:-1][counts_of(splits, ids.size) > 0]
    if (outside := ids[(ids < 0) | (ids >= len(first))]).size:
        raise OpweaveError(f"The id {outside[0]} is not among the vocabulary's {len(first)}.")
    texts = later.take(ids)
    texts[starts] = first.take(ids[starts])
    pieces = texts.tolist()
    return objects(b"".join(pieces[start:end]) for start, end in pairwise(splits.tolist()))
