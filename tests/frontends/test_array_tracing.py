"""What the shape and index lowerings leave known, symbolic or native while they are traced."""

import numpy as np
import pytest

import opweave.frontends.tensorflow.lowerings  # noqa: F401
from opweave import dtypes
from opweave import operations as ops
from opweave.errors import NotStaticError, OpweaveError
from opweave.execution.lock import Lock
from opweave.execution.options import Options
from opweave.execution.stages import compile_program
from opweave.execution.tracing import trace_function
from opweave.frontends.graph.registry import REGISTRY
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.primitives.checks import ToDim
from opweave.primitives.host import Host

X = np.arange(12, dtype=np.float32).reshape(4, 3)


def op(name, *inputs, **attrs):
    return REGISTRY[name]([ops.asarray(each) for each in inputs], attrs, None)


def pack(*scalars):
    return op("Pack", *(ops.asarray(each, dtype=dtypes.int32) for each in scalars))


def floats(*shape):
    return TensorType(dtypes.float32, shape)


def program(tracing):
    return compile_program(tracing, Options(backend="numpy"), Lock())


def summed_in_loop(term, turns):
    def function(x):
        def body(values):
            i, total = values
            return i + 1, total + ops.sum(term(x, i) * ops.astype(i + 1, x.dtype))

        start = [ops.asarray(0, dtype=dtypes.int32), ops.asarray(0.0)]
        return ops.while_loop(lambda values: values[0] < turns, body, start)[1]

    return trace_function(function, [floats(dims.fresh(least=1), 3)])


def row(x, i):
    return op("StridedSlice", x, pack(i), pack(i + 1), [1], shrink_axis_mask=1)


def column(x, i):
    masks = {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2}
    return op("StridedSlice", x, pack(0, i), pack(0, i + 1), [1, 1], **masks)


def one_row(x, i):
    return op("StridedSlice", x, pack(i), pack(i + 1), [1])


def without_row(x, i):
    return op("TensorStridedSliceUpdate", x, pack(i), pack(i + 1), [1], 0.0, shrink_axis_mask=1)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (row, lambda i: X[i]),
        (column, lambda i: X[:, i]),
        (one_row, lambda i: X[i : i + 1]),
        (without_row, lambda i: np.delete(X, i, 0)),
        (lambda x, i: op("Slice", x, pack(i, 1), [2, -1]), lambda i: X[i : i + 2, 1:]),
        (lambda x, i: ops.gather(x, op("Range", i, i + 2, pack(1))), lambda i: X[i : i + 2]),
        (lambda x, i: op("Roll", x, i, 0)[0], lambda i: X[-i]),
    ],
)
def test_a_loop_counter_stays_a_tensor(term, expected):
    tracing = summed_in_loop(term, 3)
    assert not any(isinstance(node.operation, ToDim | Host) for node in tracing.graph.walk())
    assert float(program(tracing)(X)) == sum(expected(i).sum() * (i + 1) for i in range(3))


def test_a_window_in_a_loop_is_cut_short_at_the_end():
    tracing = summed_in_loop(lambda x, i: op("StridedSlice", x, pack(i), pack(i + 3), [1]), 6)
    assert float(program(tracing)(X)) == sum(X[i : i + 3].sum() * (i + 1) for i in range(6))


@pytest.mark.parametrize("offset", [-1, 4])
def test_a_missing_row_in_a_loop_fails_rather_than_giving_another(offset):
    with pytest.raises(OpweaveError):
        program(summed_in_loop(lambda x, i: one_row(x, i + offset), 1))(X)


def test_sizes_stay_known_through_ops_on_shapes():
    batch = dims.fresh(least=1)

    def function(x):
        shape = op("Shape", x)
        for result, expected in [
            (op("ReverseV2", shape, [0]), [3, batch]),
            (op("GatherV2", shape, [1, 0, 0], 0), [3, batch, batch]),
            (op("GatherNd", shape, [[0]]), [batch]),
            (op("Slice", shape, [0], [1]), [batch]),
            (op("Tile", shape, [2]), [batch, 3, batch, 3]),
            (op("Pad", shape, [[1, 0]]), [0, batch, 3]),
            (op("Roll", shape, 1, 0), [3, batch]),
            (op("Fill", [2], op("Size", x)), [3 * batch] * 2),
            (op("BroadcastArgs", shape, pack(2, 1, 1)), [2, batch, 3]),
            (op("DynamicStitch", [0, 1], [1], shape, pack(1), N=2), [batch, 1]),
            (op("ConcatV2", *op("Split", 0, shape, num_split=2)[::-1], 0), [3, batch]),
        ]:
            assert ops.to_dims(result) == expected
        return x

    trace_function(function, [floats(batch, 3)])


@pytest.mark.parametrize("threshold", [-1, 7, 99])
def test_one_program_serves_every_count(threshold):
    def function(x):
        places = op("Squeeze", op("Where", x[:, 0] > threshold), squeeze_dims=(1,))
        kept = op("Tile", op("GatherV2", x, places, 0), [1, 2])
        return op("Reshape", kept, [-1, 2]), op("Reshape", kept, pack(op("Size", places), -1))

    pairs, rows = program(trace_function(function, [floats(4, 3)]))(X)
    expected = np.tile(X[X[:, 0] > threshold], [1, 2])
    np.testing.assert_array_equal(pairs, expected.reshape(-1, 2), strict=True)
    np.testing.assert_array_equal(rows, expected, strict=True)


def test_sizes_that_turn_out_to_be_zero_cancel_in_a_reshape():
    def function(x, y):
        return op("Reshape", x, pack(op("Size", y), -1))

    run = program(trace_function(function, [floats(dims.fresh(), 3), floats(dims.fresh())]))
    assert run(X[:0], X[:0, 0]).shape == (0, 3)
    assert run(X, X[:2, 0]).shape == (2, 6)


def test_squeezing_a_size_that_may_be_one_is_not_guessed():
    with pytest.raises(NotStaticError):
        trace_function(lambda x: op("Squeeze", x), [floats(dims.fresh(), 1)])
