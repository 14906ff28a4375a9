"""Made-up inputs, for timing a model."""

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.models.model import Model
from opweave.models.specs import TensorSpec


def random_inputs(model: Model, size: int) -> dict[str, Array]:
    """Return an array for each input that has no default. Unknown axes get `size`."""
    generator, defaults = np.random.default_rng(0), model.instance.defaults
    return {
        name: _random_array(name, spec, size, generator)
        for name, spec in model.inputs.items()
        if name not in defaults
    }


def _random_array(name: str, spec: TensorSpec, size: int, generator: np.random.Generator) -> Array:
    if spec.dtype is None or spec.shape is None or spec.kind != "dense":
        raise OpweaveError(f"Cannot make up the input {name!r}, a {spec}. Pass input files.")
    shape = [size if declared is None else declared for declared in spec.shape]
    try:
        if spec.dtype == dtypes.string:
            return np.full(shape, b"", dtypes.string)
        if dtypes.kind(spec.dtype) in "fc":
            return np.asarray(generator.random(shape), spec.dtype)
        return np.asarray(generator.integers(2, size=shape), spec.dtype)  # Valid as most indices.
    except ValueError as error:
        raise OpweaveError(f"Cannot make up the input {name!r}, a {spec}: {error}") from None
