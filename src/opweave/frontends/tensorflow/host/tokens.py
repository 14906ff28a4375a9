"""Splitting strings, and joining tokens into n-grams."""

from itertools import chain, pairwise

import numpy as np

from opweave.dtypes import Array
from opweave.frontends.tensorflow.host.row_splits import (
    coordinates_of,
    counts_of,
    indices_of,
    splits_of,
)
from opweave.frontends.tensorflow.host.strings import distinct, lengths, objects, vocabulary

_SINGLE_BYTES = objects(bytes([byte]) for byte in range(256))
# The array code for n-grams makes some fifty NumPy calls, which a short text cannot pay back.
_FEW_TOKENS, _FEW_ROWS = 512, 16
_Parts = tuple[Array, Array, Array]


def split_at_any(x: Array, delimiter: Array, *, skip_empty: bool) -> _Parts:
    strings, characters = x.tolist(), delimiter.item()
    if not characters:
        tokens = _SINGLE_BYTES.take(np.frombuffer(b"".join(strings), np.uint8))
        return _as_sparse(tokens, lengths(strings))
    first = characters[:1]
    to_first = bytes.maketrans(characters, first * len(characters))
    rows: list[list[bytes]] = [
        text.translate(to_first).split(first) if text else [] for text in strings
    ]
    return _from_rows([[*filter(None, row)] for row in rows] if skip_empty else rows)


def split(x: Array, separator: Array, *, limit: int) -> _Parts:
    strings, between = x.tolist(), separator.item() or None
    rows = [text.split(between, limit) if limit else [text] for text in strings]
    if between is None and limit > 0:
        # What is left at the limit is a token even if it is empty.
        rows = [[*row, b""] if len(row) == limit else row for row in rows]
    return _from_rows(rows)


def _from_rows(rows: list[list[bytes]]) -> _Parts:
    return _as_sparse(objects(chain.from_iterable(rows)), lengths(rows))


def _as_sparse(tokens: Array, counts: Array) -> _Parts:
    return indices_of(counts), tokens, np.array([len(counts), counts.max(initial=0)])


def ngrams(
    data: Array,
    splits: Array,
    *,
    separator: bytes,
    widths: tuple[int, ...],
    pads: tuple[bytes, bytes],
    pad_width: int,
    keep_short: bool,
) -> tuple[Array, Array]:
    if not data.size:
        return objects(()), np.zeros_like(splits)
    sizes = counts_of(splits, data.size)
    if data.size < _FEW_TOKENS and len(sizes) <= _FEW_ROWS and widths and not keep_short:
        return _few_ngrams(data.ravel().tolist(), splits, separator, widths, pads, pad_width)
    words, codes = vocabulary(data)
    words = np.concatenate([words, objects(pads)])
    runs = []
    for width in widths:
        pad = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        counts = np.maximum(sizes + (2 * pad - width + 1), 0)
        rows, positions = coordinates_of(counts)
        starts = splits_of(sizes + 2 * pad).take(rows) + positions
        padded = _pad_rows(codes, sizes, pad, len(words) - 2)
        runs.append((counts, _join_windows(words, padded, starts, width, separator)))
    if keep_short or not runs:
        is_short = (sum(counts for counts, _ in runs) == 0) & (sizes > 0) & keep_short
        left, right = ([pad] * pad_width for pad in pads)
        short = [data.ravel()[splits[row] : splits[row + 1]] for row in np.flatnonzero(is_short)]
        whole = objects(separator.join([*left, *row, *right]) for row in short)
        runs.append((is_short.astype(np.int64), whole))
    counts, joined = _interleave(runs)
    return joined, splits_of(counts).astype(splits.dtype)


def _few_ngrams(
    tokens: list[bytes],
    splits: Array,
    separator: bytes,
    widths: tuple[int, ...],
    pads: tuple[bytes, bytes],
    pad_width: int,
) -> tuple[Array, Array]:
    joined: list[bytes] = []
    ends = [0]
    for start, stop in pairwise(splits.tolist()):
        for width in widths:
            pad = width - 1 if pad_width < 0 else min(pad_width, width - 1)
            row = [pads[0]] * pad + tokens[start:stop] + [pads[1]] * pad
            if width <= len(row):
                windows = zip(*[row[step:] for step in range(width)], strict=False)
                joined += map(separator.join, windows)
        ends.append(len(joined))
    return objects(joined), np.array(ends, splits.dtype)


def _pad_rows(codes: Array, sizes: Array, pad: int, left_code: int) -> Array:
    """Put `pad` codes before each row, and as many of the next code after it."""
    if not pad:
        return codes
    rows, positions = coordinates_of(sizes + 2 * pad)
    padded = np.where(positions < pad, left_code, left_code + 1)
    padded[(positions >= pad) & (positions < sizes[rows] + pad)] = codes
    return padded


def _join_windows(words: Array, codes: Array, starts: Array, width: int, separator: bytes) -> Array:
    """Join `width` words from each start on. Most equal n-grams become the same object."""
    repeats = None
    if len(words) ** width < 2**63:
        keys = codes.take(starts)
        for step in range(1, width):
            keys = keys * len(words) + codes[step:].take(starts)
        positions, repeats = distinct(keys.view(np.uint64))
        starts = starts.take(positions)
    columns = [words.take(codes[step:].take(starts)).tolist() for step in range(width)]
    joined = objects(map(separator.join, zip(*columns, strict=True)))
    return joined if repeats is None else joined.take(repeats)


def _interleave(runs: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Join the rows of several runs of counts and values, row by row."""
    if len(runs) == 1:
        return runs[0]
    counts, values = zip(*runs, strict=True)
    rows = np.concatenate([np.arange(len(each)).repeat(each) for each in counts])
    return np.sum(counts, axis=0), np.concatenate(values)[rows.argsort(kind="stable")]
