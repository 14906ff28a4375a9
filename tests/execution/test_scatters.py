import copy
import threading
import tracemalloc

import numpy as np
import pytest

import opweave as ow
from opweave.core.variable import overwrite

ROWS = np.array([3, 1, 3])


@pytest.fixture
def table():
    return ow.Variable(np.zeros((20_000, 16), np.float32))


def adder(table, backend="native"):
    """Return a function that adds 1 to some rows, and has already done so for `ROWS`."""
    add = ow.function(lambda rows: table.scatter_add(rows, 1.0), backend=backend)
    add(ROWS)
    return add


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_call_does_not_copy_the_table(table, backend):
    add = adder(table, backend)
    assert peak_bytes(lambda: add(ROWS)) < table.numpy().nbytes / 20
    assert table.numpy()[:5, 0].tolist() == [0, 2, 0, 4, 0]
    assert not table.numpy().flags.writeable


@pytest.mark.parametrize(
    "look",
    [
        lambda table: table.numpy(),
        lambda table: table.numpy()[:4],
        lambda table: table.read(),
        lambda table: memoryview(table.numpy()),
        lambda table: ow.Variable(table),
        copy.copy,
    ],
)
def test_whoever_holds_the_old_value_keeps_it_for_one_copy(table, look):
    add = adder(table)
    held = look(table)
    add(ROWS)
    assert peak_bytes(lambda: add(ROWS)) < table.numpy().nbytes / 20
    assert (np.asarray(held)[3, 0], table.numpy()[3, 0]) == (2, 6)


def test_prepared_weights_follow_the_updates(table):
    add, product = adder(table), ow.function(lambda x: x @ (table * 2))
    for total in (6, 12, 18):
        assert product(np.ones((1, 20_000), np.float32)).numpy()[0, 0] == total
        add(ROWS)


def test_updates_apply_in_order_and_reads_see_their_own_moment(table):
    @ow.function
    def step(rows):
        before = table[3, 0]
        table.scatter_update(rows, 5.0)
        between = table[3, 0]
        table.scatter_add(rows, 1.0)
        return before, between

    assert [list(map(float, step(ROWS))) for _ in range(2)] == [[0, 5], [7, 5]]
    assert table.numpy()[:4, 0].tolist() == [0, 6, 0, 7]


def test_a_call_that_fails_changes_nothing(table):
    @ow.function
    def step(rows, divisor):
        table.scatter_add(rows, 1.0)
        return 1 // divisor

    step(ROWS, np.int32(1))
    with pytest.raises(ow.OpweaveError, match="division"):
        step(ROWS, np.int32(0))
    assert table.numpy()[3, 0] == 2


def test_another_thread_never_sees_half_an_update(table):
    seen = []
    reader = threading.Thread(target=lambda: seen.append(table.numpy()[:2, 0].tolist()))

    def change(array):
        array[0] = 1
        reader.start()
        reader.join(0.05)
        array[1] = 1

    overwrite(table, change)
    reader.join()
    assert seen == [[1, 1]]
