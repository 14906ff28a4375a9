"""A definition with state and options of its own: the part of a model that traces and compiles."""

import contextlib
import dataclasses
import functools
import pickle
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.device import Device
from opweave.core.tensor import Tensor, data_of, tensor_of
from opweave.core.trace import context
from opweave.core.variable import Variable, copy_on, restore, write
from opweave.dtypes import DType
from opweave.errors import NotStaticError, OpweaveError, suggest
from opweave.execution import open_shapes
from opweave.execution.dispatch import Dispatcher
from opweave.execution.model_programs import ModelPrograms
from opweave.execution.options import Options
from opweave.execution.shape_policy import MAX_PROGRAMS
from opweave.execution.tracing import Tracing, trace_function
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.types import TensorType
from opweave.models import arguments, stored_ports
from opweave.models.definition import DEFAULT_SIGNATURE, Definition, Resources
from opweave.models.identity import Identity, name_weights
from opweave.models.pickling import dumps
from opweave.models.specs import KernelProfile, TensorSpec

_MIN_PROFILED_CALLS, _MAX_PROFILED_CALLS = 3, 100


class Instance:
    """It works on the parts of the inputs, in order, which `Model` has converted already.

    A `twin` is another signature of the same file, with which it shares its state.
    With an `identity`, its programs go to the disk cache.
    """

    def __init__(
        self,
        definition: Definition,
        options: Options,
        state: Mapping[Any, Any] | None = None,
        *,
        twin: "Instance | None" = None,
        signature: str = DEFAULT_SIGNATURE,
        identity: Identity | None = None,
    ) -> None:
        self.definition, self.options = definition, options
        self.signature, self._identity = signature, identity
        self.inputs, self.outputs = definition.inputs, definition.outputs
        self.defaults = definition.defaults
        self.ready_types = stored_ports.ready_types(stored_ports.to_data(self.inputs))
        state = definition.resources if state is None else state
        self.resources: Resources = _with_own_variables(state, options.device)
        if twin:
            twin.resources.update(self.resources | twin.resources)
            self.resources = twin.resources
        self.function = functools.partial(definition.apply, self.resources)
        self.dispatch = self._dispatcher()
        if twin:
            self.dispatch.state_lock = twin.dispatch.state_lock
        self._pure_dispatch = functools.lru_cache(MAX_PROGRAMS)(
            functools.partial(_pure_dispatcher, definition, self.resources, options)
        )

    @property
    def variables(self) -> dict[str, Variable]:
        return {name: self.resources[key] for name, key in self.definition.variables.items()}

    @functools.cached_property
    def output_specs(self) -> dict[str, TensorSpec]:
        """The declared types, and where the file does not say, those that tracing finds."""
        specs = {name: port.spec for name, port in self.outputs.items()}
        unknown = [name for name, spec in specs.items() if spec.dtype is None or spec.shape is None]
        if not unknown or (tracing := self.copy().trace_declared()) is None:
            return specs
        results = tracing.graph.outputs[: tracing.nesting.num_leaves]
        types: Any = tracing.nesting.unflatten(value.type for value in results)
        for name in unknown:
            if isinstance(found := types[name], TensorType):
                shape = tuple(size if isinstance(size, int) else None for size in found.shape)
                specs[name] = dataclasses.replace(specs[name], dtype=found.dtype, shape=shape)
        return specs

    @functools.cached_property
    def features(self) -> dict[str, DType]:
        """The features that it parses from its one input, if that is of tf.Example records."""
        specs, find = [port.spec for port in self.inputs.values()], self.definition.find_features
        if find is None or [spec.dtype for spec in specs] != [dtypes.string]:
            return {}
        sizes = (None,) if specs[0].shape is None else specs[0].shape
        shape = tuple(dims.fresh(least=1) if size is None else size for size in sizes)
        try:
            tracing = trace_function(self.copy().function, [TensorType(dtypes.string, shape)])
        except OpweaveError:
            return {}
        return find(tracing.graph)

    @functools.cached_property
    def traits(self) -> tuple[bool, str | None]:
        """The fields of `batching.Traits`."""
        from opweave.models.batching import find_traits  # Only servers ask.

        return find_traits([port.spec for port in self.inputs.values()], self.copy().trace_declared)

    def inline(self, parts: Sequence[Any]) -> dict[str, Any]:
        """Call it as part of the function that is being traced."""
        return self.function(*self._checked(parts))

    def apply(self, weights: Mapping[str, Any], parts: Sequence[Any]) -> dict[str, Any]:
        values = [self._as_weight(name, value) for name, value in weights.items()]
        tensors = self._checked(parts)
        if context.trace is not None:
            return _pure_call(self.definition, self.resources, tuple(weights), *values, *tensors)
        return self._pure_dispatch(tuple(weights))(*map(data_of, values), *parts)

    def trace(self, parts: Sequence[Any]) -> Tracing:
        return trace_function(self.function, [tensor_of(part).type for part in parts])

    def declared_types(self, batch: Dim | None = None) -> list[TensorType] | None:
        """Return the inputs' types if their ranks are declared. Unknown first axes are `batch`."""
        types = []
        for part in (part for port in self.inputs.values() for part in port.parts):
            if part.dtype is None or part.shape is None:
                return None
            shape = [dims.fresh(least=1) if size is None else size for size in part.shape]
            if batch is not None and part.shape[:1] == (None,):
                shape[0] = batch
            types.append(TensorType(part.dtype, tuple(shape)))
        return types

    def trace_declared(self, batch: Dim | None = None) -> Tracing | None:
        """Trace for all declared sizes, if that can be done."""
        types = self.declared_types(batch)
        try:
            return None if types is None else trace_function(self.function, types)
        except OpweaveError:
            return None

    def profile(self, parts: Sequence[Any], seconds: float) -> list[KernelProfile]:
        dispatch = self.copy(profile=True).dispatch
        dispatch(*parts)
        program, deadline = dispatch.program_for(parts), time.perf_counter() + seconds
        totals = [[kernel.seconds for kernel in program.kernels]]
        while len(totals) < _MAX_PROFILED_CALLS and (
            len(totals) <= _MIN_PROFILED_CALLS or time.perf_counter() < deadline
        ):
            dispatch(*parts)
            totals.append([kernel.seconds for kernel in program.kernels])
        times, count = np.diff(totals, axis=0).T.tolist(), len(totals)
        return [
            KernelProfile(
                *(k.kind, k.result, tuple(dict.fromkeys(k.nodes)), k.native),
                runs=k.calls / count,
                flops=k.flops / count,
                seconds=sum(each) / len(each),
                least_seconds=min(each),
                parts=k.parts or ((k.nodes, 1.0),),
                max_threads=k.max_threads,
            )
            for k, each in zip(program.kernels, times, strict=True)
        ]

    def warm_up(self) -> None:
        specs = [part for port in self.inputs.values() for part in port.parts]
        if any(spec.dtype is None or spec.shape is None for spec in specs):
            raise OpweaveError(
                "The file does not give the rank of every input, so warm_up needs an example."
            )
        self.dispatch.prepare(open_shapes.tied(specs))
        # Where sizes must agree for tracing to succeed, no valid call needs this one.
        with contextlib.suppress(NotStaticError):
            self.dispatch.prepare(open_shapes.independent(specs, least=1))

    def __reduce__(self) -> tuple[Any, ...]:
        # The variables go through the caller's pickler, which keeps them shared with its others.
        definition = dumps(dataclasses.replace(self.definition, resources={}))
        with self.dispatch.state_lock:
            state = self.definition.resources, dict(self.resources)
        return _unpickle, (definition, *state, self.options, self.signature, self._identity)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Instance":
        twin = self.copy()
        for key, value in twin.resources.items():
            if isinstance(value, Variable):
                twin.resources[key] = memo.setdefault(id(self.resources[key]), value)
        return twin

    def reset(self) -> None:
        loaded = self.definition.resources
        with self.dispatch.state_lock:
            for key, value in loaded.items():
                if isinstance(value, Variable):
                    restore(self.resources[key], value)
            if added := self.resources.keys() - loaded.keys():
                # Tracing made these, so tracing again is what gives their first values.
                for key in added:
                    del self.resources[key]
                self.dispatch = self._dispatcher()
                self._pure_dispatch.cache_clear()

    def copy(self, **changes: Any) -> "Instance":
        """Return one with these changes to its options, and a copy of its present state."""
        options = dataclasses.replace(self.options, **changes)
        with self.dispatch.state_lock:
            names: dict[str, Any] = {"signature": self.signature, "identity": self._identity}
            return Instance(self.definition, options, dict(self.resources), **names)

    def twin(self, **changes: Any) -> "Instance":
        """Return one with these changes to its definition, which shares its state."""
        return Instance(dataclasses.replace(self.definition, **changes), self.options, twin=self)

    def _dispatcher(self) -> Dispatcher:
        validate = functools.partial(arguments.check_shapes, self.inputs)
        loaded, identity = self.definition.resources, self._identity
        cache = ModelPrograms(identity, loaded, self.resources) if identity else None
        return Dispatcher(
            self.function, self.options, adaptive=True, validate=validate, cache=cache
        )

    def _checked(self, parts: Sequence[Any]) -> list[Tensor]:
        tensors = list(map(tensor_of, parts))
        arguments.check_shapes(self.inputs, tensors)
        if context.trace is not None:
            context.trace.devices.add(self.options.device)
        return tensors

    def _as_weight(self, name: str, value: Any) -> Tensor:
        names = self.definition.variables
        if name not in names:
            raise OpweaveError(f"The model has no variable {name!r}.{suggest(str(name), names)}")
        wanted = self.resources[names[name]].type
        message = f"The weight {name!r} must be {wanted}."
        try:
            tensor = ops.asarray(arguments.convert(value, wanted.dtype))
        except OpweaveError as error:
            raise type(error)(f"{message} {error.message}") from None
        return ops.conform(tensor, wanted.shape, "{} It is {}.", message, tensor.type)


def _unpickle(
    definition: bytes,
    loaded: Resources,
    state: Resources,
    options: Options,
    signature: str,
    identity: Identity | None,
) -> Instance:
    whole = dataclasses.replace(pickle.loads(definition), resources=loaded)
    name_weights(whole, identity)
    instance = Instance(whole, options, {}, signature=signature, identity=identity)
    instance.resources.update(state)
    return instance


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
