"""`ow.Graph`: a TensorFlow graph built op by op, and functions cut out of it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opweave import operations as ops
from opweave.core.primitive import context, origin
from opweave.core.tensor import Tensor
from opweave.core.variable import transaction
from opweave.errors import DTypeError, OpweaveError, ShapeError, quoted, suggest
from opweave.formats.graph import Endpoint, Function, FunctionRef, Node, Shape, parse_endpoint
from opweave.frontends.graph.interpreter import Scope, schedule
from opweave.frontends.graph.schemas import type_name
from opweave.frontends.tensorflow.export.attributes import convert_attribute
from opweave.frontends.tensorflow.export.builder import (
    NODE_NAME,
    Builder,
    Output,
    literal,
    outputs_of,
    schema_of,
)
from opweave.frontends.tensorflow.export.inference import Inference
from opweave.frontends.tensorflow.loader import as_result
from opweave.frontends.tensorflow.selection import PLACEHOLDERS

# What TensorFlow allows in the name of a function, and of its arguments and results.
_FUNCTION_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_serials = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class GraphTensor(Output):
    """A tensor of a `Graph`, with a `name`, a `dtype` and a `shape`."""

    shape: Shape

    def __repr__(self) -> str:
        shape = "of unknown rank" if self.shape is None else list(self.shape)
        return f"<{self.name} {type_name(self.dtype)} {shape}>"


class Graph:
    """Named TensorFlow ops. Adding one checks it and infers its shapes, and runs nothing."""

    def __init__(self) -> None:
        self._builder = Builder()
        self._inference = Inference(self._builder.functions)
        self._tensors: dict[Endpoint, GraphTensor] = {}
        self._resources: dict[Any, Any] = {}

    def add(
        self,
        op: str | GraphFunction,
        /,
        *inputs: Any,
        name: str | None = None,
        after: Iterable[GraphTensor | str] = (),
        **attrs: Any,
    ) -> Any:
        """Add an op, or a call of a function, that runs `after` the given nodes.

        Return its output, a tuple if it has several or a list of them, or its name if it has none.
        A call returns what the function does.
        """
        if name is not None and not (isinstance(name, str) and NODE_NAME.fullmatch(name)):
            raise OpweaveError(f"{name!r:.60} cannot name a node. Use letters, digits and _./-.")
        if name in self._builder.nodes:
            raise OpweaveError(f"The graph already has a node named {name!r}.")
        controls = self._node_names(after)
        if isinstance(op, GraphFunction):
            op._check_count(inputs)
            pairs = zip(inputs, op._inputs, strict=True)
            arguments = [
                x if isinstance(x, Output) else literal(x, like.dtype) for x, like in pairs
            ]
            node = self._add(
                "StatefulPartitionedCall", [arguments], name, controls, {**attrs, "f": op}
            )
            return op._packed(self._outputs(node)) if op._function.results else node.name
        node = self._add(op, inputs, name, controls, attrs)
        outputs = self._outputs(node)
        if not outputs:
            return node.name
        declared = schema_of(op).outputs
        return tuple(outputs) if len(declared) > 1 or declared[0].is_list else outputs[0]

    def __getitem__(self, name: str) -> GraphTensor:
        """Return the tensor called "node" or "node:1"."""
        if not isinstance(name, str) or parse_endpoint(name) not in self._tensors:
            hint = suggest(str(name), (tensor.name for tensor in self._tensors.values()))
            raise OpweaveError(f"The graph has no tensor {name!r:.60}.{hint}")
        return self._tensors[parse_endpoint(name)]

    def function(
        self,
        inputs: Sequence[GraphTensor | str],
        outputs: Any,
        *,
        controls: Iterable[GraphTensor | str] = (),
        name: str | None = None,
    ) -> GraphFunction:
        """Return the part of the graph between any tensors as a function.

        `outputs` is a tensor, a list of them, or a dict that names them. The nodes in `controls`
        run on every call, even if no output needs them.
        """
        name = f"function_{next(_serials)}" if name is None else name
        names = tuple(outputs) if isinstance(outputs, Mapping) else ()
        for each in (name, *names):
            if not (isinstance(each, str) and _FUNCTION_NAME.fullmatch(each)):
                raise OpweaveError(
                    f"{each!r:.60} cannot name a function or its output. "
                    "Use a letter, and then letters, digits and underscores."
                )
        fed = list(map(self._tensor, _listed(inputs)))
        if len(set(fed)) < len(fed):
            raise OpweaveError(f"The inputs of {name!r} name a tensor twice.")
        fetched = list(map(self._tensor, _listed(outputs)))
        body = _cut(self._builder.nodes, name, fed, fetched, self._node_names(controls))
        is_single = isinstance(outputs, str | GraphTensor)
        function = dataclasses.replace(body, result_names=names)
        library = _with_callees(function, self._builder.functions)
        return GraphFunction(function, library, tuple(fed), is_single, self._resources)

    def _add(
        self,
        op: str,
        inputs: Sequence[Any],
        name: str | None,
        controls: Sequence[str],
        attrs: Mapping[str, Any],
    ) -> Node:
        nodes, functions = self._builder.nodes, self._builder.functions
        node_count, function_count = len(nodes), len(functions)
        outer, context.trace = context.trace, None
        try:
            with origin(*[name] if name else []):
                for tensor in (
                    x for each in inputs for x in _listed(each) if isinstance(x, Output)
                ):
                    self._tensor(tensor)
                if op == "Const" and "value" in attrs:
                    attrs = constant_attributes(attrs)
                attrs = self._with_functions(op, attrs)
                node = self._builder.add(op, *inputs, name=name, after=controls, **attrs)
                self._check_callees(node)
                added = list(itertools.islice(reversed(nodes.values()), len(nodes) - node_count))
                for each in reversed(added):
                    self._inference.add(each)
        except BaseException:
            _truncate(nodes, node_count)
            _truncate(functions, function_count)
            raise
        finally:
            context.trace = outer
        for output in (output for each in added for output in outputs_of(each)):
            shape = self._inference.shape(output.endpoint)
            self._tensors[output.endpoint] = GraphTensor(output.endpoint, output.dtype, shape)
        return node

    def _with_functions(self, op: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Take in the functions among the attributes, and fill in their results' types."""
        attrs = dict(given)

        def reference(value: Any) -> Any:
            if not isinstance(value, GraphFunction):
                return value
            for name, function in value._library.items():
                if self._builder.functions.setdefault(name, function) is not function:
                    raise OpweaveError(f"The graph already has another function named {name!r}.")
            if "Tout" in schema_of(op).kinds:
                attrs.setdefault("Tout", value._function.result_types)
            return FunctionRef(value.name)

        for key, value in given.items():
            is_list = isinstance(value, list | tuple)
            attrs[key] = list(map(reference, value)) if is_list else reference(value)
        return attrs

    def _check_callees(self, node: Node) -> None:
        for key, function in _callees(node, self._builder.functions):
            takes = node.attrs.get("Tin", node.attrs.get("T"))
            gives = function.result_types if key == "cond" else node.attrs.get("Tout", takes)
            if (function.arg_types, function.result_types) != (takes, gives):
                own = _mapping(function.arg_types, function.result_types)
                raise DTypeError(
                    f"{function.name!r} maps {own}, but here it must map {_mapping(takes, gives)}."
                )

    def _outputs(self, node: Node) -> list[GraphTensor]:
        return [self._tensors[output.endpoint] for output in outputs_of(node)]

    def _tensor(self, given: Any) -> GraphTensor:
        if not isinstance(given, Output):
            return self[given]
        if not isinstance(given, GraphTensor) or self._tensors.get(given.endpoint) is not given:
            raise OpweaveError(f"The tensor {given.name!r} belongs to another graph.")
        return given

    def _node_names(self, given: Any) -> list[str]:
        names = [
            x if isinstance(x, str) and x in self._builder.nodes else self._tensor(x).endpoint.node
            for x in _listed(given)
        ]
        return list(dict.fromkeys(names))


