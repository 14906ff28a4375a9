"""GraphDef messages to the named graph."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opweave.errors import FormatError, OpweaveError, UnsupportedError
from opweave.formats import protos
from opweave.formats.files import read_message
from opweave.formats.graph import Endpoint, Function, FunctionRef, Graph, Node, parse_endpoint
from opweave.formats.tensors import decode_shape, decode_tensor, decode_type


def read_graphdef(path: str | os.PathLike[str]) -> Graph:
    """Read a GraphDef file, binary or text."""
    return decode_graph(read_message(Path(path), protos.GraphDef, _has_nodes))


def decode_graph(proto: Any) -> Graph:
    """Convert a GraphDef message, which must not be changed afterwards."""
    functions: dict[str, Any] = {}
    for function in proto.library.function:
        first = functions.setdefault(function.signature.name, function)
        if first is not function and first != function:  # TensorFlow accepts exact repeats.
            raise FormatError(f"Two different functions are named {function.signature.name!r}.")
    nodes = _decode_nodes(proto.node, "The graph")
    return Graph(nodes, _Functions(functions), proto.versions.producer, proto)


def _has_nodes(proto: Any) -> bool:
    return any(node.name and node.op for node in proto.node)


def _decode_nodes(node_defs: Iterable[Any], owner: str) -> dict[str, Node]:
    nodes = {}
    for proto in node_defs:
        name = proto.name
        if name in nodes:
            raise FormatError(f"{owner} has two nodes named {name!r}.")
        inputs = []
        controls = []
        for text in proto.input:
            if text.startswith("^"):
                controls.append(text[1:])
            else:
                inputs.append(parse_endpoint(text))
        nodes[name] = Node(name, proto.op, tuple(inputs), tuple(controls), _Attrs(proto, name))
    return nodes


class _LazyMapping(Mapping[str, Any]):
    """Decodes each value on first use, and gives the same object from then on."""

    __slots__ = ("_decoded",)

    def __init__(self) -> None:
        self._decoded: dict[str, Any] = {}

    def _messages(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def _decode(self, key: str, message: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Any:
        if key in self._decoded:
            return self._decoded[key]
        messages = self._messages()
        if key not in messages:  # Indexing a protobuf map would add the key.
            raise KeyError(key)
        # With setdefault, threads that race agree on one object.
        return self._decoded.setdefault(key, self._decode(key, messages[key]))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self._messages()

    def __iter__(self) -> Iterator[str]:
        # The order of a protobuf map changes from one process to the next.
        return iter(sorted(self._messages()))

    def __len__(self) -> int:
        return len(self._messages())

    def __repr__(self) -> str:
        return f"<mapping of {list(self)}>"


class _Attrs(_LazyMapping):
    __slots__ = ("_node", "_owner")

    def __init__(self, owner: Any, node: str | None = None) -> None:
        super().__init__()
        self._owner = owner
        self._node = node

    def _messages(self) -> Mapping[str, Any]:
        return self._owner.attr

    def _decode(self, key: str, message: Any) -> Any:
        try:
            return _decode_attr(message)
        except OpweaveError as error:
            text = f"Cannot read the attribute {key!r}. {error.message}"
            raise type(error)(text, node=self._node) from None


class _Functions(_LazyMapping):
    __slots__ = ("_by_name",)

    def __init__(self, by_name: Mapping[str, Any]) -> None:
        super().__init__()
        self._by_name = by_name

    def _messages(self) -> Mapping[str, Any]:
        return self._by_name

    def _decode(self, key: str, message: Any) -> Function:
        args, results = message.signature.input_arg, message.signature.output_arg
        for result in results:
            if result.name not in message.ret:
                raise FormatError(f"The function {key!r} lacks its result {result.name!r}.")
        nodes = _decode_nodes(message.node_def, f"The function {key!r}")
        returned = tuple(parse_endpoint(message.ret[result.name]) for result in results)
        if any(node.op in self._by_name for node in nodes.values()):
            numbered = functools.partial(self._numbered, nodes)
            returned = tuple(map(numbered, returned))
            nodes = {k: replace(x, inputs=tuple(map(numbered, x.inputs))) for k, x in nodes.items()}
        return Function(
            name=key,
            args=tuple(arg.name for arg in args),
            arg_types=tuple(decode_type(arg.type) for arg in args),
            nodes=nodes,
            results=returned,
            result_types=tuple(decode_type(result.type) for result in results),
            control_results=tuple(sorted(message.control_ret.values())),
        )

    def _numbered(self, nodes: Mapping[str, Node], at: Endpoint) -> Endpoint:
        """A node whose op is itself a function has that function's results as its outputs."""
        callee = self._by_name.get(nodes[at.node].op) if at.node in nodes else None
        if callee is None or at.arg is None:
            return at
        names = [result.name for result in callee.signature.output_arg]
        if at.arg not in names:
            raise FormatError(f"The function has no result {at.arg!r}.", node=at.node)
        return Endpoint(at.node, names.index(at.arg))


# An AttrValue and its list of values name their fields alike.
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": bytes,
    "i": int,
    "f": float,
    "b": bool,
    "type": decode_type,
    "shape": decode_shape,
    "tensor": decode_tensor,
    "func": lambda proto: FunctionRef(proto.name, _Attrs(proto)),
}


def _decode_attr(proto: Any) -> Any:
    kind = proto.WhichOneof("value")
    if kind in _DECODERS:
        return _DECODERS[kind](getattr(proto, kind))
    if kind == "placeholder":
        raise UnsupportedError("Functions with attributes left open are not supported.")
    # Old versions of TensorFlow wrote an empty list as no value at all.
    fields = proto.list.ListFields()
    return tuple(_DECODERS[field.name](item) for field, items in fields for item in items)
