"""The disk cache of objects, programs and weights. Any trouble with it only means compiling again.

An entry is its content followed by a checksum, and its modification time is its last use. Entries
are replaced by renaming, so one that is mapped never changes. They are code that will run, so they
are only read from a folder that nobody else can write to.
"""

import functools
import math
import mmap
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import xxhash

from opweave import config

MAX_BYTES = 4 << 30
# The folder may hold the user's files too. Eviction touches only names that end like this.
_SUFFIX = ".opweave-object"
# Grows by a byte for each block written, so its size tells all processes when to scan the folder.
_TALLY = "opweave-tally"
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 16
_CHUNK_BYTES = 1 << 18


def key_for(*parts: object) -> str:
    """Hash everything that decides an entry."""
    return xxhash.xxh3_128_hexdigest("\0".join(map(str, parts)).encode(errors="surrogatepass"))


@functools.cache
def source_digest() -> str:
    """Return a digest of the package's own files, any of which may decide a program."""
    package, digest = os.path.dirname(config.__file__), xxhash.xxh3_128()
    for folder, folders, names in os.walk(package):
        folders[:] = sorted({*folders} - {"__pycache__", "cli", "serve", "viewer"})
        for name in sorted(names):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.readall())
    return digest.hexdigest()


def read(key: str, *, check: bool = True) -> memoryview | None:
    """Map the content stored under `key`, or return None if there is no sound entry."""
    with suppress(OSError), _private_folder() as folder, _open(folder, key + _SUFFIX, "rb") as file:
        _require_private(file.fileno())
        size = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
        if size >= 0 and (not check or _checksum(key, file, size) == file.read()):
            with suppress(OSError):  # A read-only cache is still worth reading.
                os.utime(file.fileno())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[:size]
    return None


def write(key: str, fill: Callable[[IO[bytes]], object]) -> None:
    """Store what `fill` writes to a file, if the folder allows it."""
    # With the suffix, eviction also clears away what a killed process left half written.
    temporary = f"partial-{os.urandom(8).hex()}{_SUFFIX}"
    with suppress(OSError), _private_folder() as folder:
        try:
            with _open(folder, temporary, "x+b") as file:
                fill(file)
                size = file.seek(0, os.SEEK_END)
                file.write(_checksum(key, file, size))
            os.replace(temporary, key + _SUFFIX, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            _remove(folder, temporary)
            raise
        _count_and_evict(folder, size + _CHECKSUM_BYTES)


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
    os.makedirs(path, mode=0o700, exist_ok=True)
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


def _checksum(key: str, file: IO[bytes], size: int) -> bytes:
    """Read the file in pieces, since pages that a mapping has touched count as memory in use."""
    file.seek(0)
    digest = xxhash.xxh3_128(key.encode())
    for start in range(0, size, _CHUNK_BYTES):
        digest.update(file.read(min(_CHUNK_BYTES, size - start)))
    return digest.digest()


def _blocks(size: int) -> int:
    return math.ceil(size / _BLOCK_BYTES)
