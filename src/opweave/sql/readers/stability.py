"""Noticing that a file changes while it is read, since a reader takes a cut for the file's end."""

import os
import stat
from typing import Any

from opweave.sql.request import SelectError

_TAIL_BYTES = 4096


class FileState:
    """An open file as it is now. Only a regular file on this machine can be seen to change."""

    def __init__(self, file: Any) -> None:
        self._descriptor = _regular_descriptor(file)
        if self._descriptor is not None:
            self._status = os.fstat(self._descriptor)
            self._tail = self._read_tail(self._descriptor)

    def check(self) -> None:
        """Fail if it was cut short or rewritten. It may grow at its end, as a log does."""
        if self._descriptor is None:
            return
        old, new = self._status, os.fstat(self._descriptor)
        if (new.st_size, new.st_mtime_ns) == (old.st_size, old.st_mtime_ns):
            return
        if new.st_size <= old.st_size or self._read_tail(self._descriptor) != self._tail:
            raise SelectError(
                "TruncatedInput",
                "The file was cut short or rewritten while it was being read. "
                "To replace a file safely, write a new one and rename it.",
            )

    def _read_tail(self, descriptor: int) -> bytes:
        count = min(self._status.st_size, _TAIL_BYTES)
        return os.pread(descriptor, count, self._status.st_size - count)


def _regular_descriptor(file: Any) -> int | None:
    try:
        descriptor = file.fileno()
    except (OSError, AttributeError):
        return None
    return descriptor if stat.S_ISREG(os.fstat(descriptor).st_mode) else None
