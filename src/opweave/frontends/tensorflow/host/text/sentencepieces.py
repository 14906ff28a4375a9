"""SentencePiece, through its own library. `flags` are add_bos, add_eos and reverse."""

import contextlib
import functools
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np

from opweave import config, dtypes
from opweave.dtypes import Array, DType
from opweave.errors import FormatError, OpweaveError
from opweave.frontends.tensorflow.host.rows import counts_of, splits_of
from opweave.frontends.tensorflow.host.strings import lengths, objects

# The library starts its threads anew in each call, which so many strings pay for.
_STRINGS_PER_THREAD = 64


@functools.lru_cache(maxsize=8)
def processor(model: bytes) -> Any:
    import sentencepiece

    loaded = sentencepiece.SentencePieceProcessor()
    try:
        loaded.LoadFromSerializedProto(model)
    except (RuntimeError, ValueError) as error:
        raise FormatError(f"The SentencePiece model is damaged: {error!s:.200}") from None
    return loaded


@contextlib.contextmanager
def _using(model: Array) -> Iterator[Any]:
    try:
        yield processor(model.item())
    except (RuntimeError, ValueError, IndexError) as error:
        raise OpweaveError(f"SentencePiece fails: {error!s:.200}") from None


def _threads(count: int) -> int:
    return (
        min(config.thread_count(), count // _STRINGS_PER_THREAD)
        if count >= 2 * _STRINGS_PER_THREAD
        else 1
    )


def _encode(
    library: Any, x: Array, choices: Array, alpha: Array, all_best: bool, **options: Any
) -> list[Any]:
    """Return a segmentation of each string, or with `all_best` as many as `choices` says."""
    strings = x.ravel().tolist()
    if all_best:
        if choices.ndim or choices < 1:
            raise OpweaveError(
                f"With return_nbest, nbest_size must be one positive number, not {choices}."
            )
        found = [library.NBestEncode(text, nbest_size=int(choices), **options) for text in strings]
        return [row for rows in found for row in getattr(rows, "nbests", rows)]
    if not choices.ndim and choices in (0, 1):
        return (
            library.Encode(strings, num_threads=_threads(len(strings)), **options)
            if strings
            else []
        )
    settings = (np.broadcast_to(each, len(strings)).tolist() for each in (choices, alpha))
    return [
        library.Encode(
            text, enable_sampling=count not in (0, 1), nbest_size=count, alpha=smoothing, **options
        )
        for text, count, smoothing in zip(strings, *settings, strict=True)
    ]


def tokenize(
    model: Array,
    x: Array,
    choices: Array,
    alpha: Array,
    *flags: Array,
    dtype: DType,
    all_best: bool,
) -> tuple[Array, Array]:
    add_bos, add_eos, reverse = map(bool, flags)
    options = {"add_bos": add_bos, "add_eos": add_eos}
    with _using(model) as library:
        kind = bytes if dtype == dtypes.string else int
        rows = _encode(library, x, choices, alpha, all_best, return_type=kind, **options)
    splits = splits_of(lengths(rows))
    # The library's own reversal would leave the marks where they are.
    values = chain.from_iterable(map(reversed, rows) if reverse else rows)
    return np.fromiter(values, dtype, splits[-1]), splits


def tokenize_with_offsets(
    model: Array,
    x: Array,
    choices: Array,
    alpha: Array,
    *flags: Array,
    dtype: DType,
    all_best: bool,
) -> tuple[Array, ...]:
    add_bos, add_eos, reverse = map(bool, flags)
    field, rows = "pieces" if dtype == dtypes.string else "ids", []
    with _using(model) as library:
        if all_best:
            best = _encode(library, x, choices, alpha, all_best, return_type="proto")
            found = [_as_mapping(each.pieces) for each in best]
        else:
            found = _encode(library, x, choices, alpha, all_best, return_type="offset_mapping")
        marks = [library.bos_id()] * add_bos, [library.eos_id()] * add_eos
        if -1 in chain(*marks):
            raise OpweaveError("The SentencePiece model has no piece for the start or the end.")
        before, after = (
            [library.IdToPiece(id).encode() if field == "pieces" else id for id in ids]
            for ids in marks
        )
    for each in found:
        spans = [*[(0, 0)] * add_bos, *each["offsets"], *[(0, 0)] * add_eos]
        rows.append([x[:: -1 if reverse else 1] for x in ([*before, *each[field], *after], spans)])
    splits = splits_of(lengths([values for values, _ in rows]))
    values = np.fromiter(chain.from_iterable(values for values, _ in rows), dtype, splits[-1])
    offsets = np.fromiter(
        chain.from_iterable(chain.from_iterable(spans for _, spans in rows)), np.int64
    )
    return values, splits, offsets[::2].copy(), offsets[1::2].copy()


def _as_mapping(pieces: Any) -> dict[str, list[Any]]:
    return {
        "ids": [each.id for each in pieces],
        "pieces": [each.piece.encode() for each in pieces],
        "offsets": [(each.begin, each.end) for each in pieces],
    }


def detokenize(model: Array, values: Array, splits: Array, reverse: Array) -> Array:
    counts = counts_of(splits, values.size)
    flat, step = values.ravel().tolist(), -1 if reverse else 1
    rows = [flat[start:end][::step] for start, end in pairwise(splits.tolist()) if start < end]
    texts = np.full(len(counts), b"", object)
    with _using(model) as library:
        if rows:
            texts[counts > 0] = objects(
                library.Decode(rows, return_type=bytes, num_threads=_threads(len(rows)))
            )
    return texts


def vocabulary_size(model: Array) -> Array:
    return np.array(processor(model.item()).GetPieceSize(), np.int32)


def pieces_of(model: Array, ids: Array) -> Array:
    with _using(model) as library:
        return objects(library.IdToPiece(id).encode() for id in ids.ravel().tolist()).reshape(
            ids.shape
        )


def ids_of(model: Array, x: Array) -> Array:
    with _using(model) as library:
        return np.fromiter(map(library.PieceToId, x.flat), np.int32, x.size).reshape(x.shape)
