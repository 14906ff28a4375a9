"""From a Keras file to a model's definition: choosing its ends, checking it, making variables."""

import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.config import MAX_RANK
from opweave.core.primitive import context
from opweave.core.tensor import Tensor
from opweave.core.variable import state_variable
from opweave.errors import (
    FormatError,
    NotStaticError,
    OpweaveError,
    UnsupportedError,
    quoted,
    suggest,
)
from opweave.execution.tracing import trace_function
from opweave.formats.graph import Endpoint, Node, parse_endpoint
from opweave.formats.keras import read_keras
from opweave.frontends.graph.interpreter import schedule
from opweave.frontends.interface import DEFAULT_SIGNATURE, Choice, ModelFile, Summary
from opweave.frontends.keras.call import RANDOM_STEP
from opweave.frontends.keras.config import parse_model
from opweave.frontends.keras.graph import Graph, input_dtype, run_graph, use_of
from opweave.frontends.keras.records import Layer
from opweave.frontends.keras.saving import KerasOrigin
from opweave.frontends.keras.versions import Writer
from opweave.frontends.keras.weights import bind_weights, name_variables
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.models.definition import Definition, Resources, Wiring
from opweave.models.specs import Port, TensorSpec

_UNKNOWN = TensorSpec(None, None)


class File(ModelFile):
    def __init__(self, path: Path, tags: object = None, weights: Path | None = None) -> None:
        if tags:
            raise OpweaveError("A Keras model has no tags.")
        self._file = read_keras(path, weights)
        self.format = f"Keras {self._file.version[:20]}".strip()
        writer = Writer.of(self._file)
        self._model = parse_model(self._file.config, writer)
        self._graph = Graph(self._model)
        schedule(self._graph.nodes, (), self._graph.outputs.values())  # It finds a cycle.
        bind_weights(self._model, self._file, writer)
        self._stored = name_variables(self._model)

    def define(self, choice: Choice) -> Definition:
        inputs, outputs, needed = self._cut(choice)
        if problems := _problems(needed):
            raise _refusal(problems)
        specs = self._input_specs(inputs)
        resources = self._resources(needed)
        fed, fetches = list(inputs.values()), list(outputs.values())
        run = functools.partial(run_graph, self._graph.nodes, fed, fetches)
        # This finds weights that do not fit the config, and makes the state and the tables.
        results = _traced(run, resources, specs.values()) or [_UNKNOWN] * len(outputs)
        variables: dict[str, Hashable] = {
            value.name: key
            for key, value in resources.items()
            if key != RANDOM_STEP and value.dtype != dtypes.opaque
        }
        return Definition(
            run,
            inputs={name: Port.dense(spec) for name, spec in specs.items()},
            outputs=dict(zip(outputs, map(Port.dense, results), strict=True)),
            resources=resources,
            variables=variables,
            origin=KerasOrigin.of(self._file, resources.keys()),
            wiring=Wiring(
                {},
                self._graph.nodes,
                {name: [end] for name, end in inputs.items()},
                {name: [end] for name, end in outputs.items()},
            ),
            run_training=functools.partial(run, training=True),
        )

    def summarise(self, choice: Choice) -> Summary:
        inputs, outputs, needed = self._cut(choice)
        counts = Counter(node.op for node in needed if not use_of(node).only_passes_on)
        arrays = self._file.weights.arrays
        return Summary(
            inputs=self._input_specs(inputs),
            outputs=dict.fromkeys(outputs, _UNKNOWN),
            parameters=sum(arrays[path].size for path in _weight_paths(needed)),
            ops=dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
            unsupported={op: f"{why} ({_some(at)})" for (op, why), at in _problems(needed).items()},
        )

    def _cut(self, choice: Choice) -> tuple[dict[str, Endpoint], dict[str, Endpoint], list[Node]]:
        if choice.signature not in (None, DEFAULT_SIGNATURE):
            raise OpweaveError(f"A Keras model has no signatures, so no {choice.signature!r}.")
        graph = self._graph
        inputs = self._ends(choice.inputs, graph.inputs)
        outputs = self._ends(choice.outputs, graph.outputs)
        needed = schedule(graph.nodes, set(inputs.values()), outputs.values())
        starts = [node for node in needed if use_of(node).layer.kind == "InputLayer"]
        if unfed := [node.name for node in starts if not node.inputs]:
            raise OpweaveError(f"The outputs also need {quoted(unfed)}. Add that to the inputs.")
        if choice.outputs and not choice.inputs:
            read = {*outputs.values(), *(end for node in needed for end in node.inputs)}
            inputs = {name: end for name, end in inputs.items() if end in read}
        fed = [graph.nodes[end.node] for end in inputs.values()]
        return inputs, outputs, [*(n for n in fed if not n.inputs), *needed]

    def _ends(self, names: Sequence[str] | None, ports: dict[str, Endpoint]) -> dict[str, Endpoint]:
        return {name: self._end(name, ports) for name in names} if names else ports

    def _end(self, name: str, ports: Mapping[str, Endpoint]) -> Endpoint:
        """A layer in a nested model may be named without the model, if that leaves no doubt."""
        nodes = self._graph.nodes
        if name in ports:
            return ports[name]
        end = Endpoint(name) if name in nodes else parse_endpoint(name)
        found = (
            [end.node] if end.node in nodes else [n for n in nodes if n.endswith(f"/{end.node}")]
        )
        if len(found) != 1:
            problem = "several layers" if found else "no layer"
            raise OpweaveError(f"The model has {problem} {name!r}.{suggest(name, found or nodes)}")
        return Endpoint(found[0], end.index)

    def _input_specs(self, inputs: Mapping[str, Endpoint]) -> dict[str, TensorSpec]:
        return {name: self._spec_at(end) for name, end in inputs.items()}

    def _spec_at(self, end: Endpoint) -> TensorSpec:
        """Inside the model, tracing tells the type. After a layer that cannot run, nothing does."""
        graph = self._graph
        if not graph.nodes[end.node].inputs:
            return self._declared(graph.nodes[end.node])
        fed = list(graph.inputs.values())
        needed = schedule(graph.nodes, set(fed), [end])
        if not _problems(needed):
            run = functools.partial(run_graph, graph.nodes, fed, [end])
            specs = [self._declared(graph.nodes[each.node]) for each in fed]
            if found := _traced(run, self._resources(needed), specs):
                return found[0]
        return TensorSpec(use_of(graph.nodes[end.node]).layer.dtype or dtypes.float32, None)

    def _declared(self, node: Node) -> TensorSpec:
        """Any number of examples may come, unless a layer keeps state for each."""
        layer = use_of(node).layer
        shape = layer.options.get("batch_shape")
        if shape is None:
            return TensorSpec(input_dtype(layer), None)
        if not isinstance(shape, list) or len(shape) > MAX_RANK or not all(map(_is_size, shape)):
            raise FormatError(f"{shape!r:.60} is not the shape of an input.", node=node.name)
        if shape and not any(each.options.get("stateful") for each in self._model.walk()):
            shape = [None, *shape[1:]]
        return TensorSpec(input_dtype(layer), tuple(shape))

    def _resources(self, nodes: Iterable[Node]) -> Resources:
        resources = {RANDOM_STEP: state_variable(Tensor(np.zeros((), np.int64)), RANDOM_STEP)}
        for path in _weight_paths(nodes):
            array, stored = self._file.weights.arrays[path], self._stored[path]
            if array.dtype == object:
                raise FormatError(f"The weight {stored.name!r} holds text, not numbers.")
            variable = state_variable(Tensor(array), stored.name)
            variable.trainable = stored.trainable and dtypes.kind(array.dtype) == "f"
            variable._constraint = stored.constraint
            resources[path] = variable
        return resources


