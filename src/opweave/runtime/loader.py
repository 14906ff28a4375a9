"""Putting linked machine code into this process. It needs no compiler."""

import ctypes
import mmap
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opweave.errors import UnsupportedError

libc = ctypes.CDLL(None)


class Image(NamedTuple):
    """A linked module: `code` at offset 0, `data` at `data_start`, and zeros up to `size`.

    The words at `pointers` lack the image's address, and those at `imports` a symbol's.
    """

    code: bytes
    data: bytes
    data_start: int
    size: int
    exports: Mapping[str, int]
    imports: Sequence[tuple[int, str]]
    pointers: Sequence[int]


class LoadedImage:
    """An image in memory, which is freed with this object.

    Its imports come from `symbols`, or else from the process, as libm's do.
    """

    def __init__(self, image: Image, symbols: Mapping[str, int]) -> None:
        self._memory = memory = mmap.mmap(-1, image.size or 1, flags=mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        memory[: len(image.code)] = image.code
        memory[image.data_start : image.data_start + len(image.data)] = image.data
        addresses = [(at, symbols.get(name) or _in_process(name)) for at, name in image.imports]
        for at, address in [*addresses, *((at, start) for at in image.pointers)]:
            struct.pack_into("<Q", memory, at, address + struct.unpack_from("<q", memory, at)[0])
        code = ctypes.c_void_p(start), ctypes.c_size_t(image.data_start)
        if libc.mprotect(*code, mmap.PROT_READ | mmap.PROT_EXEC):
            raise UnsupportedError(
                'This system does not let a process load machine code. Use backend="numpy".'
            )
        if sys.platform == "darwin":  # Linux does this when a page becomes executable.
            libc.sys_icache_invalidate(*code)
        self.exports = {name: start + offset for name, offset in image.exports.items()}


def _in_process(name: str) -> int:
    try:
        return ctypes.cast(libc[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise UnsupportedError(f"Native code needs {name!r}, which this process lacks.") from None
