"""A model's file or folder as it was at one moment, with a copy in the cache to go back to."""

import os
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import xxhash

from opweave.errors import FormatError
from opweave.runtime import cache

# A path that holds more is loaded in full each time.
MAX_FILES, MAX_BYTES = 1000, cache.MAX_BYTES // 4
_CHUNK_BYTES = 1 << 18


class File(NamedTuple):
    """`name` starts with that of the snapshot's path. The other fields change when it does."""

    name: str
    size: int
    changed: int
    inode: int


class Snapshot(NamedTuple):
    path: str
    files: list[File]
    digest: str

    @classmethod
    def of(cls, path: str) -> "Snapshot | None":
        """Read all that is at a path, or return None if that is too much or cannot be done."""
        try:
            path = os.path.abspath(path)
            files = _listing(path)
            return cls(path, files, _digest(path, files, len)) if files else None
        except OSError:
            return None

    def is_current(self) -> bool:
        try:
            return _listing(self.path) == self.files
        except OSError:
            return False

    def covers(self, path: str | os.PathLike[str]) -> bool:
        name = os.path.relpath(path, os.path.dirname(self.path))
        return any(file.name == name for file in self.files)

    def copy_to_cache(self) -> None:
        def fill(entry: IO[bytes]) -> None:
            if _digest(self.path, self.files, entry.write) != self.digest:
                raise OSError("The files have changed.")

        if self.cached_copy() is None:
            cache.write(self.digest, fill)

    def cached_copy(self) -> memoryview | None:
        """Map the copy. That takes no memory until it is read, and outlasts its eviction."""
        return cache.read(self.digest, check=False)

    def restore(self, copy: memoryview, folder: str) -> str:
        """Write the copy into a folder, and return the path that stands for the original."""
        start = 0
        for file in self.files:
            target = os.path.join(folder, file.name)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with open(target, "wb") as written:
                start += written.write(copy[start : start + file.size])
        path = os.path.join(folder, os.path.basename(self.path))
        if _digest(path, self.files, len) != self.digest:
            raise FormatError(
                f"'{self.path}' has changed since it was loaded, and its copy in the cache is "
                "damaged. Load the model again."
            )
        return path


def _listing(path: str) -> list[File]:
    files, total = [], 0
    for found in _walk(path):
        status = os.stat(found)
        name = os.path.relpath(found, os.path.dirname(path))
        files.append(File(name, status.st_size, status.st_ctime_ns, status.st_ino))
        total += status.st_size
        if len(files) > MAX_FILES or total > MAX_BYTES:
            return []
    return [
        file for file in files if os.path.isfile(os.path.join(os.path.dirname(path), file.name))
    ]


def _walk(path: str) -> Iterator[str]:
    """Yield the path, and all that is inside it, without following a link to a folder."""
    yield path
    for folder, folders, names in os.walk(path):
        folders.sort()
        yield from (os.path.join(folder, name) for name in (*folders, *sorted(names)))


def _digest(path: str, files: list[File], take: Callable[[bytes], object]) -> str:
    digest = xxhash.xxh3_128(ascii([file[:2] for file in files]).encode())
    for file in files:
        with open(os.path.join(os.path.dirname(path), file.name), "rb", buffering=0) as source:
            while chunk := source.read(_CHUNK_BYTES):
                digest.update(chunk)
                take(chunk)
    return digest.hexdigest()
