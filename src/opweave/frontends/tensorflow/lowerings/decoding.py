"""Reading tensors from strings: numbers, raw bytes, base64 and CSV."""

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import DTypeError, OpweaveError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import decoding as host
from opweave.frontends.tensorflow.host.strings import shown
from opweave.frontends.tensorflow.strings import elementwise, expect_strings, scalar


@lowers("StringToNumber")
def string_to_number(string_tensor: Tensor, *, out_type: DType = dtypes.float32) -> Tensor:
    return elementwise(host.to_number, string_tensor, gives=out_type, dtype=out_type)


@lowers("DecodeRaw")
def decode_raw(bytes: Tensor, *, out_type: DType, little_endian: bool = True) -> Tensor:
    _expect_raw(bytes, out_type)
    result = out_type, (*bytes.type.shape, None)
    return ops.host_call(host.decode_raw, [bytes], [result], dtype=out_type, little=little_endian)[
        0
    ]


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
    return ops.host_call(host.decode_raw, [input_bytes], [result], effect=False, **options)[0]


def _expect_raw(x: Tensor, dtype: DType) -> None:
    expect_strings(x)
    if not isinstance(dtype, np.dtype) or dtype == dtypes.string:
        raise DTypeError("Raw bytes can be read only as numbers.")


@lowers("EncodeBase64")
def encode_base64(input: Tensor, *, pad: bool = False) -> Tensor:
    return elementwise(host.encode_base64, input, padding=b"" if pad else b"=")


@lowers("DecodeBase64")
def decode_base64(input: Tensor) -> Tensor:
    return elementwise(host.decode_base64, input)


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
        host.decode_csv,
        [records, *record_defaults],
        [(default.dtype, records.type.shape) for default in record_defaults],
        delimiter=field_delim,
        quotes=use_quote_delim,
        absent=na_value,
        chosen=tuple(select_cols),
    )
    return list(columns)
