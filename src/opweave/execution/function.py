"""`ow.function`: compiling Python code over tensors."""

import functools
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar, cast, overload

import numpy as np
import optree

from opweave.backends.executable import FastCall
from opweave.core.primitive import context
from opweave.core.tensor import Data, DeviceTensor, Tensor, data_of
from opweave.core.variable import Variable
from opweave.errors import OpweaveError
from opweave.execution import fast_path
from opweave.execution.dispatch import Dispatcher
from opweave.execution.donation import donate
from opweave.execution.fast_path import no_fast_path
from opweave.execution.options import Options
from opweave.execution.shape_policy import MAX_PROGRAMS
from opweave.execution.signature import Signature
from opweave.execution.trace_log import TraceLog, name_arguments
from opweave.operations import asarray

R = TypeVar("R")
_ARRAYS = (Tensor, np.ndarray, np.generic)
# An array of one of these types is taken as it is.
_READY = frozenset(map(np.dtype, "?bhiqBHIQefdFD"))


@overload
def function(
    python_function: Callable[..., R],
    /,
    *,
    input_signature: Sequence[Any] | None = None,
    donate_argnums: int | Sequence[int] = (),
    backend: str = "native",
    strict: bool = False,
) -> "Function[R]": ...
@overload
def function(
    *,
    input_signature: Sequence[Any] | None = None,
    donate_argnums: int | Sequence[int] = (),
    backend: str = "native",
    strict: bool = False,
) -> Callable[[Callable[..., R]], "Function[R]"]: ...
def function(
    python_function: Callable[..., Any] | None = None,
    /,
    *,
    input_signature: Sequence[Any] | None = None,
    donate_argnums: int | Sequence[int] = (),
    backend: str = "native",
    strict: bool = False,
) -> Any:
    """Return a function that traces and compiles `python_function`, and then runs the result.

    Arguments and results may nest in tuples, lists and dicts. Arrays and tensors are inputs of the
    compiled code, a Variable is itself, and any other argument is a constant of the code.
    `input_signature` has a `TensorSpec`, or a nest of them, for each positional argument.
    The tensors in the arguments at `donate_argnums` are given up, for results to reuse their
    memory. A call runs on the device of its tensors. With options alone, this is a decorator.
    """
    options = Options(backend, strict)
    donated = donate_argnums if isinstance(donate_argnums, Sequence) else [donate_argnums]
    if not all(type(index) is int and index >= 0 for index in donated):
        raise OpweaveError(f"donate_argnums counts arguments from 0; it cannot be {donated!r}.")

    def decorate(python_function: Callable[..., Any]) -> Function:
        if not callable(python_function):
            raise OpweaveError(f"ow.function needs a function, not {python_function!r:.60}.")
        return Function(python_function, input_signature, frozenset(donated), options)

    return decorate if python_function is None else decorate(python_function)


