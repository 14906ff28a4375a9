"""Cancellation, donation and the independence of results from the number of threads."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import opweave as ow
from opweave import operations as ops
from opweave.errors import CancelledError
from opweave.execution.dispatch import Dispatcher
from opweave.execution.options import Options
from opweave.runtime import cancel


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_token_stops_an_endless_loop_and_leaves_variables(backend):
    calls = ow.Variable(np.int64(0))

    def count(step):
        calls.assign(calls.read() + 1)
        return ops.while_loop(lambda v: v[0] < 5, lambda v: [v[0] + step], [ow.asarray(0)])

    compiled, token = ow.function(count, backend=backend), cancel.Token()
    compiled(np.int64(1))
    threading.Timer(0.05, token.cancel).start()
    with pytest.raises(CancelledError), cancel.using(token):
        compiled(np.int64(0))
    assert int(compiled(np.int64(2))[0]) == 6
    assert calls.numpy() == 2


def test_a_donated_input_holds_the_result():
    x = np.arange(100, dtype=np.float32)
    result = Dispatcher(lambda x: x * 2 + 1, Options(donated=(0,)))(x).numpy()
    assert np.shares_memory(result, x)
    np.testing.assert_array_equal(result, np.arange(100) * 2 + 1)


@pytest.mark.parametrize(
    "function", [lambda x, y: x[::-1] + 1, lambda x, y: x + y[::-1], lambda x, y: x @ x]
)
def test_a_donated_input_is_not_overwritten_while_it_is_read(function):
    x = np.arange(400, dtype=np.float32).reshape(20, 20) % 7
    want = function(x, x)
    np.testing.assert_array_equal(Dispatcher(function, Options(donated=(0,)))(x, x), want)


def test_results_do_not_depend_on_the_number_of_threads():
    script = """
import hashlib, numpy as np, opweave as ow
from opweave import operations as ops
draw = np.random.default_rng(0)
x, kernel = (draw.standard_normal(s, np.float32) for s in [(2, 60, 60, 32), (3, 3, 32, 48)])
f = lambda x: ops.sum(ops.softmax(ops.conv(x, ow.asarray(kernel), (1, 1), "SAME")), [1, 2])
print(hashlib.sha256(ow.function(f)(x).numpy()).hexdigest())
"""
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"OPWEAVE_THREADS": n}
        )
        for n in ("1", "5")
    }
    assert len(digests) == 1


def test_the_fast_call_refuses_whatever_its_program_does_not_fit():
    scale = ow.Variable(np.float32(2))
    dispatcher = Dispatcher(lambda x, y: {"sum": x * scale.read() + y, "less": x < y}, Options())
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    dispatcher(x, x), dispatcher(x, x)
    fast_call, references = dispatcher.fast_call, sys.getrefcount(x)
    results = fast_call(x, ow.Tensor(x + 1))
    np.testing.assert_array_equal(results["sum"], 3 * x + 1)
    assert results["less"].numpy().all()
    assert sys.getrefcount(x) == references
    misfits = [x[:1], x.astype(np.float64), x[:, ::-1], x.ravel(), x.tolist(), x.view(np.recarray)]
    assert [fast_call(x, y) for y in misfits] == [None] * len(misfits)
    assert fast_call(x) is None
    scale.assign(5)
    assert fast_call(x, x) is None
    np.testing.assert_array_equal(dispatcher(x, x)["sum"], 6 * x)


def test_programs_that_differ_only_in_a_constant_do_not_share_cached_code():
    x = np.ones(3, np.float32)
    for constant in (0.0, -0.0, 2.0, 0.0):
        got = ow.function(lambda x, c: 1 / (x * c))(x, constant)
        with np.errstate(divide="ignore"):
            np.testing.assert_array_equal(got, 1 / (x * constant))