def _is_size(size: Any) -> bool:
    return size is None or (type(size) is int and 0 <= size < 2**31)


def _weight_paths(nodes: Iterable[Node]) -> list[str]:
    uses = (use for use in map(use_of, nodes) if not use.only_passes_on)
    layers: Iterable[Layer] = (layer for use in uses for layer in use.layer.walk())
    return list(dict.fromkeys(path for layer in layers for path in layer.weights.values()))


def _traced(run: Any, resources: Resources, specs: Iterable[TensorSpec]) -> list[TensorSpec] | None:
    """Return the types of the results, or None if the inputs' declared types do not decide them."""
    batch, types = dims.fresh(least=1), []
    for spec in specs:
        if spec.shape is None or spec.dtype is None:
            return None
        sizes = [dims.fresh(least=1) if size is None else size for size in spec.shape]
        sizes[:1] = [batch] if spec.shape[:1] == (None,) else sizes[:1]
        types.append(TensorType(spec.dtype, tuple(sizes)))
    outer, context.trace = context.trace, None
    try:
        tracing = trace_function(lambda *inputs: run(resources, inputs), types)
    except NotStaticError:
        return None
    finally:
        context.trace = outer
    results = (value.type for value in tracing.graph.outputs[: tracing.nesting.num_leaves])
    return [
        TensorSpec(each.dtype, tuple(n if isinstance(n, int) else None for n in each.shape))
        for each in results
    ]


def _problems(nodes: Iterable[Node]) -> dict[tuple[str, str], list[str]]:
    """Return the names of the nodes that cannot run, by their op and the reason."""
    found: dict[tuple[str, str], list[str]] = {}
    for node in nodes:
        if reasons := "; ".join(dict.fromkeys(use_of(node).problems())):
            found.setdefault((node.op, reasons), []).append(node.name)
    return found


def _some(names: Sequence[str]) -> str:
    return quoted(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")


def _refusal(problems: Mapping[tuple[str, str], Sequence[str]]) -> UnsupportedError:
    lines = [f"  {op}, at {_some(names)}: {why}" for (op, why), names in problems.items()]
    return UnsupportedError(
        "\n".join(["The model has layers that cannot be run:", *lines])
        + "\nSupply them with ow.register_layer, or cut them off by naming inputs or outputs."
    )
