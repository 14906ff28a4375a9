"""The grammar of CSV under any of S3 Select's options. It works on bytes of UTF-8."""

import re
from collections.abc import Iterator

from opweave.sql.readers.blocks import decode, too_long
from opweave.sql.request import MAX_RECORD_BYTES, CsvInput, SelectError
from opweave.sql.values import Field, shown

_NEVER = rb"(?!)"


class Dialect:
    """If it `trims`, spaces around a field are no part of it, unless they are inside its quotes.

    If it `skips_filler`, a record of nothing but separators, spaces and tabs counts as empty.
    """

    def __init__(self, settings: CsvInput, trims: bool = False, skips_filler: bool = False) -> None:
        self.trims, self.skips_filler = trims, skips_filler
        self.separator = settings.field_delimiter.encode()
        self.delimiter = settings.record_delimiter.encode()
        self.quote = settings.quote_character.encode()
        self.comment = settings.comments.encode()
        self._escape = settings.quote_escape_character.encode() or self.quote
        self.is_plain = (
            self.delimiter in (b"\n", b"\r\n", b"\r")
            and len(self.separator) == 1 >= len(self.quote)
            and not {self.separator, self.quote} & {b"\r", b"\n", b"\0"}
            and (self._escape == self.quote or not self.quote)
        )
        separator, escape = re.escape(self.separator), re.escape(self._escape)
        quote, comment = (re.escape(mark) or _NEVER for mark in (self.quote, self.comment))
        end = rb"\r?\n" if self.delimiter == b"\n" else re.escape(self.delimiter)
        starts = b"\r" + self.delimiter[:1]
        bare = _until(b"%b|%b" % (separator, end), starts + self.separator[:1])
        pair = b"%b(?:%b|%b)|%b%b" % (escape, quote, escape, quote, quote)
        inside = _until(quote, self.quote[:1] + self._escape[:1] + b"\r", pair)
        spaces = b" *+" if trims else b""
        field = b"%b(?:%b%b%b|(?!%b))%b" % (spaces, quote, inside, quote, quote, bare)
        fields = b"%b(?:%b%b)*+" % (field, separator, field)
        remark = comment + _until(end, starts)
        whole = b"(?s)(?:(?>%b|%b)%b)*+" % (remark, fields, end)
        self._whole = re.compile(whole)
        self._record = re.compile(rb"(?s)(?:%b|(%b))(?:%b|\Z)" % (remark, fields, end))
        self._field = re.compile(b"(?s)%b(?:%b(%b)%b)?(%b)" % (spaces, quote, inside, quote, bare))
        self._pair = re.compile(pair)

    def cut(self, text: bytearray) -> int:
        """Return the length of the whole records at the start of the text."""
        last = text.rfind(self.delimiter)
        end = last + len(self.delimiter)
        if last >= 0 and self.is_plain and not self.has_comment(text) and self.closes(text, end):
            return end
        found = self._whole.match(text)
        return found.end() if found else 0

    def has_comment(self, text: bytearray) -> bool:
        if not self.comment or self.comment not in text:  # One byte is far quicker to seek.
            return False
        return text.startswith(self.comment) or self.delimiter + self.comment in text

    def closes(self, text: bytearray, end: int) -> bool:
        """Tell whether `end` lies outside quotes, in a plain dialect and with no comments.

        An even run of quotes changes nothing. An odd run where a field could start either opens or
        closes one, and after any other none is open, so the search backwards can stop there.
        """
        is_closed = True
        while self.quote and (last := text.rfind(self.quote, 0, end)) >= 0:
            end = last
            while end and text[end - 1] == text[last]:
                end -= 1
            if (last - end) % 2 == 0:
                while self.trims and text.endswith(b" ", 0, end):
                    end -= 1
                if end and not text.endswith((self.separator, self.delimiter), 0, end):
                    break
                is_closed = not is_closed
        return is_closed

    def records(self, block: bytearray) -> Iterator[tuple[list[Field], int]]:
        """Yield the fields of each record that is neither empty nor a comment, and its end."""
        text, offset = bytes(block), 0
        while offset < len(text):
            if not (found := self._record.match(text, offset)):
                start = shown(text[offset : offset + 100].decode(errors="replace"))
                raise SelectError("CSVParsingError", f"A quote is never closed in {start}.")
            if found.end() - offset > MAX_RECORD_BYTES + len(self.delimiter):
                raise too_long("A record")
            offset = found.end()
            if found[1] and not (self.skips_filler and self._is_filler(found[1])):
                yield self._fields(found[1]), offset
            else:
                decode(found[0])

    def _is_filler(self, record: bytes) -> bool:
        return not record.replace(self.separator, b"").strip(b" \t")

    def _fields(self, record: bytes) -> list[Field]:
        if not self.quote or self.quote not in record:
            texts = decode(record).split(self.separator.decode())
            return list(map(Field, (text.strip(" ") for text in texts) if self.trims else texts))
        fields, offset = [], 0
        while offset <= len(record) and (found := self._field.match(record, offset)):
            inside = self._pair.sub(self._unescaped, found[1] or b"")
            fields.append(
                Field(decode(inside + (found[2].rstrip(b" ") if self.trims else found[2])))
            )
            offset = found.end() + len(self.separator)
        return fields

    def _unescaped(self, pair: re.Match[bytes]) -> bytes:
        return self.quote if pair[0].endswith(self.quote) else self._escape


def _until(stop: bytes, starts: bytes, allowed: bytes = _NEVER) -> bytes:
    """Return a pattern for all up to `stop`. It and `allowed` begin with a byte of `starts`."""
    return b"(?:[^%b]++|%b|(?!%b).)*+" % (re.escape(starts), allowed, stop)
