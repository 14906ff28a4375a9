"""The ops of tensorflow-text that normalise, split and trim."""

from collections.abc import Sequence
from typing import Annotated, Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.dtypes import DType
from opweave.errors import OpweaveError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow import integers
from opweave.frontends.tensorflow.host.text import normalizing, scripts, splitting, stored, trimming
from opweave.frontends.tensorflow.lowerings.tokens import string_ngrams
from opweave.frontends.tensorflow.sparse import expect_type
from opweave.frontends.tensorflow.strings import elementwise, expect_strings, scalar
from opweave.ir import dims
from opweave.ir.dims import Dim

Result = tuple[DType, Sequence[Dim | None]]
STRINGS: Result = dtypes.string, [None]
OFFSETS: Result = dtypes.int64, [None]
_SHORT_OFFSETS: Result = dtypes.int32, [None]
_RUNS = (
    "output_values",
    "output_values_inner_splits",
    "output_offset_starts",
    "output_offset_limits",
    "output_outer_splits",
)


def splits_for(x: Tensor) -> Result:
    return dtypes.int64, [x.type.size + 1]


def sentences(x: Tensor) -> Tensor:
    expect_strings(x)
    integers.expect_rank(x, "input_values", 1)
    return x


def stored_model(model: Tensor) -> Tensor:
    """Return bytes as one string. A constant's is made, and so hashed, only once."""
    expect_type(dtypes.uint8, model)
    if is_concrete(model):
        return Tensor(stored.as_bytes(model.numpy()))
    return ops.host_call(stored.as_bytes, [model], [(dtypes.string, ())])[0]


def _form(name: str) -> str:
    if name.upper() not in ("NFC", "NFD", "NFKC", "NFKD"):
        raise OpweaveError(f"{name!r} is not one of the normal forms NFC, NFD, NFKC and NFKD.")
    return name.upper()


@lowers("CaseFoldUTF8")
def case_fold(input: Tensor) -> Tensor:
    return elementwise(normalizing.fold_case, input)


@lowers("NormalizeUTF8")
def normalize(input: Tensor, *, normalization_form: str) -> Tensor:
    return elementwise(normalizing.normalize, input, form=_form(normalization_form))


@lowers("NormalizeUTF8WithOffsetsMap", outputs=("output", "offsets_map"))
def normalize_with_map(input: Tensor, *, normalization_form: str) -> tuple[Tensor, ...]:
    expect_strings(input)
    results, form = [input.type, input.type], _form(normalization_form)
    return ops.host_call(normalizing.normalize_with_map, [input], results, form=form)


@lowers("FindSourceOffsets")
def find_source_offsets(
    offsets_map: Tensor, input_offsets_values: Tensor, input_offsets_splits: Tensor
) -> Tensor:
    expect_strings(offsets_map)
    operands = [offsets_map, *map(ops.as_indices, (input_offsets_values, input_offsets_splits))]
    return ops.host_call(
        normalizing.find_sources, operands, [(dtypes.int64, [input_offsets_values.type.size])]
    )[0]


@lowers("FastBertNormalize", outputs=("output_values", "output_offsets", "output_row_splits"))
def fast_bert_normalize(
    input_values: Tensor, fast_bert_normalizer_model: Tensor, *, get_offsets: bool = False
) -> tuple[Tensor, ...]:
    operands = [sentences(input_values), stored_model(fast_bert_normalizer_model)]
    (normal,) = ops.host_call(normalizing.map_characters, operands, [input_values.type])
    if not get_offsets:
        return normal, ops.zeros([0], dtype=dtypes.int64), ops.zeros([0], dtype=dtypes.int64)
    return normal, *ops.host_call(
        normalizing.mapped_offsets, operands, [OFFSETS, splits_for(input_values)]
    )


@lowers(
    "TFText>WhitespaceTokenizeWithOffsetsV2",
    outputs=("output_tokens", "output_row_splits", "output_start_offsets", "output_end_offsets"),
)
def whitespace_tokenize(input_values: Tensor, input_config: Tensor) -> tuple[Tensor, ...]:
    expect_strings(input_config)
    operands = [sentences(input_values), scalar(input_config, "configuration")]
    results = [STRINGS, splits_for(input_values), _SHORT_OFFSETS, _SHORT_OFFSETS]
    return ops.host_call(splitting.at_whitespace, operands, results)


def _code_runs(codes: Tensor, splits: Tensor, **options: Any) -> tuple[Tensor, ...]:
    expect_type(dtypes.int32, codes)
    ops.expect_kind("Row splits", splits, "i")
    results = [(dtypes.int32, [None]), (splits.dtype, [None]), OFFSETS, OFFSETS, splits.type]
    return ops.host_call(
        splitting.code_runs, [ops.reshape(codes, [-1]), splits], results, **options
    )


