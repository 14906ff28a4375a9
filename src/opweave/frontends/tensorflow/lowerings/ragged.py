"""Ragged tensors: flat values, with splits that divide them into rows at each ragged axis."""

from collections.abc import Sequence

from opweave import config, dtypes
from opweave import operations as ops
from opweave.core import known
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import ShapeError, UnsupportedError
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import ragged as host
from opweave.frontends.tensorflow.sparse import Sparse, known_sizes, with_known
from opweave.frontends.tensorflow.strings import expect_strings, scalar
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.primitives.host import Result

_OUTPUTS = ("output_nested_splits", "output_dense_values")


def _checked(splits: Sequence[Tensor], values: Tensor) -> list[Tensor]:
    if not splits or not values.ndim or any(each.ndim != 1 for each in splits):
        raise ShapeError("A ragged tensor needs vectors of splits, and values with an axis.")
    ops.require(splits[0].type.size - 1, "Row splits cannot be empty.")
    return [*map(ops.as_indices, splits)]


@lowers("RaggedTensorToSparse", outputs=("sparse_indices", "sparse_values", "sparse_dense_shape"))
def ragged_tensor_to_sparse(rt_nested_splits: list[Tensor], rt_dense_values: Tensor) -> Sparse:
    values, splits = rt_dense_values, _checked(rt_nested_splits, rt_dense_values)
    rank = len(splits) + values.ndim
    results = [(dtypes.int64, (values.type.size, rank)), (dtypes.int64, (rank,))]
    indices, shape = ops.host_call(host.sparse_indices, splits, results, shape=values.type.shape)
    sizes = [splits[0].type.size - 1, *[None] * len(splits), *values.type.shape[1:]]
    return Sparse(indices, ops.reshape(values, [values.type.size]), with_known(shape, sizes))


@lowers("RaggedTensorToTensor")
def ragged_tensor_to_tensor(
    shape: Tensor,
    values: Tensor,
    default_value: Tensor,
    row_partition_tensors: list[Tensor],
    *,
    row_partition_types: tuple[bytes, ...],
) -> Tensor:
    kinds, partitions = tuple(row_partition_types), [*map(ops.as_indices, row_partition_tensors)]
    by_splits = set(kinds) == {b"ROW_SPLITS"}
    by_rows = kinds[:1] == (b"FIRST_DIM_SIZE",) and set(kinds[1:]) == {b"VALUE_ROWIDS"}
    if len(kinds) != len(partitions) or not (by_splits or by_rows):
        raise UnsupportedError(f"The row partitions {list(kinds)} are not supported.")
    if not values.ndim or any(each.ndim != 1 for each in partitions[by_rows:]):
        raise ShapeError("A ragged tensor needs vectors for partitions, and values with an axis.")
    outer, inner = len(kinds) + by_splits, values.type.shape[1:]
    rank = outer + len(inner)
    # A scalar stands for a shape of which nothing is asked.
    shape = ops.as_indices(shape) if shape.ndim else ops.full([rank], -1)
    shape = ops.conform(shape, [rank], "The shape {} does not fit {} axes.", shape.type, rank)
    asked, sizes = shape[outer:], ops.from_dims(inner)
    ops.check((asked < 0) | (asked == sizes), "An inner size is {}, not {}.", sizes, asked)
    result = known_sizes(shape)[:outer]
    if known.elements(shape)[0] == -1:
        rows = ops.from_dims(partitions[0].type.size - 1) if by_splits else partitions[0]
        result[:1] = known_sizes(scalar(rows, "number of rows"))
    (sources,) = ops.host_call(
        host.dense_sources,
        [shape[:outer], *partitions],
        [(dtypes.int64, result)],
        total=values.type.shape[0],
        by_splits=by_splits,
    )
    default = ops.broadcast_to(default_value, [1, *inner])
    return ops.gather(ops.concat([values, default]), sources, clamp=True)


