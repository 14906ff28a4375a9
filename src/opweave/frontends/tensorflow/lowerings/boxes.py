"""Non-maximum suppression."""

import math

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import suppression
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.layout import scalar
from opweave.ir import dims
from opweave.ir.dims import Dim

_INDICES = dtypes.int32, [None]


def _scored(boxes: Tensor, width: Dim, scores: Tensor) -> tuple[Tensor, Tensor]:
    expect_rank(scores, "scores", 1)
    message = "The boxes {} must be a row of {} for each of {}.", boxes.type, width, scores.type
    return ops.conform(boxes, (*scores.type.shape, width), *message), scores


def _scalars(*limits: Tensor) -> list[Tensor]:
    return [scalar("limit or threshold", limit) for limit in limits]


def _padded(kept: Tensor, size: Tensor) -> Tensor:
    return ops.pad(kept, [(0, ops.to_dims(size) - kept.type.shape[0])])


@lowers("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor, scores: Tensor, max_output_size: Tensor, *, iou_threshold: float = 0.5
) -> Tensor:
    return non_max_suppression_v2(boxes, scores, max_output_size, ops.asarray(iou_threshold))


@lowers("NonMaxSuppressionV2")
def non_max_suppression_v2(
    boxes: Tensor, scores: Tensor, max_output_size: Tensor, iou_threshold: Tensor
) -> Tensor:
    least = ops.asarray(-math.inf)
    return non_max_suppression_v3(boxes, scores, max_output_size, iou_threshold, least)


@lowers("NonMaxSuppressionV3")
def non_max_suppression_v3(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
) -> Tensor:
    limits = _scalars(max_output_size, iou_threshold, score_threshold)
    return ops.host_call(suppression.suppress, [*_scored(boxes, 4, scores), *limits], [_INDICES])[0]


@lowers("NonMaxSuppressionV4", outputs=("selected_indices", "valid_outputs"))
def non_max_suppression_v4(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Tensor, Tensor]:
    kept = non_max_suppression_v3(boxes, scores, max_output_size, iou_threshold, score_threshold)
    count = ops.from_dims(kept.type.shape[0], dtypes.int32)
    return _padded(kept, max_output_size) if pad_to_max_output_size else kept, count


@lowers("NonMaxSuppressionV5", outputs=("selected_indices", "selected_scores", "valid_outputs"))
def non_max_suppression_v5(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    soft_nms_sigma: Tensor,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    limits = _scalars(max_output_size, iou_threshold, score_threshold, soft_nms_sigma)
    kept, kept_scores = ops.host_call(
        suppression.suppress_softly,
        [*_scored(boxes, 4, scores), *limits],
        [_INDICES, (scores.dtype, [None])],
    )
    kept_scores = ops.reshape(kept_scores, kept.type.shape)
    count = ops.from_dims(kept.type.shape[0], dtypes.int32)
    if pad_to_max_output_size:
        kept, kept_scores = _padded(kept, max_output_size), _padded(kept_scores, max_output_size)
    return kept, kept_scores, count


@lowers("NonMaxSuppressionWithOverlaps")
def non_max_suppression_with_overlaps(
    overlaps: Tensor,
    scores: Tensor,
    max_output_size: Tensor,
    overlap_threshold: Tensor,
    score_threshold: Tensor,
) -> Tensor:
    limits = _scalars(max_output_size, overlap_threshold, score_threshold)
    operands = [*_scored(overlaps, scores.type.size, scores), *limits]
    return ops.host_call(suppression.suppress_by_overlaps, operands, [_INDICES])[0]


@lowers(
    "CombinedNonMaxSuppression",
    outputs=("nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"),
)
def combined_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size_per_class: Tensor,
    max_total_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Tensor, ...]:
    expect_rank(boxes, "boxes", 4)
    expect_rank(scores, "scores", 3)
    (batch, count, classes), sets = scores.type.shape, boxes.type.shape[2]
    message = "The boxes {} do not fit the scores {}.", boxes.type, scores.type
    boxes = ops.conform(boxes, (batch, count, sets, 4), *message)
    ops.require_equal((sets - 1) * (sets - classes), 0, *message)
    per_class, size = map(ops.to_dims, _scalars(max_output_size_per_class, max_total_size))
    for limit in (per_class, size):
        ops.require(limit - 1, "The greatest number of boxes to keep, {}, is not positive.", limit)
    if pad_per_class:
        size = dims.minimum(size, per_class * classes)
    shapes = [(batch, size, 4), (batch, size), (batch, size)]
    kept, *rest = ops.host_call(
        suppression.suppress_by_class,
        [boxes, scores, *_scalars(max_output_size_per_class, iou_threshold, score_threshold)],
        [*((dtypes.float32, shape) for shape in shapes), (dtypes.int32, [batch])],
        size=size,
    )
    return ops.clip(kept, 0, 1) if clip_boxes else kept, *rest
