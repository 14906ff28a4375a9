"""Opening model files, and saying what is wrong with one that cannot be read."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from io import BufferedReader
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError

from opweave.errors import FormatError
from opweave.formats import protos
from opweave.formats.text import parse_text

# Protobuf's own limit on a message.
MAX_FILE_BYTES = 2**31
LFS_START = b"version https://git-lfs"

HDF5 = rb"\x89HDF\r\n"
ZIP, TAR = rb"PK\x03\x04", rb".{257}ustar"
GZIP, BZIP2, XZ = rb"\x1f\x8b\x08", rb"BZh[1-9]1AY&SY", rb"\xfd7zXZ\x00"

_HEAD_BYTES = 4096
# Binary messages have field tags in this range among their first bytes; text never has.
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")

_SAVED_MODEL = "a SavedModel's saved_model file; load the folder that holds it"
_META_GRAPH = "a MetaGraph; give it the suffix .meta, and keep its checkpoint beside it"
# How other files begin. Some patterns are loose, so they only explain a failure to parse.
_SIGNATURES = {
    rb"\x89OPWEAVE": "machine code; if you trust it, use ow.load_compiled or --compiled",
    rb".{4}TFL3": "a TensorFlow Lite model; give it the suffix .tflite",
    HDF5: "a Keras HDF5 file; give it the suffix .h5",
    rb"PK\x03\x04.{26}(metadata|config)\.json": "a .keras file; give it that suffix",
    ZIP: "a zip archive; unpack it first",
    GZIP: "a gzip or tar.gz archive; unpack it first",
    TAR: "a tar archive; unpack it first",
    LFS_START: "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html)": "a web page; download the raw file instead",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; save it as UTF-8",
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]": "an ONNX model, which opweave does not read",
    rb"\x08\x01\x12|\W*(saved_model_schema_version|meta_graphs)\b": _SAVED_MODEL,
    rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\x12|\W*meta_info_def\b": _META_GRAPH,
}


# What changes when a file does; None for what is not a file.
Stamp: TypeAlias = tuple[int, ...] | None
_opened: ContextVar[dict[Path, Stamp] | None] = ContextVar("opened", default=None)


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    is_file = stat.S_ISREG(status.st_mode)
    return (status.st_ino, status.st_size, status.st_ctime_ns) if is_file else None


@contextmanager
def recording() -> Iterator[dict[Path, Stamp]]:
    """Collect the files that `open_file` opens inside, each as it was when first opened."""
    opened: dict[Path, Stamp] = {}
    token = _opened.set(opened)
    try:
        yield opened
    finally:
        _opened.reset(token)


@contextmanager
def open_file(path: Path, *, record: bool = True) -> Iterator[tuple[BufferedReader, int]]:
    """Give a regular file and its size. Failures to open or read it become `FormatError`."""
    if record and (opened := _opened.get()) is not None and path not in opened:
        opened[path] = stamp_of(path)
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):  # Opening a pipe would wait for a writer.
            kind = "a folder" if stat.S_ISDIR(mode) else "a pipe or a device"
            raise FormatError(f"'{path}' is {kind}, not a file.")
        with path.open("rb") as file:
            yield file, os.fstat(file.fileno()).st_size
    except OSError as error:
        raise FormatError(f"Cannot read '{path}': {error.strerror}.") from None
    except MemoryError:
        raise FormatError(f"Cannot read '{path}': it does not fit in memory.") from None


def read_file(path: Path) -> bytes:
    """Return the bytes of a file that is neither empty nor beyond `MAX_FILE_BYTES`."""
    with open_file(path) as (file, size):
        if size == 0:
            raise FormatError(f"'{path}' is empty.")
        if size > MAX_FILE_BYTES:
            raise FormatError(f"'{path}' is beyond the limit of {MAX_FILE_BYTES >> 30} GiB.")
        return file.read()


def begins(head: bytes, pattern: bytes) -> bool:
    return re.match(pattern, head, re.DOTALL) is not None


def is_archive(path: Path) -> bool:
    """A .keras file is a zip archive too, but its frontend reads it as it is."""
    if path.suffix.lower() == ".keras" or not os.path.isfile(path):
        return False
    with open_file(path, record=False) as (file, _):
        head = file.read(_HEAD_BYTES)
    return any(begins(head, start) for start in (ZIP, TAR, GZIP, BZIP2, XZ))


def identify(data: bytes) -> str | None:
    """Return what kind of file this seems to be, with advice, as words to follow "it is"."""
    head = data[:_HEAD_BYTES]
    kinds = (kind for start, kind in _SIGNATURES.items() if begins(head, start))
    return next(kinds, None)


def read_message(path: Path, message_type: Any, has_content: Callable[[Any], bool]) -> Any:
    """Parse a file that holds one message, binary or text, whatever its suffix says.

    Unknown fields are allowed, so foreign files may parse too: `has_content` tells them apart.
    """
    data = read_file(path)
    try:
        if _CONTROL_CHARACTER.search(data, 0, _HEAD_BYTES):
            message = parse_binary(data, message_type)
        else:
            message = parse_text(data, message_type)
        if has_content(message):
            return message
        reason = "It holds no graph."
    except FormatError as error:
        reason = error.message
    except MemoryError:
        reason = "It does not fit in memory."
    kind = identify(data)
    expected = (_SAVED_MODEL, protos.SavedModel), (_META_GRAPH, protos.MetaGraphDef)
    if kind and (kind, message_type) not in expected:
        reason = f"It seems to be {kind}."
    raise FormatError(f"Cannot read '{path}' as a {message_type.DESCRIPTOR.name}. {reason}")


def parse_binary(data: bytes, message_type: Any) -> Any:
    """Parse a message's binary form."""
    try:
        return message_type.FromString(data)
    except DecodeError:
        name = message_type.DESCRIPTOR.name
        raise FormatError(f"The {name} is cut short, damaged or of another kind.") from None
