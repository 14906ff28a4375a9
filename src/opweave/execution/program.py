"""A compiled function, bound to its variables. Running one needs no compiler."""

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from opweave.backends.executable import Executable, FastCall, Runner
from opweave.core.tensor import Data, Tensor, tensor_of
from opweave.core.variable import Variable, commit, overwrite, watch
from opweave.core.weight import Weight
from opweave.dtypes import Array, DType
from opweave.execution import fast_path
from opweave.execution.fast_path import no_fast_path
from opweave.execution.lock import Lock
from opweave.runtime.gate import Guard

if TYPE_CHECKING:
    from opweave.backends.profile import KernelTime

# From the present values of the variables that are weights to the arrays that the code reads.
Prepare: TypeAlias = Callable[[Sequence[Weight]], Sequence[Array]]


class StaleError(Exception):
    """A variable has changed in a way that the program cannot follow, as in its type."""


class Nesting(Protocol):
    """How a function's results nest in tuples, lists and dicts."""

    @property
    def num_leaves(self) -> int: ...

    def unflatten(self, leaves: Iterable[Any], /) -> Any: ...


class Roles(NamedTuple):
    """What a program does with each of its variables, which it knows by their indices.

    `types` has the type of each that it reads. `weights` are prepared when they change, and `state`
    is passed with each call. For each of the `written`, `scatters` has those that update it, or
    none if it gets a whole value.
    """

    types: Sequence[tuple[DType, tuple[int, ...]]]
    weights: Sequence[int]
    state: Sequence[int]
    written: Sequence[int]
    scatters: Sequence[Sequence[Any]]


class _Linked:
    def __init__(
        self, guard: Guard, sources: list[Weight], weights: Sequence[Array], runner: Runner
    ) -> None:
        self.guard, self.sources, self.weights, self.runner = guard, sources, weights, runner
        self.fast_call: FastCall | None = None


class Program:
    """Calling it runs the function. Variables are written only if the whole call succeeds."""

    def __init__(
        self,
        executable: Executable,
        nesting: Nesting,
        roles: Roles,
        variables: Sequence[Variable],
        prepare: Prepare,
        state_lock: Lock,
        *,
        on_device: bool = False,
    ) -> None:
        self.executable, self.nesting, self.roles = executable, nesting, roles
        self.variables, self.prepare = variables, prepare
        self._state = [(variables[index], roles.types[index]) for index in roles.state]
        self._written = [variables[index] for index in roles.written]
        self._tensor: Callable[[Any], Tensor] = tensor_of if on_device else Tensor
        self._state_lock = state_lock
        self._linked: _Linked | None = None

    @property
    def kernels(self) -> list["KernelTime"]:
        return self.executable.kernels

    def __call__(self, *inputs: Data) -> Any:
        if not self._written:
            if self._state:
                inputs += tuple(self._state_arrays())
            return self.nesting.unflatten(map(self._tensor, self.link().runner(*inputs)))
        with self._state_lock:
            results = self.link().runner(*inputs, *self._state_arrays())
            count = self.nesting.num_leaves
            self._commit(results[count:])
        return self.nesting.unflatten(map(self._tensor, results[:count]))

    def fast_call(self) -> FastCall:
        """Return a function like this one that also takes tensors, or gives None if it cannot."""
        linked = self._linked
        if self._written or self._state or linked is None or not linked.guard.value:
            return no_fast_path
        if linked.fast_call is None:
            flat = self.executable.fast_call(linked.weights, linked.guard)
            linked.fast_call = no_fast_path if flat is None else _nested(flat, self.nesting)
        return linked.fast_call

    def link(self) -> _Linked:
        """Return the executable linked with the weights as they are now."""
        if (linked := self._linked) is not None and linked.guard.value:
            return linked
        guard, sources = Guard(1), []
        for index in self.roles.weights:
            sources.append(watch(self.variables[index], guard))
            if sources[-1].type != self.roles.types[index]:
                raise StaleError
        weights = self.prepare(sources)
        self._linked = linked = _Linked(guard, sources, weights, self.executable.link(weights))
        return linked

    def unlink(self) -> None:
        """Make the next call prepare the weights again, and stop any fast call."""
        if (linked := self._linked) is not None:
            linked.guard.value = 0

    def _state_arrays(self) -> list[Any]:
        arrays = []
        for variable, type in self._state:
            if (weight := variable._weight).type != type:
                raise StaleError
            arrays.append(weight.data)
        return arrays

    def _commit(self, results: Sequence[Data]) -> None:
        """Give each written variable its share of the results that follow the function's own."""
        remaining = iter(results)
        for variable, scatters in zip(self._written, self.roles.scatters, strict=True):
            if scatters:
                steps = [(each, *map(np.asarray, islice(remaining, 2))) for each in scatters]
                overwrite(variable, functools.partial(_scatter, steps))
            else:
                commit(variable, next(remaining))


@np.errstate(all="ignore")
def _scatter(steps: Sequence[tuple[Any, ...]], table: Array) -> None:
    for scatter, indices, rows in steps:
        scatter.reference(table, indices, rows)


def _nested(flat: FastCall, nesting: Nesting) -> FastCall:
    unflatten, is_single = nesting.unflatten, nesting.num_leaves == 1
    if is_single:
        leaf = Tensor(np.empty(0))
        if (result := unflatten([leaf])) is leaf:
            return flat
        if type(result) is dict and len(result) == 1:  # As from most models.
            ((key, value),) = result.items()
            if value is leaf:
                return fast_path.named(flat, key)

    def fast_call(*arguments: Any) -> Any:
        results = flat(*arguments)
        return None if results is None else unflatten((results,) if is_single else results)

    return fast_call


def __getattr__(name: str) -> Any:
    """Published examples import `trace_function` from here. A compiled model must not load it."""
    if name != "trace_function":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from opweave.execution.tracing import trace_function

    return trace_function
