"""Checkpoints: an index that says where each tensor lies in one or more data files."""

import math
import os
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import FormatError, OpweaveError, UnsupportedError, suggest
from opweave.formats import protos
from opweave.formats.files import LFS_START, identify, open_file, parse_binary, read_file
from opweave.formats.table import mask_crc, read_table
from opweave.formats.tensors import decode_array_shape, decode_array_type
from opweave.formats.wire import Cursor

_VERSION = 1


class Checkpoint:
    """The tensors saved under a prefix, such as "model/variables/variables".

    It holds no file open, and threads may share it.
    """

    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self._prefix = os.fspath(prefix)
        path = Path(f"{self._prefix}.index")
        data = read_file(path)
        try:
            self._entries = read_table(data)
            if b"" not in self._entries:
                raise FormatError("It has no header.")
            header = parse_binary(self._entries.pop(b""), protos.BundleHeaderProto)
        except FormatError as error:
            reason = f"It seems to be {kind}." if (kind := identify(data)) else error.message
            raise FormatError(f"Cannot read the checkpoint index '{path}'. {reason}") from None
        self._order = "<" if header.endianness == header.LITTLE else ">"
        if header.version.min_consumer > _VERSION:
            raise UnsupportedError(f"'{path}' is in a checkpoint format newer than {_VERSION}.")
        self._shard_count = header.num_shards
        self._unread = set(self.keys())

    def keys(self) -> list[str]:
        """Return the tensors' names. A partitioned variable is listed once."""
        whole = (key for key in self._entries if not key.startswith(b"\0"))
        return [key.decode(errors="surrogateescape") for key in whole]

    def read(self, key: str) -> Array:
        """Return a tensor as a read-only array, which no later change to the files affects."""
        name = key.encode(errors="surrogateescape")
        try:
            if name not in self._entries:
                raise FormatError(f"There is no such tensor.{suggest(key, self.keys())}")
            entry = parse_binary(self._entries[name], protos.BundleEntryProto)
            array = self._join_slices(name, entry) if entry.slices else self._read_stored(entry)
        except OpweaveError as error:
            context = f"Cannot read {key!r} from the checkpoint '{self._prefix}'."
            raise type(error)(f"{context} {error.message}") from None
        except MemoryError:
            raise FormatError(f"The checkpoint's {key!r} does not fit in memory.") from None
        array.flags.writeable = False
        self._unread.discard(key)
        return array

    def unread_sizes(self) -> dict[str, int]:
        """Return the bytes that each tensor takes, for those that have not been read."""
        return {key: sum(part.size for part in self._parts(key)) for key in self._unread}

    def fingerprint(self, key: str) -> list[tuple[int, int]]:
        """Return the size and the checksum of each stored part of a tensor, if it is there."""
        return [(part.size, part.crc32c) for part in self._parts(key)]

    def _parts(self, key: str) -> list[Any]:
        name = key.encode(errors="surrogateescape")
        if name not in self._entries:
            return []
        entry = parse_binary(self._entries[name], protos.BundleEntryProto)
        return [self._slice_entry(name, piece.extent) for piece in entry.slices] or [entry]

    def _shard_path(self, shard: int) -> Path:
        return Path(f"{self._prefix}.data-{shard:05d}-of-{self._shard_count:05d}")

    def _shard_size(self, shard: int) -> int:
        with open_file(self._shard_path(shard), record=False) as (_, size):
            return size

    def _read_stored(self, entry: Any) -> Array:
        dtype = decode_array_type(entry.dtype)
        shape = decode_array_shape(entry.shape)
        least = _least_bytes(dtype, shape)
        if entry.size < least or (entry.size > least and dtype != dtypes.string):
            raise FormatError(f"Its {entry.size} bytes are no {dtypes.name(dtype)}{list(shape)}.")
        raw = self._read_bytes(entry)
        if dtype == dtypes.string:
            array, crc = _decode_strings(raw.tobytes(), math.prod(shape), self._order)
        else:
            array, crc = raw.view(dtype), google_crc32c.value(raw)
        if mask_crc(crc) != entry.crc32c:
            raise self._shard_error(entry.shard_id, "fails the checksum")
        if self._order == ">" and dtype != dtypes.string:
            raw.view(f"u{dtypes.real_part(dtype).itemsize}").byteswap(inplace=True)
        if dtype == dtypes.bool_:  # Compiled code relies on a true value being exactly 1.
            np.minimum(raw, 1, out=raw)
        return array.reshape(shape)

    def _read_bytes(self, entry: Any) -> Array:
        # The index has each tensor's checksum, and a loaded weight is named by its content.
        with open_file(self._shard_path(entry.shard_id), record=False) as (file, size):
            if 0 <= entry.offset <= size - entry.size:
                raw = np.empty(entry.size, np.uint8)
                file.seek(entry.offset)
                if file.readinto(raw.data) == entry.size:
                    return raw
        raise self._shard_error(entry.shard_id, f"is cut short at {size} bytes")

    def _shard_error(self, shard: int, problem: str) -> FormatError:
        path = self._shard_path(shard)
        with open_file(path) as (file, _):
            # Weights can begin like any kind of file, so only this long signature is trusted.
            if file.read(len(LFS_START)) == LFS_START:
                problem = f"is {identify(LFS_START)}"
        return FormatError(f"'{path}' {problem}.")

    def _join_slices(self, name: bytes, entry: Any) -> Array:
        dtype = decode_array_type(entry.dtype)
        shape = decode_array_shape(entry.shape)
        regions = [slice_region(piece.extent, shape) for piece in entry.slices]
        parts = [self._slice_entry(name, piece.extent) for piece in entry.slices]
        shards = {part.shard_id for part in parts}
        if _least_bytes(dtype, shape) > sum(map(self._shard_size, shards)):
            raise FormatError(f"The data files are too short for its shape {list(shape)}.")
        whole = np.empty(shape, dtype)
        filled = np.zeros(shape, bool)
        for region, part in zip(regions, parts, strict=True):
            if (part.dtype, decode_array_shape(part.shape)) != (entry.dtype, whole[region].shape):
                raise FormatError("One of its slices has the wrong type or shape.")
            if filled[region].any():
                raise FormatError("Its slices overlap.")
            whole[region] = self._read_stored(part)
            filled[region] = True
        if not filled.all():
            raise FormatError("Its slices leave a gap.")
        return whole

    def _slice_entry(self, name: bytes, extents: Any) -> Any:
        key = _slice_key(name, extents)
        if key not in self._entries:
            raise FormatError("One of its slices is missing.")
        return parse_binary(self._entries[key], protos.BundleEntryProto)


