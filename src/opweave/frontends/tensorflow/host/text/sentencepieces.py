"""SentencePiece, through its own library. `flags` are add_bos, add_eos and reverse."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import FormatError, OpweaveError
from opweave.frontends.tensorflow.host.row_splits import counts_of, splits_of
from opweave.frontends.tensorflow.host.strings import lengths, objects
from opweave.runtime import pool

# The library starts its threads anew in each call, which so many strings pay for.
_STRINGS_PER_THREAD = 64


@functools.lru_cache(maxsize=8)
def processor(model: bytes) -> Any:
    import sentencepiece

    if sentencepiece.__version__ not in ("0.2.0", "0.2.1"):
        warnings.warn(
            f"sentencepiece {sentencepiece.__version__} may cut runs such as '...' otherwise than "
            "tensorflow-text does. opweave[text] installs a version that agrees with it.",
            stacklevel=1,
        )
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
    return max(min(pool.size(), count // _STRINGS_PER_THREAD), 1)


def _encode(
    library: Any, x: Array, choices: Array, alpha: Array, all_best: bool, form: Any
) -> list[Any]:
    """Return the segmentation of each string. With `all_best` it is that string's list of them."""
    strings = x.ravel().tolist()
    if all_best:
        if choices.ndim or choices < 1:
            raise OpweaveError(
                f"With return_nbest, nbest_size must be one positive number, not {choices}."
            )
        return [
            library.NBestEncode(text, nbest_size=int(choices), out_type=form) for text in strings
        ]
    if not choices.ndim and choices in (0, 1):
        return (
            library.Encode(strings, out_type=form, num_threads=_threads(len(strings)))
            if strings
            else []
        )
    settings = (np.broadcast_to(each, len(strings)).tolist() for each in (choices, alpha))
    return [
        library.Encode(
            text,
            out_type=form,
            enable_sampling=count not in (0, 1),
            nbest_size=count,
            alpha=smoothing,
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
    offsets: bool,
) -> tuple[Array, ...]:
    """Return the pieces or their ids, the row splits, and if wanted the starts and the ends."""
    add_bos, add_eos, reverse = map(bool, flags)
    with _using(model) as library:
        if offsets or dtype == dtypes.string:
            counts, columns = _fields(
                _encode(library, x, choices, alpha, all_best, "serialized_proto"), all_best, dtype
            )
        else:
            rows = _encode(library, x, choices, alpha, all_best, int)
            rows = [*chain.from_iterable(rows)] if all_best else rows
            counts, columns = lengths(rows), [np.fromiter(chain.from_iterable(rows), dtype)]
        splits = splits_of(counts)
        for is_added, id, is_last in (
            (add_bos, library.bos_id(), False),
            (add_eos, library.eos_id(), True),
        ):
            if is_added:
                if id < 0:
                    raise OpweaveError(
                        "The SentencePiece model has no piece for that end of a text."
                    )
                mark = objects([library.IdToPiece(id).encode()]) if dtype == dtypes.string else id
                columns, splits = with_mark(columns, splits, [mark, 0, 0], is_last)
    if reverse:
        columns = [column.take(reversal(splits)) for column in columns]
    return columns[0], splits, *(columns[1:] if offsets else ())


def with_mark(
    columns: list[Array], splits: Array, marks: list[Any], is_last: bool
) -> tuple[list[Array], Array]:
    """Add a value to the start or the end of each row, in each column."""
    positions = splits[1:] if is_last else splits[:-1]
    marked = [
        np.insert(column, positions, mark) for column, mark in zip(columns, marks, strict=False)
    ]
    return marked, splits + np.arange(len(splits))


def reversal(splits: Array) -> Array:
    """Return the positions that turn each row around."""
    return (splits[:-1] + splits[1:] - 1).repeat(np.diff(splits)) - np.arange(splits[-1])


def _fields(messages: list[bytes], all_best: bool, dtype: DType) -> tuple[Array, list[Array]]:
    """Return the rows' lengths, and their pieces or ids, starts and ends."""
    from sentencepiece.sentencepiece_pb2 import NBestSentencePieceText, SentencePieceText

    if all_best:
        texts: Any = NBestSentencePieceText.FromString(b"".join(messages)).nbests
    else:
        texts = map(SentencePieceText.FromString, messages)
    rows = [text.pieces for text in texts]
    pieces = [*chain.from_iterable(rows)]
    if dtype == dtypes.string:
        values = objects(each.piece.encode() for each in pieces)
    else:
        values = np.array([each.id for each in pieces], dtype)
    offsets = (np.fromiter(map(attrgetter(name), pieces), np.int64) for name in ("begin", "end"))
    return lengths(rows), [values, *offsets]


def detokenize(model: Array, values: Array, splits: Array, reverse: Array) -> Array:
    counts = counts_of(splits, values.size)
    flat, step = values.ravel().tolist(), -1 if reverse else 1
    if values.dtype == dtypes.string:
        flat = [piece.decode(errors="replace") for piece in flat]
    rows = [flat[start:end][::step] for start, end in pairwise(splits.tolist()) if start < end]
    texts = np.full(len(counts), b"", object)
    with _using(model) as library:
        if rows:
            found = library.Decode(rows, num_threads=_threads(len(rows)))
            texts[counts > 0] = objects(map(str.encode, found))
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
