"""Models that come as an archive or as bytes, laid out in a temporary folder to be read."""

import bz2
import gzip
import lzma
import os
import shutil
import stat
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from opweave.errors import FormatError, quoted
from opweave.formats.files import BZIP2, GZIP, HDF5, TAR, XZ, ZIP, begins, is_archive, open_file

# Weights hardly compress, and a graph's text about tenfold. The allowance is for small models
# whose weights are all zeros.
MAX_EXPANSION, ALLOWANCE = 100, 256 << 20
MAX_MEMBERS, MAX_DEPTH = 100_000, 64

_CHUNK_BYTES = 1 << 20
_BLOCK_BYTES = 4096  # What even an empty file or folder takes.
_OPENERS: dict[bytes, Callable[[Any], Any]] = {GZIP: gzip.open, BZIP2: bz2.open, XZ: lzma.open}
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)
# The name to give a file that begins so. Any other is taken for a GraphDef.
_NAMES = {
    rb".{4}TFL3": "model.tflite",
    HDF5: "model.h5",
    rb"\x08\x01\x12": "saved_model.pb",
}
# What to load from an archive, in the order of preference. Model zoos pack several forms of one.
_MODELS = (
    *("saved_model.pb", "saved_model.pbtxt", "*.keras", "model.weights.h5", "*.pb"),
    *("*.tflite", "*.h5", "*.hdf5", "*.meta", "*.pbtxt"),
)
_FOLDER_FILES = ("saved_model.pb", "saved_model.pbtxt", "model.weights.h5")


class TemporaryFolder:
    """A folder that goes when this object does, but never because a forked child has ended."""

    def __init__(self) -> None:
        with _writing():
            self.path = Path(tempfile.mkdtemp(prefix="opweave-")).resolve()
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FormatError(
            f"Cannot write the model to a temporary folder: {error.strerror}. "
            "Set TMPDIR to a folder with room for it."
        ) from None


def _name_for(head: bytes) -> str:
    return next((name for start, name in _NAMES.items() if begins(head, start)), "model.pb")


def lay_out(source: Path | bytes, folder: Path) -> Path:
    """Put a model's files into an empty folder, and return the path to load."""
    if not isinstance(source, Path):
        data, source = source, folder / "bytes"
        with _writing():
            source.write_bytes(data)
            if not is_archive(source):
                return source.rename(folder / _name_for(data[:64]))
    return _unpack(source, folder / "files")


class _Metered:
    """Reads a stream while there is room. `room` has one number, which several may use up."""

    def __init__(self, stream: IO[bytes], room: list[int]) -> None:
        self._stream, self._room = stream, room

    def read(self, size: int) -> bytes:
        data = self._stream.read(min(size, _CHUNK_BYTES))
        self._room[0] -= len(data)
        if self._room[0] < 0:
            raise FormatError(
                f"It expands to over {MAX_EXPANSION} times its size and {ALLOWANCE >> 20} MiB. "
                "If you trust it, unpack it and load the result."
            )
        return data


def _unpack(archive: Path, folder: Path) -> Path:
    with open_file(archive) as (file, size):
        limit = MAX_EXPANSION * size + ALLOWANCE
        room = [limit]
        try:
            for count, (name, content) in enumerate(_members(file, limit), 1):
                if count > MAX_MEMBERS:
                    raise FormatError(f"It has over {MAX_MEMBERS:,} members.")
                if content is not None:
                    path = _relative(name)
                    room[0] -= _BLOCK_BYTES * len(path.parts)
                    _write(_Metered(content, room), folder / path)
            return _find_model(folder)
        except FormatError as error:
            reason = error.message
        except (*_DAMAGE, OSError, RuntimeError) as error:  # The last is for encrypted members.
            reason = f"It is cut short, damaged or encrypted ({error})."
    raise FormatError(f"Cannot load the archive '{archive}'. {reason}")


def _members(file: Any, limit: int) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Yield each member's name, with its content unless it is a folder."""
    head = file.peek(tarfile.BLOCKSIZE)
    if begins(head, ZIP):
        with zipfile.ZipFile(file) as zipped:
            for info in zipped.infolist():
                if stat.S_ISLNK(info.external_attr >> 16):
                    raise _not_a_file(info.filename)
                with zipped.open(info) as content:
                    yield info.filename, None if info.is_dir() else content
        return
    opener = next((each for start, each in _OPENERS.items() if begins(head, start)), None)
    stream = opener(file) if opener else file
    head = stream.read(tarfile.BLOCKSIZE)
    stream.seek(0)
    if not begins(head, TAR):
        yield _name_for(head), stream
        return
    # Headers count too, since the reader holds a long name or a list of holes in memory.
    metered: Any = _Metered(stream, [limit])
    with tarfile.open(fileobj=metered, mode="r|", bufsize=_CHUNK_BYTES >> 4) as tar:
        for member in tar:
            if not (member.isfile() or member.isdir()):
                raise _not_a_file(member.name)
            yield member.name, tar.extractfile(member)
    while metered.read(_CHUNK_BYTES):  # The checksum comes at the very end.
        pass


def _not_a_file(name: str) -> FormatError:
    return FormatError(
        f"Its {name!r:.200} is a link or a device. If you trust it, unpack it and load the result."
    )


def _relative(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise FormatError(f"Its {name!r:.200} is not a path inside the archive.")
    if len(path.parts) > MAX_DEPTH:
        raise FormatError(f"Its folders nest over {MAX_DEPTH} deep.")
    return path


def _write(content: _Metered, path: Path) -> None:
    with _writing():
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("wb", buffering=0)
    with file:
        while chunk := memoryview(content.read(_CHUNK_BYTES)):
            with _writing():
                while chunk:
                    chunk = chunk[file.write(chunk) :]


def _find_model(folder: Path) -> Path:
    # macOS adds a file that starts with "._" for each one that it packs.
    files = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    for pattern in _MODELS:
        found = [path for path in files if path.match(pattern)]
        if len(found) > 1:
            names = quoted(path.relative_to(folder).as_posix() for path in found[:8])
            raise FormatError(f"It holds several models: {names}. Unpack it and load one.")
        if found:
            return found[0].parent if pattern in _FOLDER_FILES else found[0]
    raise FormatError("It holds no SavedModel, frozen graph, checkpoint, .tflite or Keras file.")
