"""Importing this package registers every lowering, TensorFlow's too."""

import inspect

from opweave.formats.tflite_schema import OPTIONS
from opweave.frontends.tensorflow.catalog import OpInfo
from opweave.frontends.tflite.lowerings import (  # noqa: F401
    activations,
    arithmetic,
    arrays,
    control,
    custom,
    detection,
    layers,
    lookups,
    recurrent,
    reductions,
    resizing,
    simple_recurrent,
    softmax,
    stablehlo,
)
from opweave.frontends.tflite.registry import LOWERINGS


def describe() -> dict[str, OpInfo]:
    """Return every supported op's inputs and options, by its name."""
    listed = {}
    for name, function in sorted(LOWERINGS.items()):
        spec = inspect.getfullargspec(function)
        inputs = [*spec.args, *([f"*{spec.varargs}"] if spec.varargs else [])]
        fields = OPTIONS[name].fields if name in OPTIONS else []
        options = (field.partition(":")[0] for field in fields)
        listed[name] = OpInfo(tuple(inputs), tuple(options), {})
    return listed
