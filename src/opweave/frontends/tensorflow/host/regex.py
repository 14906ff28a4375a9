"""Matching and replacing with RE2's regular expressions."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

from opweave import dtypes
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host.strings import each, shown

# One pair of brackets that lists only ASCII characters, such as Keras's punctuation.
_ASCII_CLASS = rb"\[(?!\^)(\[:[a-z]+:\]|\\[ -/:-@\[-`{-~dswtnr]|[ -Z^-~])+\]"
# A choice among Unicode's categories, as in the BERT tokeniser.
_CATEGORIES = rb"\\p\{\w+\}(\|\\p\{\w+\})*"


def full_match(x: Array, pattern: Array) -> Array:
    return each(compile_pattern(pattern.item()).fullmatch, x, dtypes.bool_)


def replace(x: Array, pattern: Array, rewrite: Array, *, everywhere: bool) -> Array:
    return each(_replacer(pattern.item(), rewrite.item(), everywhere), x)


@functools.lru_cache(maxsize=128)
def compile_pattern(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = shown(error.args[0])
        raise OpweaveError(f"The pattern {shown(pattern)} is invalid: {reason}.") from None


@functools.lru_cache(maxsize=128)
def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[bytes], bytes]:
    regex = compile_pattern(pattern)
    parts = _rewrite_parts(rewrite)
    if any(isinstance(part, int) and part > regex.groups for part in parts):
        return bytes  # RE2 changes nothing if the rewrite names a group that is not there.
    substitute = functools.partial(_substitute, regex, parts, everywhere)
    is_ascii = re.fullmatch(_ASCII_CLASS, pattern)
    if not (
        everywhere
        and len(rewrite) <= 1
        and rewrite != b"\\"
        and (is_ascii or re.fullmatch(_CATEGORIES, pattern))
    ):
        return substitute
    members = bytes(byte for byte in range(128) if regex.fullmatch(bytes([byte])))
    tables = (bytes.maketrans(members, rewrite * len(members)),) if rewrite else (None, members)
    translate = operator.methodcaller("translate", *tables)
    return (
        translate if is_ascii else lambda text: (translate if text.isascii() else substitute)(text)
    )


def _rewrite_parts(rewrite: bytes) -> list[bytes | int]:
    """Return literal text and numbers of groups. As in RE2, a bad escape ends the rewrite."""
    parts: list[bytes | int] = []
    for literal, escaped in re.findall(rb"([^\\]+)|\\([\d\\]?)", rewrite):
        if not (literal or escaped):
            break
        parts.append(int(escaped) if escaped.isdigit() else literal or escaped)
    return parts


def _substitute(regex: Any, parts: list[bytes | int], everywhere: bool, text: bytes) -> bytes:
    """RE2's GlobalReplace, which its Python binding lacks. `sub` treats empty matches otherwise."""
    pieces, copied, position = [], 0, 0
    last_end = None
    while position <= len(text) and (match := regex.search(text, position)):
        start, end = match.span()
        if end == last_end:
            # An empty match may not touch the match before it, so the search skips a character.
            character = text[end : end + 4].decode(errors="surrogateescape")[:1]
            position = end + max(len(character.encode(errors="surrogateescape")), 1)
            continue
        pieces.append(text[copied:start])
        pieces += [match[part] or b"" if isinstance(part, int) else part for part in parts]
        copied = position = last_end = end
        if not everywhere:
            break
    return b"".join(pieces) + text[copied:]
