"""Columns of plain numbers in Snappy pages, which cramjam unpacks twice as fast as Arrow does."""

from collections.abc import Iterator
from typing import Any

import cramjam
import pyarrow as pa

_TYPES = {"DOUBLE": pa.float64(), "FLOAT": pa.float32(), "INT64": pa.int64(), "INT32": pa.int32()}
_ALIGNMENT = 64
# The numbers of the fields of parquet.thrift's PageHeader and DataPageHeader, and of its enums.
_TYPE, _SIZE, _STORED_SIZE, _DATA_PAGE_HEADER = 1, 2, 3, 5
_COUNT, _ENCODING = 1, 2
_DATA_PAGE = _PLAIN = 0
# The types of Thrift's compact protocol.
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12


def is_plain(chunk: Any, kind: pa.DataType) -> bool:
    """Tell from its metadata whether a column chunk is worth giving to `read`."""
    return (
        chunk.compression == "SNAPPY"
        and _TYPES.get(chunk.physical_type, pa.null()) == kind
        and set(chunk.encodings) <= {"PLAIN", "RLE", "BIT_PACKED"}
        and not (chunk.is_stats_set and chunk.statistics.null_count)
    )


def read(data: memoryview, rows: int, kind: pa.DataType, is_nullable: bool) -> pa.Array | None:
    """Return the values of a chunk. Whatever is unusual or damaged is left to Arrow."""
    size = rows * kind.byte_width
    try:
        pages = list(_pages(data, rows, kind.byte_width))
        # A page's levels come before its values. Unpacked from the last to the first, each page
        # covers the levels of the one after it, and only the first one's need room of their own.
        room = -(-max(levels for *_, levels in pages) // _ALIGNMENT) * _ALIGNMENT
        buffer, end = pa.allocate_buffer(room + size), room + size
        for stored, full_size, levels in reversed(pages):
            _unpack(
                stored, memoryview(buffer).cast("B")[end - full_size : end], levels, is_nullable
            )
            end -= full_size - levels
    except (ValueError, LookupError, TypeError, RecursionError, cramjam.DecompressionError):
        return None
    return pa.Array.from_buffers(kind, rows, [None, buffer.slice(room)])


def _pages(data: memoryview, rows: int, width: int) -> Iterator[tuple[memoryview, int, int]]:
    """Yield each page as it is stored, its full size, and the bytes that precede its values."""
    offset = 0
    while rows:
        header, offset = _struct(data, offset)
        count, size = header[_DATA_PAGE_HEADER][_COUNT], header[_SIZE]
        kinds = header[_TYPE], header[_DATA_PAGE_HEADER][_ENCODING]
        # A null has a level but no value. Levels take at most a byte a row, and some headers.
        levels = size - count * width
        if kinds != (_DATA_PAGE, _PLAIN) or not 0 < count <= rows or not 0 <= levels <= count + 16:
            raise ValueError
        stored = data[offset:][: header[_STORED_SIZE]]
        yield stored, size, levels
        offset, rows = offset + len(stored), rows - count


def _unpack(stored: memoryview, page: memoryview, levels: int, is_nullable: bool) -> None:
    if cramjam.snappy.decompress_raw_into(stored, page) != len(page):
        raise ValueError
    if levels != (4 + int.from_bytes(page[:4], "little") if is_nullable else 0):
        raise ValueError


def _struct(data: memoryview, offset: int) -> tuple[dict[int, Any], int]:
    """Return the integers and the structs among a Thrift struct's fields, and its end."""
    fields: dict[int, Any] = {}
    number = 0
    while tag := data[offset]:
        number, kind, offset = number + (tag >> 4), tag & 15, offset + 1
        if not tag >> 4 or kind not in (*_BOOLEANS, *_INTEGERS, _BINARY, _STRUCT):
            raise ValueError
        if kind == _STRUCT:
            fields[number], offset = _struct(data, offset)
        elif kind not in _BOOLEANS:
            value, offset = _varint(data, offset)
            fields[number] = value >> 1 ^ -(value & 1)
            offset += value if kind == _BINARY else 0
    return fields, offset + 1


def _varint(data: memoryview, offset: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, offset + count + 1
    raise ValueError
