"""Answering an S3 Select request."""

import os
import threading
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import BinaryIO

from opweave.models.model import Model
from opweave.sql import engine, settings
from opweave.sql.readers.blocks import ByteSource
from opweave.sql.request import Chunk, OutputFormat, Request
from opweave.sql.writers.text_output import serialise


def respond(
    request: Request, file: BinaryIO, models: Mapping[str, Model], cancel: threading.Event
) -> Generator[Chunk, None, None]:
    """Run a request on a regular file that is open for reading, and that the caller closes.

    The call raises `SelectError` for whatever is wrong with the settings, the query or the file's
    header. The generator raises it for a fault in a record, after the records before that one.
    It yields once for each piece of input, also with an empty payload, and at least once; the last
    chunk has the final counts. A payload may be of several megabytes. Both block, so they belong
    on a worker thread, which need not stay the same. Once `cancel` is set, from any thread, the
    generator soon raises `SelectError` with the code "Cancelled". Close it before the file.
    """
    reading = settings.checked_input(request.input)
    writing = settings.checked_output(request.output)
    compression = settings.checked_compression(request.compression_type, reading)
    if request.scan_range:
        settings.check_range(request.scan_range, reading, compression)
    source = ByteSource(file, file.seek(0, os.SEEK_END), compression, request.scan_range, cancel)
    file.seek(0)
    return _chunks(engine.run(request.expression, source, reading, models), writing, source)


def _chunks(
    results: Generator[engine.Rows, None, None], writing: OutputFormat, source: ByteSource
) -> Generator[Chunk, None, None]:
    returned = 0
    with closing(results):
        for rows in results:
            for payload in serialise(rows, writing) if rows.size else [b""]:
                source.check_cancel()
                returned += len(payload)
                yield Chunk(payload, source.scanned, source.processed, returned)
