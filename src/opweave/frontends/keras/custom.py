"""Layers that users supply, since a Keras file does not hold their code."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from opweave.errors import OpweaveError
from opweave.models.supplied import USER_SUPPLIED

F = TypeVar("F", bound=Callable[..., Any])


class CustomLayer(NamedTuple):
    function: Callable[..., Any]
    supports_masking: bool


_REGISTERED: dict[str, CustomLayer] = {}


def register_layer(name: str, *, supports_masking: bool = False) -> Callable[[F], F]:
    """Supply a custom Keras layer or activation by its class's name, or a `Lambda` by its own.

    The function takes the layer's inputs by position, and returns a tensor or several. Its
    keyword-only parameters choose among the layer's config, the keywords of its call, `weights`
    (a list, in the file's order), `mask` and `training`; `**options` takes the config and keywords.
    With `supports_masking`, the input's mask passes on to the output.
    """
    if not isinstance(name, str):
        raise OpweaveError('register_layer needs the name of the layer: @ow.register_layer("My").')

    def register(function: F) -> F:
        _REGISTERED[name] = CustomLayer(function, supports_masking)
        USER_SUPPLIED.add(name)
        return function

    return register


def registered_layers() -> Mapping[str, CustomLayer]:
    """Return what has been supplied so far, by name."""
    return _REGISTERED
