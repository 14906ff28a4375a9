"""From a TFLite file to a model's definition: choosing its ends, setting it up, calling it."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np

import opweave.frontends.tensorflow.lowerings  # For Flex ops.
import opweave.frontends.tflite.lowerings  # noqa: F401
from opweave import dtypes
from opweave.core.primitive import context
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable
from opweave.errors import OpweaveError, UnsupportedError, quoted, suggest
from opweave.formats.graph import Endpoint, Function, Node
from opweave.formats.tflite import LiteModel, Signature, TensorInfo, read_tflite
from opweave.frontends.graph.interpreter import schedule
from opweave.frontends.graph.refusals import reason, refusal
from opweave.frontends.graph.survey import Survey
from opweave.frontends.interface import Choice, ModelFile, Summary
from opweave.frontends.tensorflow.features import find_features
from opweave.frontends.tflite.graph import build_body
from opweave.frontends.tflite.quantized import dequantize, quantize
from opweave.frontends.tflite.registry import LiteScope, Operand, is_builtin
from opweave.models.definition import Definition, Resources, Wiring
from opweave.models.specs import Port, TensorSpec

# Nodes that stand for stored tensors rather than for the file's operators.
_STORED = ("Const", "VARIABLE")


class File(ModelFile):
    """A file, with each subgraph as a function."""

    format = "TFLite"

    def __init__(self, path: Path, tags: object = None, content: bytes | None = None) -> None:
        if tags:
            raise OpweaveError("A TFLite model has no tags.")
        self.model = read_tflite(path, content)
        self.bodies = [build_body(each, n) for n, each in enumerate(self.model.subgraphs)]
        self.functions: dict[str, Function] = {b.function.name: b.function for b in self.bodies}
        self.signatures = list(self.model.signatures)

    def define(self, choice: Choice) -> Definition:
        return SignaturePlan(self, choice).define(floats=choice.floats)

    def summarise(self, choice: Choice) -> Summary:
        return SignaturePlan(self, choice).summarise()


class SignaturePlan:
    """One signature, or a cut through its subgraph, and the nodes that it needs."""

    def __init__(self, source: File, choice: Choice, chosen: Signature | None = None) -> None:
        chosen = chosen or _choose(source.model, choice.signature)
        inputs, outputs = choice.inputs, choice.outputs
        self._functions, body = source.functions, source.bodies[chosen.subgraph]
        self._nodes = body.function.nodes
        self.tensors = source.model.subgraphs[chosen.subgraph].tensors
        self._inputs = _ends(chosen.inputs, inputs, self.tensors)
        self._outputs = _ends(chosen.outputs, outputs, self.tensors)
        self._fed = list(map(body.endpoint, self._inputs.values()))
        self._fetches = list(map(body.endpoint, self._outputs.values()))
        # A cut model has only the effects that its outputs wait for.
        self._targets = () if inputs or outputs else body.function.control_results
        available = {*self._fed, *map(Endpoint, body.function.args)}
        order = schedule(self._nodes, available, self._fetches, self._targets)
        read = {*self._fetches, *(each for node in order for each in node.inputs)}
        if unfed := sorted(each.node for each in read & available - set(self._fed)):
            raise OpweaveError(f"The outputs also need {quoted(unfed)}. Add that to the inputs.")
        survey = Survey(self._functions)
        self._needed = survey.reachable(order, self._fetches)
        foreign = [n for n in self._needed if not is_builtin(n) and n.op not in _STORED]
        self._unsupported = survey.unsupported(foreign)

    def define(self, *, floats: bool = False) -> Definition:
        if self._unsupported:
            raise refusal(self._unsupported)
        resources = self._set_up()
        inputs = [Operand(info) for info in self._inputs.values()]
        outputs = [Operand(info) for info in self._outputs.values()]

        def run(resources: Resources, parts: Sequence[Tensor]) -> list[Tensor]:
            given = [
                quantize(part, end) if floats and end.is_quantized else part
                for part, end in zip(parts, inputs, strict=True)
            ]
            feeds = dict(zip(self._fed, given, strict=True))
            scope = LiteScope(self._functions, resources)
            values = scope.run(self._nodes, feeds, self._fetches, self._targets)
            ends = map(Operand.holding, outputs, values)
            return [dequantize(end) if floats and end.is_quantized else end.tensor for end in ends]

        return Definition(
            run,
            inputs={name: Port.dense(spec) for name, spec in self._input_specs(floats).items()},
            outputs={name: Port.dense(spec) for name, spec in self._output_specs(floats).items()},
            resources=resources,
            variables=_name_variables(resources),
            find_features=find_features,
            wiring=Wiring(
                self._functions,
                self._nodes,
                {name: [end] for name, end in zip(self._inputs, self._fed, strict=True)},
                {name: [end] for name, end in zip(self._outputs, self._fetches, strict=True)},
                self._targets,
            ),
        )

    def summarise(self) -> Summary:
        counts = Counter(node.op for node in self._needed if node.op not in _STORED)
        missing = sorted({node.op for node in self._unsupported})
        return Summary(
            inputs=self._input_specs(floats=False),
            outputs=self._output_specs(floats=False),
            parameters=sum(math.prod(info.shape or ()) for info in _weights(self._needed)),
            ops=dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
            unsupported={op: reason(op) for op in missing},
            tensors=self.tensors,
        )

    def _input_specs(self, floats: bool) -> dict[str, TensorSpec]:
        return {name: _spec(info, floats, ()) for name, info in self._inputs.items()}

    def _output_specs(self, floats: bool) -> dict[str, TensorSpec]:
        return {name: _spec(info, floats, None) for name, info in self._outputs.items()}

    def _set_up(self) -> Resources:
        """Make the variables and run CALL_ONCE, at once even if a function is being traced."""
        scope = LiteScope(self._functions, {"assets": frozenset()})
        outer, context.trace = context.trace, None
        try:
            for node in self._needed:
                if node.op == "VARIABLE":
                    scope.run({node.name: node}, {}, (), [node.name])
            calls = (n for n in self._needed if n.op == "CALL_ONCE" and is_builtin(n))
            for function in {n.attrs["init_subgraph"].name: n for n in calls}.values():
                scope.call(function.attrs["init_subgraph"], ())
        finally:
            context.trace = outer
        return scope.resources


def _choose(model: LiteModel, name: str | None) -> Signature:
    """A file without signatures has the tensor names of its first subgraph."""
    signatures = model.signatures
    if name is None and not signatures:
        first = model.subgraphs[0]
        return Signature(0, _by_name(first.inputs), _by_name(first.outputs))
    if name is None:
        name = next(iter(signatures)) if len(signatures) == 1 else "serving_default"
    if name not in signatures:
        raise OpweaveError(f"The model has no signature {name!r}.{suggest(name, signatures)}")
    return signatures[name]


def _by_name(tensors: Sequence[TensorInfo]) -> dict[str, TensorInfo]:
    """Names may be stripped or repeated, and then get their indices too."""
    counts = Counter(info.name for info in tensors)
    return {
        info.name if info.name and counts[info.name] == 1 else f"{info.name}#{index}": info
        for index, info in enumerate(tensors)
    }


def _ends(
    declared: Mapping[str, TensorInfo], names: Sequence[str] | None, tensors: Sequence[TensorInfo]
) -> Mapping[str, TensorInfo]:
    if not names:
        return declared
    known = {**_by_name(tensors), **declared}
    for name in names:
        if name not in known:
            raise OpweaveError(f"The model has no tensor {name!r}.{suggest(name, known)}")
    return {name: known[name] for name in names}


def _spec(info: TensorInfo, floats: bool, if_absent: tuple[int, ...] | None) -> TensorSpec:
    """The first axis is taken for the batch, except in a vector of several elements."""
    if not isinstance(info.dtype, np.dtype):
        raise UnsupportedError(f"{info.name!r} is a handle, so it cannot be an input or output.")
    shape: tuple[int | None, ...] | None = if_absent
    if info.shape is not None:
        shape = tuple(None if size < 0 else size for size in info.signature or info.shape)
        if len(shape) > 1 or shape == (1,):
            shape = (None, *shape[1:])
    end = Operand(info)
    if not end.is_quantized:
        return TensorSpec(info.dtype, shape)
    if floats:
        return TensorSpec(dtypes.float32, shape)
    if end.scales.size > 1:
        return TensorSpec(info.dtype, shape)
    return TensorSpec(info.dtype, shape, scale=float(end.scale), zero_point=end.zero_point)


def _weights(nodes: Sequence[Node]) -> set[TensorInfo]:
    """Return the stored floats and quantised values, other than scalars and state."""
    operators = (node.attrs["_operator"] for node in nodes if is_builtin(node))
    return {
        info
        for operator in operators
        for info in operator.inputs
        if info and info.value is not None and info.shape and not info.is_variable
        if info.quantization or dtypes.kind(info.dtype) == "f"
    }


def _name_variables(resources: Resources) -> dict[str, Hashable]:
    names: dict[str, Hashable] = {}
    for key, value in resources.items():
        if isinstance(value, Variable) and value.dtype != dtypes.opaque:
            names[value.name if value.name not in names else f"{value.name}#{len(names)}"] = key
    return names
