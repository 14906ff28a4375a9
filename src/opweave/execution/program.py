"""One traced and compiled form of a function, with its weights and its state."""

import importlib
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optree

from opweave.backends.base import Backend, KernelTime, Runner, Shortcut
from opweave.core.device import HOST, Device
from opweave.core.primitive import context
from opweave.core.tensor import Data, Tensor, placed, tensor_of
from opweave.core.variable import Variable, transaction
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.execution import front
from opweave.execution.lock import Lock
from opweave.execution.options import BACKENDS, Options
from opweave.execution.rows import commit_all, defer_scatters
from opweave.execution.tracing import FlatFunction, Tracing
from opweave.execution.weights import prepare_weights
from opweave.passes.in_place import update_in_place
from opweave.passes.prepare import split_prepare
from opweave.passes.rewrite import rewrite


class StaleError(Exception):
    """A variable no longer has the type that the program was traced with."""


def decline(*arguments: Any) -> None:
    """The shortcut of a program that has none."""


@dataclass
class _Linked:
    epoch: object
    sources: list[Array]
    weights: list[Array]
    runner: Runner
    shortcut: Shortcut | None = None


class Program:
    """Calling it runs the function. Variables are written only if the whole call succeeds."""

    def __init__(self, tracing: Tracing, options: Options, state_lock: Lock) -> None:
        graph, self._nesting, self._written = tracing.graph, tracing.nesting, tracing.written
        inputs = dict(
            zip(tracing.read, graph.inputs[len(graph.inputs) - len(tracing.read) :], strict=True)
        )
        self._types = {variable: value.type for variable, value in inputs.items()}
        device = options.place(tracing.device)
        # Weights are prepared on the host, so a variable on a device is passed with each call.
        written = set(self._written)
        self._state = [v for v in inputs if v in written or v.device != HOST]
        self._weights = [v for v in inputs if v not in written and v.device == HOST]
        old_values = [inputs.get(v) if v.device == HOST else None for v in self._written]
        graph, self._updates = defer_scatters(graph, old_values)
        if self._state:
            graph = rewrite(graph, [], changing={inputs[variable] for variable in self._state})
        module = importlib.import_module(BACKENDS[options.backend if device == HOST else "pjrt"])
        backend: Backend = module if device == HOST else module.DeviceBackend(device)
        self._tensor: Callable[[Any], Tensor] = Tensor if device == HOST else tensor_of
        prepare, run = split_prepare(backend.optimise(graph, options.strict))
        run = update_in_place(run)  # It moves nodes, and with them the order of the captures.
        self._prepare = replace(prepare, outputs=run.captures)
        self._executable = backend.compile(run, options.profile, options.donated)
        self._state_lock = state_lock
        self._linked: _Linked | None = None

    @property
    def kernels(self) -> list[KernelTime]:
        return self._executable.kernels

    def __call__(self, *inputs: Data) -> Any:
        if not self._written:
            if self._state:
                inputs += tuple(self._arrays(self._state))
            return self._nesting.unflatten(map(self._tensor, self._runner()(*inputs)))
        with self._state_lock:
            results = self._runner()(*inputs, *self._arrays(self._state))
            count = self._nesting.num_leaves
            commit_all(self._written, self._updates, results[count:])
        return self._nesting.unflatten(map(self._tensor, results[:count]))

    def shortcut(self) -> Shortcut:
        """Return a function like this one that also takes tensors, and may decline with None."""
        linked = self._linked
        if self._written or linked is None or linked.epoch is not Variable._epoch[0]:
            return decline
        if linked.shortcut is None:
            flat = self._executable.shortcut(linked.weights, linked.epoch)
            linked.shortcut = decline if flat is None else _nested(flat, self._nesting)
        return linked.shortcut

    def _runner(self) -> Runner:
        """Return the executable linked with the weights as they are now."""
        epoch, linked = Variable._epoch[0], self._linked
        if linked is not None and linked.epoch is epoch:
            return linked.runner
        sources: list[Any] = [variable._array for variable in self._weights]
        if linked is not None and all(map(operator.is_, sources, linked.sources)):
            weights, runner = linked.weights, linked.runner
        else:
            sources = self._arrays(self._weights)
            weights = prepare_weights(self._prepare, sources)
            runner = self._executable.link(weights)
        self._linked = _Linked(epoch, sources, weights, runner)
        return runner

    def _arrays(self, variables: Sequence[Variable]) -> list[Any]:
        arrays = [variable._array for variable in variables]
        for variable, array in zip(variables, arrays, strict=True):
            if (array.dtype, array.shape) != self._types[variable]:
                raise StaleError
        return arrays


def _nested(flat: Shortcut, nesting: optree.PyTreeSpec) -> Shortcut:
    if nesting.is_leaf():
        return flat
    unflatten, is_single = nesting.unflatten, nesting.num_leaves == 1
    if is_single and nesting.type is dict and nesting.num_nodes == 2:  # As from most models.
        return front.named(flat, nesting.entries()[0])

    def shortcut(*arguments: Any) -> Any:
        results = flat(*arguments)
        return None if results is None else unflatten((results,) if is_single else results)

    return shortcut


class Interpreter:
    """Runs a function op by op in NumPy, for when even ranks or axes depend on the data."""

    def __init__(
        self, function: FlatFunction, reason: OpweaveError, state_lock: Lock, device: Device
    ) -> None:
        self._function, self._state_lock, self._device = function, state_lock, device
        nodes = (reason.node,) if reason.node else ()
        self.kernels = [KernelTime("interpreted", reason.message, nodes, native=False)]

    def shortcut(self) -> Shortcut:
        return decline

    def __call__(self, *inputs: Data) -> Any:
        assert context.trace is None
        with self._state_lock, transaction():
            try:
                results = self._function(*[Tensor(np.asarray(x)) for x in inputs])
                return optree.tree_map(lambda x: placed(Tensor(np.array(x)), self._device), results)
            except MemoryError as error:
                raise OpweaveError(f"There is not enough memory: {error}") from None


def compile_program(tracing: Tracing, options: Options, state_lock: Lock) -> Program:
    return Program(tracing, options, state_lock)
