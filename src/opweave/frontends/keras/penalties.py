"""Regularisers and constraints, which matter only in training.

A regulariser adds its derivative to a gradient, as it would by being part of the loss.
"""

import functools
from collections.abc import Callable
from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import UnsupportedError
from opweave.frontends.keras.records import Layer
from opweave.frontends.keras.registry import EPSILON

_KINDS = ("L1", "L2", "L1L2", "L1L2Regularizer", "WeightRegularizer", "ActivityRegularizer")


def _setting(layer: Layer, weight: str, kind: str) -> Any:
    """Return the config of a weight's "regularizer" or "constraint", or None."""
    stem = weight.rpartition("/")[2].removesuffix("_kernel")
    stems = (stem, "kernel") if stem == "embeddings" else (stem,)
    return next(filter(None, (layer.learning.get(f"{each}_{kind}") for each in stems)), None)


def _class_and_options(config: Any) -> tuple[str, dict[str, Any]]:
    """Keras 1 writes the class's name among its options."""
    if not isinstance(config, dict):
        return str(config), {}
    options = config.get("config", config)
    name = str(config.get("class_name") or config.get("name"))
    return (name, options) if isinstance(options, dict) else (str(options), {})


def on_weights(layer: Layer, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: _penalised(x, _setting(layer, name, "regularizer")) for name, x in weights.items()
    }


def on_activity(layer: Layer, x: Tensor) -> Tensor:
    """Keras divides this penalty by the number of examples."""
    config = layer.learning.get("activity_regularizer")
    if layer.kind == "ActivityRegularization":
        config = {"class_name": "L1L2", "config": layer.options}
    return _penalised(x, config, x.type.shape[0] if x.ndim else 1)


def _penalised(x: Tensor, config: Any, divisor: Any = 1) -> Tensor:
    if not config or not ops.may_need_gradient(x):
        return x
    name, options = _class_and_options(config)
    if name not in _KINDS:
        raise UnsupportedError(f"Training with the regulariser {name!r:.60} is not implemented.")
    l1, l2 = (float(options.get(key) or 0) for key in ("l1", "l2"))
    sign = ops.astype(x > 0, x.dtype) - ops.astype(x < 0, x.dtype)
    return ops.with_gradient(x, x, lambda grad: grad + (l1 * sign + 2 * l2 * x) / divisor)


def constraint(layer: Layer, weight: str) -> Callable[[Tensor], Tensor] | None:
    config = _setting(layer, weight, "constraint")
    return functools.partial(_constrained, config) if config else None


def _constrained(config: Any, x: Tensor) -> Tensor:
    name, options = _class_and_options(config)
    if name == "NonNeg":
        return ops.maximum(x, 0)
    if name not in ("UnitNorm", "MaxNorm", "MinMaxNorm"):
        raise UnsupportedError(f"Training with the constraint {name!r:.60} is not implemented.")
    norms = ops.sqrt(ops.sum(x * x, options.get("axis", 0), keepdims=True))
    # Keras 1 calls the upper limit "m", and a UnitNorm has none.
    most, rate = options.get("max_value", options.get("m", 1)), options.get("rate", 1)
    least = 1 if name == "UnitNorm" else options.get("min_value", 0)
    return x * ((rate * ops.clip(norms, least, most) + (1 - rate) * norms) / (norms + EPSILON))
