"""Branches and loops, eager and traced, against plain Python."""

import numpy as np
import pytest

import opweave as ow
from opweave import operations as ops
from opweave.core.variable import Variable
from opweave.errors import DTypeError, NotStaticError
from opweave.execution.function import function
from opweave.execution.tracing import trace_function
from opweave.ir.types import TensorType
from opweave.ir.verify import verify
from opweave.primitives.control import While

X = np.array([1, 2, 3], np.float32)
COUNT = TensorType(np.dtype(np.int64), ())


@pytest.fixture(params=["eager", "numpy", "native"])
def run(request):
    def call(python_function, *arguments):
        if request.param != "eager":
            python_function = function(python_function, backend=request.param)
        return [np.asarray(x).tolist() for x in python_function(*map(ops.asarray, arguments))]

    return call


def repeat(count, step, *values):
    return ops.while_loop(
        lambda v: v[0] < count, lambda v: [v[0] + 1, *step(*v)], [ops.asarray(0), *values]
    )[1:]


@pytest.mark.parametrize(("index", "want"), [(0, X + 1), (1, X[1:]), (2, -X), (-1, -X), (9, -X)])
def test_switch_takes_the_last_branch_out_of_range(run, index, want):
    def pick(index, x):
        return ops.switch(index, [lambda: [x + 1], lambda: [x[1:]], lambda: [-x]])

    assert run(pick, index, X) == [want.tolist()]


def test_a_faulty_branch_fails_only_if_taken(run):
    def pick(flag, x):
        return ops.cond(flag, lambda: [ops.reshape(x, [2])], lambda: [x])

    assert run(pick, False, X) == [X.tolist()]
    with pytest.raises(ow.OpweaveError, match="cannot be reshaped"):
        run(pick, True, X)


def test_a_faulty_body_fails_only_if_run(run):
    def loop(count, x):
        return repeat(count, lambda i, x: [ops.reshape(x, [2])], x)

    assert run(loop, 0, X) == [X.tolist()]
    with pytest.raises(ow.OpweaveError, match="cannot be reshaped"):
        run(loop, 1, X)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_loop_may_change_sizes(run, count):
    def loop(count, x):
        return repeat(count, lambda i, a, b: [ops.concat([a, b]), a], x, x[:1])

    a, b = X.tolist(), X[:1].tolist()
    for _ in range(count):
        a, b = a + b, a
    assert run(loop, count, X) == [a, b]


def test_inner_sizes_reach_the_outer_loop(run):
    def loop(count, x):
        return repeat(count, lambda i, a: repeat(i, lambda j, b: [ops.concat([b, x])], a), x)

    assert run(loop, 3, X) == [X.tolist() * 4]


def test_variables_are_carried(run):
    total = Variable(np.int64(10))

    def add_odd(i):
        return ops.cond(i % 2 == 1, lambda: total.assign(total.read() + i) or [], list)

    assert run(lambda count: [*repeat(count, add_odd), total.read()], 6) == [19]
    assert total.numpy() == 19


def test_a_missing_value_is_zeros_of_the_other_type():
    def both(flag, count, x):
        chosen = ops.cond(flag, lambda: [x, None, x], lambda: [None, None])
        assert chosen[1] is None
        return chosen[0], chosen[2], *repeat(count, lambda i, y: [x if y is None else y + x], None)

    compiled = function(both, backend="numpy")
    for flag, count in [(True, 2), (False, 0)]:
        results = compiled(np.array(flag), np.array(count), X)
        np.testing.assert_array_equal(results, [X * flag, X * flag, X * count])


def test_an_unchanged_value_is_not_carried():
    def loop(count):
        return repeat(count, lambda i, same, total: [same, total + same], count, count)

    (node,) = [
        n for n in trace_function(loop, [COUNT]).graph.nodes if isinstance(n.operation, While)
    ]
    assert len(node.inputs) == 2


def test_nested_loops_are_traced_in_polynomial_time():
    depth, tracings = 12, []

    def nest(level, count):
        tracings.append(level)
        if level == depth:
            return [count * 2]
        return repeat(count, lambda i, _: nest(level + 1, count), None)

    verify(trace_function(lambda count: nest(0, count), [COUNT]).graph)
    assert len(tracings) <= depth**2
    assert int(function(lambda count: nest(0, count), backend="numpy")(np.array(1))[0]) == 2


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda i, x: [ops.astype(x, np.dtype(np.float32))], DTypeError),
        (lambda i, x: [x[None]], NotStaticError),
    ],
)
def test_a_loop_keeps_types_and_ranks(step, error):
    with pytest.raises(error, match="A loop's value"):
        trace_function(lambda count: repeat(count, step, count), [COUNT])


@pytest.mark.parametrize("predicate", [1, [True, False]])
def test_a_condition_is_a_bool_scalar(run, predicate):
    with pytest.raises(ow.OpweaveError, match="A condition must be"):
        run(lambda flag: ops.cond(flag, lambda: [flag], lambda: [flag]), predicate)
