"""Splitting strings into tokens, and joining tokens into n-grams."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import tokens as host
from opweave.frontends.tensorflow.sparse import Sparse, sparse, sparse_results, with_known
from opweave.frontends.tensorflow.strings import expect_strings, scalar

MAX_NGRAM_WIDTH = 1024


@lowers("StringSplit", outputs=("indices", "values", "shape"))
def string_split(input: Tensor, delimiter: Tensor, *, skip_empty: bool = True) -> Sparse:
    operands, results = _split_operands(input, delimiter), sparse_results(dtypes.string, 2)
    return _tokens(
        input, *ops.host_call(host.split_at_any, operands, results, skip_empty=skip_empty)
    )


@lowers("StringSplitV2", outputs=("indices", "values", "shape"))
def string_split_v2(input: Tensor, sep: Tensor, *, maxsplit: int = -1) -> Sparse:
    operands, results = _split_operands(input, sep), sparse_results(dtypes.string, 2)
    return _tokens(input, *ops.host_call(host.split, operands, results, limit=maxsplit))


def _split_operands(input: Tensor, separator: Tensor) -> list[Tensor]:
    expect_strings(input, separator)
    if input.ndim != 1:
        raise ShapeError(f"Only a vector of strings can be split, not {input.type}.")
    return [input, scalar(separator, "separator")]


def _tokens(input: Tensor, indices: Tensor, values: Tensor, shape: Tensor) -> Sparse:
    return sparse(indices, values, with_known(shape, [input.type.size, None]))


@lowers("StringNGrams", outputs=("ngrams", "ngrams_splits"))
def string_ngrams(
    data: Tensor,
    data_splits: Tensor,
    *,
    separator: bytes,
    ngram_widths: tuple[int, ...],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Tensor, ...]:
    expect_strings(data)
    ops.expect_kind("StringNGrams", data_splits, "i")
    for width in (*ngram_widths, max(pad_width, 1)):
        if not 1 <= width <= MAX_NGRAM_WIDTH:
            raise OpweaveError(f"The width {width} is not from 1 to {MAX_NGRAM_WIDTH}.")
    return ops.host_call(
        host.ngrams,
        [data, data_splits],
        [(dtypes.string, [None]), (data_splits.dtype, data_splits.type.shape)],
        separator=separator,
        widths=tuple(ngram_widths),
        pads=(left_pad, right_pad),
        pad_width=pad_width,
        keep_short=preserve_short_sequences,
    )
