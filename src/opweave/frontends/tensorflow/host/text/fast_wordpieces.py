"""`FastWordpieceTokenizer`, whose model is an automaton that reads each byte of a word once."""

import functools
import unicodedata
from itertools import pairwise

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host.row_splits import counts_of
from opweave.frontends.tensorflow.host.strings import objects
from opweave.frontends.tensorflow.host.text.characters import WHITESPACE, Batch, Classes
from opweave.frontends.tensorflow.host.text.stored import Trie, expect, root_table

_IDEOGRAPHS = (
    *((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF)),
    *((0x2A700, 0x2CEAF), (0x2F800, 0x2FA1F)),
)
_LETTER, _SPACE, _ALONE = range(3)


def _role(character: str) -> int:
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


_roles = Classes(_role)


class _Automaton:
    def __init__(self, model: bytes) -> None:
        self._root = root = root_table(model)
        self._trie = trie = Trie(root.array(0, "I"))
        self.suffix, self.unknown, self.unknown_id = (
            bytes(root.view(5)),
            bytes(root.view(6)),
            root.scalar(7, "i"),
        )
        self._takes_sentences, size = root.scalar(10, "?"), len(trie.bases)
        # Each node has a link, and a run of pieces in a pool. After them comes a row for the word
        # that is the suffix mark alone.
        failures = root.array(1, "Q")[:size].view(np.uint32).reshape(-1, 2)
        links, runs = np.pad(
            failures, [(0, size + 1 - len(failures)), (0, 0)], constant_values=2**32 - 1
        ).T
        links, firsts = links.astype(np.int32), (runs >> 8).astype(np.int32)
        counts = np.where(runs == 2**32 - 1, 0, (runs & 0xFF) + 1).astype(np.int32)
        pool, alone, whole = (
            root.array(2, "i"),
            root.array(8, "i"),
            np.flatnonzero(trie.values >= 0),
        )
        firsts[whole], counts[whole] = len(pool) + np.arange(len(whole)), 1
        is_unknown = (alone >> 8 & 0x3FFFFF).tolist() == [self.unknown_id]
        links[-1], firsts[-1], counts[-1] = (
            0,
            len(pool) + len(whole),
            0 if is_unknown else len(alone),
        )
        pool = np.concatenate([pool, trie.values[whole], alone])
        expect((links < size) & ((counts == 0) | (firsts + counts <= len(pool))))
        numbers = (
            root.scalar(3, "I"),
            root.scalar(9, "I"),
            size,
            len(self.suffix),
            root.scalar(4, "i"),
        )
        self._arguments = links, firsts, counts, pool, *numbers, self.unknown_id

    def split(self, batch: Batch) -> tuple[Array, ...]:
        """Return the pieces' ids, starts and ends, and their splits by word and by string."""
        starts, ends = batch.strings
        if self._takes_sentences:
            roles = _roles(batch.codes)
            is_alone = roles == _ALONE
            starts, ends = batch.spans(roles != _SPACE, is_alone[:-1] | is_alone[1:])
        columns = np.empty((3, len(batch.data)), np.int64)
        words = self._trie.walk("wordpieces", batch.data, starts, ends, *self._arguments, *columns)
        return *columns[:, : words[-1]], words, words.take(starts.searchsorted(batch.bounds))

    @functools.cached_property
    def spellings(self) -> tuple[Array, Array]:
        """The text of each id at the start of a sentence, and after other text."""
        if not self._root.scalar(11, "?"):
            raise OpweaveError("The tokeniser was exported without support_detokenization=True.")
        pairs = [*zip(self._root.strings(12), self._root.array(13, "?").tolist(), strict=False)]
        first = objects(self.suffix + text if is_suffix else text for text, is_suffix in pairs)
        return first, objects(text if is_suffix else b" " + text for text, is_suffix in pairs)


_automaton = functools.lru_cache(maxsize=8)(_Automaton)


def pieces(x: Array, model: Array) -> Array:
    automaton, batch = _automaton(model.item()), Batch(x.tolist())
    ids, starts, ends, words, _ = automaton.split(batch)
    expect(ends < len(batch.data))
    texts = objects(batch.cut(starts, ends))
    texts[ids == automaton.unknown_id] = np.array(automaton.unknown, object)
    is_suffix = np.ones(len(ids) + 1, bool)
    is_suffix[words] = False
    texts[is_suffix[:-1]] = np.array(automaton.suffix, object) + texts[is_suffix[:-1]]
    return texts


def ids(x: Array, model: Array) -> tuple[Array, ...]:
    """Return the ids, their row splits, and their offsets."""
    batch = Batch(x.tolist())
    found, starts, ends, _, splits = _automaton(model.item()).split(batch)
    origins = batch.bounds[:-1].repeat(splits[1:] - splits[:-1])
    return found.copy(), splits, starts - origins, ends - origins


def sentences(ids: Array, splits: Array, model: Array) -> Array:
    first, later = _automaton(model.item()).spellings
    starts = splits[:-1][counts_of(splits, ids.size) > 0]
    if (outside := ids[(ids < 0) | (ids >= len(first))]).size:
        raise OpweaveError(f"The id {outside[0]} is not among the vocabulary's {len(first)}.")
    texts = later.take(ids)
    texts[starts] = first.take(ids[starts])
    parts = texts.tolist()
    return objects(b"".join(parts[start:end]) for start, end in pairwise(splits.tolist()))
