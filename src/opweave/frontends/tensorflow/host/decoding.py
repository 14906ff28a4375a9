"""Reading numbers, raw bytes, base64 and CSV from strings."""

import base64
import binascii
import re

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host import numbers
from opweave.frontends.tensorflow.host.strings import each, lengths, shown

_FROM_WEB_SAFE = bytes.maketrans(b"-_+/", b"+/!!")


def to_number(x: Array, *, dtype: DType) -> Array:
    return numbers.parse(x.ravel().tolist(), dtype, "String").reshape(x.shape)


def decode_raw(x: Array, *, dtype: DType, little: bool, size: int | None = None) -> Array:
    strings = x.ravel().tolist()
    if size is None:
        sizes = np.unique(lengths(strings)).tolist() or [0]
        if len(sizes) > 1 or sizes[0] % dtype.itemsize:
            raise OpweaveError(
                f"The strings must have one length, a multiple of {dtype.itemsize} bytes, "
                f"but their lengths include {sizes[:4]}."
            )
        size = sizes[0]
    data = np.frombuffer(b"".join([text[:size].ljust(size, b"\0") for text in strings]), np.uint8)
    if not little:
        data = data.reshape(-1, dtypes.real_part(dtype).itemsize)[:, ::-1].ravel()
    values = data != 0 if dtype == dtypes.bool_ else data.view(dtype)
    return values.reshape(*x.shape, size // dtype.itemsize)


def encode_base64(x: Array, *, padding: bytes) -> Array:
    return each(lambda data: base64.urlsafe_b64encode(data).rstrip(padding), x)


def decode_base64(x: Array) -> Array:
    def decode(text: bytes) -> bytes:
        padded = text.translate(_FROM_WEB_SAFE) + (b"" if b"=" in text else b"=" * (-len(text) % 4))
        try:
            return binascii.a2b_base64(padded, strict_mode=True)
        except binascii.Error:
            raise OpweaveError(f"{shown(text)} is not web-safe base64.") from None

    return each(decode, x)


def decode_csv(
    records: Array,
    *defaults: Array,
    delimiter: bytes,
    quotes: bool,
    absent: bytes,
    chosen: tuple[int, ...],
) -> Array | tuple[Array, ...]:
    table = np.empty((records.size, len(defaults)), object)
    for row, record in enumerate(records.flat):
        fields = _fields(record, delimiter, quotes, row)
        if chosen:
            fields = [fields[column] for column in chosen if column < len(fields)]
        if len(fields) != len(defaults):
            raise OpweaveError(f"Record {row} has {len(fields)} fields, not {len(defaults)}.")
        table[row] = fields
    columns = []
    for index, (texts, default) in enumerate(zip(table.T, defaults, strict=True)):
        missing = (texts == b"") | (texts == np.array(absent, object))
        if missing.any() and not default.size:
            raise OpweaveError(f"Record {missing.argmax()} lacks the required field {index}.")
        texts[missing] = b"0"
        column = numbers.parse(texts.tolist(), default.dtype, f"Field {index} of record")
        column[missing] = default.ravel()
        columns.append(column.reshape(records.shape))
    return columns[0] if len(columns) == 1 else tuple(columns)


def _fields(record: bytes, delimiter: bytes, quotes: bool, row: int) -> list[bytes]:
    special = b'\r\n"' if quotes else b"\r\n"
    if len(record.translate(None, special)) == len(record):
        return record.split(delimiter) if record else []
    bare = b"([^%s]*+)" % re.escape(special + delimiter)
    quoted = rb'"((?:[^"]|"")*+)"' if quotes else rb"((?!))"
    field = re.compile(rb"[\r\n]*+(?:%s|%s)(%s|\Z)" % (quoted, bare, re.escape(delimiter)))
    fields, position = [], 0
    while match := field.match(record, position):
        fields.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
        position = match.end()
        if not match[3]:
            return fields
    raise OpweaveError(f"Field {len(fields)} of record {row} has a stray quote or line break.")
