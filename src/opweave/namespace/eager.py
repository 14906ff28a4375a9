"""The fast path of eager calls: on floats of one type, NumPy's function is the whole answer."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from opweave import dtypes
from opweave.core.primitive import context
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType

_FLOATS = frozenset([dtypes.float32, dtypes.float64])
_INTEGERS = frozenset([dtypes.int32, dtypes.int64])
Function = Callable[..., Tensor]
F = TypeVar("F", bound=Function)


def unary_fast_path(ufunc: np.ufunc) -> Callable[[F], F]:
    return lambda general: _in_place_of(general, _unary(ufunc, general))


def binary_fast_path(ufunc: np.ufunc, *, integers: bool = False) -> Callable[[F], F]:
    types = _FLOATS | _INTEGERS if integers else _FLOATS
    return lambda general: _in_place_of(general, _binary(ufunc, types, general))


def reduction_fast_path(ufunc: np.ufunc, *, average: bool = False) -> Callable[[F], F]:
    return lambda general: _in_place_of(general, _reduction(ufunc, average, general))


def _in_place_of(general: F, function: Function) -> F:
    return cast(F, functools.wraps(general)(function))


def _unary(ufunc: np.ufunc, general: Function) -> Function:
    quiet = np.errstate(all="ignore")(ufunc)

    def function(x: Any, /) -> Tensor:
        if type(x) is Tensor and x._array.dtype in _FLOATS and context.trace is None:
            return Tensor(np.asarray(quiet(x._array)))
        return general(x)

    return function


def _binary(ufunc: np.ufunc, types: frozenset[DType], general: Function) -> Function:
    quiet = np.errstate(all="ignore")(ufunc)

    def function(x1: Any, x2: Any, /) -> Tensor:
        if context.trace is None:
            left = x1._array if type(x1) is Tensor else None
            right = x2._array if type(x2) is Tensor else None
            if left is None:
                dtype = None if right is None else right.dtype
                fits, left = _adapts(x1, dtype), x1
            elif right is None:
                dtype = left.dtype
                fits, right = _adapts(x2, dtype), x2
            else:
                dtype = left.dtype
                fits = dtype == right.dtype
            if fits and dtype in types:
                try:
                    return Tensor(np.asarray(quiet(left, right)))
                except (ValueError, OverflowError):
                    pass  # The general path says what does not fit.
        return general(x1, x2)

    return function


def _adapts(scalar: Any, dtype: Any) -> bool:
    return type(scalar) is int or (type(scalar) is float and dtype in _FLOATS)


def _reduction(ufunc: np.ufunc, average: bool, general: Function) -> Function:
    quiet = np.errstate(all="ignore")(_reduce)

    def function(x: Any, /, *, axis: Any = None, keepdims: bool = False, **rest: Any) -> Tensor:
        if type(x) is Tensor and context.trace is None and not rest:
            array = x._array
            has_axis = axis is None or (type(axis) is int and -array.ndim <= axis < array.ndim)
            if has_axis and array.size and array.dtype in _FLOATS:
                return Tensor(quiet(ufunc, array, axis, bool(keepdims), average))
        return general(x, axis=axis, keepdims=keepdims, **rest)

    return function


def _reduce(ufunc: np.ufunc, x: Array, axis: int | None, keepdims: bool, average: bool) -> Array:
    # Sums are taken in float64, as the primitive's reference takes them.
    wide = dtypes.float64 if ufunc is np.add else x.dtype
    total = np.asarray(ufunc.reduce(x, axis, wide, keepdims=keepdims), x.dtype)
    return np.asarray(total / (x.size // total.size)) if average else total
