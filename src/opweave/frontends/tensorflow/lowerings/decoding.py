"""Reading tensors from strings: numbers, raw bytes, base64, CSV and serialised tensors."""

import base64
import binascii
import re

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, OpweaveError
from opweave.formats import files, protos
from opweave.formats.tensors import decode_tensor
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import numbers
from opweave.frontends.tensorflow.host.strings import (
    each,
    elementwise,
    expect_strings,
    lengths,
    scalar,
    shown,
)

_FROM_WEB_SAFE = bytes.maketrans(b"-_+/", b"+/!!")


@lowers("StringToNumber")
def string_to_number(string_tensor: Tensor, *, out_type: DType = dtypes.float32) -> Tensor:
    return elementwise(_to_number, string_tensor, gives=out_type, dtype=out_type)


def _to_number(x: Array, *, dtype: DType) -> Array:
    return numbers.parse(x.ravel().tolist(), dtype, "String").reshape(x.shape)


@lowers("DecodeRaw")
def decode_raw(bytes: Tensor, *, out_type: DType, little_endian: bool = True) -> Tensor:
    _expect_raw(bytes, out_type)
    result = out_type, (*bytes.type.shape, None)
    return ops.host_call(_decode_raw, [bytes], [result], dtype=out_type, little=little_endian)[0]


@lowers("DecodePaddedRaw")
def decode_padded_raw(
    input_bytes: Tensor, fixed_length: Tensor, *, out_type: DType, little_endian: bool = True
) -> Tensor:
    _expect_raw(input_bytes, out_type)
    size = ops.to_dims(scalar(fixed_length, "length"))
    message = "The length {} is not a positive multiple of {} bytes.", size, out_type.itemsize
    ops.require(size - 1, *message)
    ops.require_equal(size % out_type.itemsize, 0, *message)
    result = out_type, (*input_bytes.type.shape, size // out_type.itemsize)
    options = {"dtype": out_type, "little": little_endian, "size": size}
    return ops.host_call(_decode_raw, [input_bytes], [result], effect=False, **options)[0]


def _expect_raw(x: Tensor, dtype: DType) -> None:
    expect_strings(x)
    if not isinstance(dtype, np.dtype) or dtype == dtypes.string:
        raise DTypeError("Raw bytes can be read only as numbers.")


def _decode_raw(x: Array, *, dtype: DType, little: bool, size: int | None = None) -> Array:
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


@lowers("EncodeBase64")
def encode_base64(input: Tensor, *, pad: bool = False) -> Tensor:
    return elementwise(_encode_base64, input, padding=b"" if pad else b"=")


def _encode_base64(x: Array, *, padding: bytes) -> Array:
    return each(lambda data: base64.urlsafe_b64encode(data).rstrip(padding), x)


@lowers("DecodeBase64")
def decode_base64(input: Tensor) -> Tensor:
    return elementwise(_decode_base64, input)


def _decode_base64(x: Array) -> Array:
    def decode(text: bytes) -> bytes:
        padded = text.translate(_FROM_WEB_SAFE) + (b"" if b"=" in text else b"=" * (-len(text) % 4))
        try:
            return binascii.a2b_base64(padded, strict_mode=True)
        except binascii.Error:
            raise OpweaveError(f"{shown(text)} is not web-safe base64.") from None

    return each(decode, x)


@lowers("DecodeCSV")
def decode_csv(
    records: Tensor,
    record_defaults: list[Tensor],
    *,
    field_delim: bytes = b",",
    use_quote_delim: bool = True,
    na_value: bytes = b"",
    select_cols: tuple[int, ...] = (),
) -> list[Tensor]:
    expect_strings(records)
    if len(field_delim) != 1:
        raise OpweaveError(f"The delimiter must be one byte, not {shown(field_delim)}.")
    if select_cols and (len(select_cols) != len(record_defaults) or min(select_cols) < 0):
        raise OpweaveError(f"The columns {list(select_cols)} do not fit the defaults.")
    for default in record_defaults:
        ops.require(
            1 - default.type.size, "A column has one default at most, not {}.", default.type
        )
    columns = ops.host_call(
        _decode_csv,
        [records, *record_defaults],
        [(default.dtype, records.type.shape) for default in record_defaults],
        delimiter=field_delim,
        quotes=use_quote_delim,
        absent=na_value,
        chosen=tuple(select_cols),
    )
    return list(columns)


def _decode_csv(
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
    for place, (texts, default) in enumerate(zip(table.T, defaults, strict=True)):
        missing = (texts == b"") | (texts == np.array(absent, object))
        if missing.any() and not default.size:
            raise OpweaveError(f"Record {missing.argmax()} lacks the required field {place}.")
        texts[missing] = b"0"
        column = numbers.parse(texts.tolist(), default.dtype, f"Field {place} of record")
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


@lowers("ParseTensor")
def parse_tensor(serialized: Tensor, *, out_type: DType) -> Tensor:
    expect_strings(serialized)
    # Only the data tells the rank, so a graph that is fed such a string is interpreted.
    data = ops.static(scalar(serialized, "serialised tensor")).item()
    array = decode_tensor(files.parse_binary(data, protos.TensorProto))
    if array.dtype != out_type:
        names = dtypes.name(array.dtype), dtypes.name(out_type)
        raise DTypeError("The serialised tensor holds {}, not {}.".format(*names))
    return Tensor(array)
