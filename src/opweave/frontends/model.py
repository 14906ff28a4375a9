"""A loaded model: a traceable function with named inputs and outputs, and its state."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.device import Device
from opweave.core.primitive import context
from opweave.core.tensor import Tensor, data_of, tensor_of
from opweave.core.variable import Variable, commit, copy_on, write
from opweave.dtypes import Array
from opweave.errors import OpweaveError, suggest
from opweave.execution import front
from opweave.execution.dispatch import MAX_PROGRAMS, Dispatcher
from opweave.execution.options import Options
from opweave.execution.program import decline
from opweave.execution.tracing import trace_function
from opweave.formats.graph import Endpoint, Function, Node
from opweave.frontends import arguments
from opweave.frontends.specs import Port, TensorSpec
from opweave.ir import dims
from opweave.ir.types import TensorType

# Whatever a model keeps between calls. Only the `Variable`s among the values may change.
Resources: TypeAlias = dict[Any, Any]


class Wiring(NamedTuple):
    """The named graph that a call runs, with the tensors of each input and output."""

    functions: Mapping[str, Function]
    nodes: Mapping[str, Node]
    inputs: Mapping[str, Sequence[Endpoint]]
    outputs: Mapping[str, Sequence[Endpoint]]
    targets: Sequence[str] = ()
    assets: Sequence[Endpoint] = ()


@dataclass(frozen=True)
class Definition:
    """What a frontend makes of a file. All copies of a model share it.

    `run` maps the parts of the inputs to those of the outputs, and may add to the resources.
    `resources` is the state as loaded, and `variables` gives the key in it for each public name.
    `origin` is what the frontend needs to write the model back in its own form.
    """

    run: Callable[[Resources, Sequence[Tensor]], Sequence[Tensor]]
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    defaults: Mapping[str, Array] = field(default_factory=dict)
    resources: Mapping[Any, Any] = field(default_factory=dict)
    variables: Mapping[str, Hashable] = field(default_factory=dict)
    origin: Any = None
    wiring: Wiring | None = None

    def apply(self, resources: Resources, *parts: Tensor) -> dict[str, Any]:
        results = iter(self.run(resources, parts))
        return {name: port.assemble(results) for name, port in self.outputs.items()}


class Model:
    """What `load` returns. Call it with named inputs, from any number of threads."""

    def __init__(
        self,
        definition: Definition,
        options: Options,
        state: Mapping[Any, Any] | None = None,
        *,
        twin: "Model | None" = None,
    ) -> None:
        self._definition, self._options = definition, options
        state = definition.resources if state is None else state
        self._resources = _with_own_variables(state, options.device)
        if twin:  # Another signature of the same file, with which it shares its state.
            twin._resources.update(self._resources | twin._resources)
            self._resources = twin._resources
        self._function = functools.partial(definition.apply, self._resources)
        self._dispatch = self._dispatcher()
        self._shortcut = self._dispatch.shortcut
        if twin:
            self._dispatch._state_lock = twin._dispatch._state_lock
        self._pure_dispatch = functools.lru_cache(MAX_PROGRAMS)(
            functools.partial(_pure_dispatcher, definition, self._resources, options)
        )
        # An array of such a type needs no conversion. Strings do: an object may be anything.
        self._ready_types = [
            (name, spec.dtype if spec.kind == "dense" and spec.dtype != dtypes.string else None)
            for name, spec in self.inputs.items()
        ]

    @front.fronted
    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """Return the outputs by name. Inputs come by keyword, in a mapping, or both."""
        if inputs is None:
            inputs = named
        elif named or type(inputs) is not dict:
            inputs = self._merged(inputs, named)
        if context.trace is not None:
            context.trace.devices.add(self._options.device)
            return self._inline(inputs)
        arrays = []
        for name, dtype in self._ready_types:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.dtype is not dtype:
                break
            arrays.append(array)
        else:
            if len(arrays) == len(inputs):
                if (shortcut := self._dispatch.shortcut) is not self._shortcut:
                    self._shortcut = shortcut
                    if shortcut is not decline:
                        front.take_shortcut(self, shortcut, self._definition.inputs)
                return shortcut(*arrays) or self._dispatch(*arrays)
        return self._dispatch(*self._arrays(inputs))

    def apply(
        self, weights: Mapping[str, Any], inputs: Mapping[str, Any] | None = None, /, **named: Any
    ) -> dict[str, Any]:
        """Call it with `weights` standing in for the variables of those names. No state changes."""
        if not isinstance(weights, Mapping):
            raise OpweaveError("Weights go by name: model.apply({name: tensor}, inputs).")
        values = [self._as_weight(name, value) for name, value in weights.items()]
        parts = self._arrays(self._merged({} if inputs is None else inputs, named))
        tensors = list(map(tensor_of, parts))
        arguments.check_shapes(self._definition.inputs, tensors)
        if context.trace is not None:
            context.trace.devices.add(self._options.device)
            return _pure_call(self._definition, self._resources, tuple(weights), *values, *tensors)
        return self._pure_dispatch(tuple(weights))(*map(data_of, values), *parts)

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """The type of each input, by name."""
        return {name: port.spec for name, port in self._definition.inputs.items()}

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        """The type of each output, by name. If the file does not say, tracing finds it."""
        return dict(self._output_specs)

    @functools.cached_property
    def _output_specs(self) -> dict[str, TensorSpec]:
        specs = {name: port.spec for name, port in self._definition.outputs.items()}
        unknown = [name for name, spec in specs.items() if spec.dtype is None or spec.shape is None]
        types = self._traced_types() if unknown else {}
        for name in unknown:
            if isinstance(found := types.get(name), TensorType):
                shape = tuple(size if isinstance(size, int) else None for size in found.shape)
                specs[name] = dataclasses.replace(specs[name], dtype=found.dtype, shape=shape)
        return specs

    @property
    def variables(self) -> Mapping[str, Variable]:
        """The variables that this signature uses, by name."""
        return {name: self._resources[key] for name, key in self._definition.variables.items()}

    def reset(self) -> None:
        """Put variables and tables back as they were when the model was loaded."""
        loaded = self._definition.resources
        with self._dispatch._state_lock:
            for key, value in loaded.items():
                if isinstance(value, Variable):
                    commit(self._resources[key], value.numpy())
            if added := self._resources.keys() - loaded.keys():
                # Tracing made these, so tracing again is what gives their first values.
                for key in added:
                    del self._resources[key]
                self._dispatch = self._dispatcher()
                self._pure_dispatch.cache_clear()
                front.drop_shortcut(self)

    def copy(self) -> "Model":
        """Return the same model with state of its own, which starts as this one's is now."""
        with self._dispatch._state_lock:
            return Model(self._definition, self._options, dict(self._resources))

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name!r}: {spec}" for name, spec in self.inputs.items())
        return f"<Model ({inputs}) -> {list(self._definition.outputs)}>"

    def _with_options(self, **changes: Any) -> "Model":
        options = dataclasses.replace(self._options, **changes)
        return Model(self._definition, options, dict(self._resources))

    def _dispatcher(self) -> Dispatcher:
        validate = functools.partial(arguments.check_shapes, self._definition.inputs)
        return Dispatcher(self._function, self._options, adaptive=True, validate=validate)

    def _as_weight(self, name: str, value: Any) -> Tensor:
        names = self._definition.variables
        if name not in names:
            raise OpweaveError(f"The model has no variable {name!r}.{suggest(str(name), names)}")
        wanted = tensor_of(self._resources[names[name]]._array).type
        message = f"The weight {name!r} must be {wanted}."
        try:
            tensor = ops.asarray(arguments.convert(value, wanted.dtype))
        except OpweaveError as error:
            raise type(error)(f"{message} {error.message}") from None
        return ops.conform(tensor, wanted.shape, "{} It is {}.", message, tensor.type)

    def _merged(self, inputs: object, named: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            example = ", ".join(f"{name!r}: ..." for name in self.inputs)
            raise OpweaveError(f"A model takes its inputs by name: model({{{example}}}).")
        if twice := named.keys() & inputs.keys():
            raise OpweaveError(f"The input {min(twice)!r} is given twice.")
        return {**inputs, **named}

    def _arrays(self, inputs: Mapping[str, Any]) -> list[Any]:
        return arguments.flatten(self._definition.inputs, self._definition.defaults, inputs)

    def _inline(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        tensors = list(map(tensor_of, self._arrays(inputs)))
        arguments.check_shapes(self._definition.inputs, tensors)
        return self._function(*tensors)

    def _traced_types(self) -> dict[str, Any]:
        """Return the outputs' types, or nothing if the declared inputs do not decide them."""
        types = []
        for part in (part for port in self._definition.inputs.values() for part in port.parts):
            if part.dtype is None or part.shape is None:
                return {}
            shape = tuple(dims.fresh(least=1) if size is None else size for size in part.shape)
            types.append(TensorType(part.dtype, shape))
        try:
            tracing = trace_function(self.copy()._function, types)
        except OpweaveError:
            return {}
        results = tracing.graph.outputs[: tracing.nesting.num_leaves]
        found: Any = tracing.nesting.unflatten(value.type for value in results)
        return found


def _pure_call(
    definition: Definition, resources: Resources, names: Sequence[str], *tensors: Tensor
) -> dict[str, Any]:
    """Run with the first tensors in place of the named variables, and forget what is assigned."""
    if context.trace is None:
        resources = _with_own_variables(resources, None)
    written = {} if context.trace is None else context.trace.written
    before = dict(written)
    try:
        for name, tensor in zip(names, tensors, strict=False):
            write(resources[definition.variables[name]], tensor)
        return definition.apply(resources, *tensors[len(names) :])
    finally:
        written.clear()
        written.update(before)


def _pure_dispatcher(
    definition: Definition, resources: Resources, options: Options, names: tuple[str, ...]
) -> Dispatcher:
    function = functools.partial(_pure_call, definition, resources, names)
    return Dispatcher(function, options, adaptive=True)


def _with_own_variables(resources: Mapping[Any, Any], device: Device | None) -> Resources:
    return {
        key: copy_on(value, device or value.device) if isinstance(value, Variable) else value
        for key, value in resources.items()
    }
