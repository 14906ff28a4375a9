"""Reading the container of compiled models and cached programs. It needs only NumPy.

A container is a header and blobs, which start on cache lines so that arrays can be mapped. A blob
is known by its offset, size and CRC-32. A document is a blob of JSON, in which an object with the
key "$" stands for a value that JSON lacks; `_DECODERS` has them all. Names in a document are
imported, so a container is code and must come from a source that is trusted.
"""

import functools
import importlib
import json
import struct
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import FormatError, UnsupportedError

MAGIC = b"\x89OPWEAVE"
VERSION = 1
# The magic number, the version, the file's size, the CRC-32 of all the blobs, the root document's
# offset, size and CRC-32, and the CRC-32 of these fields.
HEADER = struct.Struct("<8sIQIQQII")
ALIGNMENT = 64
# Checking a larger array would read all the weights, where a start needs none of them yet.
MAX_CHECKED_BYTES = 1 << 16

Blob: TypeAlias = Sequence[int]


class Container:
    """`name` is for messages. Arrays are read-only views of `content`.

    One that `is_checked` already, as the cache's are, has no checksums on its blobs.
    """

    def __init__(self, content: Any, name: str, *, is_checked: bool = False) -> None:
        self._content, self._name, self._is_checked = memoryview(content), name, is_checked
        header = bytes(self._content[: HEADER.size])
        if not header.startswith(MAGIC):
            raise FormatError(f"'{name}' is not a compiled model; make one with `opweave compile`.")
        if len(header) < HEADER.size:
            raise FormatError(f"'{name}' is cut short at {len(header)} bytes.")
        _, version, size, self.checksum, *root, header_crc = HEADER.unpack(header)
        if version > VERSION:
            raise UnsupportedError(
                f"'{name}' has format {version}, and this opweave reads up to {VERSION}. "
                "Upgrade opweave, or compile the model again."
            )
        if zlib.crc32(header[:-4]) != header_crc:
            raise self._damaged("its header")
        if size != len(self._content):
            problem = "is cut short" if size > len(self._content) else "has been added to"
            raise FormatError(f"'{name}' {problem}: it has {len(self._content)} bytes of {size}.")
        self.root = self.document(root)

    def document(self, blob: Blob) -> Any:
        return json.loads(bytes(self._checked(blob)), object_hook=self._decode)

    def verify(self) -> None:
        """Check every byte."""
        if zlib.crc32(self._content[HEADER.size :]) != self.checksum:
            raise self._damaged("its content")

    def _checked(self, blob: Blob) -> memoryview:
        offset, size, crc = blob
        content = self._content[offset : offset + size]
        if not self._is_checked and zlib.crc32(content) != crc:
            raise self._damaged(f"the part at byte {offset}")
        return content

    def _damaged(self, part: str) -> FormatError:
        return FormatError(f"'{self._name}' is damaged: {part} fails the checksum.")

    def _decode(self, item: dict[str, Any]) -> Any:
        if (tagged := item.get("$")) is None:
            return item
        match tagged:
            case "array", dtype, shape, blob:
                return self._array(dtype, shape, blob)
            case "blob", blob:
                return bytes(self._checked(blob))
        return _DECODERS[tagged[0]](*tagged[1:])

    def _array(self, dtype: DType, shape: list[int], blob: Blob) -> Array:
        # Code trusts constant indices, but no float or byte can lead it outside an array.
        is_harmless = dtype.itemsize == 1 or dtypes.kind(dtype) == "f"
        if blob[1] <= MAX_CHECKED_BYTES or not is_harmless:
            self._checked(blob)
        return np.frombuffer(self._content[blob[0] : blob[0] + blob[1]], dtype).reshape(shape)


def resolve(module: str, name: str) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise UnsupportedError(f"The compiled model needs {module}.{name}: {error}.") from None


def _objects(shape: list[int], elements: Sequence[Any]) -> Array:
    array = np.fromiter(elements, object, len(elements)).reshape(shape)
    array.flags.writeable = False
    return array


def _strings(shape: list[int], text: bytes, ends: Array) -> Array:
    stops = ends.tolist()
    return _objects(shape, [text[a:b] for a, b in zip([0, *stops], stops, strict=False)])


def _record(kind: type, fields: dict[str, Any]) -> Any:
    return kind(**fields)


_DECODERS: dict[str, Callable[..., Any]] = {
    "attribute": getattr,
    "bytes": lambda text: text.encode("latin-1"),
    "complex": complex,
    "dict": lambda *pairs: dict(pairs),
    "dtype": dtypes.dtype_of,
    "ellipsis": lambda: ...,
    "frozenset": lambda *items: frozenset(items),
    "instance": lambda kind, *arguments: kind(*arguments),
    "name": resolve,
    "objects": _objects,
    "partial": lambda function, args, keywords: functools.partial(function, *args, **keywords),
    "range": range,
    "record": _record,
    "scalar": lambda array: array[()],
    "slice": slice,
    "strings": _strings,
    "tuple": lambda *items: items,
}
