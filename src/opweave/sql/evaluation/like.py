"""LIKE. Patterns become RE2 expressions, which never backtrack."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import re2

from opweave.sql import columns
from opweave.sql.request import SelectError

# A match can cost the pattern's length for each character of the text.
MAX_PATTERN = 1024
_ANY_RUN, _ANY_CHARACTER = ".*", "."


@dataclass(frozen=True)
class Pattern:
    """`needle` is set if the pattern asks only for it: anywhere, `at_start`, `at_end` or both."""

    expression: str
    needle: bytes
    at_start: bool
    at_end: bool

    @functools.cached_property
    def _compiled(self) -> Any:
        return re2.compile(self.expression.encode())

    def matches(self, text: str) -> bool:
        return self._compiled.match(text.encode()) is not None

    def matches_each(self, texts: pa.Array) -> pa.Array:
        if self.needle and not (self.at_start or self.at_end or texts.null_count):
            return _contain(texts, self.needle)
        return pc.match_substring_regex(texts, self.expression)


@functools.lru_cache(maxsize=256)
def pattern(text: str, escape: str | None = None) -> Pattern:
    if escape is not None and len(escape) != 1:
        raise SelectError("LikeInvalidInputs", "ESCAPE takes exactly one character.")
    if len(text) > MAX_PATTERN:
        message = f"A LIKE pattern has {len(text)} characters; the limit is {MAX_PATTERN}."
        raise SelectError("LikeInvalidInputs", message)
    pieces: list[str] = []
    plain = ""
    characters = iter(text)
    for character in characters:
        if character == escape:
            if not (character := next(characters, "")):
                message = f"The LIKE pattern {text!r} ends with its escape character."
                raise SelectError("LikeInvalidInputs", message)
        elif character in "%_":
            pieces.append(_ANY_RUN if character == "%" else _ANY_CHARACTER)
            continue
        pieces.append(f"\\x{{{ord(character):x}}}")
        plain += character
    at_start, at_end = pieces[:1] != [_ANY_RUN], pieces[-1:] != [_ANY_RUN]
    needle = plain if len(pieces) == len(plain) + 2 - at_start - at_end else ""
    return Pattern(f"(?s)^{''.join(pieces)}$", needle.encode(), at_start, at_end)


def _contain(texts: pa.Array, needle: bytes) -> pa.Array:
    """Search all the texts as one run of bytes, which spares Arrow's fresh start at each."""
    offsets, data = columns.text_buffers(texts)
    last = len(needle) - 1
    ends = data[last:]
    starts = np.flatnonzero((data[: len(ends)] == needle[0]) & (ends == needle[last]))
    for index in range(1, last):
        starts = starts[data[starts + index] == needle[index]]
    rows = np.searchsorted(offsets, starts, "right") - 1
    found = np.zeros(len(texts), bool)
    found[rows[(rows >= 0) & (starts + last < offsets[rows + 1])]] = True
    return columns.from_numpy(found)
