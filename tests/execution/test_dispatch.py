"""The shape policy, seen through the shapes with which a function is traced."""

import random

import numpy as np
import pytest

from opweave import operations as ops
from opweave.errors import NotStaticError, ShapeError
from opweave.execution.dispatch import Dispatcher
from opweave.execution.interpreter import Interpreter
from opweave.execution.options import Options
from opweave.execution.shape_policy import MAX_PROGRAMS


class Watched:
    """A dispatcher that notes each trace's first shape, with None for a symbolic size."""

    def __init__(self, function, **options):
        self.traces = []

        def noting(*tensors):
            self.traces.append(tuple(n if isinstance(n, int) else None for n in tensors[0].shape))
            return function(*tensors)

        self.dispatcher = Dispatcher(noting, Options("numpy"), **options)

    def __call__(self, *arrays):
        return self.dispatcher(*arrays).numpy().tolist()


def ones(*shape):
    return np.ones(shape, "float32")


def test_an_axis_that_changes_is_compiled_once_more():
    total = Watched(ops.sum)
    assert [total(ones(n, 3)) for n in (2, 2, 5, 1, 90, 2)] == [6, 6, 15, 3, 270, 6]
    assert total.traces == [(2, 3), (None, 3)]


def test_axes_that_changed_apart_stay_open():
    total = Watched(ops.sum)
    assert [total(ones(*shape)) for shape in [(2, 3), (4, 3), (2, 5), (7, 7)]] == [6, 12, 10, 49]
    assert total.traces == [(2, 3), (None, 3), (None, None)]


def test_an_empty_axis_gets_a_program_of_its_own():
    total = Watched(ops.sum)
    assert [total(ones(n)) for n in (2, 3, 0, 4, 0)] == [2, 3, 0, 4, 0]
    assert total.traces == [(2,), (None,), (0,)]


def test_sizes_that_were_equal_may_part():
    total = Watched(lambda x, y: ops.sum(ops.concat([x, y])))
    assert [total(ones(n), ones(m)) for n, m in [(2, 2), (3, 3), (4, 9), (5, 1)]] == [4, 6, 13, 6]
    assert len(total.traces) == 3


def test_random_shapes_are_right_and_need_few_programs():
    rng = random.Random(0)
    outer = Watched(lambda x, y: ops.sum(x, 0)[:, None] * y)
    for _ in range(200):
        rows, columns, length = (rng.randint(1, 5) for _ in range(3))
        assert outer(ones(rows, columns), ones(length)) == [[rows] * length] * columns
    assert len(outer.traces) <= 8


def test_a_function_that_needs_sizes_gets_each_exactly():
    total = Watched(lambda x: sum(x))
    assert [total(ones(n)) for n in (2, 3, 4)] == [2, 3, 4]
    traced = len(total.traces)
    assert [total(ones(n)) for n in (2, 3, 4)] == [2, 3, 4]
    assert len(total.traces) == traced


def test_the_oldest_program_is_dropped():
    length = Watched(lambda x: ops.asarray(len(x)))
    sizes = [*range(1, MAX_PROGRAMS + 2), 1]
    assert [length(ones(n)) for n in sizes] == sizes
    assert length.traces.count((1,)) == 2


def test_a_fault_leaves_it_usable():
    add = Watched(ops.add)
    for size in (2, 3, 4):
        with pytest.raises(ShapeError, match=rf"\[{size}\] and \[{size + 5}\]"):
            add(ones(size), ones(size + 5))
        assert add(ones(size), ones(size)) == [2] * size


def test_small_integers_become_constants_only_if_adaptive():
    def total(x, axis):
        return ops.sum(x, int(axis))

    with pytest.raises(NotStaticError):
        Watched(total)(ones(1, 2), np.array(0))
    adaptive, axis = Watched(total, adaptive=True), np.array(0)
    for value, want in [(0, [1, 1]), (1, [2]), (0, [1, 1])]:
        axis[...] = value
        assert adaptive(ones(1, 2), axis) == want
    assert not isinstance(adaptive.dispatcher.program_for([ones(1, 2), axis]), Interpreter)


def test_a_function_that_needs_floats_is_interpreted():
    folded = Watched(lambda x: x if ops.sum(x) > 0 else -x, adaptive=True)
    assert folded(ones(2)) == folded(-ones(2)) == [1, 1]
    assert isinstance(folded.dispatcher.program_for([ones(2)]), Interpreter)
