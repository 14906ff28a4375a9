import numpy as np
import pytest

import opweave as ow
from opweave import operations as ops
from opweave.execution.tracing import trace_function
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.models.batching import why_rows_may_mix

WEIGHT = ops.asarray(np.arange(16, dtype=np.float32).reshape(4, 4) / 16)


def looped(step):
    return lambda x: ops.while_loop(
        lambda s: s[0] < 3, lambda s: (s[0] + 1, step(s[1])), [ops.asarray(0), x]
    )[1]


INDEPENDENT = {
    "dense": lambda x: ops.softmax(x @ WEIGHT + 1),
    "rows last": lambda x: (WEIGHT @ x.T).T,
    "merged with the next axis": lambda x: ops.reshape(ops.reshape(x, [-1, 2]) * 2, [-1, 4]),
    "within a row": lambda x: ops.concat([x, ow.cumulative_sum(x, axis=1), x[:, ::-1]], axis=1),
    "embedding": lambda x: ops.gather(WEIGHT, ops.astype(x > 0, np.dtype(np.int32)), 0),
    "loop": looped(lambda y: y @ WEIGHT),
}
MIXING = {
    "sum": lambda x: x - ops.sum(x, [0]),
    "running sum": lambda x: ow.cumulative_sum(x, axis=0),
    "reversed": lambda x: x[::-1],
    "first row": lambda x: x - x[0],
    "rolled": lambda x: ops.concat([x[1:], x[:1]], axis=0),
    "stacked": lambda x: ops.reshape(ops.concat([x, x], axis=0), [-1, 8]),
    "reshaped across": lambda x: ops.reshape(x.T, [-1, 4]),
    "pairs": lambda x: ops.sum(x @ x.T, [1]),
    "contracted": lambda x: x @ (x.T @ x),
    "count": lambda x: x / ops.astype(ops.shape_of(x)[0], x.dtype),
    "gathered": lambda x: ops.gather(x, ops.astype(x[:, 0] * 0, np.dtype(np.int32)), 0),
    "rows last": lambda x: x.T,
    "in a loop": looped(lambda y: y[::-1]),
}


def reason(function):
    rows = dims.fresh(least=1)
    tracing = trace_function(function, [TensorType(np.dtype(np.float32), (rows, 4))])
    return why_rows_may_mix(tracing.graph, rows)


def batch_equals_rows(function):
    x = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    whole = np.asarray(function(ow.asarray(x)))
    apart = np.concatenate([np.asarray(function(ow.asarray(row[None]))) for row in x])
    return whole.shape == apart.shape and np.allclose(whole, apart, atol=1e-5)


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved_so(name):
    assert batch_equals_rows(INDEPENDENT[name])
    assert reason(INDEPENDENT[name]) is None


@pytest.mark.parametrize("name", MIXING)
def test_mixing_rows_are_found(name):
    assert not batch_equals_rows(MIXING[name])
    assert reason(MIXING[name])
