"""Cutting strings at whitespace, at changes of script, and at the matches of a pattern."""

import functools
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host.regex import compile_pattern
from opweave.frontends.tensorflow.host.row_splits import counts_of, splits_of
from opweave.frontends.tensorflow.host.strings import lengths, objects, shown
from opweave.frontends.tensorflow.host.text.characters import (
    CODE_POINTS,
    WHITESPACE,
    Batch,
    Classes,
    Memo,
    encode,
    sizes_of,
    tokens_of,
)
from opweave.frontends.tensorflow.host.text.scripts import scripts_of

_is_space = Classes(WHITESPACE.__contains__)


@functools.lru_cache(maxsize=8)
def _listed(bits: bytes) -> Array:
    table = np.unpackbits(np.frombuffer(bits, np.uint8), count=CODE_POINTS, bitorder="little")
    table[0xD800:0xE000] = 0
    return table == 0


def at_whitespace(x: Array, bits: Array) -> tuple[Array, ...]:
    """`bits` has one for each code point, set for whitespace."""
    batch = Batch(x.tolist())
    starts, ends = batch.spans(_listed(bits.item() or b"\0").take(batch.codes))
    if not batch.data.isascii():  # tensorflow-text leaves all but a space's last byte in the token.
        ends += sizes_of(batch.codes.take(ends)) - 1
    tokens, splits, starts, ends = tokens_of(batch, starts, ends)
    return tokens, splits, starts.astype(np.int32), ends.astype(np.int32)


def code_runs(
    codes: Array, splits: Array, *, by_script: bool, keep_whitespace: bool
) -> tuple[Array, ...]:
    """Return the code points that are kept, and the tokens' splits, offsets and row splits."""
    counts = counts_of(splits, codes.size)
    is_space = _is_space(np.clip(codes, 0, CODE_POINTS - 1)).astype(bool)
    kinds = scripts_of(codes) if by_script else is_space
    changes = np.zeros(len(codes) + 1, np.int32)
    changes[1:-1] = kinds[1:] != kinds[:-1]
    if keep_whitespace:
        changes[1:-1] |= is_space[1:] != is_space[:-1]
    changes[splits] = 1
    # Whitespace has the script of punctuation, so a token may go on after it.
    kept = np.flatnonzero(keep_whitespace | ~is_space)
    runs, is_bound = changes.cumsum(dtype=np.int32).take(kept), np.ones(len(kept) + 1, bool)
    is_bound[1:-1] = runs[1:] != runs[:-1]
    inner = np.flatnonzero(is_bound)
    starts, ends = kept.take(inner[:-1]), kept.take(inner[1:] - 1) + 1
    outer = starts.searchsorted(splits)
    origins = splits[:-1].repeat(outer[1:] - outer[:-1]) if len(counts) else 0
    return (
        codes.take(kept),
        inner.astype(splits.dtype),
        starts - origins,
        ends - origins,
        outer.astype(splits.dtype),
    )


# The parts of a pattern, enough to find its outermost alternatives.
_SET = rb"\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^]\\])*\]"
_PART = re.compile(
    _SET + rb"|\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\.|[\xc0-\xff][\x80-\xbf]*|.", re.DOTALL
)
_CHARACTER = re.compile(
    _SET + rb"|\\[pPx].+|\\[^ABCEQbpPxz0-9]|[^$()*+?^\\{][\x80-\xbf]*", re.DOTALL
)
_MAX_PARTS = 240  # So that there are fewer alternatives than classes.
_ANCHORS = {b"^", b"$", b"\\b", b"\\B", b"\\A", b"\\z"}
# The classes of characters; that of a run is `_RUN` plus the number of its alternative.
_TOKEN, _DROPPED, _KEPT, _AMBIGUOUS, _RUN = range(5)


def _alternatives(parts: list[bytes]) -> Iterator[list[bytes]]:
    depth = start = 0
    for position, part in enumerate(parts):
        depth += (part == b"(") - (part == b")")
        if part == b"|" and not depth:
            yield parts[start:position]
            start = position + 1
    yield parts[start:]


