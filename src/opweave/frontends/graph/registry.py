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
from opweave.dtypes import DType
from opweave.errors import OpweaveError
from opweave.formats.graph import ElementType, Handle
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

    @functools.cached_property
    def _required(self) -> tuple[str, ...]:
        pairs = zip(self.attribute_names, self.attributes, strict=True)
        return tuple(name for name, parameter in pairs if parameter.default is parameter.empty)

    @functools.cached_property
    def _type_names(self) -> set[str]:
        pairs = zip(self.attribute_names, self.attributes, strict=True)
        return {"dtype", *(name for name, p in pairs if p.annotation in (DType, ElementType))}

    def check_form(self, input_count: int, attrs: Mapping[str, Any]) -> list[int]:
        """Refuse a node that lacks attributes or inputs. Return how many each parameter takes."""
        for name in self._required:
            if name not in attrs:
                raise OpweaveError(f"{self.name} lacks its attribute {name!r}.")
        counts = [_count(each, attrs) for each in self.inputs]
        left_over = input_count - sum(count or 0 for count in counts)
        if left_over < 0 or (left_over and None not in counts):
            raise OpweaveError(f"{self.name} cannot take {input_count} inputs.")
        return [left_over if count is None else count for count in counts]

    def missing_parts(self, attrs: Mapping[str, Any]) -> Iterator[str]:
        """Describe what a node asks for that the lowering lacks. Few attributes are decoded."""
        if any(attrs.get(name) is Handle.UNKNOWN for name in self._type_names):
            yield f"{self.name} of a type narrower than a byte, or of 8-bit floats"
        layout = attrs.get("data_format") if "data_format" in self.attribute_names else None
        if isinstance(layout, bytes) and b"_VECT_" in layout:
            yield f"{self.name} in the layout {layout.decode(errors='replace')}"
        yield from self.lacks(attrs) if self.lacks else ()

    def __call__(self, inputs: Sequence[Any], attrs: Mapping[str, Any], scope: Any) -> Any:
        return (interceptor.get() or Op.lower)(self, inputs, attrs, scope)

    def lower(self, inputs: Sequence[Any], attrs: Mapping[str, Any], scope: Any) -> Any:
        keywords = {"scope": scope} if self.takes_scope else {}
        for name, parameter in zip(self.attribute_names, self.attributes, strict=True):
            if name in attrs:
                value = attrs[name]
                decode = parameter.annotation is str and isinstance(value, bytes)
                keywords[parameter.name] = value.decode(errors="replace") if decode else value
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
        counts, remaining = self.check_form(len(values), attrs), iter(values)
        groups = []
        for each, count in zip(self.inputs, counts, strict=True):
            group = [each.convert(next(remaining)) for _ in range(count)]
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
    if not isinstance(count, tuple | int):
        raise OpweaveError(f"The attribute {input.count_attr!r} is no count or list.")
    return len(count) if isinstance(count, tuple) else max(count, 0)