@dataclass(frozen=True, eq=False, repr=False)
class GraphFunction:
    """A part of a `Graph`. Call it on arrays or tensors, or give it to another graph's `add`."""

    _function: Function
    _library: Mapping[str, Function]  # Itself, and all that it calls.
    _inputs: tuple[GraphTensor, ...]
    _is_single: bool
    _resources: dict[Any, Any]

    @property
    def name(self) -> str:
        """Its name in the graph."""
        return self._function.name

    def __call__(self, *arguments: Any) -> Any:
        self._check_count(arguments)
        tensors = [self._checked(*pair) for pair in zip(arguments, self._inputs, strict=True)]
        with transaction() if context.trace is None else contextlib.nullcontext():
            results = Scope(self._library, self._resources).call(self._function, tensors)
            return self._packed(list(map(as_result, results, self._function.results)))

    def __repr__(self) -> str:
        return f"<function {self.name!r} of {list(self._inputs)}>"

    def _check_count(self, arguments: Sequence[Any]) -> None:
        if len(arguments) != len(self._inputs):
            counts = len(self._inputs), len(arguments)
            raise OpweaveError("{!r} takes {} inputs, not {}.".format(self.name, *counts))

    def _checked(self, argument: Any, like: GraphTensor) -> Tensor:
        if isinstance(argument, Output):
            raise OpweaveError("To call a function in a graph, write graph.add(function, ...).")
        x = literal(argument, like.dtype)
        message = "The input {} of {} is {}, so it cannot take {}."
        details = repr(like.name), repr(self.name), repr(like), x.type
        if x.dtype != like.dtype:
            raise DTypeError(message.format(*details))
        if like.shape is None:
            return x
        if x.ndim != len(like.shape):
            raise ShapeError(message.format(*details))
        shape = [got if n is None else n for n, got in zip(like.shape, x.type.shape, strict=True)]
        return ops.conform(x, shape, message, *details)

    def _packed(self, results: Sequence[Any]) -> Any:
        if names := self._function.result_names:
            return dict(zip(names, results, strict=True))
        return results[0] if self._is_single else tuple(results)


