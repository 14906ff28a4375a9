"""JSON that is laid out freely, read as a stream."""

import codecs
import functools
import itertools
import json
from collections.abc import Iterator
from typing import Any

from opweave.sql import values
from opweave.sql.columns import Batch, Piece
from opweave.sql.readers import blocks
from opweave.sql.readers.blocks import Blocks
from opweave.sql.readers.json_values import MAX_NESTING, decode_value, skip_space, too_deep
from opweave.sql.request import MAX_RECORD_BYTES, SelectError
from opweave.sql.syntax import Key, Steps, Wildcard
from opweave.sql.values import MISSING


class Document:
    """A run of values. One that is too long for a record is entered along the path in FROM."""

    def __init__(self, text: Blocks) -> None:
        self._blocks, self._decoder = text, codecs.getincrementaldecoder("utf-8")()
        self._text, self._place, self._ended = "", 0, False

    def pieces(self, steps: Steps) -> Iterator[Piece]:
        rows: list[Any] = []
        offset = self._blocks.offset
        try:
            for row in self._all_rows(steps):
                rows.append(row)
                if self._blocks.offset > offset:
                    yield functools.partial(Batch.of_rows, rows)
                    rows, offset = [], self._blocks.offset
        except SelectError as error:
            yield functools.partial(Batch.of_rows, rows, error)
        else:
            yield functools.partial(Batch.of_rows, rows)

    def _all_rows(self, steps: Steps) -> Iterator[Any]:
        while self._peek():
            yield from self._rows(steps, 0)

    def _peek(self) -> str:
        """Return the next character that is no space, with more than a record's text after it."""
        while True:
            self._place = skip_space(self._text, self._place)
            if self._ended or len(self._text) - self._place > MAX_RECORD_BYTES:
                return self._text[self._place : self._place + 1]
            data = self._blocks.read(MAX_RECORD_BYTES)
            try:
                self._text = self._text[self._place :] + self._decoder.decode(data, not data)
            except UnicodeDecodeError as error:
                raise blocks.not_utf8(error) from None
            self._place, self._ended = 0, not data

    def _take(self, marks: str) -> str:
        if not (mark := self._peek()) or mark not in marks:
            near = values.shown(self._text[self._place : self._place + 40])
            raise SelectError("JSONParsingError", f"Bad JSON at {near}: expected {marks[0]!r}.")
        self._place += 1
        return mark

    def _short_value(self) -> tuple[Any, ...]:
        """Return the next value in a tuple, or an empty one if it is too long for a record."""
        self._peek()
        try:
            value, end = decode_value(self._text, self._place)
        except SelectError as error:
            if self._ended or not _is_cut_short(error.__context__):
                raise
            return ()
        if len(self._text[self._place : end].encode()) > MAX_RECORD_BYTES:
            return ()
        self._place = end
        return (value,)

    def _rows(self, steps: Steps | None, depth: int) -> Iterator[Any]:
        """Yield the rows in the next value, or with no `steps` pass over it."""
        if found := self._short_value():
            yield from () if steps is None else values.expand(found[0], steps)
            return
        if steps == () or self._peek() not in "[{":
            error = blocks.too_long("A JSON value")
            error.message += " For the elements of an array, select FROM S3Object[*][*]."
            raise error
        if depth == MAX_NESTING:
            raise too_deep()
        matched: list[Any] = []
        for label in self._labels():
            if steps and _leads_to(steps[0], label):
                matched = [*matched[-1:], label]
                if isinstance(steps[0], Key):
                    values.find_name(steps[0], matched)
                yield from self._rows(steps[1:], depth + 1)
            else:
                yield from self._rows(None, depth + 1)
        if steps and not matched:
            yield MISSING

    def _labels(self) -> Iterator[int | str]:
        """Enter an array or object, and yield the index or key of each child that comes next."""
        closer = "]" if self._take("[{") == "[" else "}"
        if self._peek() == closer:
            self._take(closer)
            return
        for index in itertools.count():
            label: Any = index
            if closer == "}":
                self._take('"')
                label, self._place = decode_value(self._text, self._place - 1)
                self._take(":")
            yield label
            if self._take(f",{closer}") == closer:
                return


def _is_cut_short(error: BaseException | None) -> bool:
    """Tell whether more text might have helped. No token but a string has 16 characters to undo."""
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.msg.startswith("Unterminated") or len(error.doc) - error.pos < 16


def _leads_to(step: Any, label: int | str) -> bool:
    if isinstance(label, int):
        return step in (Wildcard.ELEMENTS, label)
    return step.matches(label) if isinstance(step, Key) else step is Wildcard.MEMBERS
