"""The disk cache of compiled objects. Any trouble with it only means compiling again.

An entry is a SHA-256 checksum followed by the object, and its modification time is its last use.
Entries are code that will run, so they are only read from a folder that nobody else can write to.
"""

import hashlib
import math
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from opweave import config
from opweave.runtime.compiler import PIPELINE
from opweave.runtime.machine import Machine

MAX_BYTES = 512 << 20
# The folder may hold the user's files too. Eviction touches only names that end like this.
_SUFFIX = ".opweave-object"
# Grows by a byte for each block written, so its size tells all processes when to scan the folder.
_TALLY = "opweave-tally"
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def key_for(text: str, machine: Machine) -> str:
    """Hash everything that decides the object code."""
    return hashlib.sha256(f"{PIPELINE}\n{machine}\n{text}".encode()).hexdigest()


def read(key: str) -> bytes | None:
    """Return the object stored under `key`, or None if there is no sound one."""
    with suppress(OSError), _private_folder() as folder, _open(folder, key + _SUFFIX, "rb") as file:
        _require_private(file.fileno())
        checksum, data = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _checksum(key, data):
            with suppress(OSError):  # A read-only cache is still worth reading.
                os.utime(file.fileno())
            return data
    return None


def write(key: str, data: bytes) -> None:
    """Store an object, if the folder allows it."""
    entry = _checksum(key, data) + data
    # With the suffix, eviction also clears away what a killed process left half written.
    temporary = f"partial-{secrets.token_hex(8)}{_SUFFIX}"
    with suppress(OSError), _private_folder() as folder:
        try:
            with _open(folder, temporary, "xb") as file:
                file.write(entry)
            os.replace(temporary, key + _SUFFIX, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            _remove(folder, temporary)
            raise
        _count_and_evict(folder, len(entry))


def _count_and_evict(folder: int, written_bytes: int) -> None:
    """Scan once for each eighth of the cap written, and leave room for the next eighth."""
    limit = _blocks(MAX_BYTES)
    headroom = limit // 8
    with _open(folder, _TALLY, "ab") as tally:
        tally.write(bytes(_blocks(written_bytes)))
        if tally.tell() > headroom:
            tally.truncate(0)
            _keep_newest(folder, limit - headroom)


def _keep_newest(folder: int, blocks: int) -> None:
    entries = []
    for name in os.listdir(folder):
        if name.endswith(_SUFFIX):
            with suppress(FileNotFoundError):  # Another process may be evicting too.
                status = os.stat(name, dir_fd=folder)
                entries.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(entries, reverse=True):
        blocks -= _blocks(size)
        if blocks < 0:
            _remove(folder, name)


@contextmanager
def _private_folder() -> Iterator[int]:
    """Yield the folder as a descriptor, so that it cannot be swapped after the check."""
    path = config.cache_dir()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _require_private(folder)
        yield folder
    finally:
        os.close(folder)


def _require_private(descriptor: int) -> None:
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("Another user can write to the compile cache.")


def _open(folder: int, name: str, mode: str) -> IO[bytes]:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW, 0o600, dir_fd=folder)

    return open(name, mode, opener=opener)


def _remove(folder: int, name: str) -> None:
    with suppress(OSError):
        os.unlink(name, dir_fd=folder)


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _blocks(size: int) -> int:
    return math.ceil(size / _BLOCK_BYTES)
