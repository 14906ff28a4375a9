"""Large tensors of numbers in a JSON body, which are kept as text until their type is known.

Parsed as a whole, a batch of images would take ten times its text's size, and would hold the
interpreter's lock for seconds.
"""

import re
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from opweave.config import MAX_RANK

# This way can take twice as long, so it is only for bodies whose memory matters.
_LEAST_BODY_BYTES = 8 << 20
# A smaller tensor is left to the parser, and a larger one is parsed about so much at a time.
_LEAST_BYTES, _PIECE_BYTES = 1 << 14, 1 << 20
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_SPACE = b" \t\r\n"
_AS_DIGITS = bytes.maketrans(b"123456789+-.eE", b"0" * 14)
_WITHOUT_BRACKETS = bytes.maketrans(b"[]", b"  ")


class Numbers(NamedTuple):
    """Nested lists of one `shape`, which lie in `body` from `start` to `stop`."""

    body: bytes
    start: int
    stop: int
    shape: tuple[int, ...]

    def pieces(self) -> Iterator[list[Any]]:
        """Yield all the numbers in order. Raise `ValueError` if one is malformed."""
        for text in _pieces(self.body, self.start, self.stop):
            yield orjson.loads(b"[%b]" % text.translate(_WITHOUT_BRACKETS).removesuffix(b","))


def set_aside(body: bytes) -> tuple[bytes, dict[str, Numbers]]:
    """Return the body with a string in place of each large tensor, and the tensors by those."""
    if len(body) < _LEAST_BODY_BYTES:
        return body, {}
    kept, found, index, done = [], {}, 0, 0
    # A body of many short strings has few such tensors, and would be slow to look through.
    for _ in range(64 + len(body) // 1024):
        quote = body.find(b'"', index)
        stop = len(body) if quote < 0 else quote
        if stop - index > _LEAST_BYTES and (numbers := _numbers(body, index, stop)):
            name = uuid.uuid4().hex
            kept += [body[done : numbers.start], b'"%b"' % name.encode()]
            found[name], done = numbers, numbers.stop
        if quote < 0 or not (string := _STRING.match(body, quote)):
            break
        index = string.end()
    return b"".join([*kept, body[done:]]) if found else body, found


def _numbers(body: bytes, start: int, stop: int) -> Numbers | None:
    """Return the value of the member whose name ends at `start`, if it is a tensor of numbers."""
    if (brace := body.find(b"}", start, stop)) >= 0:
        stop = brace
    first, stop = body.find(b"[", start, stop), body.rfind(b"]", start, stop) + 1
    if first < 0 or stop - first < _LEAST_BYTES or body[start:first].strip(_SPACE) != b":":
        return None
    parts = []
    for text in _pieces(body, first, stop):
        marks = text.translate(_AS_DIGITS, _SPACE)
        if any(each in marks for each in (b"0[", b"]0", b"[]")):
            return None
        parts.append(marks.translate(None, b"0"))
    shape = _shape(b"".join(parts))
    return Numbers(body, first, stop, shape) if shape else None


def _pieces(body: bytes, start: int, stop: int) -> Iterator[bytes]:
    """Each but the last ends with a comma."""
    while start < stop:
        end = body.find(b",", start + _PIECE_BYTES, stop) + 1 or stop
        yield body[start:end]
        start = end


def _shape(outline: bytes) -> tuple[int, ...]:
    """Return the shape of lists with these brackets and commas, or () if they have none."""
    rank = len(outline[: MAX_RANK + 1]) - len(outline[: MAX_RANK + 1].lstrip(b"["))
    shape: list[int] = []
    inner = b""
    for depth in range(1, min(rank, MAX_RANK) + 1):
        length = outline.find(b"]" * depth) + depth - (rank - depth)
        shape.insert(0, (length - 1) // (len(inner) + 1))
        inner = b"[%b%b]" % ((inner + b",") * (shape[0] - 1), inner)
    return tuple(shape) if inner == outline and min(shape, default=0) > 0 else ()
