"""Giving all parts one schema, since a reader of the folder takes the first file's for all."""

from collections import Counter
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from opweave.cluster import parts
from opweave.cluster.parts import Part
from opweave.errors import OpweaveError


def align(found: Mapping[str, Part]) -> dict[str, str]:
    """Rewrite the parts that lack a column or have a narrower type. Return why some cannot be."""
    found = {stem: part for stem, part in found.items() if part.rows}
    if len({part.stored_schema for part in found.values()}) < 2:
        return {}
    common, conflicts = pa.schema([]), {}
    # The most usual schema goes first, so that it is the odd file that fails.
    for schema, _ in Counter(part.schema for part in found.values()).most_common():
        try:
            common = pa.unify_schemas([common, schema], promote_options="permissive")
        except pa.ArrowException as error:
            conflicts[schema] = str(error)
    common = pa.schema((f.name, pa.string() if f.type == pa.null() else f.type) for f in common)
    errors = {}
    for stem, part in found.items():
        if reason := conflicts.get(part.schema) or _rewrite(part, common):
            errors[stem] = (
                f"Its columns do not fit those of the other files. {reason}\n"
                "Give each column one type with CAST."
            )
    return errors


def _rewrite(part: Part, schema: pa.Schema) -> str | None:
    if part.stored_schema == schema:
        return None
    typed = {field.name for field in part.schema if field.type != pa.null()}

    def widened(batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = [
            batch[f.name].cast(f.type) if f.name in typed else pa.nulls(len(batch), f.type)
            for f in schema
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    try:
        with pq.ParquetFile(part.path) as file:
            rows = pa.RecordBatchReader.from_batches(schema, map(widened, file.iter_batches()))
            parts.write(part.path, part.origin, rows, notes=part.notes)
    except OpweaveError as error:
        return str(error)
    return None
