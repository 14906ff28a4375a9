"""Choosing among detected boxes."""

import contextlib
from dataclasses import dataclass, fields
from typing import Any, cast

import numpy as np
from flatbuffers import flexbuffers

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import FormatError
from opweave.formats.tflite import Operator
from opweave.frontends.tensorflow.host.suppression import suppress
from opweave.frontends.tflite.graph import reading_options
from opweave.frontends.tflite.quantized import dequantize
from opweave.frontends.tflite.registry import Operand, lowers, tensorflow_op

MAX_DETECTIONS = 1 << 20


@dataclass(frozen=True)
class _Settings:
    """The op's options. As in LiteRT, a missing one is zero unless it has a default."""

    max_detections: int = 0
    max_classes_per_detection: int = 0
    detections_per_class: int = 100
    use_regular_nms: bool = False
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.0
    num_classes: int = 0
    y_scale: float = 0.0
    x_scale: float = 0.0
    h_scale: float = 0.0
    w_scale: float = 0.0

    @classmethod
    def read(cls, options: bytes) -> "_Settings":
        given: dict[str, Any] = {}
        with reading_options():
            stored = flexbuffers.GetRoot(options).AsMap
            for field in fields(cls):
                with contextlib.suppress(KeyError):
                    given[field.name] = cast(type, field.type)(stored[field.name].AsFloat)
        settings = cls(**given)
        counts = settings.max_detections, settings.max_classes_per_detection, settings.num_classes
        if min(counts) < 1 or settings.rows > MAX_DETECTIONS:
            raise FormatError(f"The op must give from 1 to {MAX_DETECTIONS:,} detections.")
        return settings

    @property
    def rows(self) -> int:
        return self.max_detections * self.max_classes_per_detection

    def keep(self, boxes: Array, scores: Array, limit: int) -> Array:
        # Unlike TensorFlow's op, this one keeps a score that equals the threshold.
        least = np.nextafter(np.float32(self.nms_score_threshold), np.float32(-np.inf))
        overlap = np.asarray(self.nms_iou_threshold, np.float32)
        return suppress(boxes, scores, np.asarray(limit), overlap, least)


def _real(x: Operand) -> Tensor:
    return dequantize(x) if x.is_quantized else x.tensor


def _decode(encodings: Tensor, anchors: Tensor, settings: _Settings) -> Tensor:
    """From centres and sizes relative to the anchors to corners."""
    scales = np.array([settings.y_scale, settings.x_scale, settings.h_scale, settings.w_scale])
    offsets = ops.astype(encodings[:, :4], dtypes.float64) / scales
    anchors = ops.astype(anchors, dtypes.float64)
    centres = ops.astype(offsets[:, :2] * anchors[:, 2:] + anchors[:, :2], dtypes.float32)
    halves = ops.astype(0.5 * ops.exp(offsets[:, 2:]) * anchors[:, 2:], dtypes.float32)
    return ops.concat([centres - halves, centres + halves], axis=1)


def _by_best_class(
    boxes: Array, scores: Array, best: Array, settings: _Settings
) -> tuple[Array, Array, Array, int]:
    kept = settings.keep(boxes, best, settings.max_detections)
    width = min(settings.max_classes_per_detection, settings.num_classes)
    classes = np.argsort(-scores[kept].astype(np.float32), axis=1, kind="stable")[:, :width]
    rows = np.arange(len(kept))[:, None] * settings.max_classes_per_detection + np.arange(width)
    return rows.ravel(), np.repeat(kept, width), classes.ravel(), len(kept)


def _class_by_class(
    boxes: Array, scores: Array, settings: _Settings
) -> tuple[Array, Array, Array, int]:
    # No class can place more than the whole result holds.
    limit = min(settings.detections_per_class, settings.max_detections)
    groups = [settings.keep(boxes, column, limit) for column in scores.T]
    kept = np.concatenate(groups)
    classes = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    order = np.argsort(-scores[kept, classes], kind="stable")[: settings.max_detections]
    return np.arange(len(order)), kept[order], classes[order], len(order)


def _detect(
    boxes: Array, stored: Array, best: Array, *, settings: _Settings, scale: float, zero: int
) -> tuple[Array, ...]:
    """`stored` holds the scores as the model does, so only those that matter are converted."""

    def real(scores: Array) -> Array:
        return (scores.astype(np.float32) - zero) * np.float32(scale)

    stored = stored[0, :, -settings.num_classes :]
    if settings.use_regular_nms:
        rows, kept, classes, count = _class_by_class(boxes, real(stored), settings)
    else:
        rows, kept, classes, count = _by_best_class(boxes, stored, best, settings)
    results = [np.zeros((1, settings.rows, *last), np.float32) for last in ([4], [], [])]
    found = boxes[kept], classes, real(stored[kept, classes])
    for result, values in zip(results, found, strict=True):
        result[0, rows] = values
    return *results, np.array([count], np.float32)


@lowers("CUSTOM:TFLite_Detection_PostProcess")
def detection_post_process(
    encodings: Operand, scores: Operand, anchors: Operand, *, operator: Operator
) -> tuple[Tensor, ...]:
    """Return boxes, classes, scores and their count. Rows past the count are zeros."""
    settings = _Settings.read(operator.custom_options)
    count, width = anchors.tensor.type.shape[0], scores.tensor.type.shape[-1]
    message = "The op takes one image and {} anchors, which {} does not fit.", count
    for x, shape in (
        (anchors.tensor, (count, 4)),
        (scores.tensor, (1, count, width)),
        (encodings.tensor, (1, count, max(int(encodings.tensor.type.shape[-1]), 4))),
    ):
        ops.conform(x, shape, *message, x.type)
    if width - settings.num_classes not in (0, 1):
        raise FormatError(f"{width} scores do not fit {settings.num_classes} classes.")
    boxes = _decode(_real(encodings)[0], _real(anchors), settings)
    best = _real(scores.holding(ops.max(scores.tensor[0, :, -settings.num_classes :], 1)))
    scale, zero = (float(scores.scale), scores.zero_point) if scores.is_quantized else (1.0, 0)
    shapes = (1, settings.rows, 4), (1, settings.rows), (1, settings.rows), (1,)
    results = [(dtypes.float32, shape) for shape in shapes]
    operands = [boxes, scores.tensor, best]
    return ops.host_call(_detect, operands, results, settings=settings, scale=scale, zero=zero)


@lowers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(*inputs: Operand, operator: Operator) -> tuple[Tensor, ...]:
    name = f"NonMaxSuppression{operator.op[-2:]}"
    return tensorflow_op(name, *inputs, pad_to_max_output_size=True)
