"""Decoding one JSON value, within the limit on nesting."""

import json
import re
from typing import Any

from opweave.sql import values
from opweave.sql.request import SelectError

MAX_NESTING = 100
_SPACE = re.compile(r"[ \t\r\n]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def _refuse(name: str) -> None:
    raise SelectError("JSONParsingError", f"The input has {name}, which is not JSON.")


_DECODER = json.JSONDecoder(parse_int=values.whole_number, parse_constant=_refuse)


def decode_value(text: str, start: int) -> tuple[Any, int]:
    """Return the value at an offset, and its end."""
    try:
        value, end = _DECODER.raw_decode(text, start)
        if end - start > 2 * MAX_NESTING and _is_too_deep(value):
            raise RecursionError
        if _SURROGATE.search(text, start, end):
            values.json_text(value).encode()
    except json.JSONDecodeError as error:
        near = values.shown(text[max(error.pos - 20, start) : error.pos + 20])
        raise SelectError("JSONParsingError", f"Bad JSON near {near}: {error.msg}.") from None
    except RecursionError:
        raise too_deep() from None
    except UnicodeEncodeError:
        raise SelectError("InvalidTextEncoding", "A JSON string has a lone surrogate.") from None
    return value, end


def too_deep() -> SelectError:
    return SelectError("JSONParsingError", f"The JSON nests more than {MAX_NESTING} deep.")


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        if not (nests := [x for x in level if isinstance(x, list | dict)]):
            return False
        level = [child for x in nests for child in (x.values() if isinstance(x, dict) else x)]
    return True


def skip_space(text: str, offset: int) -> int:
    found = _SPACE.match(text, offset)
    return found.end() if found else offset
