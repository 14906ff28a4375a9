"""Importing this package fills the tables of layers, ops and activations."""

from opweave.frontends.keras.layers import (  # noqa: F401
    activations,
    array_ops,
    attention,
    audio,
    augmentation,
    categories,
    cells,
    convolution,
    core,
    dropout,
    images,
    keras_ops,
    merging,
    normalization,
    pooling,
    recurrent,
    reshaping,
    tensorflow_ops,
    text,
)
from opweave.frontends.tensorflow import lowerings  # noqa: F401
