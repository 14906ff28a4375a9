"""`ow.select`. This module loads without the sql extra."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, BinaryIO

from opweave import extras
from opweave.models.model import Model

if TYPE_CHECKING:
    import pyarrow as pa


def select(
    sql: str,
    source: str | os.PathLike[str] | BinaryIO,
    models: Mapping[str, Model | str | os.PathLike[str]] | None = None,
    *,
    format: str | None = None,
    compression: str | None = None,
    encoding: str | None = None,
    header: bool = True,
    skip: int | None = None,
    delimiter: str | None = None,
    record_delimiter: str = "\n",
    quote: str = '"',
    escape: str = "",
    comment: str = "",
) -> "pa.RecordBatchReader":
    """Run S3 Select SQL on a path, an s3:// URL or a binary file, and stream the result.

    `models` gives the name in SQL for each model, or path of one. `format` is "csv", "tsv",
    "json", "jsonl" or "parquet" and `compression` is "none", "gzip" or "bzip2"; by default the
    file's name tells both. The options from `header` on describe CSV.
    """
    extras.require("SQL", "sql")
    from opweave.sql import files
    from opweave.sql.writers import tables

    reading = files.Reading(
        format,
        compression,
        encoding,
        header,
        skip,
        delimiter,
        record_delimiter,
        quote,
        escape,
        comment,
    )
    return tables.reader(files.run(sql, source, models or {}, reading))
