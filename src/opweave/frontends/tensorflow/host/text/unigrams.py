"""`FastSentencepieceTokenizer`: a unigram model over bytes, in a format of its own."""

import functools
import re
from itertools import pairwise

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host.row_splits import counts_of, splits_of
from opweave.frontends.tensorflow.host.strings import lengths, objects
from opweave.frontends.tensorflow.host.text.stored import Trie, root_table, trusting

_SPACES = re.compile(rb"[ \t\r\n]{2,}")
_TO_SPACES = bytes.maketrans(b"\t\r\n", b"   ")


def _matches(trie: Trie, strings: list[bytes]) -> list[tuple[Array, Array]]:
    """Return, by length from 1, where keys start in the joined strings, and their values."""
    sizes = lengths(strings)
    data = np.frombuffer(b"".join(strings), np.uint8)
    positions, ends = np.arange(len(data)), sizes.cumsum().repeat(sizes)
    nodes, found = np.zeros_like(positions), []
    while len(positions) and len(trie.bases):
        byte = data.take(positions)
        nodes = trie.bases.take(nodes) ^ byte
        alive = np.flatnonzero(trie.labels.take(nodes, mode="clip") == byte)
        positions, nodes = positions.take(alive), nodes.take(alive)
        values = trie.values.take(nodes)
        complete = np.flatnonzero(values >= 0)
        found.append((positions.take(complete) - len(found), values.take(complete)))
        alive = np.flatnonzero(positions + 1 < ends.take(positions))
        positions, nodes = positions.take(alive) + 1, nodes.take(alive)
    return found


class _Encoder:
    def __init__(self, model: bytes) -> None:
        root = root_table(model)
        self.first, self.last, self._unknown = (
            root.scalar(1, "i"),
            root.scalar(2, "i"),
            root.scalar(3, "i", -1),
        )
        self._penalty = root.scalar(4, "f") if self._unknown >= 0 else -np.inf
        self._offset, self._scores = root.scalar(5, "i"), root.array(7, "f")
        self._pieces, self._rules = (Trie(root.table(slot).array(0, "I")) for slot in (6, 11))
        self._squeezes, self._adds_space, self._escapes = (
            root.scalar(slot, "?") for slot in (8, 9, 10)
        )
        self._replacements = bytes(root.view(12))

    def normalize(self, strings: list[bytes]) -> list[bytes]:
        strings = self._replace(
            [b" " + text if text and self._adds_space else text for text in strings]
        )
        if self._squeezes:
            squeezed = (_SPACES.sub(b" ", text) for text in strings)
            strings = [text[:-1] if text[-1:] in b" \t\r\n" else text for text in squeezed]
        if self._escapes:
            strings = [
                text.translate(_TO_SPACES).replace(b" ", "\u2581".encode()) for text in strings
            ]
        return strings

    def _replace(self, strings: list[bytes]) -> list[bytes]:
        """Apply the longest rule that fits, from left to right."""
        longest: dict[int, tuple[int, int]] = {}
        for size, (positions, values) in enumerate(_matches(self._rules, strings), 1):
            longest.update(
                (at, (size, value))
                for at, value in zip(positions.tolist(), values.tolist(), strict=True)
            )
        bounds = splits_of(lengths(strings))
        positions = sorted(longest)
        rows = np.searchsorted(positions, bounds)
        for row in np.flatnonzero(np.diff(rows)).tolist():
            parts, done, origin = [], 0, int(bounds[row])
            for position in positions[rows[row] : rows[row + 1]]:
                size, value = longest[position]
                if position - origin >= done:
                    end = self._replacements.find(b"\0", value)
                    parts += strings[row][done : position - origin], self._replacements[value:end]
                    done = position - origin + size
            strings[row] = b"".join(parts) + strings[row][done:]
        return strings

    def encode(self, strings: list[bytes]) -> list[list[int]]:
        """Find the best path through each string. All advance together, a byte at a time."""
        sizes, found = lengths(strings), _matches(self._pieces, strings)
        reach = max(len(found), 1)
        # A string has a cell for its start and one after each byte. A cell's choices are the pieces
        # that end there, longest first, with an unknown byte before a piece of one byte.
        origins = splits_of(sizes + 1)[:-1] + reach
        cells = np.arange(sizes.sum()) + (origins - splits_of(sizes)[:-1]).repeat(sizes)
        total, spans = reach + (sizes + 1).sum(), np.array([*range(reach, 0, -1), 1])
        gains, ids = (
            np.full((total, reach + 1), -np.inf, np.float32),
            np.full((total, reach + 1), -1, np.int32),
        )
        gains[:, -2] = self._penalty
        for size, (positions, values) in enumerate(found, 1):
            where = cells.take(positions) + size, reach - size if size > 1 else -1
            gains[where], ids[where] = self._scores.take(values), values
        best, chosen = np.zeros(total, np.float32), np.zeros(total, np.int64)
        order = np.argsort(-sizes)
        starts, counts = (
            origins[order],
            np.searchsorted(-sizes[order], -np.arange(sizes.max(initial=0))),
        )
        for step, count in enumerate(counts.tolist(), 1):
            here = starts[:count] + step
            scores = best.take(here[:, None] - spans) + gains.take(here, axis=0)
            chosen[here], best[here] = scores.argmax(1), scores.max(1)
        pieces, steps = ids[np.arange(total), chosen].tolist(), spans[chosen].tolist()
        ends = np.where(best[origins + sizes] > -np.inf, origins + sizes, origins)
        return [
            self._path(pieces, steps, *each)
            for each in zip(origins.tolist(), ends.tolist(), strict=True)
        ]

    def _path(self, pieces: list[int], steps: list[int], origin: int, cell: int) -> list[int]:
        """Return its ids from the end. Unknown bytes join what is unknown before them."""
        path, joins = [], False
        while cell > origin:
            is_unknown = pieces[cell] in (-1, self._unknown)
            if not (joins and is_unknown):
                path.append(self._unknown if is_unknown else pieces[cell] + self._offset)
            joins = pieces[cell] < 0
            cell -= steps[cell]
        return path


_encoder = functools.lru_cache(maxsize=8)(_Encoder)


@trusting
def tokenize(
    model: Array, x: Array, add_bos: Array, add_eos: Array, reverse: Array
) -> tuple[Array, Array]:
    encoder = _encoder(model.item())
    first, last = [encoder.first] * bool(add_bos), [encoder.last] * bool(add_eos)
    paths = encoder.encode(encoder.normalize(x.ravel().tolist()))
    rows = [[*last, *path, *first][:: 1 if reverse else -1] for path in paths]
    return np.array([id for row in rows for id in row], np.int32), splits_of(lengths(rows))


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
