"""`FastSentencepieceTokenizer`: a unigram model over bytes, in a format of its own."""

import functools
import re
from itertools import pairwise

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host.row_splits import counts_of
from opweave.frontends.tensorflow.host.strings import objects
from opweave.frontends.tensorflow.host.text.characters import Batch
from opweave.frontends.tensorflow.host.text.sentencepieces import reversal, with_mark
from opweave.frontends.tensorflow.host.text.stored import Trie, expect, root_table

_SPACES = re.compile(rb"[ \t\r\n]{2,}")
_TO_SPACES = bytes.maketrans(b"\t\r\n", b"   ")


class _Encoder:
    def __init__(self, model: bytes) -> None:
        root = root_table(model)
        self.first, self.last, self._unknown = (
            root.scalar(1, "i"),
            root.scalar(2, "i"),
            root.scalar(3, "i", -1),
        )
        self._penalty, self._offset = (
            np.array([root.scalar(4, "f")], np.float32),
            root.scalar(5, "i"),
        )
        self._pieces, self._rules = (Trie(root.table(slot).array(0, "I")) for slot in (6, 11))
        self._squeezes, self._adds_space, self._escapes = (
            root.scalar(slot, "?") for slot in (8, 9, 10)
        )
        self._scores, replacements = root.array(7, "f").copy(), bytes(root.view(12)) + b"\0"
        self._replacements = np.frombuffer(replacements, np.uint8)
        self._growth = max(1, *map(len, replacements.split(b"\0")))
        expect(self._pieces.values < len(self._scores))
        expect(self._rules.values < len(replacements))

    def normalize(self, strings: list[bytes]) -> list[bytes]:
        batch = Batch([b" " + text if text and self._adds_space else text for text in strings])
        room = np.empty(self._growth * len(batch.data), np.uint8)
        splits = self._rules.walk("replace", batch.data, *batch.strings, self._replacements, room)
        data = room[: splits[-1]].tobytes()
        strings = [data[start:end] for start, end in pairwise(splits.tolist())]
        if self._squeezes:
            if b"  " in data.translate(_TO_SPACES):
                strings = [
                    _SPACES.sub(b" ", text) if b"  " in text.translate(_TO_SPACES) else text
                    for text in strings
                ]
            strings = [text[:-1] if text[-1:] in b" \t\r\n" else text for text in strings]
        if self._escapes:
            together = _escaped(b"\xff".join(strings)).split(b"\xff")  # No UTF-8 has that byte.
            strings = together if len(together) == len(strings) else [*map(_escaped, strings)]
        return strings

    def encode(self, strings: list[bytes]) -> tuple[Array, Array]:
        """Return the ids of each string from its end, and their splits."""
        batch = Batch(strings)
        size = len(batch.data)
        lattice = np.zeros(size, np.float32), np.full(size, -1), np.empty(size, np.int32)
        room, gains = np.empty(size, np.int32), (self._scores, self._penalty)
        splits = self._pieces.walk(
            "unigrams", batch.data, *batch.strings, *gains, *lattice, room, int(self._unknown >= 0)
        )
        found = room[: splits[-1]]
        return np.where(
            (found < 0) | (found == self._unknown), self._unknown, found + self._offset
        ), splits


def _escaped(text: bytes) -> bytes:
    return text.translate(_TO_SPACES).replace(b" ", "\u2581".encode())


_encoder = functools.lru_cache(maxsize=8)(_Encoder)


def tokenize(
    model: Array, x: Array, add_bos: Array, add_eos: Array, reverse: Array
) -> tuple[Array, Array]:
    encoder = _encoder(model.item())
    ids, splits = encoder.encode(encoder.normalize(x.ravel().tolist()))
    for is_added, id, is_last in ((add_eos, encoder.last, False), (add_bos, encoder.first, True)):
        if is_added:
            (ids,), splits = with_mark([ids], splits, [id], is_last)
    return ids if reverse else ids.take(reversal(splits)), splits


@functools.lru_cache(maxsize=8)
def _decoder(model: bytes) -> tuple[int, Array, bool]:
    root = root_table(model)
    return root.scalar(1, "i"), objects(root.strings(2)), root.scalar(5, "?")


def detokenize(model: Array, ids: Array, splits: Array) -> Array:
    offset, texts, drops_space = _decoder(model.item())
    starts = splits[:-1][counts_of(splits, ids.size) > 0]
    if (outside := ids[(ids < offset) | (ids >= offset + len(texts))]).size:
        raise OpweaveError(f"The id {outside[0]} is not in the vocabulary.")
    pieces = texts.take(ids - offset).tolist()
    for start in starts.tolist() if drops_space else ():
        pieces[start] = pieces[start].removeprefix(b" ")
    return objects(b"".join(pieces[start:end]) for start, end in pairwise(splits.tolist()))
