"""Choosing among detected boxes, as LiteRT does."""

from dataclasses import dataclass

import numpy as np

from opweave.dtypes import Array
from opweave.frontends.tensorflow.host.suppression import suppress


@dataclass(frozen=True)
class Settings:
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

    @property
    def rows(self) -> int:
        return self.max_detections * self.max_classes_per_detection

    def keep(self, boxes: Array, scores: Array, limit: int) -> Array:
        # Unlike TensorFlow's op, this one keeps a score that equals the threshold.
        least = np.nextafter(np.float32(self.nms_score_threshold), np.float32(-np.inf))
        overlap = np.asarray(self.nms_iou_threshold, np.float32)
        return suppress(boxes, scores, np.asarray(limit), overlap, least)


def _by_best_class(
    boxes: Array, scores: Array, best: Array, settings: Settings
) -> tuple[Array, Array, Array, int]:
    kept = settings.keep(boxes, best, settings.max_detections)
    width = min(settings.max_classes_per_detection, settings.num_classes)
    classes = np.argsort(-scores[kept].astype(np.float32), axis=1, kind="stable")[:, :width]
    rows = np.arange(len(kept))[:, None] * settings.max_classes_per_detection + np.arange(width)
    return rows.ravel(), np.repeat(kept, width), classes.ravel(), len(kept)


def _class_by_class(
    boxes: Array, scores: Array, settings: Settings
) -> tuple[Array, Array, Array, int]:
    # No class can place more than the whole result holds.
    limit = min(settings.detections_per_class, settings.max_detections)
    groups = [settings.keep(boxes, column, limit) for column in scores.T]
    kept = np.concatenate(groups)
    classes = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    order = np.argsort(-scores[kept, classes], kind="stable")[: settings.max_detections]
    return np.arange(len(order)), kept[order], classes[order], len(order)


def detect(
    boxes: Array, stored: Array, best: Array, *, settings: Settings, scale: float, zero: int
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
