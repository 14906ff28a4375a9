"""The operators and methods that tensors and variables share. They follow the array API."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from opweave.core.device import HOST, Device
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError, ShapeError, UnsupportedError
from opweave.ir.dims import Shape
from opweave.ir.types import TensorType

if TYPE_CHECKING:
    from opweave.core.tensor import Tensor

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
    """A subclass gives `type`, `shape`, `dtype` and `__array__`."""

    __slots__ = ()
    __array_priority__ = 100  # Makes `ndarray + tensor` ours to answer.

    @property
    def type(self) -> TensorType:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.type.ndim

    @property
    def device(self) -> Device:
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

    def __dlpack__(self, /, **options: Any) -> Any:
        return self.__array__().__dlpack__(**options)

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
