"""Reading a text file in blocks of whole records, which threads can then parse apart."""

import bz2
import codecs
import gzip
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opweave.runtime import pool
from opweave.runtime.gate import uninitialised_bytes
from opweave.sql.readers.stability import FileState
from opweave.sql.request import MAX_RECORD_BYTES, ScanRange, SelectError

DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {"GZIP": gzip.open, "BZIP2": bz2.open}
# The first block is short, so that a small LIMIT is answered at once.
_FIRST_BLOCK = 64 * 1024
# A block keeps so much room at its end, so that the scanner can pad it without a copy.
_SPARE_BYTES = 256
# A query over less than this ends sooner in NumPy than a compile does.
LARGE_BYTES = 4 * 1024 * 1024


class Person(NamedTuple):
    """What a person said of their file. Unlike S3's rules, those for such a file find the rest."""

    skip: int | None
    gives_delimiter: bool


@dataclass
class ByteSource:
    """An open file and how to read it, with the bytes read so far, stored and decompressed."""

    file: Any
    size: int | None
    compression: str = "NONE"
    scan_range: ScanRange | None = None
    cancel: threading.Event | None = None
    encoding: str | None = None
    person: Person | None = None
    # How often each thing happened that the reader of the result should be told of.
    notes: Counter[str] = field(default_factory=Counter)
    scanned: int = 0
    processed: int = 0

    def __post_init__(self) -> None:
        self.state = FileState(self.file)

    @property
    def is_large(self) -> bool:
        return max(self.size or 0, self.processed) > LARGE_BYTES

    @property
    def bounds(self) -> tuple[int, int]:
        """The first and last offsets of the scan range."""
        assert self.scan_range and self.size is not None
        start, end = self.scan_range.start, self.scan_range.end
        if start is None:
            return max(self.size - (end or 0), 0), self.size
        return min(start, self.size), self.size if end is None else end

    def check_cancel(self) -> None:
        if self.cancel and self.cancel.is_set():
            raise SelectError("Cancelled", "The query was cancelled.")

    def read(self, size: int) -> bytes:
        self.check_cancel()
        data = self.file.read(size)
        self.scanned += len(data)
        return data


class Blocks:
    """The text of a source. `offset` is that of the next byte that it will give."""

    _scale = 1  # How many of the longest records a block can hold.

    def __init__(self, source: ByteSource) -> None:
        self.source, self.offset, self.ended = source, 0, False
        self._stream: Any = source.file
        if source.compression != "NONE" or source.encoding:
            self._stream = DECOMPRESSORS.get(source.compression, lambda file: file)(source)
        self._decoder = source.encoding and codecs.getincrementaldecoder(source.encoding)()
        self._pending = b""
        start = self.read(len(codecs.BOM_UTF8))
        self.unread(start.removeprefix(codecs.BOM_UTF8))

    def lengthen(self) -> None:
        """Allow blocks longer than a record. Their `cut` or parser must check each one's length."""
        # Python's work for a block is as much as scanning half a megabyte. Each thread gets eight.
        share = (self.source.size or 0) // (8 * pool.size() * MAX_RECORD_BYTES)
        self._scale = min(max(share, 1), 4)

    def read(self, size: int) -> bytearray:
        """Return `size` bytes, or fewer if the text ends."""
        block = uninitialised_bytes(size + _SPARE_BYTES)
        del block[size:]
        filled = min(size, len(self._pending))
        block[:filled], self._pending = self._pending[:filled], self._pending[filled:]
        while filled < size and (count := self._read_into(memoryview(block)[filled:])):
            filled += count
        del block[filled:]
        self.offset, self.ended = self.offset + filled, filled < size
        return block

    def peek(self, size: int) -> bytearray:
        data = self.read(size)
        self.unread(data)
        return data

    def unread(self, data: bytes | bytearray) -> None:
        self._pending, self.offset = bytes(data) + self._pending, self.offset - len(data)

    def _read_into(self, room: memoryview) -> int:
        self.source.check_cancel()
        try:
            count = self._transcode(room) if self._decoder else self._stream.readinto(room)
        except UnicodeError as error:
            message = f"The input is not {self.source.encoding} text: {error}."
            raise SelectError("InvalidTextEncoding", message) from None
        except (OSError, EOFError, zlib.error) as error:
            if self.source.compression == "NONE":
                raise SelectError("TruncatedInput", f"Cannot read the input: {error}") from None
            message = f"The input is damaged, or is not {self.source.compression} data: {error}"
            raise SelectError("TruncatedInput", message) from None
        self.source.processed += count
        if self._stream is self.source.file:
            self.source.scanned += count
        return count

    def _transcode(self, room: memoryview) -> int:
        assert self._decoder
        while not self._pending:
            data = self._stream.read(len(room))
            self._pending = self._decoder.decode(data, final=not data).encode()
            if not data:
                break
        count = min(len(room), len(self._pending))
        room[:count], self._pending = self._pending[:count], self._pending[count:]
        return count

    def records(self, delimiter: bytes, cut: Callable[[bytearray], int]) -> Iterator[bytearray]:
        """Yield blocks. `cut` gives the length of the whole records at the start of some text."""
        longest = MAX_RECORD_BYTES + len(delimiter)
        size, most = _FIRST_BLOCK, self._scale * longest
        while block := self.read(size):
            end = len(block) if self.ended and len(block) < longest else cut(block)
            if not end and len(block) >= longest:
                raise too_long(f"The record at byte {self.offset - len(block)}")
            self.unread(block[end:])
            del block[end:]
            size = min(4 * size, most)
            if block:
                yield block

    def skip_line(self, delimiter: bytes) -> None:
        """Pass over all up to the end of the next delimiter."""
        for block in self.records(delimiter, lambda text: _first_line(text, delimiter)):
            self.unread(block.partition(delimiter)[2])
            return

    def in_range(self, delimiter: bytes, cut: Callable[[bytearray], int]) -> Iterator[bytearray]:
        """As `records`, but only those that start in the scan range."""
        if not self.source.scan_range:
            yield from self.records(delimiter, cut)
            return
        first, last = self.source.bounds
        if first > self.offset:
            self._pending, self.offset = b"", max(first - len(delimiter), 0)
            self._stream.seek(self.offset)
            self.skip_line(delimiter)
        if self.offset > last:
            return
        for block in self.records(delimiter, cut):
            if self.offset > last:
                kept = last + 1 - (self.offset - len(block))
                end = block.find(delimiter, max(kept - len(delimiter), 0))
                yield block if end < 0 else block[: end + len(delimiter)]
                return
            yield block


def _first_line(text: bytearray, delimiter: bytes) -> int:
    return text.find(delimiter) + len(delimiter) if delimiter in text else 0


def too_long(what: str) -> SelectError:
    return SelectError("OverMaxRecordSize", f"{what} is longer than {MAX_RECORD_BYTES} bytes.")


def decode(data: bytes | bytearray) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(error) from None


def not_utf8(error: UnicodeDecodeError) -> SelectError:
    around = bytes(error.object[max(error.start - 12, 0) : error.end + 4])
    return SelectError("InvalidTextEncoding", f"The input is not UTF-8 text at {around!r}.")
