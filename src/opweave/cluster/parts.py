"""The result of one input: a Parquet file whose footer says what it was made from.

The rows and the record that they are done are one file, so one rename commits both.
"""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from opweave.formats.atomic import replacing
from opweave.sql.evaluation.aggregates import Partial
from opweave.sql.writers import parquet_output

_KEY = "opweave.batch"


class Origin(NamedTuple):
    """The fingerprint of the job, and the path and stamp of the input."""

    job: str
    input: str
    stamp: str


class Part(NamedTuple):
    """In `schema`, a column of nothing but NULL has no type."""

    path: Path
    origin: Origin
    totals: list[Partial]
    rows: int
    schema: pa.Schema
    stored_schema: pa.Schema
    notes: dict[str, int]


def paths(folder: Path, stem: str) -> tuple[Path, Path]:
    """Return where rows go, and where the record of an input that gave none is hidden."""
    return folder / f"{stem}.parquet", folder / f"_{stem}.done"


def write(
    path: Path,
    origin: Origin,
    rows: pa.RecordBatchReader | None = None,
    totals: Sequence[Partial] = (),
    notes: Mapping[str, int] | None = None,
) -> None:
    """`notes` may be filled while the rows are read."""
    record = {"origin": origin, "totals": [(size, _plain(value)) for size, value in totals]}

    def footer() -> dict[str, str]:
        return {_KEY: json.dumps(record | {"notes": notes} if notes else record)}

    with replacing(path) as new, new.open("wb") as file:
        parquet_output.write(rows or pa.table({}).to_reader(), file, footer)


def read(path: Path) -> Part | None:
    """Return None for what is absent, damaged or not a part."""
    try:
        with pq.ParquetFile(path) as file:
            record = json.loads((file.metadata.metadata or {})[_KEY.encode()])
            totals = [Partial(size, _number(value)) for size, value in record["totals"]]
            stored = file.schema_arrow.remove_metadata()
            origin, rows = Origin(*record["origin"]), file.metadata.num_rows
            notes = record.get("notes", {})
            return Part(path, origin, totals, rows, _known_types(file), stored, notes)
    except (OSError, pa.ArrowException, KeyError, TypeError, ValueError):
        return None


def _known_types(file: pq.ParquetFile) -> pa.Schema:
    """A query writes a column of NULLs as text, for want of a type."""
    metadata = file.metadata
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    untyped = set()
    for leaf, (name, *inner) in enumerate(file.reader.column_paths):
        counts = (group.column(leaf).statistics for group in groups)
        if not inner and all(each and not each.num_values for each in counts):
            untyped.add(name)
    return pa.schema(
        (field.name, pa.null() if field.name in untyped else field.type)
        for field in file.schema_arrow
    )


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Decimal) else value


def _number(value: Any) -> Any:
    return Decimal(value) if isinstance(value, str) else value
