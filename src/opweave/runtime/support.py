"""Loads the hand-written IR in native/, once, and tells it about this process."""

import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from opweave.errors import CancelledError, UnsupportedError
from opweave.runtime import cancel, pool
from opweave.runtime.compiler import LLVM_LOCK, host_machine
from opweave.runtime.library import Library

_SOURCES = (
    "imports",
    "clock",
    "interrupt",
    "scratch",
    "trampoline",
    "front",
    "narrow_floats",
)
_EXPORTS = (
    *pool.EXPORTS,
    "ow_cancelled",
    "ow_interrupted",
    "ow_clock",
    "ow_scratch",
    "__extendhfsf2",
    "__truncsfhf2",
    "__truncdfhf2",
    "__truncsfbf2",
    "__truncdfbf2",
)
# Where trampoline.ll expects the fields of NumPy's PyArrayObject, after the object header.
_DATA_OFFSET = 0
_FLAGS_OFFSET = 48

new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Support:
    """The loaded support code. It is never freed, since the pool's threads live in it."""

    def __init__(self) -> None:
        _check_array_layout()
        self._library = Library(source(host_machine().triple), {})
        self.exports = {name: self._library.address(name) for name in _EXPORTS}
        pool.configure(self._library.address)
        self._set("clock_id", time.CLOCK_MONOTONIC)
        self._set("main_thread", threading.main_thread().ident or 0)
        self._set("cancel_key", cancel.KEY)
        self._set("cancelled_error", id(CancelledError))
        self._set("header_bytes", object.__basicsize__)
        self._set("none", id(None))
        self._set("array_type", id(np.ndarray))
        self._set("array_copy", id(np.ndarray.copy))
        os.register_at_fork(after_in_child=self._after_fork)

    def builtin(self, entry: int, owner: object, *, release_gil: bool) -> Callable[..., int]:
        """Wrap the region entry at an address in a builtin that keeps `owner` alive."""
        return self.method("without_gil" if release_gil else "with_gil", (entry, owner))

    def method(self, name: str, parts: tuple[Any, ...]) -> Callable[..., Any]:
        """Return one of the builtins of native/, with `parts` as its `self`."""
        return new_builtin(self._library.address(f"method_{name}"), parts, None)

    def _set(self, name: str, value: int) -> None:
        ctypes.c_uint64.from_address(self._library.address(name)).value = value

    def _after_fork(self) -> None:
        self._set("main_thread", threading.get_ident())


def support() -> Support:
    """Return the support code, loading it on first use."""
    with LLVM_LOCK:  # By itself, functools.cache lets two threads both do the work.
        return _load()


def source(triple: str) -> str:
    """Return the support code as one module for an architecture."""
    folder = Path(__file__).with_name("native")
    text = "\n".join((folder / f"{name}.ll").read_text(encoding="utf-8") for name in _SOURCES)
    return text + pool.source(triple)


@functools.cache
def _load() -> Support:
    return Support()


def _check_array_layout() -> None:
    probe = np.empty((2, 3))
    fields = id(probe) + object.__basicsize__
    data = ctypes.c_uint64.from_address(fields + _DATA_OFFSET).value
    flags = ctypes.c_int.from_address(fields + _FLAGS_OFFSET).value
    if (data, flags) != (probe.ctypes.data, probe.flags.num):
        raise UnsupportedError(
            f"The native back end cannot read the arrays of NumPy {np.__version__} on this "
            'platform. Use backend="numpy".'
        )
