"""CTC decoding and loss, and the edit distance."""

import functools

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import sequences as host
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.lowerings.slicing import check_part_count
from opweave.frontends.tensorflow.sparse import known_sizes, sparse, sparse_results

_DECODED = "decoded_indices", "decoded_values", "decoded_shape", "log_probability"


def _lengths(inputs: Tensor, lengths: Tensor) -> Tensor:
    expect_rank(inputs, "inputs", 3)
    ops.expect_kind("CTC", inputs, "f")
    ops.require(inputs.type.shape[2] - 1, "The inputs {} have no classes.", inputs.type)
    message = "The sequence_length {} does not fit the inputs {}.", lengths.type, inputs.type
    return ops.as_indices(ops.conform(lengths, inputs.type.shape[1:2], *message))


@lowers("CTCGreedyDecoder", outputs=_DECODED)
def ctc_greedy_decoder(
    inputs: Tensor, sequence_length: Tensor, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Tensor, ...]:
    lengths = _lengths(inputs, sequence_length)
    _, batch, classes = inputs.type.shape
    blank = blank_index + classes if blank_index < 0 else blank_index
    for slack in (blank, classes - 1 - blank):
        ops.require(slack, "The blank_index {} is not among {} classes.", blank_index, classes)
    indices, labels, shape, cost = ops.host_call(
        host.ctc_greedy_decode,
        [inputs, lengths],
        [*sparse_results(dtypes.int64, 2), (inputs.dtype, (batch, 1))],
        merge_repeated=merge_repeated,
        blank=blank,
    )
    return indices, ops.reshape(labels, indices.type.shape[:1]), shape, cost


@lowers("CTCBeamSearchDecoder", outputs=_DECODED)
def ctc_beam_search_decoder(
    inputs: Tensor,
    sequence_length: Tensor,
    *,
    beam_width: int,
    top_paths: int,
    merge_repeated: bool = True,
) -> tuple[list[Tensor], list[Tensor], list[Tensor], Tensor]:
    lengths = _lengths(inputs, sequence_length)
    check_part_count(top_paths)
    if top_paths > beam_width:
        raise OpweaveError(f"A beam of width {beam_width} cannot give {top_paths} paths.")
    *parts, totals = ops.host_call(
        host.ctc_beam_search,
        [inputs, lengths],
        [
            *sparse_results(dtypes.int64, 2) * top_paths,
            (inputs.dtype, (inputs.type.shape[1], top_paths)),
        ],
        width=beam_width,
        count=top_paths,
        merge_repeated=merge_repeated,
    )
    return parts[0::3], parts[1::3], parts[2::3], totals


def _ctc_loss(
    blank_is_last: bool,
    inputs: Tensor,
    labels_indices: Tensor,
    labels_values: Tensor,
    sequence_length: Tensor,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Tensor, Tensor]:
    lengths = _lengths(inputs, sequence_length)
    labels = sparse(labels_indices, labels_values, ops.zeros([2], dtype=dtypes.int64))
    _, batch, classes = inputs.type.shape
    loss, gradient = ops.host_call(
        host.ctc_loss,
        [ops.stop_gradient(inputs), labels.indices, ops.as_indices(labels.values), lengths],
        [(inputs.dtype, [batch]), inputs.type],
        blank=classes - 1 if blank_is_last else 0,
        collapse_labels=preprocess_collapse_repeated,
        merge_repeated=ctc_merge_repeated,
        skip_long_labels=ignore_longer_outputs_than_inputs,
    )
    return ops.with_gradient(loss, inputs, lambda grad: grad[:, None] * gradient), gradient


lowers("CTCLoss", outputs=("loss", "gradient"))(functools.partial(_ctc_loss, True))
lowers("CTCLossV2", outputs=("loss", "gradient"))(functools.partial(_ctc_loss, False))


@lowers("EditDistance")
def edit_distance(
    hypothesis_indices: Tensor,
    hypothesis_values: Tensor,
    hypothesis_shape: Tensor,
    truth_indices: Tensor,
    truth_values: Tensor,
    truth_shape: Tensor,
    *,
    normalize: bool = True,
) -> Tensor:
    guess = sparse(hypothesis_indices, hypothesis_values, hypothesis_shape)
    truth = sparse(truth_indices, truth_values, truth_shape)
    if guess.rank != truth.rank or truth.rank < 2:
        raise ShapeError(f"The ranks {guess.rank} and {truth.rank} must be equal and at least 2.")
    result = dtypes.float32, known_sizes(ops.maximum(guess.shape, truth.shape))[:-1]
    return ops.host_call(host.edit_distance, [*guess, *truth], [result], normalize=normalize)[0]
