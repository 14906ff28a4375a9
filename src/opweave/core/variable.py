"""State that lasts between calls."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Literal, Self

import numpy as np

from opweave import dtypes
from opweave.core.context import context
from opweave.core.device import HOST, Device, common_device
from opweave.core.tensor import (
    Data,
    DeviceTensor,
    Operand,
    Tensor,
    data_of,
    frozen,
    operators,
    placed,
    tensor_of,
)
from opweave.core.weight import Weight
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, OpweaveError
from opweave.ir.dims import Shape
from opweave.ir.types import TensorType

_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3, "O": 4}
_undo_log: ContextVar[dict[Variable, Weight] | None] = ContextVar("undo_log", default=None)
# Held while a variable is without its array. A fork waits too, or the child would lack the array.
_overwriting = threading.RLock()
if hasattr(os, "register_at_fork"):
    _release = _overwriting.release
    os.register_at_fork(
        before=_overwriting.acquire, after_in_parent=_release, after_in_child=_release
    )


class _Awaited:
    """What a thread finds in place of a weight that `overwrite` has taken: it waits for that."""

    def __get__(self, variable: Variable | None, owner: type) -> Any:
        with _overwriting:
            return self if variable is None else vars(variable)["_weight"]


class Variable(Operand):
    """A tensor that can be assigned. No array that was read from it ever changes.

    It stays on the device of its first value.
    """

    name: str
    trainable: bool
    # What an optimiser applies to the value after each step: a Keras weight's constraint.
    _constraint: Callable[[Tensor], Tensor] | None = None
    _weight: Weight = _Awaited()  # type: ignore[assignment]
    # The guards of the programs that have prepared its present value.
    _watchers: weakref.WeakSet[Any] | None = None

    def __init__(self, value: Any, *, name: str = "variable", trainable: bool = True) -> None:
        if context.trace is not None:
            raise OpweaveError(
                "A Variable made in a traced function would be made once, not in each call. "
                "Make it outside, and use it or pass it in."
            )
        self._hold(value, name, trainable)

    def _hold(self, value: Any, name: str, trainable: bool) -> None:
        self.name, self.trainable = name, trainable
        tensor = value if isinstance(value, Tensor) else operators().convert(value)
        self._weight, self._device = Weight(_kept(tensor)), tensor.device

    @property
    def _array(self) -> Data:
        return self._weight.data

    @property
    def device(self) -> Device:
        return self._device

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def shape(self) -> Shape:
        return self._weight.type[1]

    @property
    def dtype(self) -> DType:
        return self._weight.type[0]

    @property
    def size(self) -> int:
        """The number of elements."""
        return int(self.type.size)

    def numpy(self) -> Array:
        """Return the current value as a read-only array."""
        if context.trace is not None:
            return self.read().numpy()  # It fails; today's value would be built in for good.
        return np.asarray(self._array)

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        """Return the current value as a tensor on a device."""
        return self.read().to_device(device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.read().numpy(), dtype, copy=copy)

    def read(self) -> Tensor:
        """Return the current value; in a traced function, the value at that point of each call."""
        return tensor_of(self._array) if context.trace is None else context.trace.read(self)

    def assign(self, value: Any) -> None:
        """Replace the value by one of the same shape and type."""
        message = "The variable {!r} has the shape {}, so it cannot take a value of the shape {}."
        tensor = self._converted(value)
        details = self.name, self.shape, tensor.type.shape
        write(self, operators().conform(tensor, self.shape, message, *details))

    def assign_add(self, value: Any) -> None:
        """Add a value that broadcasts to the variable's shape."""
        self.assign(self.read() + self._converted(value))

    def assign_sub(self, value: Any) -> None:
        """Subtract a value that broadcasts to the variable's shape."""
        self.assign(self.read() - self._converted(value))

    def scatter_update(self, indices: Any, rows: Any) -> None:
        """Replace the rows at `indices`. Of several for one index, the last stays."""
        self._scatter(indices, self._converted(rows), "set")

    def scatter_add(self, indices: Any, rows: Any) -> None:
        """Add to the rows at `indices`. Several for one index all count."""
        self._scatter(indices, self._converted(rows), "add")

    def scatter_sub(self, indices: Any, rows: Any) -> None:
        """Subtract from the rows at `indices`. Several for one index all count."""
        self._scatter(indices, -self._converted(rows), "add")

    def _scatter(self, indices: Any, rows: Tensor, combine: Literal["set", "add"]) -> None:
        write(self, operators().scatter_rows(self.read(), indices, rows, combine))

    def _converted(self, value: Any) -> Tensor:
        given = operators().asarray(value).dtype
        if _KIND_ORDER[dtypes.kind(given)] > _KIND_ORDER[dtypes.kind(self.dtype)]:
            raise DTypeError(
                f"The variable {self.name!r} holds {dtypes.name(self.dtype)}, "
                f"so it cannot take {dtypes.name(given)}."
            )
        return operators().asarray(value, dtype=self.dtype)

    def __iadd__(self, value: Any) -> Self:  # type: ignore[override]
        self.assign_add(value)
        return self

    def __isub__(self, value: Any) -> Self:  # type: ignore[override]
        self.assign_sub(value)
        return self

    def __imul__(self, value: Any) -> Self:  # type: ignore[override]
        self.assign(self.read() * self._converted(value))
        return self

    def __itruediv__(self, value: Any) -> Self:  # type: ignore[override]
        self.assign(self.read() / self._converted(value))
        return self

    def __getstate__(self) -> dict[str, Any]:
        with _overwriting:
            return {name: value for name, value in vars(self).items() if name != "_watchers"}

    def __repr__(self) -> str:
        suffix = "" if self._device == HOST else f", on {self._device}"
        return f"Variable({self.name!r}, {self.type}{suffix})"


