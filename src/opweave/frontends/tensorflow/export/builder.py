"""Adding nodes to a graph or a function, with their attributes checked and filled in."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import opweave.frontends.tensorflow.lowerings  # noqa: F401
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import DTypeError, OpweaveError, UnsupportedError, quoted, suggest
from opweave.formats.graph import ElementType, Endpoint, Function, Handle, Node
from opweave.frontends.graph.registry import REGISTRY
from opweave.frontends.graph.schemas import Argument, Schema, find_schema
from opweave.frontends.tensorflow.export.attributes import convert_attribute

# What TensorFlow allows in the name of a node.
NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")


@dataclass(frozen=True, eq=False)
class Output:
    """A tensor of the graph being built."""

    endpoint: Endpoint
    dtype: ElementType

    @property
    def name(self) -> str:
        """Its name in the graph, such as `add:0`."""
        return f"{self.endpoint.node}:{self.endpoint.index}"


def schema_of(op: str) -> Schema:
    if isinstance(op, str) and (schema := find_schema(op)):
        return schema
    if isinstance(op, str) and op in REGISTRY:
        raise UnsupportedError(f"TensorFlow does not define {op!r}, so a graph cannot hold it.")
    raise UnsupportedError(f"The op {op!r} is not supported.{suggest(str(op), REGISTRY)}")


class Builder:
    """The nodes of a graph or of one function. All builders of a graph share `functions`."""

    def __init__(self, functions: dict[str, Function] | None = None) -> None:
        self.nodes: dict[str, Node] = {}
        self.functions = {} if functions is None else functions
        self._reserved: set[str] = set()
        self._counts: Counter[str] = Counter()

    def reserve(self, hint: str) -> str:
        """Return a valid name like `hint`, which no other node will be given unasked.

        TensorFlow's loader renames a node whose name differs from another's only in case.
        """
        stem = re.sub(r"[^A-Za-z0-9_./-]", "_", hint).lstrip("_/-") or "node"
        name = stem
        while name in self.nodes or name.lower() in self._reserved:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._reserved.add(name.lower())
        return name

    def __call__(self, op: str, /, *inputs: Any, **options: Any) -> Output:
        """Add a node, and return its first output."""
        return outputs_of(self.add(op, *inputs, **options))[0]

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> Output:
        array = ops.asarray(value, dtype=dtype).numpy()
        return self("Const", value=array, dtype=array.dtype, name=name)

    def add(
        self,
        op: str,
        /,
        *inputs: Any,
        name: str | None = None,
        after: Iterable[str] = (),
        **attrs: Any,
    ) -> Node:
        """Add a node. An input is an `Output`, a value for a constant, or a list of these."""
        schema = schema_of(op)
        for key, value in attrs.items():
            if key not in schema.kinds:
                raise OpweaveError(f"{op} has no attribute {key!r}.{suggest(key, schema.kinds)}")
            attrs[key] = convert_attribute(op, key, schema.kinds[key], value)
        name = name or self.reserve(op)
        groups = self._groups(schema, inputs, attrs, name)
        attrs = schema.completed([[x.dtype for x in group] for group in groups], attrs)
        endpoints = tuple(x.endpoint for group in groups for x in group)
        self.nodes[name] = Node(name, op, endpoints, tuple(dict.fromkeys(after)), attrs)
        return self.nodes[name]

    def _groups(
        self, schema: Schema, inputs: Sequence[Any], attrs: Mapping[str, Any], owner: str
    ) -> list[list[Output]]:
        if len(inputs) != len(schema.inputs):
            names = quoted(each.name for each in schema.inputs) or "none"
            raise OpweaveError(f"{schema.op} was given {len(inputs)} inputs, but takes {names}.")
        pairs = [
            (each, _as_group(schema.op, each, given))
            for each, given in zip(schema.inputs, inputs, strict=True)
        ]
        types = {
            each.type: x.dtype for each, group in pairs for x in group if isinstance(x, Output)
        }
        types |= attrs

        def output(each: Argument, value: Any) -> Output:
            if isinstance(value, Output):
                return value
            is_mixed = each.is_list and not each.count_attr
            wanted = types.get(each.type) if isinstance(each.type, str) else each.type
            tensor = literal(value, None if is_mixed else wanted)
            types.setdefault(each.type, tensor.dtype)
            return self.constant(tensor, name=self.reserve(f"{owner}/{each.name}"))

        return [[output(each, value) for value in group] for each, group in pairs]


def outputs_of(node: Node) -> list[Output]:
    results = schema_of(node.op).results(node.attrs)
    return [Output(Endpoint(node.name, index), type) for index, (*_, type) in enumerate(results)]


def _as_group(op: str, argument: Argument, given: Any) -> Sequence[Any]:
    is_sequence = isinstance(given, list | tuple)
    if argument.is_list and is_sequence:
        return given
    if argument.is_list or (is_sequence and any(isinstance(x, Output) for x in given)):
        wanted = "a list of tensors" if argument.is_list else "one tensor"
        raise OpweaveError(f"The input {argument.name!r} of {op} takes {wanted}.")
    return [given]


def literal(value: Any, wanted: ElementType | None) -> Tensor:
    """Python's numbers take the type that is wanted; else, as in TensorFlow, one of 32 bits."""
    tensor = ops.asarray(value)
    if hasattr(value, "dtype") or isinstance(wanted, Handle):
        return tensor
    is_integer = tensor.dtype.kind == "i" or not tensor.type.size
    usual = np.int32 if is_integer else None
    narrow = ops.asarray(value, dtype=usual if wanted is None else wanted)
    if narrow.dtype.kind in "biu" and not np.array_equal(narrow, tensor):
        if wanted is None:
            return tensor
        raise DTypeError(f"{value!r:.60} is no value of the type {wanted}.")
    return narrow
