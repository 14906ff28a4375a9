"""Parquet. Only the needed columns are read, and row groups are read at the same time."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from opweave.errors import suggest
from opweave.sql import columns, values
from opweave.sql.columns import Batch, Piece
from opweave.sql.evaluation.analysis import Need, QueryPlan
from opweave.sql.readers import parquet_pages
from opweave.sql.readers.blocks import ByteSource
from opweave.sql.request import SelectError
from opweave.sql.syntax import Key, Literal

MAX_ROW_GROUP_BYTES = 512 * 1024 * 1024
# A row group with more rows or bytes than this is read in several batches, one after another.
_BATCH_ROWS = 1 << 18
_BATCH_BYTES = 32 * 1024 * 1024


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        message = f"The input is damaged, or is not Parquet: {error}"
        raise SelectError("ParquetParsingError", message) from None


def read(source: ByteSource, plan: QueryPlan) -> Iterator[Piece]:
    with _explained():
        return _File(source, plan).pieces()


class _Cursor:
    """A position of its own in a file that threads share."""

    closed = False

    def __init__(self, file: Any, size: int, lock: threading.Lock) -> None:
        self._file, self._size, self._lock, self._place = file, size, lock, 0

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = 0) -> None:
        self._place = offset + (0, self._place, self._size)[whence]

    def read(self, count: int) -> bytes:
        with self._lock:
            self._file.seek(self._place)
            data = self._file.read(count)
        self._place += len(data)
        return data


class _File:
    def __init__(self, source: ByteSource, plan: QueryPlan) -> None:
        self._source, self._plan = source, plan
        self._lock = threading.Lock()
        reader = pq.ParquetFile(self._file())
        self._metadata, names = reader.metadata, reader.schema_arrow.names
        source.scanned = source.processed = self._metadata.serialized_size
        keys = [steps[0] if steps else None for steps in plan.needs]
        if not plan.expansion and all(isinstance(key, Key) for key in keys):
            needs = zip(keys, plan.needs.values(), strict=True)
            found = [self._column(key, names, need) for key, need in needs if isinstance(key, Key)]
            names = [name for name in names if name in found]
        paths = enumerate(reader.reader.column_paths)
        self._leaves = [index for index, path in paths if path[0] in names]
        # The leaves that are whole columns, if all the needed ones are and a compile will pay.
        fields = [field for field in reader.schema_arrow if field.name in names]
        is_flat = not any(pa.types.is_nested(field.type) for field in fields)
        is_flat = is_flat and source.is_large and len(fields) == len(self._leaves)
        self._flat = dict(zip(self._leaves, fields, strict=True)) if is_flat else {}

    def _file(self) -> Any:
        """Arrow finds a Python file's size by seeking, without the lock that guards its reads."""
        file, size = self._source.file, self._source.size
        if isinstance(file, pa.NativeFile):
            return file
        assert size is not None
        return pa.PythonFile(_Cursor(file, size, self._lock), "r")

    def _column(self, key: Key, names: list[str], need: Need) -> str | None:
        name = values.find_name(key, names)
        if name is None and self._source.person and not need.is_optional:
            message = f"There is no column {key.name!r}.{suggest(key.name, names)}"
            raise SelectError("MissingHeaders", message)
        return name

    def pieces(self) -> Iterator[Piece]:
        with _explained():
            for number in range(self._metadata.num_row_groups):
                group = self._metadata.row_group(number)
                if group.num_rows > 0 and self._is_in_range(group):
                    yield from self._pieces_of(number, group)

    def _is_in_range(self, group: Any) -> bool:
        if not self._source.scan_range or not group.num_columns:
            return True
        chunk, (first, last) = group.column(0), self._source.bounds
        return first <= (chunk.dictionary_page_offset or chunk.data_page_offset) <= last

    def _pieces_of(self, number: int, group: Any) -> Iterator[Piece]:
        chunks = [group.column(leaf) for leaf in self._leaves]
        size = sum(chunk.total_uncompressed_size for chunk in chunks)
        if size > MAX_ROW_GROUP_BYTES:
            message = f"Row group {number} has {size} bytes; the limit is {MAX_ROW_GROUP_BYTES}."
            raise SelectError("OverMaxParquetBlockSize", message)
        self._source.scanned += sum(chunk.total_compressed_size for chunk in chunks)
        self._source.processed += size
        rows = min(_BATCH_ROWS, max(group.num_rows * _BATCH_BYTES // max(size, 1), 1))
        if rows >= group.num_rows:
            yield functools.partial(self._whole_group, number, group)
            return
        for batch in self._reader().iter_batches(rows, [number], self._leaves, use_threads=False):
            yield functools.partial(self._batch, batch.num_rows, batch.schema.names, batch.columns)

    def _reader(self) -> Any:
        """Return a new reader, since one cannot serve two threads."""
        reader = pq.ParquetReader()
        reader.open(self._file(), metadata=self._metadata)
        return reader

    def _whole_group(self, number: int, group: Any) -> Batch:
        with _explained():
            found = {leaf: self._numbers(group, leaf) for leaf in self._flat}
            others = [leaf for leaf in self._leaves if found.get(leaf) is None]
            names = [field.name for field in self._flat.values()]
            if others:
                table = self._reader().read_row_group(number, others, use_threads=False)
                arrays = list(map(columns.whole, table.columns))
                if not found:
                    return self._batch(table.num_rows, table.schema.names, arrays)
                found |= zip(others, arrays, strict=True)
            return self._batch(group.num_rows, names, list(found.values()))

    def _numbers(self, group: Any, leaf: int) -> pa.Array | None:
        chunk, field = group.column(leaf), self._flat[leaf]
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        size = chunk.total_compressed_size
        is_inside = 0 <= start <= start + size <= (self._source.size or 0)
        if not is_inside or not parquet_pages.suits(chunk, field.type):
            return None
        data = memoryview(self._file().get_stream(start, size).read_buffer(size)).cast("B")
        return parquet_pages.read(data, group.num_rows, field.type, field.nullable)

    def _batch(self, rows: int, names: list[str], arrays: list[pa.Array]) -> Batch:
        if not arrays:
            return Batch(rows, lambda steps: columns.pick(Literal({}), steps))
        arrays = [each.cast(pa.string()) if each.type == columns.FIELD else each for each in arrays]
        records = pa.StructArray.from_arrays(arrays, names)
        try:
            records.validate(full=True)
        except pa.ArrowInvalid as error:
            code = "InvalidTextEncoding" if "UTF8" in str(error) else "ParquetParsingError"
            raise SelectError(code, f"The input has a damaged value: {error}") from None
        if steps := self._plan.expansion:
            found = columns.to_values(records, len(records))
            return Batch.of_rows([row for each in found for row in values.expand(each, steps)])
        return Batch(len(records), functools.partial(columns.pick, records))