def state_variable(value: Any, name: str) -> Variable:
    """Return a variable that is not trained. Unlike `Variable`, it can be made during a trace."""
    variable = Variable.__new__(Variable)
    variable._hold(value, name, trainable=False)
    return variable


def current_array(variable: Variable) -> Array:
    """Return the present value, also during a trace."""
    return np.asarray(variable._array)


def _kept(tensor: Tensor) -> Data:
    return tensor if isinstance(tensor, DeviceTensor) else frozen(tensor.numpy())


def copy_on(variable: Variable, device: Device) -> Variable:
    """Return another variable like it, on a device unless it holds strings."""
    twin = object.__new__(type(variable))
    vars(twin).update(variable.__getstate__())
    if device != twin._device:
        tensor = placed(tensor_of(twin._array), device)
        twin._weight, twin._device = Weight(_kept(tensor)), tensor.device
    return twin


def write(variable: Variable, value: Tensor) -> None:
    """Assign without checks: a model may change a variable's shape."""
    if context.trace is None:
        common_device([variable.device, value.device])
        commit(variable, _kept(value))
    else:
        is_constant = type(value) is Tensor  # Its NumPy array could be rewritten before it is read.
        context.trace.written[variable] = Tensor(frozen(value.numpy())) if is_constant else value


def commit(variable: Variable, array: Data) -> None:
    """Give the variable an array that nobody else will write to. It moves to its device."""
    if array.device != variable._device:
        array = data_of(tensor_of(array).to_device(variable._device))
    _replace(variable, Weight(array))


def restore(variable: Variable, original: Variable) -> None:
    """Give the variable another's value, which they then share."""
    if original._device == variable._device:
        _replace(variable, original._weight)
    else:
        commit(variable, original._array)


def watch(variable: Variable, guard: Any) -> Weight:
    """Return the present value. The next assignment sets the guard's `value` to 0."""
    if (watchers := variable._watchers) is None:
        watchers = vars(variable).setdefault("_watchers", weakref.WeakSet())
    watchers.add(guard)
    return variable._weight  # Read last, so that an assignment in between cannot go unnoticed.


def _replace(variable: Variable, weight: Weight) -> None:
    _remember(variable)
    variable._weight = weight
    while watchers := variable._watchers:
        with suppress(KeyError):  # Another thread is assigning too.
            watchers.pop().value = 0


def overwrite(variable: Variable, change: Callable[[Array], None]) -> None:
    """Let `change` write to the variable's array, or to a copy if anyone else can see that."""
    with _overwriting:
        _remember(variable)
        array, unshared = variable._array, object()
        assert not isinstance(array, DeviceTensor)
        try:
            del variable._weight  # From here on, no other thread can get hold of it.
            # A view counts as a reference, and so does a weight that another variable shares.
            # A weak one is from the weight store.
            is_seen = sys.getrefcount(array) > sys.getrefcount(unshared)
            if is_seen or weakref.getweakrefcount(array) or not array.flags.owndata:
                array = array.copy()
            array.flags.writeable = True
            change(array)
        finally:
            commit(variable, array)


def _remember(variable: Variable) -> None:
    if (log := _undo_log.get()) is not None and variable not in log:
        log[variable] = variable._weight


@contextmanager
def transaction() -> Iterator[None]:
    """Undo the assignments made inside if it ends with an exception."""
    log: dict[Variable, Weight] = {}
    token = _undo_log.set(log)
    try:
        yield
    except BaseException:
        for variable, weight in log.items():
            _replace(variable, weight)
        raise
    finally:
        _undo_log.reset(token)
