"""Losses and metrics. Each takes predictions and targets, and gives a mean over the examples."""

from typing import Any

import numpy as np

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, suggest
from opweave.namespace.statistics import argmax

# How far Keras keeps a probability from 0 and 1 in a binary cross-entropy.
_MARGIN = 1e-7


def mean_squared_error(predictions: Any, targets: Any) -> Tensor:
    """The mean of the squared differences."""
    predictions, targets = _alike("mean_squared_error", predictions, targets)
    return ops.mean(ops.square(predictions - targets))


def mean_absolute_error(predictions: Any, targets: Any) -> Tensor:
    """The mean of the absolute differences."""
    predictions, targets = _alike("mean_absolute_error", predictions, targets)
    return ops.mean(ops.abs(predictions - targets))


def huber(predictions: Any, targets: Any, *, delta: float = 1.0) -> Tensor:
    """Half the squared difference up to `delta`, and linear beyond."""
    if not delta > 0:
        raise OpweaveError(f"delta must be positive, not {delta!r}.")
    predictions, targets = _alike("huber", predictions, targets)
    distance, delta = ops.abs(predictions - targets), float(delta)
    near = ops.minimum(distance, delta)
    return ops.mean(near * (distance - 0.5 * near))


def binary_cross_entropy(predictions: Any, targets: Any, *, from_logits: bool = False) -> Tensor:
    """Each prediction is a probability, or with `from_logits` what a sigmoid makes one of."""
    x, targets = _alike("binary_cross_entropy", predictions, targets)
    if from_logits:
        # Unlike `maximum` and `abs`, this has the right gradient at 0.
        positive, low = ops.where(x >= 0, x, 0), ops.where(x >= 0, -x, x)
        return ops.mean(positive - x * targets + ops.log1p(ops.exp(low)))
    _check_probabilities(x)
    x = ops.clip(x, _MARGIN, 1 - _MARGIN)
    return -ops.mean(targets * ops.log(x) + (1 - targets) * ops.log(1 - x))


def cross_entropy(predictions: Any, targets: Any, *, from_logits: bool = False) -> Tensor:
    """The last axis holds the classes' probabilities, or with `from_logits` a softmax's input.

    `targets` are class numbers, with one axis less, or probabilities of the same shape.
    """
    x, targets = _floats("cross_entropy", predictions), ops.asarray(targets)
    classes = x.type.shape[ops.normalize_axis(-1, x.ndim)]
    if targets.ndim < x.ndim:
        ops.expect_kind("A class number", targets, "iu")
        message = "Predictions of the shape {} need class numbers of the shape {}, not {}."
        labels = ops.conform(
            targets, x.type.shape[:-1], message, x.type.shape, x.type.shape[:-1], targets.type.shape
        )
        labels = ops.expand_dims(ops.as_indices(labels), -1)
        is_class = (labels >= 0) & (labels < classes)
        ops.check(is_class, "The label {} is not one of the {} classes.", labels, classes)
        targets = labels == ops.iota(classes)
    x, targets = _alike("cross_entropy", x, targets)
    if from_logits:
        logs = ops.log_softmax(x)
    else:
        _check_probabilities(x)
        # A higher floor would leave no gradient where a model is confidently wrong.
        logs = ops.log(ops.maximum(x, float(np.finfo(x.dtype).tiny)))
    # A class that is masked with a logit of minus infinity must not make the sum NaN.
    return -ops.mean(ops.sum(targets * ops.where(targets == 0, 0, logs), -1))


def accuracy(predictions: Any, targets: Any, *, threshold: float = 0.5) -> Tensor:
    """The share of examples whose highest prediction is their class.

    Targets are as for `cross_entropy`. With one prediction for each example, its class is 1 if
    that is above `threshold`, which for logits is 0.
    """
    x, targets = _floats("accuracy", predictions), ops.asarray(targets)
    if x.ndim < 2 or x.type.shape[-1] == 1:
        x, targets = _alike(
            "accuracy", x, targets if targets.ndim == x.ndim else targets[..., None]
        )
        return ops.mean(ops.astype((x > threshold) == (targets > 0.5), x.dtype))
    if targets.ndim == x.ndim:
        targets = argmax(_alike("accuracy", x, targets)[1], axis=-1)
    chosen, targets = _alike("accuracy", ops.astype(argmax(x, axis=-1), x.dtype), targets)
    return ops.mean(ops.astype(chosen == targets, x.dtype))


def _floats(name: str, predictions: Any) -> Tensor:
    if isinstance(predictions, dict):
        raise OpweaveError(
            f"{name} takes one output, as in lambda outputs, y: {name}(outputs[NAME], y)."
            f"{suggest('', predictions)}"
        )
    predictions = ops.asarray(predictions)
    ops.expect_kind(name, predictions, "f")
    return ops.widened(predictions)


def _alike(name: str, predictions: Any, targets: Any) -> tuple[Tensor, Tensor]:
    """Nothing broadcasts, or the shapes [n, 1] and [n] would compare every pair of examples."""
    x, targets = _floats(name, predictions), ops.asarray(targets)
    ops.expect_kind(name, targets, "biuf")
    message = "{} needs targets of the predictions' shape {}, not {}."
    targets = ops.conform(targets, x.type.shape, message, name, x.type.shape, targets.type.shape)
    return x, ops.astype(targets, x.dtype)


def _check_probabilities(x: Tensor) -> None:
    # Rounding may carry a probability a little beyond 1. NaN is left for the loss to show.
    outside = (x < 0) | (x > 1.001)
    ops.check(
        ~outside, "The prediction {} is no probability. For logits, pass from_logits=True.", x
    )