@lowers("WhitespaceTokenizeWithOffsets", outputs=_RUNS)
def whitespace_tokenize_codes(input_values: Tensor, input_splits: Tensor) -> tuple[Tensor, ...]:
    return _code_runs(input_values, input_splits, by_script=False, keep_whitespace=False)


@lowers("UnicodeScriptTokenizeWithOffsets", outputs=_RUNS, extra="text")
def script_tokenize(
    input_values: Tensor, input_splits: Tensor, *, keep_whitespace: bool = False
) -> tuple[Tensor, ...]:
    return _code_runs(input_values, input_splits, by_script=True, keep_whitespace=keep_whitespace)


@lowers("UnicodeScript", extra="text")
def unicode_script(input: Tensor) -> Tensor:
    expect_type(dtypes.int32, input)
    return ops.host_call(scripts.scripts_of, [input], [input.type])[0]


@lowers("RegexSplitWithOffsets", outputs=("tokens", "begin_offsets", "end_offsets", "row_splits"))
def regex_split(
    input: Tensor, delim_regex_pattern: Tensor, keep_delim_regex_pattern: Tensor
) -> tuple[Tensor, ...]:
    expect_strings(input, delim_regex_pattern, keep_delim_regex_pattern)
    patterns = (scalar(x, "pattern") for x in (delim_regex_pattern, keep_delim_regex_pattern))
    return ops.host_call(
        splitting.at_pattern, [input, *patterns], [STRINGS, OFFSETS, OFFSETS, splits_for(input)]
    )


@lowers(
    "TFText>ByteSplitWithOffsets",
    outputs=("output_bytes", "output_row_splits", "output_start_offsets", "output_end_offsets"),
)
def byte_split(input_values: Tensor) -> tuple[Tensor, ...]:
    results = [(dtypes.uint8, [None]), splits_for(input_values), _SHORT_OFFSETS, _SHORT_OFFSETS]
    return ops.host_call(splitting.into_bytes, [sentences(input_values)], results)


@lowers("TFText>ByteSplitByOffsets", outputs=("output_values", "output_row_splits"))
def byte_split_by_offsets(
    input_values: Tensor,
    input_start_offsets: Tensor,
    input_end_offsets: Tensor,
    input_row_splits: Tensor,
) -> tuple[Tensor, Tensor]:
    numbers = (
        ops.reshape(ops.as_indices(x), [-1])
        for x in (input_start_offsets, input_end_offsets, input_row_splits)
    )
    results = [(dtypes.string, [input_start_offsets.type.size])]
    (values,) = ops.host_call(splitting.at_offsets, [sentences(input_values), *numbers], results)
    return values, input_row_splits


@lowers("TFText>NgramsStringJoin", outputs=("output_values", "output_row_splits"))
def ngrams_join(
    input_values: Tensor, input_row_splits: list[Tensor], *, width: int, string_separator: bytes
) -> tuple[Tensor, list[Tensor]]:
    *leading, size = input_values.type.shape
    rows = (
        input_row_splits[-1]
        if input_row_splits
        else ops.multiply(ops.iota(dims.product(leading) + 1), size)
    )
    pads: dict[str, Any] = {"left_pad": b"", "right_pad": b"", "pad_width": 0}
    values, splits = string_ngrams(
        input_values,
        rows,
        separator=string_separator,
        ngram_widths=(width,),
        preserve_short_sequences=False,
        **pads,
    )
    if input_row_splits:
        return values, [*input_row_splits[:-1], splits]
    return ops.reshape(values, [*leading, dims.maximum(size - width + 1, 0)]), []


def _round_robin(
    budget: Tensor, values: list[Tensor], splits: list[Tensor], *, trims: bool
) -> list[Tensor]:
    ops.same_type("A trimmer", *splits)
    for x in (*values, *splits):
        integers.expect_rank(x, "segment", 1)
    results: list[Result] = [(dtypes.bool_, x.type.shape) for x in values]
    if trims:
        results = [*((x.dtype, [None]) for x in values), *(x.type for x in splits)]
    operands = [scalar(ops.as_indices(budget), "length"), *values, *splits]
    return list(ops.host_call(trimming.round_robin, operands, results, trims=trims))


@lowers("TFText>RoundRobinTrim", outputs=("values", "row_splits"))
def round_robin_trim(
    max_sequence_length: Tensor,
    input_values: Annotated[list[Tensor], "N"],
    input_row_splits: list[Tensor],
) -> tuple[list[Tensor], list[Tensor]]:
    results = _round_robin(max_sequence_length, input_values, input_row_splits, trims=True)
    return results[: len(input_values)], results[len(input_values) :]


@lowers("TFText>RoundRobinGenerateMasks")
def round_robin_masks(
    max_sequence_length: Tensor,
    input_values: Annotated[list[Tensor], "N"],
    input_row_splits: list[Tensor],
) -> list[Tensor]:
    return _round_robin(max_sequence_length, input_values, input_row_splits, trims=False)
