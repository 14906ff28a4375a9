"""The operators and functions that take the values of one row, and always need all of them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from opweave.sql import timestamps, values
from opweave.sql.evaluation import like
from opweave.sql.request import SelectError
from opweave.sql.values import MISSING, Field, is_absent, to_timestamp


class Function(NamedTuple):
    """`counts` are the numbers of arguments that a query may pass it by name."""

    apply: Callable[..., Any]
    counts: tuple[int, ...] = ()


def _strict(function: Callable[..., Any], *counts: int) -> Function:
    """Make a function that gives NULL if any argument is NULL or MISSING."""

    def apply(*args: Any) -> Any:
        for arg in args:
            if arg is None or arg is MISSING:
                return None
        return function(*args)

    return Function(apply, counts)


def _string(x: Any) -> str:
    if not isinstance(x, str):
        raise values.wrong_type(x, "a STRING")
    return x


def _integer(x: Any) -> int:
    whole = values.to_int(values.number(x))
    if whole != values.number(x):
        raise values.wrong_type(x, "an INT")
    return whole


def truth(x: Any) -> bool | None:
    """Return the value of a condition."""
    if isinstance(x, bool | Field):
        return values.to_bool(x)
    if not is_absent(x):
        raise values.wrong_type(x, "a condition")
    return None


def _like(x: Any, *pattern: Any) -> bool:
    return like.pattern(*map(_string, pattern)).matches(_string(x))


def _among(x: Any, *choices: Any) -> bool | None:
    if len(choices) == 1 and isinstance(choices[0], list) and not isinstance(x, list):
        choices = tuple(choices[0])
    if is_absent(x):
        return None
    if any(values.compare("=", x, choice) for choice in choices):
        return True
    return None if any(map(is_absent, choices)) else False


def _nullif(x: Any, y: Any) -> Any:
    return None if is_absent(x) or values.compare("=", x, y) else x


def span(start: Any, length: Any = None) -> tuple[int, int | None]:
    """Return the bounds of the Python slice that SUBSTRING takes."""
    first = _integer(start) - 1
    if length is None:
        return max(first, 0), None
    if (count := _integer(length)) < 0:
        raise SelectError("EvaluatorInvalidArguments", f"SUBSTRING got the length {count}.")
    return max(first, 0), max(first + count, 0)


def _trim(strip: Callable[[str, str], str]) -> Function:
    return _strict(lambda x, characters: strip(_string(x), _string(characters)))


def _date_add(part: str, count: Any, time: Any) -> Any:
    return timestamps.add(part, _integer(count), to_timestamp(time))


def _date_diff(part: str, start: Any, end: Any) -> int:
    return timestamps.difference(part, to_timestamp(start), to_timestamp(end))


FUNCTIONS = {
    **{name: _strict(functools.partial(values.calculate, name)) for name in values.ARITHMETIC},
    **{name: _strict(functools.partial(values.compare, name)) for name in values.COMPARISONS},
    **{f"cast as {name}": _strict(cast) for name, cast in values.CASTS.items()},
    "unary -": _strict(values.negative),
    "unary +": _strict(values.number),
    "not": _strict(lambda x: not truth(x)),
    "is null": Function(is_absent),
    "is missing": Function(lambda x: x is MISSING),
    "blank as null": Function(values.blank_as_null),
    "in": Function(_among),
    "like": _strict(_like),
    "[]": Function(lambda *elements: list(elements)),
    "nullif": Function(_nullif, (2,)),
    "char_length": _strict(lambda x: len(_string(x)), 1),
    "lower": _strict(lambda x: _string(x).lower(), 1),
    "upper": _strict(lambda x: _string(x).upper(), 1),
    "substring": _strict(lambda x, *bounds: _string(x)[slice(*span(*bounds))]),
    "trim both": _trim(str.strip),
    "trim leading": _trim(str.lstrip),
    "trim trailing": _trim(str.rstrip),
    "extract": _strict(lambda part, time: timestamps.extract(part, to_timestamp(time))),
    "date_add": _strict(_date_add, 3),
    "date_diff": _strict(_date_diff, 3),
    "to_timestamp": _strict(to_timestamp, 1),
    "to_string": _strict(
        lambda time, form: timestamps.to_string(to_timestamp(time), _string(form)), 2
    ),
}
