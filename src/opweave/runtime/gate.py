"""The one place where native code meets CPython, with native/python.

Only this module knows how Python's and NumPy's objects are laid out, and it finds that at run time,
so one piece of machine code serves every version of both.
"""

import ctypes
import importlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.errors import CancelledError, UnsupportedError
from opweave.runtime import cancel, pool
from opweave.runtime.loader import Image, LoadedImage
from opweave.runtime.routines import Routines

# A fast call keeps the addresses of its inputs and results on the stack.
MAX_FAST_ARRAYS = 126
# Where the fields of NumPy's PyArrayObject lie after the object header, as objects.ll has them,
# and the index of PyArray_NewFromDescr among its C functions. Both are part of NumPy's ABI.
_DATA_OFFSET, _FLAGS_OFFSET, _NEW_FROM_DESCR = 0, 48, 94

_OBJECT, _POINTER = ctypes.py_object, ctypes.c_void_p
_new_builtin = ctypes.PYFUNCTYPE(_OBJECT, _POINTER, _OBJECT, _POINTER)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_open_capsule = ctypes.PYFUNCTYPE(_POINTER, _OBJECT, _POINTER)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_bytearray = ctypes.PYFUNCTYPE(_OBJECT, _POINTER, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)
# By their code. There is one, unless a compiled model brings another release's.
_gates: dict[bytes, "Gate"] = {}


class Guard(ctypes.c_int64):
    """A word that native code reads: 1 for as long as the weights of a link are current."""

    __hash__ = object.__hash__


class Gate:
    """The support code, loaded and told about this process."""

    def __init__(self, support: Image) -> None:
        _check_array_layout()
        loaded = LoadedImage(support, {})
        # The pool's threads live in it, so it must outlast even the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(_OBJECT(loaded))
        self.exports = loaded.exports
        numpy = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
        self._set(
            clock_id=time.CLOCK_MONOTONIC,
            cancel_key=cancel.KEY + 1,
            signal_check=self.exports["check_signals"],
            main_thread=threading.main_thread().ident or 0,
            cancelled_error=id(CancelledError),
            header_bytes=object.__basicsize__,
            none=id(None),
            array_type=id(np.ndarray),
            array_copy=id(np.ndarray.copy),
            array_new=_word(_open_capsule(numpy, None) + 8 * _NEW_FROM_DESCR).value,
        )
        self.routines = Routines(lambda name: self.builtin("with_gil", self.exports[name]))
        pool.configure(self.exports.__getitem__)
        os.register_at_fork(after_in_child=lambda: self._set(main_thread=threading.get_ident()))

    def builtin(self, name: str, *parts: Any) -> Callable[..., Any]:
        """Return one of the builtins of native/python, with `parts` as its `self`."""
        return _new_builtin(self.exports[f"method_{name}"], parts, None)

    def _set(self, **values: int) -> None:
        for name, value in values.items():
            _word(self.exports[name]).value = value


def gate_for(support: Image) -> Gate:
    # If two threads both make one, the loser's stays unused.
    return _gates.get(support.code) or _gates.setdefault(support.code, Gate(support))


def any_gate() -> Gate:
    """Return a gate, of which there is one wherever there is a fast call."""
    return next(iter(_gates.values()))


class Code:
    """A generated module, loaded. It may call libm and the `ow_` functions of native/."""

    def __init__(self, image: Image, support: Image) -> None:
        self._gate = gate_for(support)
        self._loaded = LoadedImage(image, self._gate.exports)
        self.routines = self._gate.routines

    def address(self, name: str) -> int:
        """Return where a function or a global lies, for as long as this object lives."""
        return self._loaded.exports[name]

    def function(self, name: str, *, release_gil: bool) -> Callable[..., int]:
        """Return a builtin that calls `i64 name(ptr arguments)` and keeps this code alive.

        Each argument becomes a 64-bit word: an int its value, an array its data pointer. An array
        that is not C-contiguous and aligned is passed as a temporary copy, so writes to it are
        lost. The builtin returns the entry's status, except that -1 raises an exception.
        """
        kind = "without_gil" if release_gil else "with_gil"
        return self._gate.builtin(kind, self.address(name), self)

    def fast_call(
        self,
        name: str,
        weights: Sequence[np.ndarray],
        guard: Guard,
        tensor_class: type,
        inputs: Sequence[tuple[np.dtype, Sequence[int]]],
        results: Sequence[tuple[np.dtype, Sequence[int]]],
    ) -> Callable[..., Any]:
        """Return the builtin of fast_call.ll for a region. A tensor's only slot is its array."""
        table, slot = addresses(*weights), tensor_class.__basicsize__ - 8
        probe = tensor_class(table)
        assert _word(id(probe) + slot).value == id(table)
        words = [self.address(name), table.ctypes.data, ctypes.addressof(guard), id(tensor_class)]
        words += slot, len(inputs), len(results)
        types = [(dtype, np.array(shape, np.int64)) for dtype, shape in (*inputs, *results)]
        for dtype, shape in types:
            words += id(dtype), len(shape), shape.ctypes.data
        call = np.array(words, np.uintp)
        return self._gate.builtin(
            "fast_call", call.ctypes.data, call, table, types, weights, guard, self
        )


def addresses(*arrays: np.ndarray) -> np.ndarray:
    """Return the table through which a region finds its weights."""
    fields = object.__basicsize__ + _DATA_OFFSET
    return np.array([_word(id(array) + fields).value for array in arrays], np.uintp)


def uninitialised_bytes(size: int) -> bytearray:
    """Return room to read into. `bytearray(size)` would clear it first, and hold the GIL."""
    room: bytearray = _new_bytearray(None, size)
    return room


def _word(address: int) -> ctypes.c_uint64:
    return ctypes.c_uint64.from_address(address)


def _check_array_layout() -> None:
    probe = np.empty((2, 3))
    flags = ctypes.c_int.from_address(id(probe) + object.__basicsize__ + _FLAGS_OFFSET).value
    if (addresses(probe)[0], flags) != (probe.ctypes.data, probe.flags.num):
        raise UnsupportedError(
            f"The native back end cannot read the arrays of NumPy {np.__version__} on this "
            'platform. Use backend="numpy".'
        )
