"""A select list that has `*` beside other items, which makes whole rows with more members."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from opweave.sql import columns
from opweave.sql.columns import Column


def extended(names: Sequence[str | None], parts: Sequence[Column], size: int) -> Column:
    """A part without a name holds rows. A name that is taken already gets a `_` at its end."""
    named = list(zip(names, parts, strict=True))
    if all(isinstance(part, pa.Array if name else pa.StructArray) for name, part in named):
        members = _unique(
            member
            for name, part in named
            for member in ([(name, part)] if name else zip(*columns.spread(part), strict=True))
        )
        if all(isinstance(part, pa.Array) for part in members.values()):
            return pa.StructArray.from_arrays(list(members.values()), list(members))
    rows = zip(*(columns.each_value(part, size) for part in parts), strict=True)
    return [
        _unique(
            member
            for name, x in zip(names, row, strict=True)
            for member in (columns.as_record(x).items() if name is None else [(name, x)])
        )
        for row in rows
    ]


def _unique(members: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for name, x in members:
        while name in record:
            name += "_"
        record[name] = x
    return record