class _Delimiters:
    """A pattern to split at, and one for the delimiters to keep.

    A call of RE2 from Python costs as much as a whole sentence should. Most patterns are choices
    among characters and runs of them, so RE2 is asked about each character once instead.
    """

    def __init__(self, pattern: bytes, keep: bytes) -> None:
        self._regex, keeper = compile_pattern(pattern), compile_pattern(keep)
        self._keeps = Memo(lambda delimiter: bool(keep and keeper.fullmatch(delimiter)))
        parts = _PART.findall(pattern)
        self._is_anchored = not _ANCHORS.isdisjoint(parts)
        self._is_plain = not (
            self._is_anchored
            or len(parts) > _MAX_PARTS
            or b"\\Q" in parts
            or re.search(rb"\(\?[^:]", pattern)
        )
        self._simple: list[tuple[Any, bool]] = []  # A character's pattern, and whether it repeats.
        others = []
        if parts[:1] == [b"("] and len([*_alternatives(parts)]) == 1 and _is_one_group(parts):
            parts = parts[1:-1] if parts[1] != b"?" else parts[3:-1]
        for choice in _alternatives(parts) if self._is_plain else ():
            if choice and choice[1:] in ([], [b"+"]) and _CHARACTER.fullmatch(choice[0]):
                self._simple.append((compile_pattern(choice[0]), len(choice) == 2))
            else:
                others.append(b"".join(choice))
        self._others = compile_pattern(b"|".join(others)) if others else None
        self._classes = Classes(self._class_of)
        self._keeps_alone = Classes(lambda character: self._keeps[encode(character)])

    def _class_of(self, character: str) -> int:
        data = encode(character)
        found = [
            position for position, (each, _) in enumerate(self._simple) if each.fullmatch(data)
        ]
        if "\ud800" <= character <= "\udfff":
            return _AMBIGUOUS
        if any(self._simple[position][1] for position in found):
            return _RUN + found[0] if len(found) == 1 else _AMBIGUOUS
        return (_KEPT if self._keeps[data] else _DROPPED) if found else _TOKEN

    def spans(self, batch: Batch) -> tuple[Array, Array]:
        if self._is_plain and not (self._others and self._others.search(batch.data)):
            classes = self._classes(batch.codes)
            if not (classes == _AMBIGUOUS).any():
                return self._by_class(batch, classes)
        bounds = batch.bounds.tolist()
        found = [
            (start + a, start + b)
            for start, end in pairwise(bounds)
            for a, b in self._by_search(batch.data[start : end - 1])
        ]
        starts, ends = np.array(found, np.int64).reshape(-1, 2).T
        return starts, ends

    def _by_class(self, batch: Batch, classes: Array) -> tuple[Array, Array]:
        is_cut = (classes[1:] != classes[:-1]) | (classes[1:] == _KEPT)
        starts, ends = batch.spans(classes != _DROPPED, is_cut)
        is_kept = classes.take(starts) < _RUN
        # Most runs are one space, so RE2's answer for a run of one byte is kept by character too.
        is_single = ~is_kept & (ends - starts == 1)
        longer = np.flatnonzero(~(is_kept | is_single))
        is_kept |= is_single & self._keeps_alone(batch.codes.take(starts)).view(bool)
        is_kept[longer] = np.fromiter(
            map(self._keeps.__getitem__, batch.cut(starts[longer], ends[longer])), bool
        )
        kept = np.flatnonzero(is_kept)
        return starts.take(kept), ends.take(kept)

    def _by_search(self, text: bytes) -> Iterator[tuple[int, int]]:
        done = 0
        while True:
            # Each search sees only what is left, so an anchor matches there again.
            shift = done if self._is_anchored else 0
            if not (match := self._regex.search(text[shift:], done - shift)):
                break
            start, end = match.start() + shift, match.end() + shift
            if end == done:
                raise OpweaveError(
                    f"The pattern {shown(self._regex.pattern)} matches an empty delimiter."
                )
            if start > done:
                yield done, start
            if self._keeps[text[start:end]]:
                yield start, end
            done = end
        if done < len(text):
            yield done, len(text)


def _is_one_group(parts: list[bytes]) -> bool:
    depths = np.cumsum([(part == b"(") - (part == b")") for part in parts])
    return bool(depths[:-1].all())


_delimiters = functools.lru_cache(maxsize=16)(_Delimiters)


def at_pattern(x: Array, pattern: Array, keep: Array) -> tuple[Array, ...]:
    batch = Batch(strings := x.ravel().tolist())
    if b"\0" in batch.data:  # tensorflow-text reads each string only that far.
        batch = Batch([text.partition(b"\0")[0] for text in strings])
    tokens, splits, starts, ends = tokens_of(
        batch, *_delimiters(pattern.item(), keep.item()).spans(batch)
    )
    return tokens, starts, ends, splits


def into_bytes(x: Array) -> tuple[Array, ...]:
    sizes = lengths(strings := x.tolist())
    splits = splits_of(sizes)
    starts = (np.arange(splits[-1]) - splits[:-1].repeat(sizes)).astype(np.int32)
    return np.frombuffer(b"".join(strings), np.uint8), splits, starts, starts + 1


def at_offsets(x: Array, starts: Array, ends: Array, splits: Array) -> Array:
    counts = counts_of(splits, starts.size)
    if len(counts) != len(x) or starts.shape != ends.shape:
        raise OpweaveError(f"The offsets do not fit {len(x)} strings.")
    strings = x.repeat(counts).tolist()
    if ((starts < 0) | (starts > ends) | (ends > lengths(strings))).any():
        raise OpweaveError("An offset is outside its string, or a start is after its end.")
    return objects(s[a:b] for s, a, b in zip(strings, starts.tolist(), ends.tolist(), strict=True))