def constant_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Make a Const's value and type agree. The type may be left out."""
    wanted = (
        convert_attribute("Const", "dtype", "type", attrs["dtype"]) if "dtype" in attrs else None
    )
    value = literal(attrs["value"], wanted)
    if wanted is not None and value.dtype != wanted:
        raise DTypeError(f"The constant is {value.type}, not {type_name(wanted)}.")
    return {**attrs, "value": value, "dtype": value.dtype}


def _truncate(table: dict[str, Any], size: int) -> None:
    while len(table) > size:
        table.popitem()


def _listed(given: Any) -> Sequence[Any]:
    if isinstance(given, Mapping):
        return list(given.values())
    return list(given) if isinstance(given, list | tuple | set | Iterator) else [given]


def _mapping(takes: Iterable[Any], gives: Iterable[Any]) -> str:
    return " to ".join(f"({', '.join(map(type_name, types))})" for types in (takes, gives))


def _callees(node: Node, functions: Mapping[str, Function]) -> Iterator[tuple[str, Function]]:
    for key, value in node.attrs.items():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, FunctionRef):
                yield key, functions[item.name]


def _with_callees(function: Function, functions: Mapping[str, Function]) -> dict[str, Function]:
    library, pending = {function.name: function}, [function]
    while pending:
        for node in pending.pop().nodes.values():
            for _, callee in _callees(node, functions):
                if callee.name == function.name:
                    raise OpweaveError(f"{function.name!r} calls another function of that name.")
                if callee.name not in library:
                    library[callee.name] = callee
                    pending.append(callee)
    return library


def _cut(
    nodes: Mapping[str, Node],
    name: str,
    inputs: Sequence[Output],
    outputs: Sequence[Output],
    controls: Sequence[str],
) -> Function:
    fetches = [output.endpoint for output in outputs]
    order = schedule(nodes, {x.endpoint for x in inputs}, fetches, controls)
    if unfed := [node.name for node in order if node.op in PLACEHOLDERS]:
        raise OpweaveError(f"{name!r} also needs {quoted(unfed)}. Add that to its inputs.")
    kept = {node.name for node in order}
    if cut_off := [control for control in controls if control not in kept]:
        raise OpweaveError(f"{quoted(cut_off)} cannot be both an input and a control of {name!r}.")
    free = (arg for number in itertools.count() if (arg := f"input_{number}") not in kept)
    args = {x.endpoint: Endpoint(next(free)) for x in inputs}
    body = {
        node.name: dataclasses.replace(
            node,
            inputs=tuple(args.get(source, source) for source in node.inputs),
            controls=tuple(control for control in node.controls if control in kept),
        )
        for node in order
    }
    return Function(
        name,
        args=tuple(arg.node for arg in args.values()),
        arg_types=tuple(x.dtype for x in inputs),
        nodes=body,
        results=tuple(args.get(fetch, fetch) for fetch in fetches),
        result_types=tuple(x.dtype for x in outputs),
        control_results=tuple(controls),
    )
