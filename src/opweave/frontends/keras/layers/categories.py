"""Turning numbers and words into the numbers of categories, and those into vectors."""

from typing import Any, Literal, TypeAlias

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.variable import current_array
from opweave.dtypes import Array, DType
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.registry import layer, tensorflow_op
from opweave.frontends.keras.wiring import as_dtype
from opweave.ir import dims

OutputMode: TypeAlias = Literal["int", "one_hot", "multi_hot", "binary", "count"]
# The key with which tf.sparse.cross_hashed hashes.
_CROSS_KEY = 0xDECAFCAFFE


def encoded(ids: Tensor, mode: str, depth: int, dtype: DType, weights: Any = None) -> Tensor:
    """An id outside the depth counts for nothing."""
    if mode == "int":
        return ops.astype(ids, dtype)
    ids = ops.astype(ids, dtypes.int64)
    if mode == "one_hot":
        ids = ids[..., 0] if ids.ndim > 1 and ids.type.shape[-1] == 1 else ids
        return ops.astype(ids[..., None] == ops.iota(depth), dtype)
    counts = ops.broadcast_to(
        ops.asarray(1 if weights is None else weights, dtype=dtype), ids.type.shape
    )
    # The axis after the batch is the one that is counted over.
    ids, counts = (
        ops.moveaxis(x, 1, -1) if x.ndim > 1 else ops.reshape(x, [-1]) for x in (ids, counts)
    )
    outer = ids.type.shape[:-1]
    rows = dims.product(outer)
    starts = ops.reshape(ops.iota(rows) * depth, [*outer, 1])
    indices = ops.where((ids >= 0) & (ids < depth), starts + ids, -1)
    totals = ops.scatter(ops.zeros([rows * depth], dtype=dtype), indices, counts, "add")
    totals = ops.reshape(totals, [*outer, depth])
    return totals if mode == "count" else ops.astype(totals > 0, dtype)


def _declared(call: Call, default: DType) -> DType:
    """These layers' `dtype` is that of their output, and may be an integer."""
    name = call.layer.declared_dtype
    return call.layer.dtype or (as_dtype(name) if name else default)


def hashed(x: Tensor, buckets: int, salt: Any) -> Tensor:
    if x.dtype != dtypes.string:
        x = tensorflow_op("AsString", ops.astype(x, dtypes.int64))
    if salt is None:
        result: Tensor = tensorflow_op("StringToHashBucketFast", x, num_buckets=buckets)
        return result
    key = tuple(salt) if isinstance(salt, list) else (salt, salt)
    result = tensorflow_op("StringToHashBucketStrong", x, num_buckets=buckets, key=key)
    return result


def is_token(x: Tensor, token: Any) -> Tensor:
    token = ops.asarray(token.encode() if isinstance(token, str) else token, dtype=x.dtype)
    return tensorflow_op("Equal", x, token)


@layer("CategoryEncoding", autocast=False)
def category_encoding(
    ids: Tensor,
    count_weights: Any = None,
    *,
    call: Call,
    num_tokens: int,
    output_mode: OutputMode = "multi_hot",
    sparse: Literal[False] = False,
    checks_range: bool = False,
) -> Tensor:
    if checks_range:
        ids = ops.astype(ids, dtypes.int64)
        ops.check(
            (ids >= 0) & (ids < num_tokens), f"{{}} is not one of {num_tokens:d} tokens.", ids
        )
    return encoded(ids, output_mode, num_tokens, _declared(call, dtypes.float32), count_weights)


def _quantiles(summary: Array, count: int) -> list[float]:
    """Keras 2 keeps what `adapt` saw as sorted values and their weights."""
    values, weights = summary
    if len(values) >= count:
        shares = np.arange(0, 1, 1 / count) + 1 / count
        values = np.interp(shares, weights.cumsum() / weights.cumsum()[-1], values)
    return [*values.astype(np.float32)[:-1]]


@layer(
    "Discretization",
    weights={"summary": lambda options: options["bin_boundaries"] is None},
    autocast=False,
)
def discretization(
    x: Tensor,
    *,
    call: Call,
    bin_boundaries: list[float] | None = None,
    output_mode: OutputMode = "int",
    sparse: Literal[False] = False,
    num_bins: int | None = None,
    epsilon: float = 0.01,
) -> Tensor:
    """`epsilon` only guided the search for the boundaries."""
    if bin_boundaries is None:
        bin_boundaries = _quantiles(current_array(call.variable("summary")), num_bins or 0)
    bins = tensorflow_op("Bucketize", ops.widened(x), boundaries=tuple(map(float, bin_boundaries)))
    dtype = _declared(call, dtypes.float32)
    dtype = dtypes.int32 if output_mode == "int" and dtypes.kind(dtype) == "f" else dtype
    return encoded(bins, output_mode, len(bin_boundaries) + 1, dtype)


@layer("Hashing", autocast=False)
def hashing(
    x: Tensor,
    *,
    call: Call,
    num_bins: int,
    mask_value: Any = None,
    salt: Any = None,
    output_mode: OutputMode = "int",
    sparse: Literal[False] = False,
) -> Tensor:
    if mask_value is None or num_bins == 1:
        bins = hashed(x, num_bins, salt)
    else:
        bins = ops.where(is_token(x, mask_value), 0, hashed(x, num_bins - 1, salt) + 1)
    dtype = _declared(call, dtypes.int64)
    dtype = dtypes.int64 if output_mode == "int" and dtypes.kind(dtype) == "f" else dtype
    return encoded(bins, output_mode, num_bins, dtype)


@layer("HashedCrossing", autocast=False)
def hashed_crossing(
    inputs: list[Tensor],
    *,
    call: Call,
    num_bins: int,
    output_mode: Literal["int", "one_hot"] = "int",
    sparse: Literal[False] = False,
) -> Tensor:
    columns = [ops.reshape(x, [-1, 1]) for x in inputs]
    columns = [x if x.dtype == dtypes.string else ops.astype(x, dtypes.int64) for x in columns]
    types = {"sparse_types": (), "dense_types": tuple(x.dtype for x in columns)}
    types |= {"out_type": dtypes.int64, "internal_type": dtypes.int64}  # type: ignore[dict-item]
    options = {"N": 0, "hashed_output": True, "num_buckets": num_bins, "hash_key": _CROSS_KEY}
    bins = tensorflow_op("SparseCross", *columns, **types, **options)[1]
    bins = ops.reshape(bins, inputs[0].type.shape)
    return encoded(bins, output_mode, num_bins, _declared(call, dtypes.int64))
