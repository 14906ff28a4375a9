"""The TensorFlow ops for the steps that run as NumPy code."""

import functools
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.frontends.tensorflow.export.builder import Output, outputs_of, schema_of
from opweave.frontends.tensorflow.export.elementwise import working_type
from opweave.frontends.tensorflow.export.emitter import Emitter, Rule, emits, no_equivalent
from opweave.frontends.tensorflow.export.verbatim import Verbatim
from opweave.primitives.host import Host, HostEffect

_PHILOX = 1


@emits(Verbatim)
def _verbatim(emit: Emitter, node: Any, *operands: Output) -> list[Output]:
    kept = node.operation
    schema = schema_of(kept.op)
    groups = zip(schema.inputs, schema.grouped(operands, kept.attrs), strict=True)
    inputs = [group if each.is_list else group[0] for each, group in groups]
    outputs = outputs_of(emit.op.add(kept.op, *inputs, **kept.attrs))
    return [outputs[index] for index in kept.indices]


@emits(Host)
@emits(HostEffect)
def _host(emit: Emitter, node: Any, *operands: Output) -> Any:
    module = getattr(node.operation.function, "__module__", None) or ""
    rule = _BY_FUNCTION.get(f"{module.removeprefix('opweave.')}.{node.operation.name}")
    if rule is None:
        raise no_equivalent(node)
    return rule(emit, node, *operands, **dict(node.operation.options))


def _state(emit: Emitter, node: Any, seed: Output) -> Output:
    pair = emit.op.add("StatelessRandomGetKeyCounter", emit.cast(seed, dtypes.int64))
    key, counter = outputs_of(pair)
    return emit.op("ConcatV2", [counter, key], 0)


def _draw(
    op: str, emit: Emitter, node: Any, state: Output, *limits: Output, shape: Any, dtype: Any
) -> Output:
    counter, key = emit.op("Slice", state, [0], [2]), emit.op("Slice", state, [2], [1])
    return emit.op(
        f"Stateless{op}V2", emit.sizes(shape), key, counter, _PHILOX, *limits, dtype=dtype
    )


def _categorical(emit: Emitter, node: Any, state: Output, logits: Output, *, count: int) -> Output:
    """TensorFlow's own op takes a seed, from which this state may have been computed already."""
    op, wide = emit.op, emit.cast(logits, dtypes.float64)
    scores = op("SelectV2", op("IsFinite", wide), wide, -np.inf)
    highest = op("Maximum", op("Max", scores, 1, keep_dims=True), np.finfo(np.float64).min)
    totals = op("Cumsum", op("Exp", op("Sub", scores, highest)), 1)
    shape = node.outputs[0].type.shape
    fractions = _draw("RandomUniform", emit, node, state, shape=shape, dtype=dtypes.float64)
    targets = op("Mul", fractions, op("Max", totals, 1, keep_dims=True))
    return op("UpperBound", totals, targets, out_type=dtypes.int64)


def _ordered(emit: Emitter, node: Any, x: Any) -> Output:
    """Return integers that sort as NumPy sorts x: with NaN last, and both zeros equal."""
    if x.dtype.kind in "biu":
        return emit.cast(x, dtypes.int32 if x.dtype == dtypes.bool_ else working_type(x.dtype))
    if x.dtype.kind != "f":
        raise no_equivalent(node)
    integer = np.dtype(f"i{x.dtype.itemsize}")
    bits, greatest = emit.op("Bitcast", x, type=integer), int(np.iinfo(integer).max)
    size = emit.op("BitwiseAnd", bits, greatest)
    signed = emit.op("SelectV2", emit.op("Less", bits, 0), emit.op("Neg", size), size)
    return emit.op("SelectV2", emit.op("IsNan", x), greatest, signed)


def _argsort(emit: Emitter, node: Any, x: Output, *, axis: int, descending: bool) -> Output:
    shape, keys = node.inputs[0].type.shape, _ordered(emit, node, x)
    swap = list(range(len(shape)))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    rows = emit.op("Transpose", keys if descending else emit.op("Invert", keys), swap)
    top = emit.op.add("TopKV2", rows, emit.cast(emit.size(shape[axis]), dtypes.int32))
    return emit.cast(emit.op("Transpose", outputs_of(top)[1], swap), dtypes.int64)


def _search(emit: Emitter, node: Any, ascending: Output, values: Output, *, side: str) -> Output:
    rows = [
        emit.op("Reshape", _ordered(emit, node, x), emit.sizes([1, value.type.size]))
        for x, value in zip((ascending, values), node.inputs, strict=True)
    ]
    indices = emit.op(
        "LowerBound" if side == "left" else "UpperBound", *rows, out_type=dtypes.int64
    )
    return emit.op("Reshape", indices, emit.sizes(node.inputs[1].type.shape))


def _true_indices(emit: Emitter, node: Any, mask: Output) -> Output:
    return emit.op("Transpose", emit.op("Where", mask), [1, 0])


def _solver(op: str, emit: Emitter, node: Any, *operands: Output, **options: Any) -> list[Output]:
    if not options.pop("hermitian", True):
        raise no_equivalent(node)
    attrs = {"full_matrices" if key == "full" else key: value for key, value in options.items()}
    return list(outputs_of(emit.op.add(op, *operands, **attrs)))[: len(node.outputs)]


def _fourier(
    emit: Emitter, node: Any, x: Output, *, transform: str, lengths: Any, dtype: Any, shape: Any
) -> Output:
    if len(lengths) > 3:
        raise no_equivalent(node)
    op = transform.removesuffix("n").upper() + (f"{len(lengths)}D" if len(lengths) > 1 else "")
    if "RFFT" not in op:
        return emit.op(op, x)
    result = {"Treal" if op.startswith("I") else "Tcomplex": dtype}
    return emit.op(op, x, emit.cast(emit.sizes(lengths), dtypes.int32), **result)


_BY_FUNCTION: dict[str, Rule] = {
    "primitives.numerics.solve": functools.partial(_solver, "MatrixSolve"),
    "primitives.numerics.substitute": functools.partial(_solver, "MatrixTriangularSolve"),
    "primitives.numerics.cholesky": functools.partial(_solver, "Cholesky"),
    "primitives.numerics.log_determinant": functools.partial(_solver, "LogMatrixDeterminant"),
    "primitives.numerics.qr": functools.partial(_solver, "Qr"),
    "primitives.numerics.svd": functools.partial(_solver, "Svd"),
    "primitives.numerics.singular_values": functools.partial(_solver, "Svd", compute_uv=False),
    "primitives.numerics.eigenpairs": functools.partial(_solver, "SelfAdjointEigV2"),
    "primitives.numerics.fourier": _fourier,
    "operations.philox.state_of_seed": _state,
    "operations.philox.uniform": functools.partial(_draw, "RandomUniform"),
    "operations.philox.normal": functools.partial(_draw, "RandomNormal"),
    "operations.philox.truncated_normal": functools.partial(_draw, "TruncatedNormal"),
    "operations.philox.integers": functools.partial(_draw, "RandomUniformInt"),
    "operations.philox.full_integers": functools.partial(_draw, "RandomUniformFullInt"),
    "operations.philox.categorical": _categorical,
    "namespace.ordering.argsort": _argsort,
    "namespace.ordering.searchsorted": _search,
    "namespace.indexing.true_indices": _true_indices,
}