@lowers("RaggedGather", outputs=_OUTPUTS)
def ragged_gather(
    params_nested_splits: list[Tensor], params_dense_values: Tensor, indices: Tensor
) -> tuple[list[Tensor], Tensor]:
    values, splits = params_dense_values, _checked(params_nested_splits, params_dense_values)
    sizes: list[Dim | None] = [indices.type.size + 1, *[None] * len(splits)]
    *gathered, sources = ops.host_call(
        host.gather_rows,
        [ops.as_indices(indices), *splits],
        [(dtypes.int64, [size]) for size in sizes],
        total=values.type.shape[0],
    )
    uniform = [
        ops.iota(dims.product(indices.type.shape[:axis]) + 1) * indices.type.shape[axis]
        for axis in range(1, indices.ndim)
    ]
    # A scalar index takes a row out, and with it the outermost splits.
    nested = uniform + gathered if indices.ndim else gathered[1:]
    dtype = params_nested_splits[0].dtype
    return [ops.astype(each, dtype) for each in nested], ops.gather(values, sources, clamp=True)


@lowers("RaggedRange", outputs=("rt_nested_splits", "rt_dense_values"))
def ragged_range(
    starts: Tensor, limits: Tensor, deltas: Tensor, *, Tsplits: DType = dtypes.int64
) -> tuple[Tensor, Tensor]:
    operands = ops.same_type("RaggedRange", starts, limits, deltas)
    ops.expect_kind("RaggedRange", starts, "if")
    shapes = tuple(x.type.shape for x in operands if x.ndim) or ((1,),)
    message = "The bounds of ranges must be scalars or vectors of one length, not {}.", shapes
    size = dims.product(ops.common_shape(shapes, *message))
    vectors = [ops.broadcast_to(x, [size]) for x in operands]
    results: list[Result] = [(dtypes.int64, (size + 1,)), (starts.dtype, (None,))]
    splits, values = ops.host_call(host.ranges, vectors, results)
    return ops.astype(splits, Tsplits), values


@lowers("RaggedTensorToVariant")
def ragged_tensor_to_variant(
    rt_nested_splits: list[Tensor], rt_dense_values: Tensor, *, batched_input: bool
) -> Tensor:
    values, splits = rt_dense_values, rt_nested_splits
    splits = _checked(splits, values) if splits else []
    shape = (
        () if not batched_input else (splits[0].type.size - 1,) if splits else values.type.shape[:1]
    )
    results = [(dtypes.opaque, shape)]
    return ops.host_call(host.to_variant, [values, *splits], results, is_batched=bool(shape))[0]


@lowers("RaggedTensorFromVariant", outputs=_OUTPUTS)
def ragged_tensor_from_variant(
    encoded_ragged: Tensor,
    *,
    input_ragged_rank: int,
    output_ragged_rank: int,
    Tvalues: DType,
    Tsplits: DType = dtypes.int64,
    scope: Scope,
) -> tuple[list[Tensor], Tensor]:
    expect_strings(encoded_ragged)
    depth = output_ragged_rank - encoded_ragged.ndim
    if not 0 <= depth <= config.MAX_RANK or input_ragged_rank not in (-1, depth):
        ranks = input_ragged_rank, output_ragged_rank, encoded_ragged.type
        raise ShapeError("The ragged ranks {} and {} do not fit {}.".format(*ranks))
    shape = _shape_of_values(encoded_ragged, scope)
    results: list[Result] = [(dtypes.int64, (None,))] * output_ragged_rank
    if encoded_ragged.ndim == 1:
        results[0] = dtypes.int64, (encoded_ragged.type.size + 1,)
    *splits, values = ops.host_call(
        host.from_variant,
        [encoded_ragged],
        [*results, (Tvalues, shape)],
        depth=depth,
        dtype=Tvalues,
        inner=tuple(size or 0 for size in shape[1:]),
    )
    return [ops.astype(each, Tsplits) for each in splits], values


def _shape_of_values(encoded: Tensor, scope: Scope) -> tuple[int | None, ...]:
    """No attribute tells the rank of the values, but exports note the shapes that they inferred."""
    noted = scope.node.attrs.get("_output_shapes") if scope.node else None
    if noted and noted[-1] is not None:
        return (None, *noted[-1][1:]) if noted[-1] else ()
    first = next((x for x in ops.static(encoded).flat if isinstance(x, host.Ragged)), None)
    return (None,) * (1 if first is None else first.values.ndim)
