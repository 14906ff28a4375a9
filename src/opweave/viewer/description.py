"""Everything that the page shows of a model, as JSON data."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.formats.graph import Function, FunctionRef, Handle, Node
from opweave.formats.tflite import Operator, Quantization, TensorInfo
from opweave.models.model import Model
from opweave.models.samples import random_inputs
from opweave.viewer.nodes import INPUT, OUTPUT, Entry, list_nodes
from opweave.viewer.profile import time_kernels
from opweave.viewer.scopes import scope_tree
from opweave.viewer.shapes import Types, find_types

_MAX_ELEMENTS, _MAX_TEXT = 8, 300


def describe(
    model: Model, name: str, inputs: Mapping[str, Any] | None = None, *, profile: bool = True
) -> dict[str, Any]:
    """Without `inputs` the profile uses random ones, and is left out if the model refuses them."""
    if (wiring := model.instance.definition.wiring) is None:
        raise OpweaveError("Only a model that was loaded from a file has a graph to draw.")
    entries = list_nodes(wiring)
    arrays, kernels, note = None, [], "No profile was asked for."
    try:
        if profile or inputs is not None:
            given = random_inputs(model, 1) if inputs is None else inputs
            arrays = model.flatten(given)
            if profile:
                kernels = time_kernels(model, given, entries)
                types = ", ".join(str(Tensor(array).type) for array in arrays) or "none"
                note = f"Timed on {'random' if inputs is None else 'given'} inputs: {types}."
    except OpweaveError as error:
        if inputs is not None:
            raise
        note = f"There is no profile, for the model does not run on random inputs. {error}"
    ends = {
        op: {name: Types(outputs=[str(spec)]) for name, spec in specs.items()}
        for op, specs in ((INPUT, model.inputs), (OUTPUT, model.outputs))
    }
    nodes = [
        _node(entry, types if entry.calls else ends[entry.node.op][entry.name])
        for entry, types in zip(entries, find_types(model, wiring, entries, arrays), strict=True)
    ]
    _add_scales(entries, nodes)
    root = scope_tree(entries)
    return {"name": name, "note": note, "nodes": nodes, "kernels": kernels, "root": root}


def list_results(model: Model) -> list[tuple[str, str, list[str]]]:
    """Return the name, the op and the types of the results of each node that computes something."""
    if (wiring := model.instance.definition.wiring) is None:
        return []
    entries = list_nodes(wiring)
    return [
        (entry.name, entry.node.op, list(types.outputs))
        for entry, types in zip(entries, find_types(model, wiring, entries, None), strict=True)
        if entry.calls and not entry.is_stored
    ]


def _node(entry: Entry, types: Types) -> dict[str, Any]:
    inputs = itertools.zip_longest(entry.inputs, types.inputs)
    return {
        "name": entry.name,
        "op": entry.node.op,
        "inputs": [{"node": source, "type": type} for source, type in inputs],
        "outputs": list(types.outputs),
        "attrs": [
            [key, _attribute(entry.node, key)[:_MAX_TEXT]]
            for key in sorted(entry.node.attrs)
            if not key.startswith("_")
        ],
    }


def _add_scales(entries: Sequence[Entry], nodes: Sequence[dict[str, Any]]) -> None:
    """TFLite gives them with each op. A weight, an input or an output has its neighbour's."""
    for entry, node in zip(entries, nodes, strict=True):
        if isinstance(operator := entry.node.attrs.get("_operator"), Operator):
            node["scales"] = [_scale_text(tensor.quantization) for tensor in operator.outputs]
            for each, tensor in zip(node["inputs"], filter(None, operator.inputs), strict=False):
                each["scale"] = _scale_text(tensor.quantization)
                if each["node"] is not None:
                    nodes[each["node"]].setdefault("scales", [each["scale"]])
        elif entry.node.op == OUTPUT and entry.sources:
            scales = nodes[entry.sources[0]].get("scales", [])
            node["scales"] = scales if len(scales) == 1 else []


def _scale_text(quantization: Quantization | None) -> str | None:
    if quantization is None:
        return None

    def listed(what: str, values: Array) -> str:
        low, high = _text(values.min().item()), _text(values.max().item())
        return f"{what} {low}" if low == high else f"{what}s from {low} to {high}"

    scales, zero_points = quantization.scales, quantization.zero_points
    along = f" along axis {quantization.axis}" if scales.size > 1 else ""
    return f"{listed('scale', scales)}{along}, {listed('zero point', zero_points)}"


def _attribute(node: Node, key: str) -> str:
    try:
        return _text(node.attrs[key])
    except OpweaveError as error:  # An attribute that no op reads may be damaged.
        return error.message


def _text(value: Any) -> str:
    match value:
        case tuple() | list():
            return f"[{', '.join(map(_text, value[:_MAX_TEXT]))}]"
        case bytes():
            return value[:_MAX_TEXT].decode(errors="backslashreplace")
        case np.ndarray() if value.size <= _MAX_ELEMENTS:
            return _text(value.tolist())
        case np.ndarray():
            return f"{dtypes.name(value.dtype)}{list(value.shape)}"
        case np.dtype():
            return dtypes.name(value)
        case FunctionRef() | Function() | TensorInfo():
            return value.name
        case Handle():
            return value.value
        case float():
            return f"{value:.7g}"
    return "?" if value is None else str(value)
