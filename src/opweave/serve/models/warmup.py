"""Compiling and running a version before it takes traffic."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import google_crc32c
import numpy as np

from opweave import dtypes
from opweave.errors import FormatError, OpweaveError, UnsupportedError
from opweave.formats.files import MAX_FILE_BYTES, parse_binary, read_file
from opweave.formats.table import mask_crc
from opweave.frontends.interface import DEFAULT_SIGNATURE
from opweave.runtime import cancel
from opweave.serve.models import proto_format, protocol
from opweave.serve.models.servable import Servable
from opweave.serve.models.signature import Arrays, Signature
from opweave.serve.models.status import log

_RECORDS = Path("assets.extra", "tf_serving_warmup_requests")
_MAX_RECORDS = 1000  # TensorFlow Serving's limit.
_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
# For an unknown first axis, and for other unknown axes. The first pair is compiled for its own
# sizes; the second differs on every axis, so its program serves all other sizes.
_MADE_UP_SIZES = ((1, 32), (2, 64))
_MADE_UP_RUN_SECONDS = 2


def warm_up(servable: Servable, path: Path, replays: int = 1) -> None:
    """Replay the recorded requests, which must succeed, and then try made-up ones."""
    if (path / _RECORDS).exists():
        for record in _read_records(path / _RECORDS):
            for _ in range(replays):
                _replay(servable, record)
    for signature in servable.signatures.values():
        try:
            for rows, other in _MADE_UP_SIZES:
                _try_made_up(signature, rows, other)
        except Exception as error:
            # Any other error may be the fault of the made-up sizes and values.
            is_broken = isinstance(error, UnsupportedError) or not isinstance(error, OpweaveError)
            if is_broken and signature.name == DEFAULT_SIGNATURE:
                raise
            log.info("The signature %r refused a made-up request: %s", signature.name, error)


def _read_records(path: Path) -> Iterator[bytes]:
    """Read a TFRecord file: a length and a record, each followed by its checksum, and so on."""
    data, offset = read_file(path) if path.stat().st_size else b"", 0
    for _ in range(_MAX_RECORDS):
        if offset == len(data):
            return
        try:
            length, _ = _HEADER.unpack_from(data, offset)
            start = offset + _HEADER.size
            record = data[start : start + length]
            (checksum,) = _CHECKSUM.unpack_from(data, start + len(record))
        except struct.error:
            raise FormatError(f"'{path}' is cut short.") from None
        if checksum != mask_crc(google_crc32c.value(record)):
            raise FormatError(f"A record in '{path}' is damaged.")
        offset = start + length + _CHECKSUM.size
        yield record
    if offset < len(data):
        raise FormatError(f"'{path}' has more than {_MAX_RECORDS} records.")


def _replay(servable: Servable, record: bytes) -> None:
    entry = parse_binary(record, protocol.PredictionLog)
    if (kind := entry.WhichOneof("log_type")) is None:
        return
    request = getattr(entry, kind).request
    read = proto_format.read_inputs if kind == "predict_log" else proto_format.read_examples
    for task in request.tasks if kind == "multi_inference_log" else [request]:
        if (name := task.model_spec.signature_name) not in servable.unsupported:
            signature = servable.signature(name)
            signature.run(read(request, signature, MAX_FILE_BYTES))


def _try_made_up(signature: Signature, rows: int, other: int) -> None:
    inputs: Arrays = {}
    for name, spec in signature.inputs.items():
        if spec.dtype is None or spec.shape is None:
            return
        shape = [
            (other if axis else rows) if size is None else size
            for axis, size in enumerate(spec.shape)
        ]
        inputs[name] = np.full(shape, b"" if spec.dtype == dtypes.string else 0, spec.dtype)
    signature.model.warm_up(inputs)
    if signature.traits.may_be_stateful:
        return
    try:
        with cancelled_after(_MADE_UP_RUN_SECONDS):
            signature.run(inputs)
    except OpweaveError as error:
        log.debug("The signature %r refused made-up values: %s", signature.name, error)


@contextmanager
def cancelled_after(seconds: float) -> Iterator[None]:
    """Limit calls of a model on made-up values, on which a loop may never end."""
    token = cancel.Token()
    timer = threading.Timer(seconds, token.cancel)
    timer.start()
    try:
        with cancel.using(token):
            yield
    finally:
        timer.cancel()
