"""The sorted key-value table of a checkpoint's index, in LevelDB's layout.

A footer points to an index block, whose values point to the data blocks.
"""

import struct
from collections.abc import Iterator, Mapping

import google_crc32c

from opweave.errors import FormatError
from opweave.formats.wire import Cursor, encode_varint

_FOOTER_BYTES = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
# A key may borrow the start of the one before it. TensorFlow spells out every 16th key, so its
# keys come to at most 16 times their block; without a limit they could come to its square.
_MAX_EXPANSION = 64
# Public TensorFlow writes plain blocks, Google's own build Snappy ones, and each reads both.
_PLAIN, _SNAPPY = 0, 1
_MAX_SNAPPY_RATIO = 22  # Snappy's densest element copies 64 bytes and takes three.


def mask_crc(crc: int) -> int:
    """Scramble a CRC32C as TensorFlow does before storing it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Return every entry, having checked each block's checksum."""
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise FormatError("It is cut short or of another kind.")
    footer = Cursor(data[-_FOOTER_BYTES:])
    _read_extent(footer)  # Of the meta block, which checkpoints leave empty.
    table: dict[bytes, bytes] = {}
    previous_end = 0
    for _, pointer in _entries(_block(data, *_read_extent(footer))):
        start, end = _read_extent(Cursor(pointer))
        if start < previous_end:
            raise FormatError("Its blocks overlap.")
        table.update(_entries(_block(data, start, end)))
        previous_end = end
    return table


def _read_extent(cursor: Cursor) -> tuple[int, int]:
    start = cursor.varint()
    return start, start + cursor.varint()


def _block(data: bytes, start: int, end: int) -> bytes:
    """Return a block. One byte that names its compression and a checksum of both follow it."""
    if end + 5 > len(data):
        raise FormatError("A block lies beyond its end.")
    stored = int.from_bytes(data[end + 1 : end + 5], "little")
    if mask_crc(google_crc32c.value(data[start : end + 1])) != stored:
        raise FormatError(f"The block at byte {start} fails its checksum.")
    if data[end] not in (_PLAIN, _SNAPPY):
        raise FormatError(f"The block at byte {start} has the unknown compression {data[end]}.")
    return _decompress(data[start:end]) if data[end] == _SNAPPY else data[start:end]


def _decompress(block: bytes) -> bytes:
    import cramjam

    if Cursor(block).varint() > _MAX_SNAPPY_RATIO * len(block):
        raise FormatError("A compressed block declares more bytes than it can hold.")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError:
        raise FormatError("A compressed block is damaged.") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    # A block ends with offsets for binary search and their count, all of four bytes.
    size = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if size < 0:
        raise FormatError("A block is too short.")
    cursor = Cursor(block[:size])
    allowance = _MAX_EXPANSION * size
    key = b""
    while cursor.remaining:
        shared, unshared, value_size = cursor.varint(), cursor.varint(), cursor.varint()
        allowance -= shared
        if shared > len(key) or allowance < 0:
            raise FormatError("A key borrows too much from the one before it.")
        key = key[:shared] + cursor.take(unshared)
        yield key, cursor.take(value_size)


def encode_table(entries: Mapping[bytes, bytes]) -> bytes:
    """Return a table of at least one entry, with all of them in one data block."""
    data = bytearray()
    extent = _append_block(data, sorted(entries.items()))
    meta = _append_block(data, [])
    index = _append_block(data, [(max(entries), extent)])
    return bytes(data) + (meta + index).ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC


def _append_block(data: bytearray, entries: list[tuple[bytes, bytes]]) -> bytes:
    """Append a block whose keys are all spelled out, and return its encoded extent."""
    block = bytearray()
    offsets = []
    for key, value in entries:
        offsets.append(len(block))
        block += b"\0" + encode_varint(len(key)) + encode_varint(len(value)) + key + value
    offsets = offsets or [0]
    block += struct.pack(f"<{len(offsets) + 1}I", *offsets, len(offsets))
    extent = encode_varint(len(data)) + encode_varint(len(block))
    block.append(_PLAIN)
    data += block + mask_crc(google_crc32c.value(bytes(block))).to_bytes(4, "little")
    return extent
