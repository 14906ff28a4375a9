"""COUNT, SUM, AVG, MIN and MAX, as partial results that merge."""

import functools
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from opweave.sql import values

NAMES = ("count", "sum", "avg", "min", "max")


class Partial(NamedTuple):
    """How many values there were, and their sum or extreme. A sum of INTs may exceed 64 bits."""

    size: int = 0
    value: Any = None


def of_values(name: str, column: Iterable[Any]) -> Partial:
    present = [x for x in column if not values.is_absent(x)]
    if name == "count" or not present:
        return Partial(len(present))
    combine = functools.partial(_combine, name)
    return Partial(len(present), functools.reduce(combine, map(values.number, present)))


def merge(name: str, x: Partial, y: Partial) -> Partial:
    if x.value is None or y.value is None:
        return Partial(x.size + y.size, y.value if x.value is None else x.value)
    return Partial(x.size + y.size, _combine(name, x.value, y.value))


def result(name: str, partial: Partial) -> Any:
    if name == "count":
        return partial.size
    if name == "avg" and partial.size:
        return values.calculate("/", partial.value, Decimal(partial.size))
    return values.checked(partial.value) if isinstance(partial.value, int) else partial.value


def _combine(name: str, x: Any, y: Any) -> Any:
    if name in ("sum", "avg"):
        return x + y if type(x) is type(y) is not Decimal else values.calculate("+", x, y)
    # A NaN wins, as it does in a graph.
    return y if y != y or values.compare("<" if name == "min" else ">", y, x) else x