class Function(Generic[R]):
    """A compiled function. It keeps `python_function` and `input_signature` as they were given.

    As a method it is compiled apart for each object, and its arguments are counted without `self`.
    """

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Sequence[Any] | None,
        donated: frozenset[int],
        options: Options,
    ) -> None:
        functools.update_wrapper(self, python_function, updated=())
        self.python_function, self.input_signature = python_function, input_signature
        self._traced = python_function
        self._signature = None if input_signature is None else Signature(input_signature)
        self._donated, self._options = donated, options
        self._dispatchers: dict[Hashable, Dispatcher] = {}
        # Those of the dispatchers that take nothing but arrays by position, by their number.
        self._plain: dict[int, Dispatcher] = {}
        self._fast_call: FastCall = no_fast_path
        self._methods: dict[int, Function] = {}
        self._log = TraceLog()

    @fast_path.with_fast_path
    def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        if kwargs or context.trace is not None:
            return self._call(args, kwargs)
        if (dispatcher := self._plain.get(len(args))) is None:
            return self._call(args, kwargs)
        arrays: list[Data] = []
        for x in args:
            if type(x) is Tensor:
                arrays.append(x._array)
            elif (type(x) is np.ndarray and x.dtype in _READY) or type(x) is DeviceTensor:
                arrays.append(x)
            else:
                return self._call(args, kwargs)
        results = dispatcher(*arrays)
        if dispatcher.fast_call not in (no_fast_path, self._fast_call):
            self._take_fast_call(dispatcher.fast_call)
        return results

    def _take_fast_call(self, fast_call: FastCall) -> None:
        self._fast_call = fast_call
        fast_path.take_fast_call(self, fast_call)

    def explain(self) -> str:
        """Return a line for each of the latest traces, which says why it was needed."""
        return str(self._log)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function goes by its name, as any other does. The copy compiles anew."""
        name = getattr(self, "__qualname__", "")
        module = sys.modules.get(getattr(self, "__module__", ""))
        if functools.reduce(lambda x, y: getattr(x, y, None), name.split("."), module) is self:
            return name
        return Function, (self.python_function, self.input_signature, self._donated, self._options)

    def __get__(self, instance: Any, owner: type | None = None) -> "Function[R]":
        if instance is None:
            return self
        if not type(instance).__weakrefoffset__:  # A named tuple, say: an argument like any other.
            return cast(Any, types.MethodType(self, instance))
        if (method := self._methods.get(id(instance))) is None:
            # What is kept for an object must not keep the object alive.
            weak = _weakly_bound(self.python_function, instance)
            method = Function(weak, self.input_signature, self._donated, self._options)
            self._methods[id(instance)] = method
            weakref.finalize(instance, self._methods.pop, id(instance), None)
        return _Method(method, types.MethodType(self.python_function, instance))

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._signature is not None:
            args, kwargs = self._signature.conform(self.python_function, args, kwargs), {}
        if context.trace is not None:
            return self.python_function(*args, **kwargs)
        arguments: Any = args, kwargs
        leaves, structure = optree.tree_flatten(arguments)
        constants = tuple([None if isinstance(x, _ARRAYS) else _constant_key(x) for x in leaves])
        inputs = [x for x in leaves if isinstance(x, _ARRAYS)]
        arrays = [data_of(asarray(x)) for x in inputs]
        if (dispatcher := self._dispatchers.get((structure, constants))) is None:
            if len(self._dispatchers) >= MAX_PROGRAMS:
                self._dispatchers.pop(next(iter(self._dispatchers)), None)
            dispatcher = self._dispatchers[structure, constants] = self._dispatcher(arguments)
            is_plain = not kwargs and all(isinstance(x, _ARRAYS) for x in args)
            if is_plain and self._signature is None and not self._donated:
                self._plain[len(args)] = dispatcher
        if self._donated:
            dispatcher.program_for(arrays)  # A call that cannot be compiled takes nothing away.
            donate(inputs, arrays, dispatcher.options.donated)
        return dispatcher(*arrays)

    def _dispatcher(self, arguments: Any) -> Dispatcher:
        """Return the dispatcher for the arrays among the arguments, with the rest built in."""
        paths, leaves, structure = optree.tree_flatten_with_path(arguments)
        template = [None if isinstance(leaf, _ARRAYS) else leaf for leaf in leaves]
        python_function, log = self._traced, self._log
        names = name_arguments(self.python_function, paths)

        def flat_function(*tensors: Tensor) -> Any:
            given = iter(tensors)
            filled = [next(given) if leaf is None else leaf for leaf in template]
            with log.tracing(dict(zip(names, filled, strict=True))):
                nested: Any = structure.unflatten(filled)
                return optree.tree_map(asarray, python_function(*nested[0], **nested[1]))

        input_paths = [path for path, leaf in zip(paths, template, strict=True) if leaf is None]
        donated = tuple(
            index
            for index, path in enumerate(input_paths)
            if path[0] == 0 and path[1] in self._donated
        )
        declared = () if self._signature is None else [spec.shape for spec in self._signature.specs]
        return Dispatcher(flat_function, replace(self._options, donated=donated), declared=declared)


def _weakly_bound(function: Callable[..., Any], instance: Any) -> Callable[..., Any]:
    reference = weakref.ref(instance)
    return functools.wraps(function)(lambda *args, **kwargs: function(reference(), *args, **kwargs))


class _Method(Function[R]):
    """The function compiled for one object, while someone holds it. It shares all its programs."""

    def __init__(self, compiled: Function, bound: Callable[..., Any]) -> None:
        vars(self).update(vars(compiled), __wrapped__=bound, python_function=bound)

    def __get__(self, instance: Any, owner: type | None = None) -> "Function[R]":
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.python_function.__reduce__()

    def _take_fast_call(self, fast_call: FastCall) -> None:
        """A fast path refers back to its function, and that cycle would keep the object alive."""


def _constant_key(constant: Any) -> tuple[Any, Any]:
    """Python counts 1, 1.0 and True as equal, and 0.0 and -0.0, but their programs differ."""
    if isinstance(constant, Variable):
        return Variable, id(constant)  # Its dispatcher keeps it alive.
    try:
        hash(constant)
    except TypeError:
        message = f"The argument {constant!r:.60} is neither an array nor hashable."
        raise OpweaveError(message) from None
    return type(constant), repr(constant) if isinstance(constant, float | complex) else constant
