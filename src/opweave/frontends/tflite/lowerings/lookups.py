"""The ops of early text models: sorted tables, sparse embeddings, skip-grams and hashes."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import FormatError
from opweave.frontends.tflite.host import grams
from opweave.frontends.tflite.registry import Operand, lowers, tensorflow_op
from opweave.ir import dims


def _by_row(values: Tensor, like: Tensor) -> Tensor:
    return ops.reshape(values, [*values.type.shape, *[1] * (like.ndim - 1)])


@lowers("HASHTABLE_LOOKUP")
def hashtable_lookup(wanted: Operand, keys: Operand, values: Operand) -> list[Tensor]:
    """The keys are sorted. Returns the rows, with zeros for a miss, and which were found."""
    indices = tensorflow_op("LowerBound", keys.tensor[None], wanted.tensor[None])[0]
    hits = ops.equal(ops.gather(keys.tensor, indices, clamp=True), wanted.tensor)
    rows = ops.gather(values.tensor, indices, clamp=True)
    found = ops.where(_by_row(hits, rows), rows, ops.zeros((), dtype=rows.dtype))
    return [found, ops.astype(hits, dtypes.uint8)]


@lowers("EMBEDDING_LOOKUP_SPARSE")
def embedding_lookup_sparse(
    ids: Operand,
    indices: Operand,
    dense_shape: Operand,
    weights: Operand,
    table: Operand,
    *,
    combiner: str,
) -> Tensor:
    shape = ops.as_shape(ops.to_dims(dense_shape.tensor)[:-1])
    bags = ops.zeros(ids.tensor.type.shape, dtype=dtypes.int64)
    for axis, size in enumerate(shape):
        ops.check_indices(indices.tensor[:, axis], size)
        bags = ops.multiply(bags, size) + ops.as_indices(indices.tensor[:, axis])

    def total(x: Tensor) -> Tensor:
        return ops.scatter(
            ops.zeros((dims.product(shape), *x.type.shape[1:]), dtype=x.dtype), bags, x, "add"
        )

    rows, factors = ops.gather(table.tensor, ids.tensor), weights.tensor
    sums = total(rows * _by_row(factors, rows))
    if combiner != "SUM":
        norms = total(factors) if combiner == "MEAN" else ops.sqrt(total(factors * factors))
        is_empty = ops.equal(total(ops.full(factors.type.shape, 1, dtype=dtypes.int32)), 0)
        sums /= _by_row(ops.where(is_empty, 1.0, norms), sums)
    return ops.reshape(sums, (*shape, *rows.type.shape[1:]))


@lowers("SKIP_GRAM")
def skip_gram(
    x: Operand, *, ngram_size: int, max_skip_size: int, include_all_ngrams: bool
) -> Tensor:
    if x.dtype != dtypes.string or ngram_size < 1:
        raise FormatError(f"The op cannot make {ngram_size}-grams of {x.tensor.type}.")
    return ops.host_call(
        grams.skip_grams,
        [ops.reshape(x.tensor, [-1])[0]],
        [(dtypes.string, [None])],
        size=ngram_size,
        skips=max_skip_size,
        shorter=include_all_ngrams,
    )[0]


@lowers("LSH_PROJECTION")
def lsh_projection(
    seeds: Operand, x: Operand, weights: Operand | None = None, *, type: str
) -> Tensor:
    count, width = seeds.tensor.type.shape
    if type == "UNKNOWN" or not 0 <= width <= 32 or seeds.dtype != dtypes.float32:
        raise FormatError(f"There is no projection of the type {type} by {seeds.tensor.type}.")
    rows = x.tensor.type.shape[:1]
    factors = weights.tensor if weights else ops.full(rows, 1.0)
    factors = ops.conform(
        factors, rows, "There must be a weight for each row of {}.", x.tensor.type
    )
    (bits,) = ops.host_call(
        grams.hash_signs, [seeds.tensor, x.tensor, factors], [(dtypes.int32, (count, width))]
    )
    if type == "DENSE":
        return ops.reshape(bits, [-1])
    numbers = ops.sum(ops.bitwise_left_shift(bits, ops.flip(ops.iota(width, dtypes.int32))), 1)
    return numbers + ops.bitwise_left_shift(ops.iota(count, dtypes.int32), int(width) % 32)
