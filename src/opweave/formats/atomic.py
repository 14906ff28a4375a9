"""Writing a file or a folder so that readers see the old one or the new one, never a part."""

import ctypes
import fcntl
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from opweave.errors import OpweaveError

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path to make a file or a folder at, and on success move that to `path`.

    A link is followed. A folder replaces a folder with all that it holds, so check first.
    Failures of the file system become `OpweaveError`.
    """
    try:
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        with _scratch_folder(target) as scratch:
            new = scratch / "new"
            yield new
            for written in (new, *new.rglob("*")):
                _flush(written)
            if target.exists():
                shutil.copymode(target, new)
            if new.is_dir() and target.is_dir():
                _exchange(new, target)
            else:
                new.replace(target)
    except OSError as error:
        raise OpweaveError(f"Cannot write '{path}': {error.strerror}.") from None


@contextmanager
def _scratch_folder(target: Path) -> Iterator[Path]:
    """Give a new folder beside the target, having cleared away those that killed writers left.

    A writer holds a lock in its folder, which the system releases however the process ends. The
    folders of one target share a parent, so finding them needs no listing of a large directory.
    """
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    parent = target.with_name(f".opweave-{digest}")
    try:
        with suppress(FileNotFoundError):  # The last writer may remove it while it is listed.
            for other in parent.glob("*") if _is_ours(parent) else ():
                _clear_if_abandoned(other, target)
        folder, lock = _new_locked_folder(parent)
        with lock:
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    finally:
        with suppress(OSError):  # Another writer is still at work.
            parent.rmdir()


def _new_locked_folder(parent: Path) -> tuple[Path, BinaryIO]:
    while True:
        with suppress(FileExistsError):
            parent.mkdir(mode=0o700)
        # Until the lock is held, another writer may remove either folder. Then start again.
        with suppress(FileNotFoundError):
            home = parent if _is_ours(parent) else parent.parent
            folder = Path(tempfile.mkdtemp(prefix=".opweave-", dir=home))
            lock = (folder / "lock").open("ab")
            with suppress(OSError):  # Where there are no locks, nothing counts as abandoned.
                fcntl.flock(lock, fcntl.LOCK_EX)
            if os.fstat(lock.fileno()).st_nlink:
                return folder, lock
            lock.close()


def _is_ours(folder: Path) -> bool:
    """In a directory that others can write to, someone else may have taken the name."""
    try:
        status = folder.lstat()
    except FileNotFoundError:
        return True
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def _clear_if_abandoned(folder: Path, target: Path) -> None:
    with suppress(OSError), (folder / "lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.fstat(lock.fileno()).st_nlink:  # Its writer may hold a new lock by now.
            return
        # A writer that was killed in the middle of a two-step exchange left the only copy here.
        if (folder / "old").exists() and not target.exists():
            (folder / "old").rename(target)
        shutil.rmtree(folder)


def _flush(path: Path) -> None:
    """Without this, a power cut could keep the new name and lose the content."""
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _exchange(new: Path, target: Path) -> None:
    """Swap two folders: in one step on Linux's local file systems, and elsewhere in two."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    if swap and swap(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE) == 0:
        return
    old = new.with_name("old")
    try:
        target.rename(old)
        new.rename(target)
    finally:
        if not target.exists():
            old.rename(target)
