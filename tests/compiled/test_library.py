"""Shared libraries: results, state, ownership and errors, through their C interface."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from compiled.c_library import Instance
from frontends.graphs import node, placeholder, write

import opweave as ow
from opweave.compiled.library.source import write_library
from opweave.compiled.writing import Signature
from opweave.runtime import machine

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="There is no linker.")
OWN = "neon" if machine.is_arm() else "portable"
TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


def library(model, folder, name="model"):
    write_library(Signature.of(model, []), folder, name, OWN, None)
    return Instance(folder)


def test_open_axes_checks_and_wrong_inputs(saved, tmp_path):
    table = ow.Variable(TABLE, name="table")

    def rows(ids):
        return {"z": ow.take(table, ids, axis=0)[1:] * 2, "a": ids}

    run = library(saved(rows, [None], dtype=np.int32), tmp_path)
    for ids in map(np.int32, [[3], [], [9, 0, 4], [1] * 5000]):
        results = run(ids)
        np.testing.assert_array_equal(results["z"], TABLE[ids][1:] * 2, strict=True)
        np.testing.assert_array_equal(results["a"], ids, strict=True)
    for ids, message in [
        (np.int32([1, 77]), "out of range"),
        (np.int64([1]), r"'ids' must be int32\[\?\], but it has another element type"),
        (np.int32([[1, 2]]), r"has the shape \[1, 2\]"),
        (np.int32([1, 2, 3])[::2], "without gaps"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            run(ids)
    np.testing.assert_array_equal(results["a"], [1] * 5000)  # A failure leaves the outputs.


def test_state_belongs_to_an_instance_and_outputs_can_be_inputs(saved, tmp_path):
    total = ow.Variable(np.float32([1, 2]), name="total")

    def add(x):
        total.assign_add(x)
        return ow.flip(x) + total

    first, second = library(saved(add, [2]), tmp_path), Instance(tmp_path)
    x, sums = np.float32([1, 0]), np.float32([1, 2])
    (got,) = first(x).values()
    for _ in range(3):
        sums = sums + x
        x = x[::-1] + sums
        np.testing.assert_array_equal(got, x)
        (got,) = first(got).values()
    first.library.model_reset(first.handle)
    for each in first, second:
        (got,) = each(np.float32([1, 0])).values()
        assert got.tolist() == [2, 3]


def test_sizes_from_data_and_names_that_look_like_code(tmp_path):
    name = 'n */ "%s\\'
    nodes = placeholder("size", "INT32"), placeholder("x", "FLOAT")
    path = write(
        tmp_path, *nodes, node(name.replace("\\", "\\\\").replace('"', '\\"'), "Fill", "size", "x")
    )
    model = ow.load(path, inputs=["size", "x"])
    signature = Signature.of(model, [{"size": [2], "x": 1.5}])
    write_library(signature, tmp_path, "model", OWN, None)
    run = Instance(tmp_path)
    assert run(np.int32([3]), np.array(2, np.float32))[f"{name}:0"].tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="-3"):
        run(np.int32([-3]), np.array(2, np.float32))


def test_a_failed_check_shows_the_value(tmp_path):
    nodes = placeholder("x", "FLOAT"), placeholder("n", "INT32"), node("y", "Gather", "x", "n")
    model = ow.load(write(tmp_path, *nodes), inputs=["x", "n"])
    write_library(Signature.of(model, [{"x": [1], "n": [0]}]), tmp_path, "model", OWN, None)
    with pytest.raises(RuntimeError, match=r"77.* 3\b.*'y'"):
        Instance(tmp_path)(np.float32([1, 2, 3]), np.int32([0, 77]))


def test_host_ops_are_refused_with_a_cut_that_works(tmp_path):
    path = Path(__file__).parents[1] / "fixtures/models/serving"
    with pytest.raises(ow.UnsupportedError, match=r"ParseExample.*\n.*--feed") as raised:
        library(ow.load(path, signature="regress"), tmp_path)
    assert not list(tmp_path.iterdir())
    words = str(raised.value).partition("program: ")[2].split()
    feeds, fetches = (
        [b for a, b in itertools.pairwise(words) if a == o] for o in ("--feed", "--fetch")
    )
    cut = ow.load(path, signature="regress", inputs=feeds, outputs=fetches)
    assert library(cut, tmp_path).inputs == feeds


@pytest.mark.parametrize("name", ["my-model", "", "1st", "a;b"])
def test_a_name_must_suit_c(saved, tmp_path, name):
    with pytest.raises(ow.OpweaveError, match="cannot start the names"):
        library(saved(lambda x: x + 1, [1]), tmp_path, name)
