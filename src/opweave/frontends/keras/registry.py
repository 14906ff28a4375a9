"""The table of Keras' layers and ops. Each is a function whose signature is its schema.

Its parameters take the arguments of the call and the options in the config, and one named `call`
gets the `Call`. An option that the function does not name, or a value outside its `Literal`, keeps
the model from loading. An option annotated `Activation` arrives as a function.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from opweave.core.tensor import Tensor
from opweave.frontends.graph.registry import REGISTRY, F
from opweave.frontends.keras.records import Layer

Activation: TypeAlias = Callable[[Tensor], Tensor]
DataFormat: TypeAlias = Literal["channels_last", "channels_first"]
# Whether a layer has a weight: always, if an option is on, or if a function of the options says so.
Presence: TypeAlias = bool | str | Callable[[dict[str, Any]], Any]

EPSILON = 1e-7  # keras.backend.epsilon()
NEEDS_CODE = "it needs Python code, which is never run from a file"
ACTIVATION_OPTIONS = ("activation", "recurrent_activation")
KERNEL_AND_BIAS: Mapping[str, Presence] = {"kernel": True, "bias": "use_bias"}


@dataclass(frozen=True)
class Masked:
    """A result, and the mask that goes on with it."""

    tensor: Tensor
    mask: Tensor | None


@dataclass(frozen=True)
class Entry:
    """`weights` is in Keras' order. With `keeps_mask`, results get the first input's mask.

    With `autocast`, float inputs and the weights arrive in the type that the layer computes in.
    """

    function: Callable[..., Any]
    weights: Mapping[str, Presence] = field(default_factory=dict)
    keeps_mask: bool = False
    autocast: bool = True

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def takes_any_option(self) -> bool:
        return any(each.kind is each.VAR_KEYWORD for each in self.signature.parameters.values())

    def weight_names(self, options: Mapping[str, Any]) -> list[str]:
        full = {name: each.default for name, each in self.signature.parameters.items()} | {
            **options
        }
        return [
            name
            for name, when in self.weights.items()
            if (when(full) if callable(when) else full[when] if isinstance(when, str) else when)
        ]

    def problems(self, options: Mapping[str, Any]) -> Iterator[str]:
        """An unknown option that is None is one that a later Keras has added and left off."""
        for name, value in {} if self.takes_any_option else options.items():
            parameter = self.signature.parameters.get(name) if name != "call" else None
            if not (_allows(parameter.annotation, value) if parameter else value is None):
                yield f"{name}={value!r:.60} is not implemented"


def _allows(annotation: Any, value: Any) -> bool:
    """In a union with a `Literal`, the other members are for what is not text."""
    if typing.get_origin(annotation) is Literal:
        return value in typing.get_args(annotation)
    members = typing.get_args(annotation) if isinstance(value, str) else ()
    return all(_allows(each, value) for each in members if typing.get_origin(each) is Literal)


LAYERS: dict[str, Entry] = {}
# Keras 3's ops by class, and TensorFlow's functions in Keras 2 by their paths, such as "tf.add".
OPS: dict[str, Entry] = {}
ACTIVATIONS: dict[str, Activation] = {}


def entry_of(layer: Layer) -> Entry | None:
    if layer.custom or NEEDS_CODE in layer.problems:
        return None
    return (OPS if layer.is_op else LAYERS).get(layer.kind)


def layer(
    *names: str,
    weights: Mapping[str, Presence] | None = None,
    keeps_mask: bool = False,
    autocast: bool = True,
) -> Callable[[F], F]:
    """Register a function for these classes. "{}" in a name stands for "1D", "2D" and "3D"."""

    def register(function: F) -> F:
        entry = Entry(function, weights or {}, keeps_mask, autocast)
        LAYERS.update({name.format(f"{rank}D"): entry for name in names for rank in (1, 2, 3)})
        return function

    return register


def op(names: str) -> Callable[[F], F]:
    """Register a function for the ops that `names` lists, with spaces between."""

    def register(function: F) -> F:
        OPS.update(dict.fromkeys(names.split(), Entry(function, autocast=False)))
        return function

    return register


def tensorflow_op(name: str, *inputs: Any, **attrs: Any) -> Any:
    """Apply the lowering of a TensorFlow op. One that runs on the host is saved as that op."""
    return REGISTRY[name](inputs, attrs, None)
