"""The table of TensorFlow ops. Each is lowered by a function whose signature is its schema.

Positional parameters are the inputs, keyword-only ones the attributes with TensorFlow's defaults,
and one called `scope` gets the `Scope`. Annotations say how an input arrives:

    Tensor             a tensor; a reference variable is read
    Static             its elements as Python values, nested by `tolist`; they must be constants
    Sizes              the same for integers, which may be symbolic dimensions
    list[...]          a run of inputs: all that are left over, or `Annotated[list[...], "N"]`
                       for as many as the attribute N counts or lists
    any other class    an object of that class, such as a variable's handle; `Any` takes anything
    object             anything, and a reference variable stays one

An attribute annotated `str` is decoded, and one whose name is a Python keyword ends in "_".
"""

import functools
import inspect
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable
from opweave.errors import OpweaveError
from opweave.formats.graph import Handle
from opweave.frontends.graph.schemas import find_schema

Static: TypeAlias = Annotated[Any, "static"]
Sizes: TypeAlias = Annotated[Any, "sizes"]
Lacks: TypeAlias = Callable[[Mapping[str, Any]], Iterable[str]]
F = TypeVar("F", bound=Callable[..., Any])

REGISTRY: dict[str, "Op"] = {}
# While a function is traced to be saved, this is called in place of `Op.lower`.
interceptor: ContextVar[Callable[..., Any] | None] = ContextVar("interceptor", default=None)


@dataclass(frozen=True, eq=False)
class Ref:
    """A TensorFlow 1 reference to a variable, which is read wherever a tensor is wanted."""

    variable: Variable


# A reference, or the constant that freezing has put in its place.
Assignable: TypeAlias = Ref | Tensor


def lowers(
    *names: str, outputs: Sequence[str] = (), extra: str | None = None, lacks: Lacks | None = None
) -> Callable[[F], F]:
    """Register a function as the lowering of these ops.

    It returns one value, or a list for an output that is a list. An op with several outputs gives
    their TensorFlow names as `outputs`, and returns a tuple with an entry for each.

    A model is refused as it loads if `extra` is not installed, or if `lacks`, given a node's
    attributes, names anything inside the node that is not supported.
    """

    def register(function: F) -> F:
        for name in names:
            assert name not in REGISTRY, name
            REGISTRY[name] = Op(name, function, tuple(outputs), extra, lacks)
        return function

    return register


@dataclass(frozen=True)
class Input:
    name: str
    kind: Any
    is_list: bool = False
    count_attr: str | None = None

    def convert(self, value: Any) -> Any:
        if isinstance(value, Ref) and self.kind not in (Ref, Assignable, object):
            value = value.variable.read()
        wanted = Tensor if self.kind in (Static, Sizes) else self.kind
        if wanted is not Any and not isinstance(value, wanted):
            raise OpweaveError(f"The input {self.name!r} cannot be a {type(value).__name__}.")
        if self.kind == Static:
            return ops.static(value).tolist()
        return ops.to_dims(value) if self.kind == Sizes else value


@dataclass(frozen=True)
class Op:
    name: str
    function: Callable[..., Any]
    outputs: tuple[str, ...]
    extra: str | None = None
    lacks: Lacks | None = None

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, eval_str=True).parameters.values())

    @functools.cached_property
    def inputs(self) -> list[Input]:
        return [_input(p) for p in self._parameters if p.kind is not p.KEYWORD_ONLY]

    @functools.cached_property
    def attributes(self) -> list[inspect.Parameter]:
        return [p for p in self._parameters if p.kind is p.KEYWORD_ONLY and p.name != "scope"]

    @functools.cached_property
    def attribute_names(self) -> tuple[str, ...]:
        return tuple(parameter.name.removesuffix("_") for parameter in self.attributes)

    @functools.cached_property
    def takes_scope(self) -> bool:
        return any(parameter.name == "scope" for parameter in self._parameters)

    def unknown_values(self, attrs: Mapping[str, Any]) -> Iterator[str]:
        """Describe the types and layouts among a node's attributes that no lowering takes."""
        for name in (*self.attribute_names, "dtype", "T"):
            value = attrs.get(name)
            if value is Handle.UNKNOWN:
                yield f"{self.name} of a type narrower than a byte, or of 8-bit floats"
                return
            if name == "data_format" and isinstance(value, bytes) and b"_VECT_" in value:
                yield f"{self.name} in the layout {value.decode(errors='replace')}"

    def __call__(self, inputs: Sequence[Any], attrs: Mapping[str, Any], scope: Any) -> Any:
        return (interceptor.get() or Op.lower)(self, inputs, attrs, scope)

    def lower(self, inputs: Sequence[Any], attrs: Mapping[str, Any], scope: Any) -> Any:
        keywords = {"scope": scope} if self.takes_scope else {}
        for name, parameter in zip(self.attribute_names, self.attributes, strict=True):
            if name in attrs:
                value = attrs[name]
                decode = parameter.annotation is str and isinstance(value, bytes)
                keywords[parameter.name] = value.decode(errors="replace") if decode else value
            elif parameter.default is parameter.empty:
                raise OpweaveError(f"{self.name} lacks its attribute {name!r}.")
        groups = self._grouped(inputs, attrs)
        self._check_types(groups)
        return self.function(*groups, **keywords)

    def _check_types(self, groups: Sequence[Any]) -> None:
        """Operators promote types. TensorFlow does not: inputs of the type T have one type."""
        if len({x.dtype for x in groups if isinstance(x, Tensor)}) < 2:
            return
        if schema := find_schema(self.name):
            pairs = zip(schema.inputs, groups, strict=False)
            alike = [
                x
                for each, x in pairs
                if isinstance(each.type, str) and each.type == "T" and isinstance(x, Tensor)
            ]
            ops.same_type(self.name, *alike)

    def _grouped(self, values: Sequence[Any], attrs: Mapping[str, Any]) -> list[Any]:
        counts = [_count(each, attrs) for each in self.inputs]
        left_over = len(values) - sum(count or 0 for count in counts)
        if left_over < 0 or (left_over and None not in counts):
            raise OpweaveError(f"{self.name} cannot take {len(values)} inputs.")
        remaining = iter(values)
        groups = []
        for each, count in zip(self.inputs, counts, strict=True):
            taken = left_over if count is None else count
            group = [each.convert(next(remaining)) for _ in range(taken)]
            groups.append(group if each.is_list else group[0])
        return groups


def _input(parameter: inspect.Parameter) -> Input:
    annotation, count_attr = parameter.annotation, None
    if typing.get_origin(annotation) is Annotated and annotation not in (Static, Sizes):
        annotation, count_attr = typing.get_args(annotation)
    if typing.get_origin(annotation) is list:
        return Input(parameter.name, typing.get_args(annotation)[0], True, count_attr)
    return Input(parameter.name, annotation)


def _count(input: Input, attrs: Mapping[str, Any]) -> int | None:
    if input.count_attr is None:
        return None if input.is_list else 1
    count = attrs.get(input.count_attr, 0)
    return len(count) if isinstance(count, tuple) else max(count, 0)
