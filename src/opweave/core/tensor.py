"""The tensor that users and lowerings hold, and its operators, which follow the array API."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from opweave import dtypes
from opweave.core import device as devices
from opweave.core.device import HOST, Device, pjrt
from opweave.core.size import for_user
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, NotStaticError, OpweaveError, ShapeError, UnsupportedError
from opweave.ir.dims import Dim, Shape
from opweave.ir.types import TensorType

if TYPE_CHECKING:
    from opweave.ir.graph import Operation, Value


API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
Unary: TypeAlias = Callable[[Any], "Tensor"]
Binary: TypeAlias = Callable[[Any, Any], "Tensor"]


class Operators(Protocol):
    """What tensors, variables and primitives call in a higher layer: `namespace/operators.py`."""

    def unary(self, name: str) -> Unary: ...
    def binary(self, name: str) -> Binary: ...
    def convert(self, value: Any) -> Tensor: ...
    def asarray(self, value: Any, /, *, dtype: Any = None) -> Tensor: ...
    def where(self, condition: Any, x1: Any, x2: Any, /) -> Tensor: ...
    def conform(self, x: Tensor, shape: Shape, message: str, *details: Any) -> Tensor: ...
    def scatter_rows(
        self, x: Tensor, indices: Any, rows: Tensor, combine: Literal["set", "add"]
    ) -> Tensor: ...

    # The gradients of windows, each of which takes many primitives.
    conv_transpose: Callable[..., Tensor]
    conv_kernel_gradient: Callable[..., Tensor]
    avg_pool_transpose: Callable[..., Tensor]
    max_pool_transpose: Callable[..., Tensor]


@functools.cache
def operators() -> Operators:
    """Import them on first use: a compiled model's results often need none."""
    return importlib.import_module("opweave.namespace.operators")


def _unary(name: str) -> Unary:
    return lambda self: operators().unary(name)(self)


def _binary(name: str) -> Binary:
    return lambda self, other: operators().binary(name)(self, other)


def _both_ways(name: str) -> tuple[Binary, Binary]:
    return _binary(name), lambda self, other: operators().binary(name)(other, self)


class Operand:
    """What tensors and variables share. A subclass gives `type`, `shape` and `__array__`."""

    __slots__ = ()
    __array_priority__ = 100  # Makes `ndarray + tensor` ours to answer.

    @property
    def type(self) -> TensorType:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        """The element type, which is a NumPy dtype."""
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.type.ndim

    @property
    def device(self) -> Device:
        """Where its elements are."""
        return HOST

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix."""
        if self.ndim != 2:
            raise ShapeError(f"T needs 2 axes, not {self.ndim}. Use mT or ow.permute_dims.")
        return self.mT

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return operators().unary("matrix_transpose")(self)

    def tolist(self) -> Any:
        """Return the elements as nested Python lists, or a scalar's as a Python value."""
        return self.__array__().tolist()

    def item(self) -> Any:
        """Return the only element as a Python number, bool or bytes."""
        if (array := self.__array__()).size != 1:
            raise ShapeError(f"item needs one element, but {self.type} has {array.size}.")
        return array.item()

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise UnsupportedError(f"The array API version {api_version!r} is not supported.")
        return sys.modules["opweave"]

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
        **options: Any,
    ) -> Any:
        array = self.__array__()
        # Before version 1, DLPack cannot say that memory is read-only, so the consumer gets a copy.
        if not array.flags.writeable and (max_version or (0, 0))[0] < 1 and copy is not False:
            array = array.copy()
        return array.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy, **options
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.__array__().__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __int__(self) -> int:
        return int(self.__array__())

    def __index__(self) -> int:
        return operator.index(self.__array__())

    def __float__(self) -> float:
        return float(self.__array__())

    def __complex__(self) -> complex:
        return complex(self.__array__())

    def __format__(self, spec: str) -> str:
        return format(self.__array__(), spec) if spec else str(self)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("A scalar tensor has no length.")
        return int(self.type.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        if not self.ndim:
            raise ShapeError("A scalar tensor has no rows to iterate over.")
        rows = +self
        return (rows[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        return operators().binary("index")(+self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise OpweaveError(
            "Elements cannot be assigned to. Write x = ow.where(mask, value, x), "
            "or use a Variable's assign or scatter_update."
        )

    def __pos__(self) -> Tensor:
        return operators().unary("positive")(self)

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return operators().binary("equal")(self, other)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return operators().binary("not_equal")(self, other)

    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("bitwise_invert")
    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("bitwise_left_shift")
    __rshift__, __rrshift__ = _both_ways("bitwise_right_shift")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __hash__ = object.__hash__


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
        """The number of elements."""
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
        suffix = "" if self.device == HOST else f", on {self.device}"
        return f"Tensor({elements}, {self.type}{suffix})"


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


class Recorder(Protocol):
    """What tensors, primitives and variables ask of the `Trace` that is built on them."""

    written: dict[Any, Tensor]

    def apply(self, primitive: Any, operands: Sequence[Tensor]) -> tuple[Tensor, ...]: ...
    def read(self, variable: Any) -> Tensor: ...
    def peek(self, tensor: Traced) -> Array | None: ...
    def tensor_of(self, value: Value) -> Tensor: ...


class Traced(Tensor):
    """A tensor inside a function that is being traced: it has a type, but no elements yet.

    A small integer tensor may have `known` elements all the same: an object array of dimensions,
    with `UNKNOWN` where an element depends on data.
    """

    __slots__ = ("known", "trace", "value")

    def __init__(self, trace: Recorder, value: Value, known: Array | None = None) -> None:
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
