"""Running a model on both back ends, and finding the first node at which they part."""

import bisect
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import optree

from opweave import dtypes
from opweave.core.device import HOST
from opweave.dtypes import Array
from opweave.errors import NotStaticError, OpweaveError
from opweave.execution.lock import Lock
from opweave.execution.stages import compile_program
from opweave.execution.tracing import Tracing
from opweave.models.model import Model

# By the bytes in a real number: the error allowed relative to an element, and to the largest one.
# The order of sums differs between back ends, so these allow for rounding through many layers.
_TOLERANCES = {2: (2e-2, 2e-2), 4: (1e-3, 1e-4), 8: (1e-9, 1e-10)}


class Divergence(NamedTuple):
    node: str | None
    difference: str


def compiled_name(model: Model) -> str:
    """Name the back end that is held against NumPy."""
    return "native" if model.instance.options.device == HOST else "PJRT"


def find_divergence(model: Model, inputs: Mapping[str, Any]) -> Divergence | None:
    """Return None if the back ends give the same outputs. The model's state is left alone."""
    reference, name = (
        model.instance.copy(backend="numpy", device=HOST, quantize=None),
        compiled_name(model),
    )
    compiled = model.instance.copy(backend="native")  # On a device, that is PJRT.
    arrays = model.flatten(inputs)
    want = _leaves(reference.copy().dispatch(*arrays))
    try:
        difference = _difference(name, _leaves(compiled.dispatch(*arrays)), want)
    except OpweaveError as error:
        return Divergence(error.node, f"only the {name} back end fails: {error.message}")
    if difference is None:
        return None
    try:
        tracing = reference.trace(arrays)
    except NotStaticError:
        return Divergence(None, difference)
    nodes = tracing.graph.nodes

    def difference_after(last: int) -> str | None:
        part = _first_nodes(tracing, last + 1)
        programs = (compile_program(part, each.options, Lock()) for each in (compiled, reference))
        return _difference(name, *(_leaves(program(*arrays)) for program in programs))

    # Making every value an output would undo the fusion in which a fault may lie, so bisect.
    first = bisect.bisect(range(len(nodes)), False, key=lambda n: bool(difference_after(n)))
    if first == len(nodes):
        return Divergence(None, difference)
    return Divergence(nodes[first].origin, difference_after(first) or difference)


def _first_nodes(tracing: Tracing, count: int) -> Tracing:
    """Return the function that stops after so many nodes, with the values that the rest reads."""
    graph = tracing.graph
    read_later = {*graph.outputs, *(value for node in graph.nodes[count:] for value in node.reads)}
    made = (value for node in graph.nodes[:count] for value in node.outputs)
    live: Any = tuple(value for value in made if value in read_later and not value.is_weight_only)
    part = dataclasses.replace(graph, nodes=graph.nodes[:count], outputs=live).pruned()
    return Tracing(part, optree.tree_flatten(live)[1], tracing.read, ())


def _leaves(results: Any) -> list[Array]:
    return [np.asarray(tensor) for tensor in optree.tree_leaves(results)]


def _difference(name: str, compiled: Sequence[Array], reference: Sequence[Array]) -> str | None:
    how = "natively" if name == "native" else f"in {name}"
    for got, want in zip(compiled, reference, strict=True):
        if got.shape != want.shape:
            return f"the shape is {list(got.shape)} {how} and {list(want.shape)} in NumPy"
        if (wrong := ~_agreement(got, want)).any():
            index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            return (
                f"{wrong.sum()} of {wrong.size} values differ; "
                f"{list(index)} is {got[index]!s} {how} and {want[index]!s} in NumPy"
            )
    return None


def _agreement(got: Array, want: Array) -> Array:
    if want.dtype == dtypes.string:  # Tables also travel in object arrays, and have no equality.
        pairs = zip(got.flat, want.flat, strict=True)
        same = [not isinstance(b, bytes) or a == b for a, b in pairs]
        return np.array(same, bool).reshape(want.shape)
    if dtypes.kind(want.dtype) not in "fc":
        return np.asarray(got == want)
    relative, absolute = _TOLERANCES[dtypes.real_part(want.dtype).itemsize]
    wide = dtypes.complex128 if want.dtype.kind == "c" else dtypes.float64
    got, want = got.astype(wide), want.astype(wide)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.asarray(np.isclose(got, want, relative, absolute * largest, equal_nan=True))


def quantization_errors(model: Model, inputs: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Hold each output of a quantised model against the float model's, from the same state.

    Floats give their distance as a share of the float result's length, and their greatest
    difference. Other outputs give the share of their elements that differ.
    """
    arrays, errors = model.flatten(inputs), {}
    narrow, wide = (
        model.instance.copy(**each).dispatch(*arrays) for each in ({}, {"quantize": None})
    )
    for name in wide:
        got, want = (np.concatenate([x.ravel() for x in _leaves(y[name])]) for y in (narrow, wide))
        if got.shape != want.shape:
            errors[name] = {"differing": 1.0}
        elif dtypes.kind(want.dtype) == "f":
            is_number = np.isfinite(want)
            got, want = got[is_number].astype(np.float64), want[is_number].astype(np.float64)
            distance, length = np.linalg.norm(got - want), np.linalg.norm(want)
            greatest = float(np.abs(got - want).max(initial=0))
            errors[name] = {"relative": float(distance / (length or 1)), "greatest": greatest}
        else:
            errors[name] = {"differing": np.count_nonzero(got != want) / max(want.size, 1)}
    return errors
