"""Decoding the values in a config, and the calls that join a functional model's layers."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.dtypes import DType
from opweave.errors import FormatError, UnsupportedError
from opweave.frontends.keras.records import Arguments, Body, Layer, Reference, leaves, mapped

_CONSTANT = "_CONSTANT_VALUE"


def as_dtype(name: Any) -> DType:
    try:
        dtype = dtypes.string if name == "string" else dtypes.dtype_of(name)
    except TypeError:
        dtype = None
    if not isinstance(name, str) or dtype is None or dtypes.name(dtype) != name:
        raise UnsupportedError(f"The element type {name!r:.60} is not supported.")
    return dtype


def decoded(value: Any) -> Any:
    """Turn the objects that stand for tuples, slices, arrays and tensors into those."""
    match value:
        case list():
            return [decoded(item) for item in value]
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return decoded(items)
        case {"class_name": "__tuple__", "config": {"value": items}}:
            return decoded(items)
        case {"class_name": "__bytes__", "config": {"value": str(text)}}:
            return text
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": {"start": start, "stop": stop, "step": step}}:
            return slice(*decoded([start, stop, step]))
        case {"class_name": "__tensor__" | "__numpy__", "config": {"value": items, "dtype": name}}:
            is_text = name.startswith(("str", "bytes", "object"))
            return np.array(decoded(items), object if is_text else as_dtype(name))
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, output]}}:
            return _reference(name, call, output)
        case {"start": start, "stop": stop, "step": step} if len(value) == 3:
            return slice(*decoded([start, stop, step]))
        case dict() if "class_name" not in value:
            return {key: decoded(item) for key, item in value.items()}
    return value


def functional_body(config: Mapping[str, Any], layers: Mapping[str, Layer]) -> Body:
    nodes = {
        name: decoded(entry.get("inbound_nodes", []))
        for name, entry in zip(layers, config["layers"], strict=True)
    }
    calls = {
        name: [_arguments(node, layers[name], layers) for node in nodes[name]]
        or [Arguments([])] * (layers[name].kind == "InputLayer")
        for name in layers
    }
    ports = [
        _with_references(decoded(config[k]), layers) for k in ("input_layers", "output_layers")
    ]

    # A nested model's own making may count as its call 0. Each call that is listed has a reader,
    # so the lowest number in use tells. Keras 3 counts in one way in ports, and another in calls.
    is_keras_3 = any(isinstance(node, dict) and "args" in node for n in nodes for node in nodes[n])
    passed = [[each.args, each.kwargs] for listed in calls.values() for each in listed]
    used = [each for each in leaves([ports, passed]) if isinstance(each, Reference)]
    models = {name for name, layer in layers.items() if layer.body}
    if is_keras_3:
        shifted = {name for name in models if layers[name].kind == "Functional"}
    else:
        shifted = models - {each.layer for each in used if each.call == 0}

    def renumbered(leaf: Any) -> Any:
        is_shifted = isinstance(leaf, Reference) and leaf.layer in shifted and leaf.call
        return Reference(leaf.layer, leaf.call - 1, leaf.output) if is_shifted else leaf

    if shifted and not is_keras_3:
        calls = {
            name: [Arguments(*mapped(renumbered, [each.args, each.kwargs])) for each in listed]
            for name, listed in calls.items()
        }
    inputs, outputs = (_named(nest) for nest in mapped(renumbered, ports))
    return Body(calls, inputs, outputs)


def _reference(name: Any, call: Any, output: Any) -> Reference:
    if not (isinstance(name, str) and type(call) is type(output) is int and min(call, output) >= 0):
        raise FormatError(f"{[name, call, output]!r:.80} names no output of a layer.")
    return Reference(name, call, output)


def _with_references(nest: Any, names: Collection[str]) -> Any:
    """Find the lists [layer, call, output], which is all that marks a tensor in Keras 2."""
    match nest:
        case [str(name), int(call), int(output)] if name in names:
            return _reference(name, call, output)
        case list():
            return [_with_references(item, names) for item in nest]
        case dict():
            return {key: _with_references(item, names) for key, item in nest.items()}
        case slice():
            return slice(*_with_references([nest.start, nest.stop, nest.step], names))
    return nest


def _arguments(node: Any, layer: Layer, names: Collection[str]) -> Arguments:
    if isinstance(node, dict) and isinstance(node.get("kwargs"), dict):
        args, kwargs = list(node["args"]), dict(node["kwargs"])
        first = next((key for key in ("inputs", "sequences", "data") if key in kwargs), None)
        return Arguments(args or ([kwargs.pop(first)] if first else []), kwargs)
    kwargs = {}

    def first_argument(nest: Any) -> Any:
        """Keras 2 writes the keywords after each tensor of the first argument."""
        match nest:
            case [str(name), call, output, *rest]:
                kwargs.update(_with_references(rest[0], names) if rest else {})
                return output if name == _CONSTANT else _reference(name, call, output)
            case dict():
                return {key: first_argument(item) for key, item in nest.items()}
            case list():
                return [first_argument(item) for item in nest]
        raise FormatError(f"{nest!r:.60} is no input of a layer.", node=layer.name)

    first = first_argument(node)
    is_wrapped = isinstance(first, list) and len(first) == 1 and not layer.is_op
    return Arguments([first[0] if is_wrapped else first], kwargs)


def _named(ports: Any) -> dict[str, Reference]:
    """Name ports by their keys in a dict, or else by their layers."""
    pairs = list(_labelled(ports, ""))
    named: dict[str, Reference] = {}
    seen: Counter[str] = Counter()
    for name, reference in pairs:
        named[f"{name}:{seen[name]}" if seen[name] else name] = reference
        seen[name] += 1
    if len(named) != len(pairs) or not named:
        raise FormatError("A model's inputs or outputs are missing, or share a name.")
    return named


def _labelled(nest: Any, key: str) -> Iterator[tuple[str, Reference]]:
    match nest:
        case Reference():
            yield key or nest.layer, nest
        case dict():
            for inner in sorted(nest):
                yield from _labelled(nest[inner], f"{key}/{inner}" if key else inner)
        case list() if not any(isinstance(item, str) for item in nest):
            for item in nest:
                yield from _labelled(item, key)
        case _:
            raise FormatError(f"A model's input or output {nest!r:.80} names none of its layers.")
