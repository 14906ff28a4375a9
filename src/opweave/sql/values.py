"""Single values: their types, conversions, arithmetic, order and text.

A value is None (NULL), MISSING, a bool, int, float, Decimal, str, Field or Timestamp, or a list or
dict of values. This module defines the answers; the column kernels only find them faster.
"""

import decimal
import json
import math
import operator
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from enum import Enum
from typing import Any

from opweave.errors import quoted
from opweave.sql import timestamps
from opweave.sql.request import SelectError
from opweave.sql.syntax import Key, Step, Steps, Wildcard
from opweave.sql.timestamps import Timestamp


class Missing(Enum):
    MISSING = "MISSING"


class Field(str):
    """The text of a CSV field, which is read as whatever its context needs."""

    __slots__ = ()


MISSING = Missing.MISSING
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": math.fmod,
}
_DECIMALS = decimal.Context(prec=38, Emin=-128, Emax=128)
_ON_DECIMALS: dict[str, Callable[[Any, Any], Decimal]] = {
    "+": _DECIMALS.add,
    "-": _DECIMALS.subtract,
    "*": _DECIMALS.multiply,
    "/": lambda x, y: _DECIMALS.normalize(_DECIMALS.divide(x, y)),
    "%": _DECIMALS.remainder,
}
_TYPE_NAMES = {bool: "BOOL", int: "INT", float: "FLOAT", Decimal: "DECIMAL", str: "STRING"}
_TYPE_NAMES |= {Field: "STRING", Timestamp: "TIMESTAMP", list: "array", dict: "object"}
_FAMILIES = {float: int, Decimal: int, Field: str}
_INTEGER = re.compile(r"[+-]?[0-9]+")
_FINITE = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
# The forms of C's strtod, which Arrow's conversion reads too.
_NOT_FINITE = re.compile(r"([+-]?(?:inf|infinity|nan))(?:(?<=n)\(\w*\))?", re.I | re.ASCII)
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_BLANKS = " \t"


def is_absent(x: Any) -> bool:
    return x is None or x is MISSING


def blank_as_null(x: Any) -> Any:
    return None if isinstance(x, str) and not x.strip(_BLANKS) else x


def is_number(x: Any) -> bool:
    return type(x) in (int, float, Decimal)


def shown(x: Any) -> str:
    """Return a value as a message quotes it."""
    whole = text(x)
    short = whole if len(whole) <= 60 else f"{whole[:57]}..."
    return repr(str(short)) if isinstance(x, str) else short


def wrong_type(x: Any, wanted: str, code: str = "IncorrectSqlFunctionArgumentType") -> SelectError:
    return SelectError(code, f"The {_TYPE_NAMES[type(x)]} {shown(x)} cannot be read as {wanted}.")


def checked(x: int) -> int:
    if not -(2**63) <= x < 2**63:
        raise SelectError("IntegerOverflow", f"{shown(x)} does not fit in a 64-bit INT.")
    return x


def whole_number(digits: str) -> int | Decimal | float:
    """Return the first of INT, DECIMAL and FLOAT that holds it."""
    if len(digits) <= 18:
        return int(digits)
    exact = Decimal(digits)
    if -(2**63) <= exact < 2**63:
        return int(exact)
    return exact if exact.adjusted() < _DECIMALS.prec else float(exact)


def parsed_number(field: str) -> int | float | None:
    field = field.strip(_BLANKS)
    if _INTEGER.fullmatch(field):
        whole = whole_number(field)
        return whole if isinstance(whole, int) else float(whole)
    if _FINITE.fullmatch(field):
        return float(field)
    return float(found[1]) if (found := _NOT_FINITE.fullmatch(field)) else None


def number(x: Any) -> Any:
    """Return an operand of arithmetic."""
    if is_number(x):
        return x
    if type(x) is not Field:
        raise wrong_type(x, "a number")
    if (parsed := parsed_number(x)) is None:
        raise wrong_type(x, "a number", "CastFailed")
    return parsed


def to_int(x: Any) -> int:
    if isinstance(x, str) and _FINITE.fullmatch(digits := x.strip(_BLANKS)):
        # Going through a float would round a long number.
        x = Decimal(digits) if 0.5 < abs(float(digits)) < 1e19 else float(digits)
    if not isinstance(x, int | float | Decimal) or not math.isfinite(x):
        raise wrong_type(x, "an INT", "CastFailed")
    return checked(int(x))


def to_float(x: Any) -> float:
    if isinstance(x, str) and _FINITE.fullmatch(x.strip(_BLANKS)):
        return float(x)
    parsed = parsed_number(x) if isinstance(x, str) else x
    if not isinstance(parsed, int | float | Decimal):
        raise wrong_type(x, "a FLOAT", "CastFailed")
    return float(parsed)


def to_decimal(x: Any) -> Decimal:
    digits = text(int(x) if isinstance(x, bool) else x).strip(_BLANKS)
    try:
        if _FINITE.fullmatch(digits):
            return _DECIMALS.create_decimal(digits)
    except decimal.DecimalException:
        pass
    raise wrong_type(x, "a DECIMAL", "CastFailed")


def to_bool(x: Any) -> bool:
    if isinstance(x, int | float | Decimal):
        return x != 0
    if not isinstance(x, str) or (word := x.strip(_BLANKS).lower()) not in _BOOLEANS:
        raise wrong_type(x, "a BOOL", "CastFailed")
    return _BOOLEANS[word]


def to_timestamp(x: Any) -> Timestamp:
    if isinstance(x, str):
        return timestamps.parse(x)
    if not isinstance(x, Timestamp):
        raise wrong_type(x, "a TIMESTAMP", "CastFailed")
    return x


