"""The WordPiece and SentencePiece ops of tensorflow-text."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.dtypes import DType
from opweave.errors import DTypeError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host.text import (
    fast_wordpieces,
    sentencepieces,
    unigrams,
    wordpieces,
)
from opweave.frontends.tensorflow.lowerings.tables import Table
from opweave.frontends.tensorflow.lowerings.text import (
    OFFSETS,
    STRINGS,
    sentences,
    splits_for,
    stored_model,
)
from opweave.frontends.tensorflow.sparse import expect_type
from opweave.frontends.tensorflow.strings import expect_strings, scalar
from opweave.ir.dims import Dim


@lowers(
    "WordpieceTokenizeWithOffsets",
    outputs=("output_values", "output_row_lengths", "start_values", "limit_values"),
)
def wordpiece_tokenize(
    input_values: Tensor,
    vocab_lookup_table: Table,
    *,
    suffix_indicator: bytes,
    max_bytes_per_word: int,
    use_unknown_token: bool,
    unknown_token: bytes,
    max_chars_per_token: int = 0,
    split_unknown_characters: bool = False,
    output_row_partition_type: str = "row_lengths",
) -> tuple[Tensor, ...]:
    expect_strings(input_values)
    table, as_splits = vocab_lookup_table, output_row_partition_type == "row_splits"
    if (table.key, table.value) != ((dtypes.string, ()), (dtypes.int64, ())):
        raise DTypeError(f"A vocabulary maps strings to int64, not {table.key} to {table.value}.")
    unknown = unknown_token if use_unknown_token else None
    rules = wordpieces.Rules(
        suffix_indicator, max_bytes_per_word, max_chars_per_token, unknown, split_unknown_characters
    )
    operands, rows = (
        [input_values, table.variable.read()],
        (dtypes.int64, [input_values.type.size + as_splits]),
    )
    return (
        *ops.host_call(
            wordpieces.pieces, operands, [STRINGS, rows], rules=rules, as_splits=as_splits
        ),
        *ops.host_call(wordpieces.offsets, operands, [OFFSETS, OFFSETS], rules=rules),
    )


@lowers(
    "FastWordpieceTokenizeWithOffsets",
    outputs=("output_subwords", "output_ids", "output_row_splits", "start_values", "end_values"),
)
def fast_wordpiece_tokenize(input_values: Tensor, wp_model: Tensor) -> tuple[Tensor, ...]:
    """Most models read only the ids, and then the call that makes strings is dropped."""
    operands = [sentences(input_values), stored_model(wp_model)]
    return (
        *ops.host_call(fast_wordpieces.pieces, operands, [STRINGS]),
        *ops.host_call(
            fast_wordpieces.ids, operands, [OFFSETS, splits_for(input_values), OFFSETS, OFFSETS]
        ),
    )


def _ragged(values: Tensor, splits: Tensor) -> tuple[list[Tensor], list[tuple[DType, list[Dim]]]]:
    """Return the operands for rows of tokens, and the type of a string for each row."""
    ops.require(splits.type.size - 1, "Row splits cannot be empty.")
    flat = ops.reshape(values if values.dtype == dtypes.string else ops.as_indices(values), [-1])
    return [flat, ops.as_indices(splits)], [(dtypes.string, [splits.type.size - 1])]


@lowers("TFText>FastWordpieceDetokenize")
def fast_wordpiece_detokenize(
    input_values: Tensor, input_row_splits: Tensor, wp_model: Tensor
) -> Tensor:
    expect_type(dtypes.int32, input_values)
    rows, results = _ragged(input_values, input_row_splits)
    return ops.host_call(fast_wordpieces.sentences, [*rows, stored_model(wp_model)], results)[0]


def _check_model(attrs: Mapping[str, Any]) -> tuple[()]:
    sentencepieces.processor(attrs.get("model", b""))
    return ()


@lowers("SentencepieceOp", extra="text", lacks=_check_model)
def sentencepiece(*, model: bytes = b"") -> Tensor:
    """The handle is the serialised model, since nothing ever changes it."""
    return Tensor(np.array(model, object))


def _handle(sp_handle: Tensor) -> Tensor:
    expect_strings(sp_handle)
    return scalar(sp_handle, "SentencePiece model")


def _flags(*flags: Tensor) -> list[Tensor]:
    return [scalar(ops.astype(flag, dtypes.bool_), "flag") for flag in flags]


def _tokenizer(offsets: bool) -> Callable[..., tuple[Tensor, ...]]:
    def lowering(
        sp_handle: Tensor,
        input: Tensor,
        nbest_size: Tensor,
        alpha: Tensor,
        add_bos: Tensor,
        add_eos: Tensor,
        reverse: Tensor,
        *,
        out_type: DType = dtypes.int32,
        Tsplits: DType = dtypes.int64,
        return_nbest: bool = False,
    ) -> tuple[Tensor, ...]:
        expect_strings(input)
        operands = [
            _handle(sp_handle),
            input,
            nbest_size,
            alpha,
            *_flags(add_bos, add_eos, reverse),
        ]
        results = [
            (out_type, [None]),
            OFFSETS if return_nbest else splits_for(input),
            *[OFFSETS] * (2 * offsets),
        ]
        values, splits, *rest = ops.host_call(
            sentencepieces.tokenize,
            operands,
            results,
            effect=_may_sample(nbest_size) and not return_nbest,
            dtype=out_type,
            all_best=return_nbest,
            offsets=offsets,
        )
        return values, ops.astype(splits, Tsplits), *rest

    return lowering


def _may_sample(nbest_size: Tensor) -> bool:
    return not (is_concrete(nbest_size) and np.isin(nbest_size.numpy(), (0, 1)).all())


_TOKENS = "output_values", "output_splits"
lowers("SentencepieceTokenizeOp", outputs=_TOKENS)(_tokenizer(offsets=False))
lowers(
    "SentencepieceTokenizeWithOffsetsOp",
    outputs=(*_TOKENS, "output_offset_starts", "output_offset_limits"),
)(_tokenizer(offsets=True))


@lowers("SentencepieceDetokenizeOp")
def sentencepiece_detokenize(
    sp_handle: Tensor,
    input_values: Tensor,
    input_splits: Tensor,
    add_bos: Tensor,
    add_eos: Tensor,
    reverse: Tensor,
) -> Tensor:
    """The pieces for the start and the end have no text."""
    rows, results = _ragged(input_values, input_splits)
    return ops.host_call(
        sentencepieces.detokenize, [_handle(sp_handle), *rows, *_flags(reverse)], results
    )[0]


@lowers("SentencepieceVocabSizeOp")
def sentencepiece_vocab_size(sp_handle: Tensor) -> Tensor:
    return ops.host_call(
        sentencepieces.vocabulary_size, [_handle(sp_handle)], [(dtypes.int32, ())]
    )[0]


@lowers("SentencepieceIdToStringOp")
def sentencepiece_id_to_string(sp_handle: Tensor, input: Tensor) -> Tensor:
    operands = [_handle(sp_handle), ops.as_indices(input)]
    return ops.host_call(sentencepieces.pieces_of, operands, [(dtypes.string, input.type.shape)])[0]


@lowers("SentencepieceStringToIdOp")
def sentencepiece_string_to_id(sp_handle: Tensor, input: Tensor) -> Tensor:
    expect_strings(input)
    return ops.host_call(
        sentencepieces.ids_of, [_handle(sp_handle), input], [(dtypes.int32, input.type.shape)]
    )[0]


@lowers("TFText>FastSentencepieceTokenize", outputs=_TOKENS)
def fast_sentencepiece_tokenize(
    sp_model: Tensor,
    input: Tensor,
    nbest_size: Tensor,
    alpha: Tensor,
    add_bos: Tensor,
    add_eos: Tensor,
    reverse: Tensor,
    *,
    Tsplits: DType = dtypes.int32,
) -> tuple[Tensor, Tensor]:
    """As in tensorflow-text, it never samples."""
    expect_strings(input)
    operands = [stored_model(sp_model), input, *_flags(add_bos, add_eos, reverse)]
    ids, splits = ops.host_call(
        unigrams.tokenize, operands, [(dtypes.int32, [None]), splits_for(input)]
    )
    return ids, ops.astype(splits, Tsplits)


@lowers("TFText>FastSentencepieceDetokenize")
def fast_sentencepiece_detokenize(
    sp_model: Tensor, input_values: Tensor, input_splits: Tensor
) -> Tensor:
    expect_type(dtypes.int32, input_values)
    rows, results = _ragged(input_values, input_splits)
    return ops.host_call(unigrams.detokenize, [stored_model(sp_model), *rows], results)[0]
