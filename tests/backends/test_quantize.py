"""Narrow weights: results against NumPy's float ones, and the bytes that a program holds."""

import numpy as np
import pytest

import opweave as ow
from opweave import dtypes
from opweave import operations as ops
from opweave.backends import cpu
from opweave.execution.dispatch import Dispatcher, trace_to_compile
from opweave.execution.options import Options
from opweave.passes.prepare import split_prepare

rng = np.random.default_rng(0)
# The share of the result's length: a few times the rounding of one operand.
ERRORS = {"int8": 0.025, "bfloat16": 0.004, "float16": 0.0005}


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def quantized(function, storage):
    return lambda *xs: Dispatcher(function, Options(quantize=storage))(*xs).numpy()


def bytes_held(function, x, storage=None):
    graph = trace_to_compile(function, [ow.Tensor(x).type]).graph
    held = split_prepare(cpu.optimise(graph, False, storage))[1].captures
    return sum(value.type.size * value.type.dtype.itemsize for value in held)


def layer(seed):
    """Return a random function with weights, and an input for it."""
    draw = np.random.default_rng(seed).integers
    depth, columns, rows = int(draw(33, 90)), int(draw(33, 90)), int(draw(1, 20))
    match seed % 6:
        case 0:
            weights = ow.asarray(normal(depth, columns) * np.logspace(-6, 6, columns, dtype="f"))
            return lambda x: x @ weights / ops.max(abs(weights), 0), normal(2, rows, depth)
        case 1:
            weights = ow.asarray(normal(3, columns, depth))
            return lambda x: ops.relu(x @ weights.mT), normal(3, rows, depth)
        case 2:
            weights = ow.asarray(normal(3, 3, depth, columns))
            return lambda x: ops.conv(x, weights, (2, 1), "SAME"), normal(2, 7, rows, depth)
        case 3:
            weights = ow.asarray(normal(3, 17, 2 * columns))
            return lambda x: ops.conv(x, weights, (1,), "SAME", (2,), 2), normal(2, rows + 4, 34)
        case 4:
            weights = ow.asarray(normal(5, 5, 3, columns))
            return lambda x: ops.conv(x, weights, (1, 1)), normal(1, 9, 9, 3)
    table = ow.asarray(normal(columns, depth))
    return lambda x: ops.gather(table, x), draw(0, columns, (2, rows))


@pytest.mark.parametrize(
    ("storage", "seed"),
    [
        *(("int8", n) for n in range(15)),
        ("float16", 0),
        ("float16", 2),
        ("float16", 5),
        ("bfloat16", 1),
        ("bfloat16", 11),
    ],
)
def test_results_are_close_to_the_float_ones(use_target, storage, seed):
    use_target(seed)
    function, x = layer(seed)
    got, want = quantized(function, storage)(x), function(ow.asarray(x)).numpy()
    assert 0 < np.linalg.norm(got - want) / np.linalg.norm(want) < ERRORS[storage]


@pytest.mark.parametrize("sign", [1, -1])
def test_no_sum_of_bytes_saturates(sign):
    weights, x = ow.asarray(np.full((72, 40), sign, np.float32)), np.ones((5, 72), np.float32)
    np.testing.assert_allclose(quantized(lambda x: x @ weights, "int8")(x), sign * 72, 0.02)


def test_each_row_has_its_own_scale():
    weights, x = ow.asarray(normal(64, 32)), normal(5, 64)
    x[1], x[2], x[3], x[4, 7] = x[0] * 2.0**100, x[0] * 2.0**-100, 0, np.nan
    got = quantized(lambda x: x @ weights, "int8")(x)
    np.testing.assert_allclose(got[1:4], got[0] * np.float32([[2.0**100], [2.0**-100], [0]]), 1e-6)
    assert np.isnan(got[4]).all()
    np.testing.assert_array_equal(quantized(lambda x: x @ weights, "int8")(x[:1]), got[:1])


@pytest.mark.parametrize("storage", ERRORS)
def test_a_program_holds_only_the_narrow_weights(storage):
    table = ow.asarray(normal(512, 256))
    size = 2 * table.type.size * dtypes.dtype_of(storage).itemsize
    held = bytes_held(lambda x: ops.gather(table, x) @ table.mT, np.arange(9), storage)
    assert size <= held < 1.05 * size


@pytest.mark.parametrize("storage", ["float16", "int8"])
def test_narrow_weights_from_a_file_stay_narrow(compare, storage):
    stored, scales = ow.asarray((normal(384, 768) * 30).astype(storage)), normal(384, 1)

    def dense(x):
        weights = ops.astype(stored, dtypes.float32)
        return [x @ (weights * scales if storage == "int8" else weights).mT]

    compare(dense, [x := normal(7, 768)])
    assert bytes_held(dense, x) < 1.05 * stored.numpy().nbytes
