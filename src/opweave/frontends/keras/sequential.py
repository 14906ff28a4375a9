"""Wiring the layers of a Sequential model, whose config lists no calls."""

from typing import Any

from opweave.errors import FormatError
from opweave.frontends.keras.records import Arguments, Body, Layer, Reference


def by_name(layers: list[Layer]) -> dict[str, Layer]:
    named: dict[str, Layer] = {}
    for layer in layers:
        if named.setdefault(layer.name, layer) is not layer:
            raise FormatError(f"Two layers are named {layer.name!r}.")
    return named


def chain(model: Layer, layers: list[Layer], shape: Any, dtype: str | None) -> Layer:
    """Wire layers one after another, behind an input layer if they lack one."""
    if layers[0].kind != "InputLayer":
        start = Layer(f"{layers[0].name}_input", "InputLayer", "", {"batch_shape": shape})
        start.declared_dtype = dtype or "float32"
        layers = [start, *layers]
    inputs = {layers[0].name: Reference(layers[0].name)}
    _link(
        model,
        layers[:1],
        {layers[0].name: [Arguments([])]},
        inputs,
        inputs[layers[0].name],
        layers[1:],
    )
    return model


def join(model: Layer, branches: list[Layer], layers: list[Layer]) -> None:
    """A Sequential of Keras 1 may begin by merging others, whose layers then count as its own."""
    bodies = [branch.body for branch in branches if branch.body]
    calls = {name: each for body in bodies for name, each in body.calls.items()}
    inputs = {name: each for body in bodies for name, each in body.inputs.items()}
    ends = [each for body in bodies for each in body.outputs.values()]
    earlier = [layer for branch in branches for layer in branch.children.values()]
    _link(model, earlier, calls, inputs, ends, layers)


def _link(
    model: Layer,
    earlier: list[Layer],
    calls: dict[str, list[Arguments]],
    inputs: dict[str, Reference],
    last: Any,
    layers: list[Layer],
) -> None:
    for layer in layers:
        calls.setdefault(layer.name, []).append(Arguments([last]))
        last = Reference(layer.name, len(calls[layer.name]) - 1)
    model.children = by_name([*earlier, *layers])
    model.body = Body(calls, inputs, {last.layer: last})
