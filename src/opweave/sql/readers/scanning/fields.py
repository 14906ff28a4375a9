"""Scanning a block of valid UTF-8, and taking columns of text from it."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opweave.dtypes import Array
from opweave.sql.columns import FIELD, bits
from opweave.sql.readers.scanning.code import PADDING, STRIDE, scanners

_NO_QUOTE = b"\xff"  # It is never part of UTF-8.
_MEMBER = re.compile(
    rb'([ \t]*([{,])[ \t]*"([^"\\\x00-\x1f]*)"[ \t]*:[ \t]*)(?:"[^"\n]*"|[-+.\w]+)'
)
_LINE_END = re.compile(rb"[ \t]*}[ \t\r]*\n")


class Fields(NamedTuple):
    """A row has `step` marks, of which a field takes up `span`. See `code` for what a mark is."""

    text: Array
    marks: Array
    rows: int
    step: int
    span: int
    quote: bytes
    has_doubled_quotes: bool = False

    def column(self, number: int, kind: pa.DataType, valid: Array | None = None) -> pa.Array:
        """Raise `ArrowInvalid` if a valid field is not of this kind."""
        offsets = pa.allocate_buffer(8 * (self.rows + 1))
        joined = pa.allocate_buffer(len(self.text), resizable=True)
        place = self.marks[number * self.span :], self.step, self.rows, ord(self.quote)
        size = scanners().copy(self.text, *place, offsets.address, joined.address)
        joined.resize(size, shrink_to_fit=True)
        validity = None if valid is None else bits(valid)
        texts = pa.Array.from_buffers(FIELD, self.rows, [validity, offsets, joined])
        if self.has_doubled_quotes:
            texts = pc.replace_substring(texts, 2 * self.quote, self.quote)
        if kind != FIELD:  # A failing cast is slow, since it goes on to the end.
            texts.slice(0, 16).cast(kind)
        return texts.cast(kind)

    def first_bytes(self, number: int) -> Array:
        """Return how each field of a column starts, before its quotes are taken off."""
        return self.text[1:].take(self.marks[number * self.span :: self.step])


def of_csv(block: bytearray, separator: bytes, quote: bytes) -> Fields | None:
    """Decline unless all records have the same two or more fields. A CR must come before an LF."""
    (text, size, marks), counts = _prepared(block), np.zeros(2, np.int64)
    quote = quote or _NO_QUOTE
    found = scanners().csv(text, marks, size, counts, ord(separator), ord(quote))
    rows, doubled = counts.tolist()
    if not found or found % rows or (width := found // rows) < 2:
        return None
    if (text.take(marks[width : found + 1 : width]) != ord("\n")).any():
        return None
    return Fields(text, marks, rows, width, 1, quote, bool(doubled))


def of_json(block: bytearray) -> tuple[Fields, list[str]] | None:
    """Return the keys too. Decline unless the lines differ only in values that are not nested."""
    joints: list[bytes] = []
    keys: list[str] = []
    place = 0
    while (member := _MEMBER.match(block, place)) and member[2] == (b"," if keys else b"{"):
        joints.append(member[1])
        keys.append(member[3].decode())
        place = member.end()
    if not keys or len(set(keys)) < len(keys) or not (end := _LINE_END.match(block, place)):
        return None
    lengths = np.array([*map(len, joints), len(end[0])], np.int64)
    if lengths.max() > STRIDE:
        return None
    table = np.array([bytes(joint) for joint in (*joints, end[0])], f"S{STRIDE}")
    text, size, marks = _prepared(block)
    if not (found := scanners().json(text, marks, size, table, lengths, len(keys))):
        return None
    return Fields(text, marks[:found], found // (2 * len(keys)), 2 * len(keys), 2, b'"'), keys


def _prepared(block: bytearray) -> tuple[Array, int, Array]:
    """Return the text as the scanners need it, its size, and room for a mark at every byte."""
    size = len(block) + (not block.endswith(b"\n"))
    # Arrow's pool hands the same pages out again, where NumPy's would fault in new ones.
    text = np.frombuffer(pa.allocate_buffer(size + PADDING), np.uint8)
    text[: len(block)], text[size - 1], text[size:] = np.frombuffer(block, np.uint8), ord("\n"), 0
    return text, size, np.frombuffer(pa.allocate_buffer(4 * len(text)), np.int32)
