"""Writing the container that container.py describes."""

import dataclasses
import enum
import functools
import json
import sys
import types
import zlib
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import xxhash

from opweave import dtypes
from opweave.dtypes import Array
from opweave.errors import UnsupportedError
from opweave.formats.container import ALIGNMENT, HEADER, MAGIC, VERSION, Blob

_MAX_INLINE_BYTES = 256


class ContainerWriter:
    """Equal blobs are written once. `modules` collects those that the documents name."""

    def __init__(self, file: IO[bytes], *, checksums: bool = True) -> None:
        self._crc32: Callable[..., int] = zlib.crc32 if checksums else lambda *_: 0
        self._file, self._size, self._crc = file, HEADER.size, 0
        self._blobs: dict[bytes, Blob] = {}
        self.modules: set[str] = set()
        file.write(bytes(HEADER.size))

    def document(self, value: Any) -> Blob:
        """Write a value. One that is not plain data, such as a closure, is an UnsupportedError."""
        return self._blob(json.dumps(self._encode(value), separators=(",", ":")).encode())

    def finish(self, root: Any) -> None:
        blob = self.document(root)
        fields = HEADER.pack(MAGIC, VERSION, self._size, self._crc, *blob, 0)[:-4]
        self._file.seek(0)
        self._file.write(fields + zlib.crc32(fields).to_bytes(4, "little"))

    def _blob(self, content: Any) -> Blob:
        digest = xxhash.xxh3_128_digest(content)
        if digest not in self._blobs:
            padding = bytes(-self._size % ALIGNMENT)
            self._blobs[digest] = [self._size + len(padding), len(content), self._crc32(content)]
            for part in padding, content:
                self._file.write(part)
                self._size, self._crc = self._size + len(part), self._crc32(part, self._crc)
        return self._blobs[digest]

    def _encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is list:
            return [*map(self._encode, value)]
        if kind is dict and all(type(key) is str and key != "$" for key in value):
            return {key: self._encode(item) for key, item in value.items()}
        return {"$": [*map(self._encode, self._parts(value))]}

    def _parts(self, value: Any) -> tuple[Any, ...]:
        """Return the name of a decoder, and the arguments from which it makes the value."""
        match value:
            case enum.Enum():
                return "attribute", type(value), value.name
            case np.ndarray():
                return self._array_parts(value)
            case np.generic():
                return "scalar", np.asarray(value)
            case np.dtype():
                return "dtype", value.name if dtypes.is_bfloat16(value) else value.str
            case bytes() if len(value) <= _MAX_INLINE_BYTES:
                return "bytes", value.decode("latin-1")
            case bytes():
                return "blob", self._blob(value)
            case tuple() if hasattr(value, "_fields"):
                return "instance", type(value), *value
            case tuple():
                return "tuple", *value
            case frozenset():
                return "frozenset", *value
            case dict():
                return "dict", *map(list, value.items())
            case str():
                return "instance", type(value), str(value)
            case complex():
                return "complex", value.real, value.imag
            case slice() | range():
                return type(value).__name__, value.start, value.stop, value.step
            case types.EllipsisType():
                return ("ellipsis",)
            case functools.partial():
                return "partial", value.func, value.args, value.keywords
            case types.MethodType() | types.BuiltinMethodType() if _is_bound(value):
                return "attribute", value.__self__, value.__name__
        if (name := _global_name(value)) is not None:
            self.modules.add(name[0])
            return "name", *name
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = (field.name for field in dataclasses.fields(value) if field.init)
            return "record", type(value), {name: getattr(value, name) for name in fields}
        raise UnsupportedError(
            f"A compiled model cannot hold {value!r:.80}: a function that runs on the host must "
            "be defined at the top of a module, and its options must be plain data."
        )

    def _array_parts(self, array: Array) -> tuple[Any, ...]:
        shape = list(array.shape)
        if not array.dtype.hasobject:
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            return "array", array.dtype, shape, self._blob(content)
        elements = array.reshape(-1).tolist()
        if len(elements) > 8 and all(type(element) is bytes for element in elements):
            return "strings", shape, b"".join(elements), np.cumsum([*map(len, elements)])
        return "objects", shape, elements


def _is_bound(method: Any) -> bool:
    return not isinstance(method.__self__, types.ModuleType | None)


def _global_name(value: Any) -> tuple[str, str] | None:
    """Return the module and the name under which a function, class or constant can be imported."""
    module = getattr(value, "__module__", None) or "numpy"
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is value:
        return module, name
    # Each elementwise primitive, say, is a constant beside its class.
    members = vars(sys.modules.get(module, types))
    return next(((module, name) for name, member in members.items() if member is value), None)
