"""Choosing among detected boxes."""

import contextlib
from dataclasses import fields
from typing import Any, cast

import numpy as np
from flatbuffers import flexbuffers

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import FormatError
from opweave.formats.tflite import Operator
from opweave.frontends.tflite.graph import reading_options
from opweave.frontends.tflite.host import detection as host
from opweave.frontends.tflite.quantized import dequantize
from opweave.frontends.tflite.registry import Operand, lowers, tensorflow_op

MAX_DETECTIONS = 1 << 20


def _settings(options: bytes) -> host.Settings:
    given: dict[str, Any] = {}
    with reading_options():
        stored = flexbuffers.GetRoot(options).AsMap
        for field in fields(host.Settings):
            with contextlib.suppress(KeyError):
                given[field.name] = cast(type, field.type)(stored[field.name].AsFloat)
    settings = host.Settings(**given)
    counts = settings.max_detections, settings.max_classes_per_detection, settings.num_classes
    if min(counts) < 1 or settings.rows > MAX_DETECTIONS:
        raise FormatError(f"The op must give from 1 to {MAX_DETECTIONS:,} detections.")
    return settings


def _real(x: Operand) -> Tensor:
    return dequantize(x) if x.is_quantized else x.tensor


def _decode(encodings: Tensor, anchors: Tensor, settings: host.Settings) -> Tensor:
    """From centres and sizes relative to the anchors to corners."""
    scales = np.array([settings.y_scale, settings.x_scale, settings.h_scale, settings.w_scale])
    offsets = ops.astype(encodings[:, :4], dtypes.float64) / scales
    anchors = ops.astype(anchors, dtypes.float64)
    centres = ops.astype(offsets[:, :2] * anchors[:, 2:] + anchors[:, :2], dtypes.float32)
    halves = ops.astype(0.5 * ops.exp(offsets[:, 2:]) * anchors[:, 2:], dtypes.float32)
    return ops.concat([centres - halves, centres + halves], axis=1)


@lowers("CUSTOM:TFLite_Detection_PostProcess")
def detection_post_process(
    encodings: Operand, scores: Operand, anchors: Operand, *, operator: Operator
) -> tuple[Tensor, ...]:
    """Return boxes, classes, scores and their count. Rows past the count are zeros."""
    settings = _settings(operator.custom_options)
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
    return ops.host_call(host.detect, operands, results, settings=settings, scale=scale, zero=zero)


@lowers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(*inputs: Operand, operator: Operator) -> tuple[Tensor, ...]:
    name = f"NonMaxSuppression{operator.op[-2:]}"
    return tensorflow_op(name, *inputs, pad_to_max_output_size=True)