def _least_bytes(dtype: DType, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * (1 if dtype == dtypes.string else dtype.itemsize)


def _decode_strings(data: bytes, count: int, order: str) -> tuple[Array, int]:
    """Return the strings and their CRC. The data is the lengths, their checksum, and the text."""
    cursor = Cursor(data)
    sizes = [cursor.varint() for _ in range(count)]
    if cursor.remaining != 4 + sum(sizes):
        raise FormatError("The lengths of its strings do not add up.")
    # The checksum covers the lengths as 32-bit integers, not as they are stored.
    crc = google_crc32c.value(np.array(sizes, np.uint64).astype(f"{order}u4").tobytes())
    crc = google_crc32c.extend(crc, data[-cursor.remaining :])
    cursor.take(4)
    return np.array([cursor.take(size) for size in sizes], dtypes.string), crc


def slice_region(extents: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Return the index of a slice within the whole. The ellipsis keeps a scalar an array."""
    if len(extents) != len(shape):
        raise FormatError("One of its slices has the wrong number of axes.")
    region = []
    for extent, size in zip(extents, shape, strict=True):
        stop = extent.start + extent.length if extent.HasField("length") else size
        if not 0 <= extent.start <= stop <= size:
            raise FormatError("One of its slices lies outside it.")
        region.append(slice(extent.start, stop))
    return (*region, ...)


def _slice_key(name: bytes, extents: Any) -> bytes:
    """Return the key of a slice: 0, name, rank and extents in TensorFlow's "ordered code"."""
    escapes = {0x00: b"\x00\xff", 0xFF: b"\xff\x00"}
    key = b"\0" + b"".join(escapes.get(byte, bytes([byte])) for byte in name) + b"\0\1"
    key += bytes([1, len(extents)]) if extents else b"\0"
    for extent in extents:
        key += _ordered_integer(extent.start)
        key += _ordered_integer(extent.length if extent.HasField("length") else -1)
    return key


def _ordered_integer(value: int) -> bytes:
    """Encode -1 or more in n bytes, whose n leading one bits give the length."""
    if value == -1:
        return b"\x7f"
    size = value.bit_length() // 7 + 1
    return (value | ((1 << size) - 1) << 7 * size).to_bytes(size, "big")
