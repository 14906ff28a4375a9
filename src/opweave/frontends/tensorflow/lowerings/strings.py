"""Changing, measuring, cutting, joining and hashing strings."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError, UnsupportedError
from opweave.frontends.graph.registry import Static, lowers
from opweave.frontends.tensorflow.host import hashes
from opweave.frontends.tensorflow.host import string_ops as host
from opweave.frontends.tensorflow.host.strings import shown
from opweave.frontends.tensorflow.strings import elementwise, expect_strings, scalar
from opweave.ir import dims


@lowers("StringLower")
def string_lower(input: Tensor, *, encoding: str = "") -> Tensor:
    return elementwise(host.change_case, input, case="lower", is_utf8=_is_utf8(encoding))


@lowers("StringUpper")
def string_upper(input: Tensor, *, encoding: str = "") -> Tensor:
    return elementwise(host.change_case, input, case="upper", is_utf8=_is_utf8(encoding))


def _is_utf8(encoding: str) -> bool:
    if encoding not in ("", "utf-8"):
        raise OpweaveError(f"The encoding must be 'utf-8' or empty, not {encoding!r}.")
    return bool(encoding)


@lowers("StringStrip")
def string_strip(input: Tensor) -> Tensor:
    return elementwise(host.strip, input)


@lowers("StringLength")
def string_length(input: Tensor, *, unit: str = "BYTE") -> Tensor:
    return elementwise(host.length, input, gives=dtypes.int32, in_bytes=_is_bytes(unit))


def _is_bytes(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise OpweaveError(f"The unit must be 'BYTE' or 'UTF8_CHAR', not {unit!r}.")
    return unit == "BYTE"


@lowers("Substr")
def substr(input: Tensor, pos: Tensor, len: Tensor, *, unit: str = "BYTE") -> Tensor:
    message = "The positions {} and the lengths {} must have one shape."
    ops.common_shape([pos.type.shape, len.type.shape], message, pos.type, len.type)
    shape = ops.broadcast_shapes(input.type.shape, pos.type.shape)
    operands = [ops.broadcast_to(x, shape) for x in (input, *map(ops.as_indices, (pos, len)))]
    return elementwise(host.substr, *operands, in_bytes=_is_bytes(unit))


@lowers("StringJoin")
def string_join(inputs: list[Tensor], *, separator: bytes = b"") -> Tensor:
    shapes = tuple(x.type.shape for x in inputs if x.ndim) or ((),)
    shape = ops.common_shape(shapes, "Strings of the shapes {} cannot be joined.", shapes)
    return _join_last(ops.stack([ops.broadcast_to(x, shape) for x in inputs], axis=-1), separator)


@lowers("ReduceJoin")
def reduce_join(
    inputs: Tensor, reduction_indices: Static, *, keep_dims: bool = False, separator: bytes = b""
) -> Tensor:
    # The axis that is named first changes fastest.
    axes = ops.normalize_axes(reduction_indices, inputs.ndim)[::-1]
    kept = [axis for axis in range(inputs.ndim) if axis not in axes]
    shape = [inputs.type.shape[axis] for axis in kept]
    count = dims.product(inputs.type.shape[axis] for axis in axes)
    rows = ops.reshape(ops.permute_dims(inputs, [*kept, *axes]), [*shape, count])
    if keep_dims:
        shape = [1 if axis in axes else size for axis, size in enumerate(inputs.type.shape)]
    return ops.reshape(_join_last(rows, separator), shape)


def _join_last(x: Tensor, separator: bytes) -> Tensor:
    expect_strings(x)
    return ops.host_call(host.join, [x], [(dtypes.string, x.type.shape[:-1])], separator=separator)[
        0
    ]


@lowers("UnsortedSegmentJoin")
def unsorted_segment_join(
    inputs: Tensor, segment_ids: Tensor, num_segments: Tensor, *, separator: bytes = b""
) -> Tensor:
    expect_strings(inputs)
    (count,) = ops.as_shape([ops.to_dims(scalar(num_segments, "number of segments"))])
    inner = inputs.type.shape[segment_ids.ndim :]
    message = "The segment ids {} do not fit the first axes of {}.", segment_ids.type, inputs.type
    rows = ops.conform(inputs, segment_ids.type.shape + inner, *message)
    rows = ops.reshape(rows, [segment_ids.type.size, dims.product(inner)])
    operands, result = (
        [rows, ops.as_indices(segment_ids)],
        (dtypes.string, (count, rows.type.shape[1])),
    )
    (joined,) = ops.host_call(
        host.join_segments, operands, [result], count=count, separator=separator
    )
    return ops.reshape(joined, [count, *inner])


@lowers("StringToHashBucketFast")
def string_to_hash_bucket_fast(input: Tensor, *, num_buckets: int) -> Tensor:
    return _bucket(elementwise(hashes.fingerprint, input, gives=dtypes.uint64), num_buckets)


@lowers("StringToHashBucket")
def string_to_hash_bucket(string_tensor: Tensor, *, num_buckets: int) -> Tensor:
    return _bucket(elementwise(hashes.murmur, string_tensor, gives=dtypes.uint64), num_buckets)


@lowers("StringToHashBucketStrong")
def string_to_hash_bucket_strong(
    input: Tensor, *, num_buckets: int, key: tuple[int, ...]
) -> Tensor:
    if len(key) != 2:
        raise OpweaveError(f"The key must be two numbers, not {len(key)}.")
    return _bucket(elementwise(hashes.sip, input, gives=dtypes.uint64, key=tuple(key)), num_buckets)


def _bucket(hashed: Tensor, count: int) -> Tensor:
    if count < 1:
        raise OpweaveError(f"The number of buckets must be positive, not {count}.")
    return ops.astype(hashed % count, dtypes.int64)


@lowers("Fingerprint")
def fingerprint(data: Tensor, method: Static) -> Tensor:
    if method != b"farmhash64":
        raise UnsupportedError(f"The fingerprint method {shown(method)} is not supported.")
    if not data.ndim:
        raise ShapeError("A scalar has no rows to take fingerprints of.")
    rows = ops.reshape(data, [data.type.shape[0], dims.product(data.type.shape[1:])])
    return ops.host_call(host.fingerprint_rows, [rows], [(dtypes.uint8, (data.type.shape[0], 8))])[
        0
    ]
