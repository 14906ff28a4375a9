"""Unicode's normal forms, case folding, and the stored mapping of `FastBertNormalizer`."""

import functools
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host.row_splits import counts_of, splits_of
from opweave.frontends.tensorflow.host.strings import each, lengths, objects
from opweave.frontends.tensorflow.host.text.characters import Batch, Classes, Memo, decode, encode
from opweave.frontends.tensorflow.host.text.stored import Trie, root_table

# Unicode's Default_Ignorable_Code_Point, which case folding removes: first and last of each range.
_IGNORABLE = (
    *((0xAD, 0xAD), (0x34F, 0x34F), (0x61C, 0x61C), (0x115F, 0x1160), (0x17B4, 0x17B5)),
    *((0x180B, 0x180F), (0x200B, 0x200F), (0x202A, 0x202E), (0x2060, 0x206F), (0x3164, 0x3164)),
    *((0xFE00, 0xFE0F), (0xFEFF, 0xFEFF), (0xFFA0, 0xFFA0), (0xFFF0, 0xFFF8)),
    *((0x1BCA0, 0x1BCA3), (0x1D173, 0x1D17A), (0xE0000, 0xE0FFF)),
)
_HANGUL_VOWELS, _HANGUL_FINALS = range(0x1161, 0x1176), range(0x11A8, 0x11C3)


def normalize(x: Array, *, form: Any) -> Array:
    def normal(data: bytes) -> bytes:
        return data if data.isascii() else encode(unicodedata.normalize(form, decode(data)))

    return each(normal, x)


def _fold(code: int) -> str:
    """Unicode's NFKC_Casefold of one character."""
    if any(first <= code <= last for first, last in _IGNORABLE):
        return ""
    text, before = chr(code), None
    while text != before:
        before, text = text, unicodedata.normalize("NFKC", text.casefold())
    return text


_FOLDS = Memo(_fold)


def fold_case(x: Array) -> Array:
    def folded(data: bytes) -> bytes:
        if data.isascii():
            return data.lower()
        return encode(unicodedata.normalize("NFC", decode(data).translate(_FOLDS)))

    return each(folded, x)


def normalize_with_map(x: Array, *, form: Any) -> tuple[Array, Array]:
    """A map is a string of int32: for each offset in the result, that in the source."""
    strings, normal = x.ravel().tolist(), normalize(x, form=form)
    identity = np.arange(lengths(strings).max(initial=0) + 1, dtype=np.int32).tobytes()
    maps = objects(
        identity[: 4 * len(source) + 4] if source == result else _offset_map(decode(source), form)
        for source, result in zip(strings, normal.flat, strict=True)
    )
    return normal, maps.reshape(x.shape)


def _offset_map(text: str, form: Any) -> bytes:
    """As in ICU, an offset inside what has changed maps to the end of that."""
    sources: list[int] = []
    start = 0
    for segment in _segments(text, form):
        normal, end = unicodedata.normalize(form, segment), start + len(encode(segment))
        sources += (
            range(start, end) if normal == segment else [start, *[end] * (len(encode(normal)) - 1)]
        )
        start = end
    return np.array([*sources, start], np.int32).tobytes()


def _segments(text: str, form: Any) -> Iterator[str]:
    """Cut a text into the shortest parts that can be normalised alone."""
    normal, start = functools.partial(unicodedata.normalize, form), 0
    for position in range(1, len(text)):
        if not text[position].isascii():
            first, segment = _decomposed(text[position], form)[0], text[start:position]
            if unicodedata.combining(first):
                if _takes_marks(text[position - 1], form):
                    continue
            elif normal(segment + text[position]) != normal(segment) + normal(text[position]):
                continue
        yield text[start:position]
        start = position
    yield text[start:]


def _decomposed(character: str, form: str) -> str:
    return unicodedata.normalize("NFKD" if "K" in form else "NFD", character)


