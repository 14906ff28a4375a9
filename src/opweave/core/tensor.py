"""The tensor that users and lowerings hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from opweave import dtypes
from opweave.core import device as devices
from opweave.core.device import HOST, Device, pjrt
from opweave.core.operators import Operand
from opweave.core.size import for_user
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, NotStaticError, UnsupportedError
from opweave.ir.dims import Dim, Shape
from opweave.ir.types import TensorType

if TYPE_CHECKING:
    from opweave.core.trace import Trace
    from opweave.ir.graph import Operation, Value


class Tensor(Operand):
    """An immutable array. `np.asarray(tensor)` gives its elements without a copy."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array = array

    @property
    def type(self) -> TensorType:
        return TensorType(self._array.dtype, self._array.shape)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def size(self) -> Dim:
        return self.type.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if dtype is None and not copy:
            return self._array
        return np.array(self._array, dtype, copy=copy)

    def numpy(self) -> Array:
        """Return the elements as a NumPy array, without a copy."""
        return self.__array__()

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        """Return the tensor on a device, or with "cpu" on the host. It is copied if it moves."""
        if (target := devices.device(device)) == self.device:
            return self
        if self.dtype == dtypes.string:
            raise DTypeError(f"Strings stay on the host; {self.type} cannot go to {target!r}.")
        return Tensor(np.array(self)) if target == HOST else pjrt().transfer(self, target)

    def __repr__(self) -> str:
        elements = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        place = "" if self.device == HOST else f", on {self.device}"
        return f"Tensor({elements}, {self.type}{place})"


class DeviceTensor(Tensor):
    """A tensor whose elements are in a device's `buffer`. `np.asarray` brings them to the host."""

    __slots__ = ("_device", "buffer")

    def __init__(self, buffer: Any, device: Device) -> None:
        self.buffer, self._device = buffer, device

    @property
    def type(self) -> TensorType:
        return TensorType(self.buffer.dtype, self.buffer.shape)

    @property
    def device(self) -> Device:
        return self._device

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(pjrt().download(self.buffer), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor.to_device, (Tensor(self.numpy()), self._device)


# The elements of a tensor, as programs take them and variables hold them.
Data: TypeAlias = Array | DeviceTensor


def data_of(tensor: Tensor) -> Data:
    """Return a tensor's elements, leaving them where they are."""
    return tensor if type(tensor) is DeviceTensor else tensor.numpy()


def tensor_of(data: Array | Tensor) -> Tensor:
    return data if isinstance(data, Tensor) else Tensor(data)


def placed(tensor: Tensor, device: Device) -> Tensor:
    """Move a result to the device of its computation, unless it is a string or is being traced."""
    if tensor.device == device or isinstance(tensor, Traced) or tensor.dtype == dtypes.string:
        return tensor
    return tensor.to_device(device)


class Traced(Tensor):
    """A tensor inside a function that is being traced: it has a type, but no elements yet.

    A small integer tensor may have `known` elements all the same: an object array of dimensions,
    with `UNKNOWN` where an element depends on data.
    """

    __slots__ = ("known", "trace", "value")

    def __init__(self, trace: Trace, value: Value, known: Array | None = None) -> None:
        self.trace, self.value, self.known = trace, value, known

    @property
    def type(self) -> TensorType:
        return self.value.type

    @property
    def shape(self) -> Shape:
        """Its sizes refuse an `==` that a run could decide either way. Ours are in `type`."""
        return tuple(map(for_user, self.type.shape))

    @property
    def size(self) -> Dim:
        return for_user(self.type.size)

    def __bool__(self) -> bool:
        if (array := self.trace.peek(self)) is not None:
            return bool(Tensor(array))
        raise NotStaticError(
            f"Python's if, while, and, or and not need the value of a traced {self.type}, "
            "which is not known until the function runs.\n"
            "Write ow.where(condition, x, y), ow.cond(condition, if_true, if_false) or "
            "ow.while_loop(test, body, initial), and join conditions with &, | and ~."
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if (array := self.trace.peek(self)) is not None:
            return np.array(array, dtype, copy=copy)
        raise NotStaticError(
            f"The elements of a traced {self.type} are not known until the function runs."
        )

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        if devices.device(device) != HOST:
            raise UnsupportedError(
                f"A traced {self.type} cannot move to {device!r}: a function runs on the device "
                "of its arguments. Move those before the call."
            )
        return self

    def __repr__(self) -> str:
        return f"Tensor(traced, {self.type})"


class Call(NamedTuple):
    """How a traced tensor was made, in a form that `match` can take apart."""

    primitive: Operation
    operands: tuple[Tensor, ...]


def producer(tensor: Tensor) -> Call | None:
    if not isinstance(tensor, Traced) or (node := tensor.value.producer) is None:
        return None
    return Call(node.operation, tuple(map(tensor.trace.tensor_of, node.inputs)))


def is_concrete(tensor: Tensor) -> bool:
    return not isinstance(tensor, Traced)


def is_weight_only(tensor: Tensor) -> bool:
    """Tell whether it depends on constants and weights alone."""
    return not isinstance(tensor, Traced) or tensor.value.is_weight_only


def frozen(array: Array) -> Array:
    """Return the array, or a copy if it or the memory that it views could still be written to."""
    base = array if array.base is None else array.base
    if array.flags.writeable or (isinstance(base, np.ndarray) and base.flags.writeable):
        array = array.copy()
        array.flags.writeable = False
    return array
