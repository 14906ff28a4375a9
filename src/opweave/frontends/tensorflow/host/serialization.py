"""Tensors and sparse tensors as TensorProto strings, or held in variants."""

import zlib
from itertools import pairwise
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, OpweaveError, ShapeError
from opweave.formats import files, protos
from opweave.formats.tensors import decode_tensor, encode_tensor
from opweave.formats.wire import encode_varint
from opweave.frontends.tensorflow.host.sparse import check_inside
from opweave.frontends.tensorflow.host.strings import objects

# What one compressed string may grow to: as much as a protobuf message can hold.
MAX_DECOMPRESSED_BYTES = 2**31


def serialize_tensor(x: Array) -> Array:
    return np.array(encode_tensor(x).SerializeToString(), object)


def parse_tensor(data: bytes, dtype: DType) -> Array:
    array = decode_tensor(files.parse_binary(data, protos.TensorProto))
    return _of_type(array, dtype)


def _of_type(array: Array, dtype: DType) -> Array:
    if array.dtype != dtype:
        names = dtypes.name(array.dtype), dtypes.name(dtype)
        raise DTypeError("The serialised tensor holds {}, not {}.".format(*names))
    return array


def _packed(part: Array, as_variant: bool) -> Any:
    if as_variant:
        return part.copy()
    proto = encode_tensor(part)
    # A sparse tensor's strings go in the bytes field too: their lengths, and then their text.
    if strings := list(proto.string_val):
        proto.ClearField("string_val")
        proto.tensor_content = b"".join([*map(encode_varint, map(len, strings)), *strings])
    return proto.SerializeToString()


def serialize_sparse(*parts: Array, as_variant: bool) -> Array:
    return objects(_packed(part, as_variant) for part in parts)


def serialize_rows(indices: Array, values: Array, shape: Array, *, as_variant: bool) -> Array:
    """Serialise each index along the first axis as a sparse tensor of its own."""
    check_inside(indices, shape)
    if any(before >= after for before, after in pairwise(indices.tolist())):
        raise OpweaveError("The sparse tensor's indices are repeated or out of order.")
    splits = indices[:, 0].searchsorted(np.arange(shape[0] + 1)).tolist()
    rows = np.empty((shape[0], 3), object)
    for row, (start, stop) in enumerate(pairwise(splits)):
        parts = indices[start:stop, 1:], values[start:stop], shape[1:]
        rows[row] = serialize_sparse(*parts, as_variant=as_variant)
    return rows


def _unpacked(row: Array, dtype: DType) -> tuple[Array, Array, Array]:
    indices, values, shape = (
        _of_type(part, wanted) if isinstance(part, np.ndarray) else parse_tensor(part, wanted)
        for part, wanted in zip(row, (dtypes.int64, dtype, dtypes.int64), strict=True)
    )
    if (values.ndim, shape.ndim) != (1, 1) or indices.shape != (len(values), len(shape)):
        raise ShapeError("The serialised indices, values and shape do not make a sparse tensor.")
    return indices, values, shape


def deserialize_sparse(serialized: Array, *, dtype: DType) -> tuple[Array, Array, Array]:
    """Return one sparse tensor, whose first axes are those before the last of `serialized`."""
    outer = serialized.shape[:-1]
    parts = [_unpacked(row, dtype) for row in serialized.reshape(-1, 3)]
    if len({len(shape) for _, _, shape in parts}) != 1:
        raise ShapeError("There must be serialised sparse tensors, and all of one rank.")
    indices, values, shapes = zip(*parts, strict=True)
    positions = np.array(list(np.ndindex(outer)), np.int64).repeat(list(map(len, values)), axis=0)
    shape = np.array([*outer, *np.max(shapes, axis=0)], np.int64)
    return np.hstack([positions, np.concatenate(indices)]), np.concatenate(values), shape


def decompress(x: Array, *, kind: str) -> Array:
    def inflated(data: bytes) -> bytes:
        parts, room = [], MAX_DECOMPRESSED_BYTES
        while data:  # A gzip file may have several members.
            stream = zlib.decompressobj(zlib.MAX_WBITS + (16 if kind == "GZIP" else 0))
            parts.append(stream.decompress(data, room + 1))
            if (room := room - len(parts[-1])) < 0:
                raise OpweaveError(f"A string expands beyond {MAX_DECOMPRESSED_BYTES >> 30} GiB.")
            data = stream.unused_data if kind == "GZIP" else b""
        return b"".join(parts)

    try:
        return objects(map(inflated, x.flat)).reshape(x.shape)
    except zlib.error as error:
        raise OpweaveError(f"A string is not {kind} data: {error}") from None
