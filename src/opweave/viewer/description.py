"""Everything that the page shows of a model, as JSON data."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError
from opweave.formats.graph import Function, FunctionRef, Handle, Node
from opweave.formats.tflite import TensorInfo
from opweave.models.model import Model
from opweave.models.samples import random_inputs
from opweave.viewer.nodes import INPUT, OUTPUT, Entry, list_nodes
from opweave.viewer.profile import time_kernels
from opweave.viewer.scopes import scope_tree
from opweave.viewer.shapes import Shapes, Types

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
    shapes = Shapes(model, arrays)
    ends = {
        op: {name: Types(outputs=[str(spec)]) for name, spec in specs.items()}
        for op, specs in ((INPUT, model.inputs), (OUTPUT, model.outputs))
    }
    nodes = [
        _node(entry, shapes.of(entry.calls) if entry.calls else ends[entry.node.op][entry.name])
        for entry in entries
    ]
    root = scope_tree(entries)
    return {"name": name, "note": note, "nodes": nodes, "kernels": kernels, "root": root}


def list_results(model: Model) -> list[tuple[str, str, list[str]]]:
    """Return the name, the op and the types of the results of each node that computes something."""
    wiring, shapes = model.instance.definition.wiring, Shapes(model, None)
    return [
        (entry.name, entry.node.op, list(shapes.of(entry.calls).outputs))
        for entry in (list_nodes(wiring) if wiring else ())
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