def text(x: Any) -> str:
    """Return a value as CSV output and CAST write it."""
    if isinstance(x, bool):
        return "true" if x else "false"
    if isinstance(x, float):
        return _float_text(x)
    if isinstance(x, Decimal):
        return f"{x if x else x.copy_abs():f}"
    if isinstance(x, list | dict):
        return json_text(x)
    return "" if is_absent(x) else str(x)


def _float_text(x: float) -> str:
    if not math.isfinite(x):
        return json.dumps(x)
    shortest = repr(x)
    if "e" not in shortest:
        return shortest.removesuffix(".0")
    return format(Decimal(shortest), "f" if 1e-6 <= abs(x) < 1e21 else "e")


def json_text(x: Any) -> str:
    if isinstance(x, str):
        return json.encoder.encode_basestring(x)
    if isinstance(x, dict):
        return json_object(x.items())
    if isinstance(x, list):
        return f"[{','.join(map(json_text, x))}]"
    if isinstance(x, Timestamp) or (isinstance(x, float) and not math.isfinite(x)):
        return f'"{text(x)}"'
    return "null" if is_absent(x) else text(x)


def json_object(members: Iterable[tuple[str, Any]]) -> str:
    texts = [f"{json_text(key)}:{json_text(x)}" for key, x in members if x is not MISSING]
    return f"{{{','.join(texts)}}}"


CASTS: dict[str, Callable[[Any], Any]] = {
    "bool": to_bool,
    "int": to_int,
    "float": to_float,
    "decimal": to_decimal,
    "string": text,
    "timestamp": to_timestamp,
}


def negative(x: Any) -> Any:
    x = number(x)
    if isinstance(x, Decimal):
        return x.copy_negate()
    return checked(-x) if isinstance(x, int) else -x


def calculate(symbol: str, x: Any, y: Any) -> Any:
    x, y = number(x), number(y)
    if symbol in "/%" and y == 0:
        raise SelectError("EvaluatorDivisionByZero", f"{shown(x)} is divided by zero.")
    if isinstance(x, float) or isinstance(y, float):
        if symbol == "%" and math.isinf(x):
            return math.nan
        return ARITHMETIC[symbol](float(x), float(y))
    if isinstance(x, Decimal) or isinstance(y, Decimal):
        try:
            return _ON_DECIMALS[symbol](x, y)
        except decimal.DecimalException:
            message = f"{shown(x)} {symbol} {shown(y)} does not fit in a DECIMAL."
            raise SelectError("IntegerOverflow", message) from None
    if symbol not in "/%":
        return checked(ARITHMETIC[symbol](x, y))
    quotient = abs(x) // abs(y) if (x < 0) == (y < 0) else -(abs(x) // abs(y))
    return checked(quotient) if symbol == "/" else x - quotient * y


def _read_beside(x: Any, other: Any) -> Any:
    if is_number(other):
        if type(x) is Field:
            x = number(x)
        return float(x) if isinstance(x, Decimal) and isinstance(other, float) else x
    if type(x) is Field and isinstance(other, bool):
        return to_bool(x)
    return to_timestamp(x) if type(x) is Field and isinstance(other, Timestamp) else x


def compare(symbol: str, x: Any, y: Any) -> bool | None:
    if (
        type(x) is Field
        and type(y) is Field
        and None not in (both := (parsed_number(x), parsed_number(y)))
    ):
        x, y = both
    x = _read_beside(x, y)
    y = _read_beside(y, x)
    x = _read_beside(x, y)  # Only now is it known whether y is a FLOAT.
    alike = _FAMILIES.get(type(x), type(x)) is _FAMILIES.get(type(y), type(y))
    if alike and not isinstance(x, list | dict):
        return COMPARISONS[symbol](x, y)
    if symbol not in ("=", "!="):
        return None
    return (alike and _same_contents(x, y)) == (symbol == "=")


def _same_contents(x: Any, y: Any) -> bool:
    if len(x) != len(y) or (isinstance(x, dict) and x.keys() != y.keys()):
        return False
    return all(compare("=", x[at], y[at]) for at in (x if isinstance(x, dict) else range(len(x))))


def find_name(key: Key, names: Iterable[str]) -> str | None:
    """Return the one name that a key matches, if any."""
    found = [name for name in names if key.matches(name)]
    if len(found) > 1:
        raise SelectError(
            "AmbiguousFieldName",
            f"The name {key.name!r} matches {quoted(found[:4])}. "
            "Write it in double quotes and in its own letter case, or give a position such as _2.",
        )
    return found[0] if found else None


def children(x: Any, step: Step) -> list[Any]:
    """Return whatever one step finds in a value."""
    if isinstance(x, dict) and isinstance(step, Key):
        name = find_name(step, x)
        return [] if name is None else [x[name]]
    if isinstance(x, dict) and step is Wildcard.MEMBERS:
        return list(x.values())
    if isinstance(x, list) and isinstance(step, int):
        return x[step : step + 1]
    return x if isinstance(x, list) and step is Wildcard.ELEMENTS else []


def follow(x: Any, steps: Steps) -> Any:
    """Return the value of a path in an expression. With a wildcard, it is the array of matches."""
    found, is_array = [x], False
    for step in steps:
        is_array = is_array or (isinstance(step, Wildcard) and isinstance(found[0], list | dict))
        found = [child for each in found for child in children(each, step)]
        if not found:
            return [] if is_array else MISSING
    return found if is_array else found[0]


def expand(x: Any, steps: Steps) -> list[Any]:
    """Return the rows that a path in FROM makes of a value."""
    rows = [x]
    for step in steps:
        rows = [child for row in rows for child in children(row, step) or [MISSING]]
    return rows
