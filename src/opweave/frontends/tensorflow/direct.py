"""Calling one op from Python, as a graph of one node."""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import opweave.frontends.tensorflow.lowerings  # noqa: F401
from opweave import operations as ops
from opweave.core.primitive import origin
from opweave.core.tensor import Operand, Tensor
from opweave.core.variable import Variable
from opweave.errors import OpweaveError, quoted, suggest
from opweave.formats.graph import ElementType, Endpoint, Function, FunctionRef, Handle, Node
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import REGISTRY, Assignable, Op, Ref
from opweave.frontends.graph.schemas import Argument, Schema, find_schema
from opweave.frontends.tensorflow.export.attributes import convert_attribute
from opweave.frontends.tensorflow.export.builder import literal
from opweave.frontends.tensorflow.export.named import GraphFunction, constant_attributes
from opweave.ir.dims import Expr
from opweave.namespace.arguments import as_tensor, holds_tensors

# What outlives a call, as in TensorFlow: resources with a shared name, and seeded random streams.
_shared: dict[Any, Any] = {}


def call_op(op: str, /, *inputs: Any, name: str | None = None, **keywords: Any) -> Any:
    """Take inputs by position or by TensorFlow's names, and attributes by keyword.

    Returns the output, a named tuple of several, or None. Errors name the node `name`.
    """
    name = str(name or op)
    with origin(name):
        if (schema := find_schema(op)) is None:
            return _call_users_op(REGISTRY[op], name, inputs, keywords)
        given = _bind_inputs(schema, inputs, keywords)
        if "value" in keywords and op in ("Const", "HostConst"):
            keywords = constant_attributes(keywords)
        library: dict[str, Function] = {}
        attrs = _attributes(schema, keywords, library)
        groups = _convert_inputs(schema, given, attrs)
        types = [
            [_type_of(each, value) for value in group]
            for each, group in zip(schema.inputs, groups, strict=True)
        ]
        attrs = schema.completed(types, attrs)
        indices = schema.results(attrs)
        values = [value for group in groups for value in group]
        results = _run(op, name, values, attrs, len(indices), library)
    outputs: dict[str, Any] = {each.name: [] for each in schema.outputs}
    for (output, _, _), result in zip(indices, results, strict=True):
        outputs[output].append(result.variable if isinstance(result, Ref) else result)
    singles = {each.name: outputs[each.name][0] for each in schema.outputs if not each.is_list}
    return _packed(outputs | singles)


def _call_users_op(op: Op, name: str, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    _check_names(op.name, attrs, op.attribute_names)
    values = [as_tensor(value) for value in inputs]
    results = _run(op.name, name, values, attrs, len(op.outputs) or 1, {})
    return _packed(dict(zip(op.outputs or ["output"], results, strict=True)))


def _run(
    op: str,
    name: str,
    values: Sequence[Any],
    attrs: Mapping[str, Any],
    count: int,
    library: Mapping[str, Function],
) -> list[Any]:
    feeds = {Endpoint(f"{name}/input", index): value for index, value in enumerate(values)}
    is_shared = any(attrs.get(key) for key in ("shared_name", "seed", "seed2"))
    scope = Scope(library, _shared if is_shared else {})
    fetches = [Endpoint(name, index) for index in range(count)]
    return scope.run({name: Node(name, op, tuple(feeds), (), attrs)}, feeds, fetches, [name])


def _bind_inputs(schema: Schema, inputs: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """Return the inputs in order, and leave only the attributes in `keywords`."""
    rest = [each.name for each in schema.inputs[len(inputs) :]]
    if len(inputs) > len(schema.inputs) or not keywords.keys() >= set(rest):
        names = quoted(each.name for each in schema.inputs) or "none"
        raise OpweaveError(f"The inputs of {schema.op} are {names}.")
    return [*inputs, *map(keywords.pop, rest)]


def _check_names(op: str, given: Mapping[str, Any], known: Any) -> None:
    for key in given:
        if key not in known:
            raise OpweaveError(f"{op} has no attribute {key!r}.{suggest(key, known)}")


def _attributes(
    schema: Schema, given: Mapping[str, Any], library: dict[str, Function]
) -> dict[str, Any]:
    """Convert the attributes, and add the functions among them to `library`."""
    _check_names(schema.op, given, schema.kinds)
    attrs: dict[str, Any] = {}

    def referenced(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [*map(referenced, value)]
        if not isinstance(value, GraphFunction):
            return value
        for name, function in value._library.items():
            if library.setdefault(name, function) is not function:
                raise OpweaveError(f"Two different functions are named {name!r}.")
        if "Tout" in schema.kinds:
            attrs.setdefault("Tout", value._function.result_types)
        return FunctionRef(value.name)

    for key, value in given.items():
        attrs[key] = convert_attribute(schema.op, key, schema.kinds[key], referenced(value))
    return attrs


def _convert_inputs(schema: Schema, given: Sequence[Any], attrs: Mapping[str, Any]) -> list[Any]:
    """Python's numbers take the type that the attributes or the other inputs call for."""
    pairs = []
    for each, value in zip(schema.inputs, given, strict=True):
        if each.is_list and not isinstance(value, list | tuple):
            raise OpweaveError(f"The input {each.name!r} of {schema.op} takes a list of tensors.")
        pairs.append((each, value if each.is_list else [value]))
    types = {each.type: x.dtype for each, group in pairs for x in group if _is_typed(x)} | {**attrs}
    references = {
        each.name for each in REGISTRY[schema.op].inputs if each.kind in (Ref, Assignable)
    }

    def converted(each: Argument, value: Any) -> Any:
        if isinstance(value, Variable) and each.name in references:
            return Ref(value)
        if each.type is Handle.RESOURCE or _is_handle(value):
            return value
        is_mixed = each.is_list and not each.count_attr
        wanted = types.get(each.type) if isinstance(each.type, str) else each.type
        tensor = _as_input(value, None if is_mixed else wanted)
        types.setdefault(each.type, tensor.dtype)
        return tensor

    return [[converted(each, value) for value in group] for each, group in pairs]


def _as_input(value: Any, wanted: ElementType | None) -> Tensor:
    if not holds_tensors([value]):
        return literal(value, wanted)
    if isinstance(value, list | tuple):
        typed = as_tensor(value).dtype if any(map(_is_typed, value)) else wanted
        return ops.stack([_as_input(part, typed) for part in value])
    if isinstance(value, Expr):  # It counts as the Python integer that it stands for.
        return ops.asarray(value, dtype=literal(0, wanted).dtype)
    return ops.asarray(value)


def _is_typed(value: Any) -> bool:
    if isinstance(value, Operand):
        return True
    return hasattr(value, "shape") and hasattr(value, "dtype") and not _is_handle(value)


def _is_handle(value: Any) -> bool:
    """Tell whether it is a tensor list, a table or the like, which another op has made."""
    return type(value).__module__.startswith("opweave.frontends") and not isinstance(value, Operand)


def _type_of(argument: Argument, value: Any) -> ElementType:
    if isinstance(value, Ref):
        return value.variable.dtype
    if isinstance(value, Tensor):
        return value.dtype
    # Older ops declare a table as a string, and the contents of a TensorArray as a float.
    return Handle.VARIANT if isinstance(argument.type, str) else argument.type


def _packed(outputs: Mapping[str, Any]) -> Any:
    if len(outputs) > 1:
        return _tuple_class(tuple(outputs))(*outputs.values())
    return next(iter(outputs.values()), None)


@functools.cache
def _tuple_class(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Outputs", names, rename=True)
