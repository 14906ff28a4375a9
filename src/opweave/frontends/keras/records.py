"""A Keras model as plain records, with the differences between versions already settled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from opweave.dtypes import DType


@dataclass(frozen=True)
class Reference:
    """One output of one call of a layer in the same model. Each counts from 0."""

    layer: str
    call: int = 0
    output: int = 0


@dataclass(frozen=True)
class Arguments:
    """What a layer is called with: constants and `Reference`s, nested in lists and dicts."""

    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Body:
    """How a model's layers are wired. Ports are flattened, and named as callers know them."""

    calls: dict[str, list[Arguments]]
    inputs: dict[str, Reference]
    outputs: dict[str, Reference]


@dataclass(eq=False)
class Layer:
    """A layer, an op or a model.

    `kind` is its name in the table of layers, and `class_name` the one in the file.
    `dtype` is the type that it computes in, and `declared_dtype` the name in its config.
    `children` has the layers of a model by name, and those of a wrapper by role.
    `learning` has the regularisers and constraints, which matter only in training.
    `custom` is the user's function for it, and `problems` says why it cannot be run.
    """

    name: str
    kind: str
    class_name: str
    options: dict[str, Any] = field(default_factory=dict)
    trainable: bool = True
    dtype: DType | None = None
    declared_dtype: str = ""
    is_op: bool = False
    children: dict[str, Layer] = field(default_factory=dict)
    body: Body | None = None
    learning: dict[str, Any] = field(default_factory=dict)
    custom: Any = None
    problems: list[str] = field(default_factory=list)
    # Its weights' paths in the file, by name. `convert` rearranges those of an older version.
    weights: dict[str, str] = field(default_factory=dict)
    prefix: str = ""  # What the names of its variables begin with.
    convert: Callable[[dict[str, Any]], dict[str, Any]] | None = None

    def walk(self) -> Iterator[Layer]:
        """Yield it and each layer inside it, once."""
        found, seen = [self], {self}
        while found:
            yield (layer := found.pop())
            fresh = [child for child in layer.children.values() if child not in seen]
            seen.update(fresh)
            found += reversed(fresh)


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """Apply a function to the leaves of lists, tuples, slices and dicts."""
    match nest:
        case list() | tuple():
            return type(nest)(mapped(function, item) for item in nest)
        case dict():
            return {key: mapped(function, nest[key]) for key in sorted(nest)}
        case slice():
            return slice(*mapped(function, (nest.start, nest.stop, nest.step)))
    return function(nest)


def leaves(nest: Any) -> list[Any]:
    """Flatten as Keras does: a dict goes by its sorted keys."""
    found: list[Any] = []
    mapped(found.append, nest)
    return found


def references(nest: Any) -> list[Reference]:
    return [leaf for leaf in leaves(nest) if isinstance(leaf, Reference)]
