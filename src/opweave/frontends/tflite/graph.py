"""A TFLite model as a named graph, so that it is scheduled and surveyed as TensorFlow's are."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from flatbuffers import flexbuffers

from opweave.errors import FormatError, OpweaveError
from opweave.formats import protos
from opweave.formats.files import parse_binary
from opweave.formats.graph import Endpoint, Function, FunctionRef, Handle, Node
from opweave.formats.graphdef import decode_graph
from opweave.formats.tflite import Operator, Subgraph, TensorInfo

_FLEX = "CUSTOM:Flex"
_CALLS = ("IF", "WHILE", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "STABLEHLO_WHILE")


@dataclass(frozen=True)
class Body:
    """A subgraph as a function, and where each of its tensors comes from."""

    function: Function
    endpoints: dict[TensorInfo, Endpoint]

    def endpoint(self, tensor: TensorInfo) -> Endpoint:
        if tensor not in self.endpoints:
            raise _no_value(tensor)
        return self.endpoints[tensor]


def function_name(index: int) -> str:
    return f"subgraph {index}"


def build_body(subgraph: Subgraph, index: int) -> Body:
    """Nodes are named after their first outputs. Those that touch state keep the file's order."""
    return _Builder(index).build(subgraph)


@contextmanager
def reading_options() -> Iterator[None]:
    """The `flexbuffers` module checks nothing, so damage surfaces as any exception at all."""
    try:
        yield
    except OpweaveError:
        raise
    except Exception as error:
        raise FormatError(f"A custom op's options are damaged ({error!r:.100}).") from None


class _Builder:
    def __init__(self, index: int) -> None:
        self._index = index
        self._nodes: dict[str, Node] = {}
        self._names: set[str] = set()
        self._endpoints: dict[TensorInfo, Endpoint] = {}
        self._last_effect: tuple[str, ...] = ()

    def build(self, subgraph: Subgraph) -> Body:
        args = tuple(self._unique(tensor.name) for tensor in subgraph.inputs)
        self._endpoints.update(zip(subgraph.inputs, map(Endpoint, args), strict=True))
        for operator in subgraph.operators:
            self._add(operator)
        function = Function(
            name=function_name(self._index),
            args=args,
            arg_types=tuple(tensor.dtype for tensor in subgraph.inputs),
            nodes=self._nodes,
            results=tuple(map(self._source, subgraph.outputs)),
            result_types=tuple(tensor.dtype for tensor in subgraph.outputs),
            control_results=self._last_effect,
        )
        return Body(function, self._endpoints)

    def _unique(self, name: str) -> str:
        while not name or name in self._names:
            name += f"#{len(self._names)}"
        self._names.add(name)
        return name

    def _source(self, tensor: TensorInfo) -> Endpoint:
        if tensor not in self._endpoints:
            if tensor.value is None:
                raise _no_value(tensor)
            name = self._unique(tensor.name)
            if tensor.is_variable:
                self._nodes[name] = Node(name, "VARIABLE", attrs={"tensor": tensor})
            else:
                self._nodes[name] = Node(name, "Const", attrs={"value": tensor.value})
            self._endpoints[tensor] = Endpoint(name)
        return self._endpoints[tensor]

    def _add(self, operator: Operator) -> None:
        given = [tensor for tensor in operator.inputs if tensor is not None]
        inputs = tuple(map(self._source, given))
        name = self._unique(operator.outputs[0].name if operator.outputs else operator.op)
        controls: tuple[str, ...] = ()
        if (
            not operator.outputs
            or operator.op in _CALLS
            or any(tensor.is_variable or tensor.dtype is Handle.RESOURCE for tensor in given)
        ):
            controls, self._last_effect = self._last_effect, (name,)
        if operator.op.startswith(_FLEX):
            flex = flex_node(operator.custom_options)
            self._nodes[name] = Node(name, flex.op, inputs, controls, flex.attrs)
        else:
            attrs = {key: _attribute(key, value) for key, value in operator.options.items()}
            self._nodes[name] = Node(
                name, operator.op, inputs, controls, attrs | {"_operator": operator}
            )
        for index, tensor in enumerate(operator.outputs):
            self._endpoints[tensor] = Endpoint(name, index)


def _attribute(name: str, value: Any) -> Any:
    if name.endswith("_subgraphs"):
        return tuple(FunctionRef(function_name(index)) for index in value)
    return FunctionRef(function_name(value)) if name.endswith("_subgraph") else value


def _no_value(tensor: TensorInfo) -> FormatError:
    return FormatError(f"The tensor {tensor.name!r} is read, but nothing has given it a value.")


def flex_node(options: bytes) -> Node:
    """A Flex op's options are its TensorFlow name and its NodeDef."""
    with reading_options():
        definition = bytes(flexbuffers.GetRoot(options).AsVector[1].AsStringBytes)
    graph = protos.GraphDef(node=[parse_binary(definition, protos.NodeDef)])
    return next(iter(decode_graph(graph).nodes.values()))
