"""The thread pool's source and settings. The pool itself is native/pool.ll."""

import ctypes
import functools
import os
from collections.abc import Callable

from opweave import config

# On Arm `yield` takes no time at all, whereas `isb` waits about as long as x86's `pause`.
_SPIN_HINTS = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
    "arm64": "call void @llvm.aarch64.isb(i32 15)",
}
_LIBC = ctypes.PyDLL(None)
_ALONE_KEY = ctypes.c_ulong(0)
_LIBC.pthread_key_create(ctypes.byref(_ALONE_KEY), None)


def source(triple: str) -> str:
    """Return the pool's IR. The module that takes it must define `i64 @ow_clock()`."""
    text = ""
    for name in ("pool.ll", "threads.ll"):
        with open(os.path.join(os.path.dirname(__file__), "native", name), encoding="utf-8") as ir:
            text += ir.read()
    text = text.replace("$SPIN_HINT", _SPIN_HINTS.get(triple.partition("-")[0], ""))
    text = text.replace("$SLOTS", "getelementptr (%Slot, ptr @slot_array, i64 $MAX_THREADS)")
    text = text.replace("$CAPACITY", str(2 * config.MAX_THREADS))
    text = text.replace("$RTLD_DEFAULT", "-2" if "apple" in triple else "0")
    return text.replace("$MAX_THREADS", str(config.MAX_THREADS))


def configure(address: Callable[[str], int]) -> None:
    """Give a newly loaded pool this process's settings. Its code must never be unloaded."""
    ctypes.c_int64.from_address(address("ow_alone_key")).value = _ALONE_KEY.value
    ctypes.PYFUNCTYPE(None, ctypes.c_int64)(address("ow_set_threads"))(size())


@functools.cache
def size() -> int:
    """Return how many threads can share a job, the caller included. It never changes."""
    return config.thread_count()


def work_alone(alone: bool = True) -> None:
    """Keep this thread's calls off the pool, as other threads of its kind have the other cores."""
    _LIBC.pthread_setspecific(_ALONE_KEY, ctypes.c_void_p(int(alone)))
