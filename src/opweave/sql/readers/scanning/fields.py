"""Scanning a block, and taking columns from it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from opweave.dtypes import Array
from opweave.sql.columns import FIELD, bits, from_numpy
from opweave.sql.readers.csv_dialect import Dialect
from opweave.sql.readers.scanning.code import scanners
from opweave.sql.readers.scanning.function import NO_BYTE, PADDING, SHORT, STRIDE
from opweave.sql.readers.scanning.number_code import MAX_DIGITS
from opweave.sql.request import MAX_RECORD_BYTES

_MEMBER = re.compile(
    rb'([ \t]*([{,])[ \t]*"([^"\\\x00-\x1f]*)"[ \t]*:[ \t]*)(?:"[^"\n]*"|[-+.\w]+)'
)
_LINE_END = re.compile(rb"[ \t]*}[ \t\r]*\n")
_POWERS_OF_TEN = np.array([float(10**power) for power in range(MAX_DIGITS + 1)])


class Fields(NamedTuple):
    """`firsts` has the number of each row's first mark, and a field takes up `span` marks.

    `trimmed` gives the bytes that are no part of a field: its quote, the CR of a line's end, and
    the space around it. See `function` for what a mark is.
    """

    text: Array
    marks: Array
    firsts: Array
    span: int
    trimmed: tuple[int, int, int]
    has_escapes: bool = False

    def take(self, rows: Array) -> "Fields":
        return self._replace(firsts=self.firsts.take(rows))

    def texts(self, number: int, valid: Array | None = None) -> pa.Array:
        offsets = _room(len(self.firsts) + 1, np.int64)
        joined = pa.allocate_buffer(len(self.text), resizable=True)
        scanners().copy(*self._column(number), int(self.has_escapes), offsets, joined.address)
        joined.resize(int(offsets[-1]), shrink_to_fit=True)
        buffers = [None if valid is None else bits(valid), pa.py_buffer(offsets), joined]
        return pa.Array.from_buffers(FIELD, len(self.firsts), buffers)

    def numbers(self, number: int, kind: pa.DataType) -> pa.Array | None:
        """Return int64 or float64, unless a field is anything but a short, plain number."""
        if self.trimmed[0] in b"-.0123456789":  # A quoted field could pass for a number.
            return None
        if kind == pa.int64():
            results = _room(len(self.firsts), np.int64)
            is_done = scanners().integers(*self._column(number), results)
        else:
            results = _room(len(self.firsts), np.float64)
            is_done = scanners().floats(*self._column(number), _POWERS_OF_TEN, results)
        return from_numpy(results) if is_done else None

    def search(
        self, number: int, needles: Sequence[bytes], at_start: bool, at_end: bool
    ) -> Array | None:
        """Tell which fields hold a needle, if that can be seen. Several must be anchored."""
        if self.has_escapes or max(map(len, needles)) > SHORT:
            return None
        found, table = np.empty(len(self.firsts), bool), np.array(needles, f"S{SHORT}")
        if at_start or at_end:
            lengths = np.array(list(map(len, needles)), np.int64)
            anchors = len(needles), int(at_start), int(at_end)
            scanners().anchored(*self._column(number), found, table, lengths, *anchors)
        else:
            scanners().contains(*self._column(number), found, table, len(needles[0]))
        return found

    def first_bytes(self, number: int) -> Array:
        """Return how each field of a column starts, before its quotes are taken off."""
        return self.text[1:].take(self.marks[number * self.span :].take(self.firsts))

    def _column(self, number: int) -> tuple[object, ...]:
        marks = self.marks[number * self.span :]
        return self.text, marks, self.firsts, len(self.firsts), *self.trimmed


class Records(NamedTuple):
    """CSV, whose rows have from `fewest` to `most` fields. `lasts` is as in `mark_csv`."""

    fields: Fields
    lasts: Array
    fewest: int
    most: int

    def take(self, rows: Array) -> "Records":
        return self._replace(fields=self.fields.take(rows))

    def widths(self) -> Array:
        firsts = self.fields.firsts
        return self.lasts[np.searchsorted(self.lasts, firsts, "right")] - firsts


def of_csv(block: bytearray, dialect: Dialect) -> Records | None:
    """Decline a dialect that is not plain, comments, a block without rows, and any fault.

    Unless it is declined, the block is left padded and belongs to the result.
    """
    delimiter, size = dialect.delimiter, len(block)
    if not dialect.is_plain or dialect.has_comment(block):
        return None
    if delimiter == b"\r\n" and block.count(b"\n") != block.count(delimiter):
        return None
    if delimiter == b"\n" and block.endswith(b"\r"):  # The LF that is added would swallow it.
        return None
    carriage = ord("\r") if delimiter in (b"\n", b"\r\n") else NO_BYTE
    quote, separator = ord(dialect.quote) if dialect.quote else NO_BYTE, ord(dialect.separator)
    trimmed = quote, carriage, ord(" ") if dialect.trims else NO_BYTE
    text, end = _padded(block, delimiter, b"\0")
    marks, lasts, found = _room(len(text)), _room(len(text)), np.zeros(2, np.int32)
    records = scanners().is_utf8(text, end) and scanners().mark_csv(
        text, end, marks, lasts, found, separator, delimiter[-1], *trimmed
    )
    has_escapes, firsts = bool(found[0]), _room(records)
    filler = separator if dialect.skips_filler else NO_BYTE
    rows = scanners().list_rows(
        text, records, MAX_RECORD_BYTES, marks, lasts, firsts, found, carriage, filler
    )
    if not rows:
        del text, block[size:]
        return None
    fields = Fields(text, marks, firsts[:rows], 1, trimmed, has_escapes)
    return Records(fields, lasts[: records + 1], *found.tolist())


def of_json(block: bytearray) -> tuple[Fields, list[str]] | None:
    """Return the keys too. Decline unless the lines differ only in values that are not nested."""
    joints: list[bytes] = []
    keys: list[bytes] = []
    offset = 0
    while (member := _MEMBER.match(block, offset)) and member[2] == (b"," if keys else b"{"):
        joints.append(bytes(member[1]))
        keys.append(bytes(member[3]))
        offset = member.end()
    if not keys or len(set(keys)) < len(keys) or not (end := _LINE_END.match(block, offset)):
        return None
    lengths = np.array([*map(len, joints), len(end[0])], np.int64)
    if lengths.max() > STRIDE:
        return None
    table = np.array([*joints, bytes(end[0])], f"S{STRIDE}")
    text, size = _padded(block, b"\n", b" ")  # Spaces change nothing for another reader.
    marks = _room(len(text))
    found = scanners().is_utf8(text, size) and scanners().mark_json(
        text, size, marks, table, lengths, len(keys)
    )
    if not found:
        return None
    firsts = np.arange(0, found, 2 * len(keys), dtype=np.int32)
    fields = Fields(text, marks, firsts, 2, (ord('"'), NO_BYTE, NO_BYTE))
    return fields, [key.decode() for key in keys]


def _padded(block: bytearray, delimiter: bytes, filler: bytes) -> tuple[Array, int]:
    """End the last record and pad the block, in place. Return it, and its size without padding."""
    block += (b"" if block.endswith(delimiter) else delimiter) + filler * PADDING
    return np.frombuffer(block, np.uint8), len(block) - PADDING


def _room(count: int, dtype: type[np.generic] = np.int32) -> Array:
    """Arrow's pool hands the same pages out again, where NumPy's would fault in new ones."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)
