"""Tensors and sparse tensors to strings and back, and compressed strings."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import OpweaveError, ShapeError
from opweave.formats.graph import ElementType, Handle
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import serialization as host
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.sparse import known_sizes, sparse
from opweave.frontends.tensorflow.strings import elementwise, expect_strings, scalar

_SPARSE = "sparse_indices", "sparse_values", "sparse_shape"


@lowers("SerializeTensor")
def serialize_tensor(tensor: Tensor) -> Tensor:
    return ops.host_call(host.serialize_tensor, [tensor], [(dtypes.string, ())])[0]


@lowers("ParseTensor")
def parse_tensor(serialized: Tensor, *, out_type: DType) -> Tensor:
    expect_strings(serialized)
    # Only the data tells the rank, so a graph that is fed such a string is interpreted.
    data = ops.static(scalar(serialized, "serialised tensor")).item()
    return Tensor(host.parse_tensor(data, out_type))


@lowers("SerializeSparse")
def serialize_sparse(
    sparse_indices: Tensor,
    sparse_values: Tensor,
    sparse_shape: Tensor,
    *,
    out_type: ElementType = dtypes.string,
) -> Tensor:
    x, as_variant = sparse(sparse_indices, sparse_values, sparse_shape), out_type is Handle.VARIANT
    return ops.host_call(host.serialize_sparse, x, [(dtypes.string, [3])], as_variant=as_variant)[0]


@lowers("SerializeManySparse")
def serialize_many_sparse(
    sparse_indices: Tensor,
    sparse_values: Tensor,
    sparse_shape: Tensor,
    *,
    out_type: ElementType = dtypes.string,
) -> Tensor:
    x, as_variant = sparse(sparse_indices, sparse_values, sparse_shape), out_type is Handle.VARIANT
    if x.rank < 2:
        raise ShapeError(f"A batch of sparse tensors has at least 2 axes, not {x.rank}.")
    result = dtypes.string, (known_sizes(x.shape)[0], 3)
    return ops.host_call(host.serialize_rows, x, [result], as_variant=as_variant)[0]


@lowers("DeserializeSparse", outputs=_SPARSE)
def deserialize_sparse(serialized_sparse: Tensor, *, dtype: DType) -> tuple[Tensor, ...]:
    x = serialized_sparse
    expect_strings(x)
    message = "A serialised sparse tensor has 3 parts on the last axis, unlike {}."
    x = ops.conform(x, (*x.type.shape[:-1], 3), message, x.type)
    results = [(dtypes.int64, [None, None]), (dtype, [None]), (dtypes.int64, [None])]
    return ops.host_call(host.deserialize_sparse, [x], results, dtype=dtype)


@lowers("DeserializeManySparse", outputs=_SPARSE)
def deserialize_many_sparse(serialized_sparse: Tensor, *, dtype: DType) -> tuple[Tensor, ...]:
    expect_rank(serialized_sparse, "serialized_sparse", 2)
    return deserialize_sparse(serialized_sparse, dtype=dtype)


@lowers("DecodeCompressed")
def decode_compressed(bytes: Tensor, *, compression_type: str = "") -> Tensor:
    if compression_type not in ("", "ZLIB", "GZIP"):
        raise OpweaveError(f"The compression {compression_type!r} is not ZLIB, GZIP or empty.")
    return elementwise(host.decompress, bytes, kind=compression_type) if compression_type else bytes
