"""Numbers without nulls in Snappy pages, which cramjam unpacks twice as fast as Arrow does."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cramjam
import numpy as np
import pyarrow as pa

from opweave.dtypes import Array
from opweave.sql.readers.scanning.code import scanners
from opweave.sql.readers.scanning.function import PADDING

_TYPES = {"DOUBLE": pa.float64(), "INT64": pa.int64()}
_WIDTH = 8
_ROOM = 64  # More than a page's levels take, and it keeps the values aligned.
# The numbers of the fields of parquet.thrift's page headers, and of its enums.
_TYPE, _SIZE, _STORED_SIZE, _COUNT, _ENCODING = 1, 2, 3, 1, 2
_V2_NULLS, _V2_ENCODING, _V2_LEVELS, _V2_IS_COMPRESSED = 2, 4, (5, 6), 7
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_HEADERS = {_DATA_PAGE: 5, _DICTIONARY_PAGE: 7, _DATA_PAGE_V2: 8}
_PLAIN, _INDEXED = 0, (2, 8)
# The types of Thrift's compact protocol.
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12


class _Page(NamedTuple):
    kind: int
    encoding: int
    values: int
    size: int
    stored: memoryview
    is_compressed: bool = True


def suits(chunk: Any, kind: pa.DataType) -> bool:
    """Tell from its metadata whether a column chunk is worth giving to `read`."""
    is_numeric = (
        chunk.compression == "SNAPPY" and _TYPES.get(chunk.physical_type, pa.null()) == kind
    )
    return is_numeric and not (chunk.is_stats_set and chunk.statistics.null_count)


def read(data: memoryview, rows: int, kind: pa.DataType, is_nullable: bool) -> pa.Array | None:
    """Return the values of a chunk. Whatever is unusual or damaged is left to Arrow."""
    buffer = pa.allocate_buffer(_ROOM + rows * _WIDTH)
    try:
        _decode(list(_pages(data)), np.frombuffer(buffer, np.uint8), is_nullable)
    except (ValueError, LookupError, TypeError, RecursionError, cramjam.DecompressionError):
        return None
    return pa.Array.from_buffers(kind, rows, [None, buffer.slice(_ROOM)])


def _decode(pages: list[_Page], out: Array, is_nullable: bool) -> None:
    """A plain page is unpacked in place, last first, so that the one before covers its levels."""
    dictionary, end = np.empty(0, np.uint8), len(out)
    if pages[0].kind == _DICTIONARY_PAGE:
        page = pages.pop(0)
        _require(page.size == page.values * _WIDTH <= end and page.encoding in (_PLAIN, *_INDEXED))
        dictionary = _unpacked(page, np.empty(page.size, np.uint8), b"")
    _require(_ROOM + sum(page.values for page in pages) * _WIDTH == end)
    for page in reversed(pages):
        start = end - page.values * _WIDTH
        levels = _no_nulls(page.values) if is_nullable and page.kind == _DATA_PAGE else b""
        _require(page.kind != _DICTIONARY_PAGE and 0 < page.size <= len(out))
        if page.encoding == _PLAIN:
            _unpacked(page, out[start - len(levels) : end], levels)
        else:
            _require(page.encoding in _INDEXED)
            padded = np.zeros(page.size + PADDING, np.uint8)
            size = len(_unpacked(page, padded[: page.size], levels))
            counts = size, page.values, len(dictionary) // _WIDTH
            _require(scanners().look_up(padded[len(levels) :], *counts, dictionary, out[start:end]))
        end = start


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _no_nulls(count: int) -> bytes:
    """Return the levels of so many values that are all there: their size, and one run of ones."""
    digits = [count << 1 >> shift & 0x7F for shift in range(0, count.bit_length() + 1, 7)]
    run = bytes([*(digit | 0x80 for digit in digits[:-1]), digits[-1], 1])
    return len(run).to_bytes(4, "little") + run


def _unpacked(page: _Page, room: Array, levels: bytes) -> Array:
    """Fill the room with a page that starts with these levels, and return what follows them."""
    _require(len(room) == page.size)
    if page.is_compressed:
        _require(cramjam.snappy.decompress_raw_into(page.stored, room.data) == page.size)
    else:
        room.data[:] = page.stored
    _require(room[: len(levels)].tobytes() == levels)
    return room[len(levels) :]


def _pages(data: memoryview) -> Iterator[_Page]:
    offset = 0
    while offset < len(data):
        header, offset = _struct(data, offset)
        own, stored = header[_HEADERS[header[_TYPE]]], data[offset:][: header[_STORED_SIZE]]
        _require(own[_COUNT] > 0 and len(stored) == header[_STORED_SIZE])
        if (kind := header[_TYPE]) == _DATA_PAGE_V2:  # Its levels lie before what is compressed.
            levels = sum(own[field] for field in _V2_LEVELS)
            _require(own[_V2_NULLS] == 0 <= levels)
            body = header[_SIZE] - levels, stored[levels:], own.get(_V2_IS_COMPRESSED, True)
            yield _Page(kind, own[_V2_ENCODING], own[_COUNT], *body)
        else:
            yield _Page(kind, own[_ENCODING], own[_COUNT], header[_SIZE], stored)
        offset += len(stored)


def _struct(data: memoryview, offset: int) -> tuple[dict[int, Any], int]:
    """Return the flags, integers and structs among a Thrift struct's fields, and its end."""
    fields: dict[int, Any] = {}
    number = 0
    while tag := data[offset]:
        number, kind, offset = number + (tag >> 4), tag & 15, offset + 1
        if not tag >> 4 or kind not in (*_BOOLEANS, *_INTEGERS, _BINARY, _STRUCT):
            raise ValueError
        if kind == _STRUCT:
            fields[number], offset = _struct(data, offset)
        elif kind in _BOOLEANS:
            fields[number] = kind == _BOOLEANS[0]
        else:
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