@functools.lru_cache(maxsize=4096)
def _takes_marks(character: str, form: Any) -> bool:
    """Tell whether ICU sees no boundary between a character and a combining mark after it."""
    parts, normal = _decomposed(character, form), unicodedata.normalize(form, character)
    may_reorder = unicodedata.combining(parts[-1]) > 1
    if form[-1] == "D":
        return may_reorder
    if all(map(unicodedata.combining, parts)) or (may_reorder and normal != character):
        return True
    if len(parts) == 1 and parts in _second_parts():
        return True
    return any(unicodedata.normalize(form, normal + x) != normal + x for x in _second_parts())


@functools.cache
def _second_parts() -> frozenset[str]:
    """The characters that compose with the one before them. All lie below U+12000."""
    pairs = ((x, unicodedata.decomposition(x).split()) for x in map(chr, range(0x12000)))
    codes = (
        int(parts[1], 16)
        for whole, parts in pairs
        if len(parts) == 2 and parts[0][0] != "<" and unicodedata.is_normalized("NFC", whole)
    )
    return frozenset(map(chr, (*codes, *_HANGUL_VOWELS, *_HANGUL_FINALS)))


def find_sources(maps: Array, offsets: Array, splits: Array) -> Array:
    """Each row that has any offsets takes the next map."""
    counts, tables = counts_of(splits, offsets.size), maps.ravel().tolist()
    counts = counts[counts > 0]
    if len(counts) != len(tables):
        raise OpweaveError(
            f"There are {len(counts)} rows of offsets for {len(tables)} offset maps."
        )
    bounds = splits_of(lengths(tables) // 4)
    positions = np.minimum(
        offsets.ravel() + bounds[:-1].repeat(counts), bounds[1:].repeat(counts) - 1
    )
    sources = np.frombuffer(b"".join(tables), np.int32).take(positions, mode="clip")
    return np.where(offsets.ravel() < 0, 0, sources).astype(np.int64)


class _StoredMapping:
    """What replaces each character, for those that change."""

    _CHANGES, _LENGTH_BITS = 1 << 30, 6

    def __init__(self, model: bytes) -> None:
        root = root_table(model)
        self._trie, self._for_nul = Trie(root.array(1, "I")), root.scalar(2, "i")
        self._pool = bytes(root.view(3))
        self._texts = Memo(lambda code: decode(self._replacement(chr(code))))
        self.sizes = Classes(lambda character: len(self._replacement(character)))
        self.changes = Classes(lambda character: self._entry(character) is not None)
        plain = [self._replacement(chr(code)) for code in range(128)]
        self._is_bytewise = max(map(len, plain)) <= 1
        self._table = bytes(new[0] if new else 0 for new in plain).ljust(256)
        self._deleted = bytes(code for code, new in enumerate(plain) if not new)

    def _entry(self, character: str) -> int | None:
        entry = self._for_nul if character == "\0" else self._trie.find(encode(character))
        return entry ^ self._CHANGES if entry >= self._CHANGES else None

    def _replacement(self, character: str) -> bytes:
        if (entry := self._entry(character)) is None:
            return encode(character)
        start, size = divmod(entry, 1 << self._LENGTH_BITS)
        return self._pool[start : start + size]

    def apply(self, data: bytes) -> bytes:
        if self._is_bytewise and data.isascii():
            return data.translate(self._table, self._deleted)
        return encode(decode(data).translate(self._texts))


_stored_mapping = functools.lru_cache(maxsize=8)(_StoredMapping)


def map_characters(x: Array, model: Array) -> Array:
    return objects(map(_stored_mapping(model.item()).apply, x.tolist()))


def mapped_offsets(x: Array, model: Array) -> tuple[Array, Array]:
    """Return, for each byte of each result and for its end, the offset in the source."""
    mapping, batch = _stored_mapping(model.item()), Batch(x.tolist())
    changes = mapping.changes(batch.codes).astype(bool)
    changes[batch.strings[1]] = False
    sizes = np.where(changes, mapping.sizes(batch.codes) * batch.is_first, 1)
    offsets = np.arange(len(sizes)).repeat(sizes)
    splits, offsets, _ = batch.locate(offsets, offsets)
    return offsets, splits
