"""Where a loop may overwrite its buffer, and that doing so changes no result."""

import numpy as np
import pytest

from opweave import operations as ops
from opweave.execution.function import function
from opweave.execution.tracing import trace_function
from opweave.ir.text import to_text
from opweave.ir.types import TensorType
from opweave.ir.verify import verify
from opweave.passes.in_place import update_in_place
from opweave.primitives.control import While
from opweave.primitives.indexing import Scatter


def repeat(step, *values):
    return ops.while_loop(
        lambda v: v[0] < 3, lambda v: [v[0] + 1, *step(*v)], [ops.asarray(0), *values]
    )[1:]


def put(rows, i):
    return ops.scatter(rows, i, ops.gather(rows, i + 1) * 2)


def chain(x):
    return [*repeat(lambda i, rows: [put(put(rows, i), 2 - i)], x), x]


def same_start(x):
    return repeat(lambda i, a, b: [put(a, i), put(b, 2 - i)], x, x)


def in_branch(x):
    return repeat(lambda i, rows: ops.cond(i > 0, lambda: [put(rows, i)], lambda: [rows]), x)


def in_inner_loop(x):
    return repeat(lambda i, rows: repeat(lambda j, inner: [put(inner, j)], rows), x)


def outer_value_read_after_inner_loop(x):
    return repeat(lambda i, rows: [repeat(lambda j, inner: [put(inner, j)], rows)[0] + rows], x)


def read_after_write(x):
    return repeat(lambda i, rows, _: [put(rows, i), ops.gather(rows, 0 * i)], x, x[0])


def both_versions_read(x):
    def step(i, rows, _):
        written = put(rows, i)
        return [written, ops.gather(written, i) - ops.gather(rows, i)]

    return repeat(step, x, x[0])


def view_kept(x):
    def step(i, rows, _):
        first = rows[0]
        return [put(rows, i), first]

    return repeat(step, x, x[0])


def old_version_kept(x):
    return repeat(lambda i, rows, _: [put(rows, i), rows], x, x)


def returned_twice(x):
    return repeat(lambda i, a, b: [put(a, i)] * 2, x, x)


def swapped(x):
    return repeat(lambda i, a, b: [put(b, i), put(a, i)], x, x + 1)


def replaced_in_branch(x):
    return repeat(lambda i, rows: ops.cond(i > 0, lambda: [put(rows, i)], lambda: [x]), x)


def captured(x):
    return repeat(lambda i, rows: [put(x, i)], x)


def outside_loops(x):
    return [put(x, ops.asarray(0))]


# The marks of the scatters in order, then `in_place` and `donated` of each loop from the outside.
CASES = {
    chain: ([True, True], [((1,), ())]),
    same_start: ([True, True], [((1, 2), ())]),
    in_branch: ([True], [((1,), ())]),
    in_inner_loop: ([True], [((1,), ()), ((1,), (1,))]),
    outer_value_read_after_inner_loop: ([True], [((), ()), ((1,), ())]),
    read_after_write: ([True], [((1,), ())]),
    both_versions_read: ([False], [((), ())]),
    view_kept: ([False], [((), ())]),
    old_version_kept: ([False], [((), ())]),
    returned_twice: ([False], [((), ())]),
    swapped: ([False, False], [((), ())]),
    replaced_in_branch: ([False], [((), ())]),
    captured: ([False], [((), ())]),
    outside_loops: ([False], []),
}


def rows():
    return np.arange(8, dtype=np.float32).reshape(4, 2)


@pytest.mark.parametrize("case", CASES)
def test_marks(case):
    graph = update_in_place(trace_function(case, [ops.asarray(rows()).type]).graph)
    verify(graph)
    operations = [node.operation for node in graph.walk()]
    scatters = [each.in_place for each in operations if isinstance(each, Scatter)]
    loops = [(each.in_place, each.donated) for each in operations if isinstance(each, While)]
    assert (scatters, loops) == CASES[case]


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("case", CASES)
def test_results_are_those_of_copying(case, backend):
    x = rows()
    results = function(case, backend=backend)(x)
    for got, want in zip(results, case(ops.asarray(rows())), strict=True):
        np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(x, rows())


def test_as_text(expect_text):
    graph = trace_function(chain, [TensorType(np.dtype("float32"), (5, 2))]).graph
    expect_text("update_in_place", before=to_text(graph), after=to_text(update_in_place(graph)))
