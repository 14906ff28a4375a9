"""Applying one layer: its casts, weights, masks and state, around the function in the table."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable, state_variable
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.keras import penalties
from opweave.frontends.keras.records import Layer, leaves, mapped
from opweave.frontends.keras.registry import (
    ACTIVATION_OPTIONS,
    ACTIVATIONS,
    Entry,
    Masked,
    entry_of,
)
from opweave.ir.dims import Dim
from opweave.models.definition import Resources

RANDOM_STEP = "random_step"


@dataclass
class Run:
    """One pass through a model. `apply_model` is for a model inside a wrapper."""

    resources: Resources
    training: bool
    apply_model: Callable[[Call, list[Tensor], list[Tensor | None]], list[Masked]]
    _weights: dict[Layer, dict[str, Tensor]] = field(default_factory=dict)
    _step: Tensor | None = None
    _draws: int = 0

    def weights(self, layer: Layer) -> dict[str, Tensor]:
        """Each is read once, so that a shared layer's penalty counts once."""
        if layer not in self._weights:
            read = {name: self.resources[path].read() for name, path in layer.weights.items()}
            read = layer.convert(read) if layer.convert else read
            self._weights[layer] = penalties.on_weights(layer, read) if self.training else read
        return self._weights[layer]

    def random_key(self) -> Tensor:
        """Return a key that no other draw of this call or of another one has."""
        if self._step is None:
            self._step = self.resources[RANDOM_STEP].read()
            self.resources[RANDOM_STEP].assign(self._step + 1)
        self._draws += 1
        return ops.stack([self._step, ops.asarray(self._draws, dtype=dtypes.int64)])


@dataclass
class Call:
    """What a layer may know beyond its arguments and options.

    `mask` is given by keyword, or else is that of the first argument, nested as that is. `masks`
    has those of all the arguments, by the `id` of the tensor.
    """

    layer: Layer
    run: Run
    training: bool
    mask: Any = None
    masks: dict[int, Tensor | None] = field(default_factory=dict)
    is_mask_given: bool = False

    @property
    def dtype(self) -> DType:
        return self.layer.dtype or dtypes.float32

    @functools.cached_property
    def weights(self) -> dict[str, Tensor]:
        weights, entry = self.run.weights(self.layer), entry_of(self.layer)
        if entry and not entry.autocast:
            return weights
        return {name: self._autocast(weight) for name, weight in weights.items()}

    def weight(self, name: str, *shape: Dim | None) -> Tensor:
        """Return a weight, which must have this shape if one is given. None is any size."""
        weight = self.weights[name]
        if shape:
            message = f"The weight {name!r} is {{}}, which does not fit the config and the input."
            if weight.ndim != len(shape):
                raise ShapeError(message.format(weight.type))
            for have, want in zip(weight.type.shape, shape, strict=True):
                ops.require_equal(have, have if want is None else want, message, weight.type)
        return weight

    def biased(self, x: Tensor, name: str = "bias") -> Tensor:
        """Add a value for each index of the last axis, if the layer has a bias."""
        return x + self.weight(name, x.type.shape[-1]) if name in self.weights else x

    def floats(self, x: Tensor) -> Tensor:
        """Convert integers too, which Keras' casting of inputs leaves alone."""
        return x if dtypes.kind(x.dtype) == "f" else ops.astype(x, self.dtype)

    def variable(self, name: str) -> Variable:
        variable: Variable = self.run.resources[self.layer.weights[name]]
        return variable

    def state(self, name: str, first_value: Array) -> Variable:
        """Return a variable that lasts between calls, but that the file does not hold."""
        key = "state", self.layer.prefix + name
        if key not in self.run.resources:
            self.run.resources[key] = state_variable(Tensor(first_value), key[1])
        variable: Variable = self.run.resources[key]
        return variable

    def inner(self, layer: Layer) -> Call:
        return Call(layer, self.run, self.training)

    def apply(self, *args: Any, **kwargs: Any) -> list[Masked]:
        """Call the layer. The keywords `mask` and `training` are for every layer."""
        if self.layer.body:
            return self.run.apply_model(self, leaves(args), leaves(kwargs.get("mask")))
        if (training := kwargs.pop("training", None)) is not None:
            self.training = bool(training)
        given = kwargs.pop("mask", None) if not self.layer.is_op else None
        if any(mask is not None for mask in leaves(given)):
            self.mask, self.is_mask_given = given, True
        elif args and not self.layer.is_op:
            self.mask = mapped(lambda x: self.masks.get(id(x)), args[0])
        entry = entry_of(self.layer)
        if entry is None or entry.autocast:
            args, kwargs = mapped(self._autocast, (args, kwargs))
        if entry is None:
            result, keeps_mask = (
                self._apply_custom(args, kwargs),
                self.layer.custom.supports_masking,
            )
        else:
            result, keeps_mask = self._apply_entry(entry, args, kwargs), entry.keeps_mask
        kept = next(iter(leaves(self.mask)), None) if keeps_mask else None
        results = [x if isinstance(x, Masked) else Masked(x, kept) for x in leaves(result)]
        if self.run.training:
            return [Masked(penalties.on_activity(self.layer, x.tensor), x.mask) for x in results]
        return results

    def options(self) -> dict[str, Any]:
        """Return the layer's options, with each activation as a function."""
        options = dict(self.layer.options)
        for key in ACTIVATION_OPTIONS:
            if child := self.layer.children.get(key):
                options[key] = lambda x, child=child: self.inner(child).apply(x)[0].tensor
            elif isinstance(options.get(key), str):
                options[key] = ACTIVATIONS[options[key]]
        return options

    def _apply_entry(self, entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        parameters = entry.signature.parameters
        keywords = self.options() | {key: kwargs[key] for key in kwargs if key in parameters}
        if "call" in parameters:
            keywords["call"] = self
        return entry.function(*args, **keywords)

    def _apply_custom(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        function = self.layer.custom.function
        options = {**self.layer.options, **kwargs}
        special = {
            "weights": [*self.weights.values()],
            "mask": self.mask,
            "training": self.training,
        }
        spec = inspect.getfullargspec(function)
        named = {*spec.kwonlyargs, *spec.args[len(args) :]}
        chosen = {key: value for key, value in (options | special).items() if key in named}
        results = function(*args, **(options | chosen if spec.varkw else chosen))
        if not all(isinstance(x, Tensor | Variable | np.ndarray) for x in leaves(results)):
            raise OpweaveError(f"The layer's function must return tensors, not {results!r:.60}.")
        return mapped(ops.asarray, results)

    def _autocast(self, x: Any) -> Any:
        if self.layer.dtype is None or not isinstance(x, Tensor) or dtypes.kind(x.dtype) != "f":
            return x
        if x.dtype == self.layer.dtype:
            return x
        cast = ops.astype(x, self.layer.dtype)
        self.masks[id(cast)] = self.masks.get(id(x))
        return cast
