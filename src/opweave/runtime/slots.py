"""Thread-specific words that both Python and native code can read: the C library's keys."""

import ctypes

from opweave.runtime.loader import libc

# A key has 32 bits on Linux and 64 on macOS. These keep the GIL, which is quicker.
_KEY, _POINTER = ctypes.c_uint64, ctypes.c_void_p
read = ctypes.PYFUNCTYPE(_POINTER, _KEY)(("pthread_getspecific", libc))
write = ctypes.PYFUNCTYPE(ctypes.c_int, _KEY, _POINTER)(("pthread_setspecific", libc))


def new_key() -> int:
    """Return the key of a slot, which is null in each thread until that thread writes it."""
    key = _KEY(0)
    libc.pthread_key_create(ctypes.byref(key), None)
    return key.value
