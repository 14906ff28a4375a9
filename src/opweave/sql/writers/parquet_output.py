"""Writing a result as Parquet."""

from collections.abc import Callable, Mapping
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from opweave.errors import OpweaveError

_ROW_GROUP_BYTES = 16 * 1024 * 1024


def write(
    reader: pa.RecordBatchReader, file: BinaryIO, footer: Callable[[], Mapping[str, str]] = dict
) -> None:
    """`footer` is called after the last row, and gives more metadata for the file."""
    try:
        with pq.ParquetWriter(file, reader.schema) as writer:
            group, size = [], 0
            for batch in reader:
                group.append(batch)
                size += batch.nbytes
                if size >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.Table.from_batches(group))
            if metadata := footer():
                writer.add_key_value_metadata(metadata)
    except pa.ArrowException as error:
        raise OpweaveError(f"The result cannot be written as Parquet: {error}") from None
