"""Fine-tuning: layers for a new head, optimisers, losses and a training loop."""

from opweave.models.training import training
from opweave.train.layers import Dense, Dropout
from opweave.train.loop import fit
from opweave.train.losses import (
    accuracy,
    binary_cross_entropy,
    cross_entropy,
    huber,
    mean_absolute_error,
    mean_squared_error,
)
from opweave.train.optimizers import SGD, Adam, AdamW

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Dense",
    "Dropout",
    "accuracy",
    "binary_cross_entropy",
    "cross_entropy",
    "fit",
    "huber",
    "mean_absolute_error",
    "mean_squared_error",
    "training",
]
