"""Calling a model: its arguments, its state, and its use from threads and processes."""

import gc
import inspect
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from frontends.graphs import V1, V2, WEIGHT, X, listed, node, placeholder, write

import opweave as ow

both_backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def echo(folder, dtype):
    path = write(folder, placeholder("x", dtype), node("y", "Identity", "x"))
    model = ow.load(path, backend="numpy")
    return lambda value: np.asarray(model(x=value)["y:0"])


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("FLOAT", [1, 0.1], np.array([1, 0.1], np.float32)),
        ("FLOAT", np.array([0.1, np.nan, np.inf]), np.array([0.1, np.nan, np.inf], np.float32)),
        ("FLOAT", np.array([255], np.uint8), np.array([255], np.float32)),
        ("FLOAT", np.array([1, 2], ">f4"), np.array([1, 2], np.float32)),
        ("FLOAT", ow.asarray([2.0]), np.array([2], np.float32)),
        ("DOUBLE", 0.1, np.array(0.1)),
        ("HALF", np.array([0.5, np.nan], np.float32), np.array([0.5, np.nan], np.float16)),
        ("COMPLEX64", [1, 2], np.array([1, 2], np.complex64)),
        ("INT32", np.array([-5]), np.array([-5], np.int32)),
        ("INT32", [3.0], np.array([3], np.int32)),
        ("UINT64", [2**64 - 1], np.array([2**64 - 1], np.uint64)),
        ("UINT64", [2**63 + 1, 1], np.array([2**63 + 1, 1], np.uint64)),
        ("BOOL", [0, 1], np.array([False, True])),
        ("STRING", ["é", b"a\0"], np.array([b"\xc3\xa9", b"a\0"], object)),
        ("STRING", np.array(["ab"]), np.array([b"ab"], object)),
        ("STRING", np.array(["ab"], object), np.array([b"ab"], object)),
        ("STRING", [], np.array([], object)),
    ],
)
def test_conversions(tmp_path, dtype, value, expected):
    np.testing.assert_array_equal(echo(tmp_path, dtype)(value), expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("FLOAT", np.array([2**24 + 1])),
        ("FLOAT", [1e300]),
        ("FLOAT", ["1"]),
        ("FLOAT", [1j]),
        ("FLOAT", None),
        ("FLOAT", [[1], [2, 3]]),
        ("FLOAT", np.ma.masked_array([1], [True], np.float32)),
        ("HALF", np.array([0.1], np.float32)),
        ("INT32", [2**31]),
        ("INT32", [1.5]),
        ("INT32", [float("nan")]),
        ("INT32", np.ones(1, np.float32)),
        ("UINT64", np.array([-1])),
        ("BOOL", [2]),
        ("STRING", [1]),
        ("STRING", np.array([None])),
    ],
)
def test_conversions_that_would_lose_something(tmp_path, dtype, value):
    with pytest.raises(ow.OpweaveError, match="The input 'x:0' must be"):
        echo(tmp_path, dtype)(value)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((), {}, r"Pass 'x' as float32\[\?, 4\]"),
        ((), {"y": X}, "no input 'y'.*'x'"),
        ((), {"x": X, "extra": X}, "no input 'extra'"),
        (({"x": X},), {"x": X}, "twice"),
        (({"x": X, "x:0": X},), {}, "twice"),
        ((), {"x": X[0]}, "add a first axis"),
        ((), {"x": X.T}, r"\[4, 2\].\nPass 'x' with the size 4 along axis 1"),
    ],
)
def test_bad_calls(arguments, keywords, message):
    with pytest.raises(ow.OpweaveError, match=message):
        ow.load(V2, backend="numpy")(*arguments, **keywords)


@both_backends
def test_assigning_a_variable_changes_results(backend):
    model = ow.load(V2, backend=backend)
    model(x=X)
    model.variables["weight"].assign(-WEIGHT)
    assert listed(model(x=X)) == {"y": (-X @ WEIGHT).tolist()}
    model.reset()
    assert listed(model(x=X)) == {"y": (X @ WEIGHT).tolist()}


@both_backends
@pytest.mark.parametrize(
    ("path", "signature", "inputs", "first", "second"),
    [
        (V1, "count", {"x": X}, {"calls": 12}, {"calls": 14}),
        (V2, "accumulate", {"rows": [0]}, {"total": [1, 2, 3]}, {"total": [2, 4, 6]}),
        (V2, "remember", {"keys": [1, 2]}, {"counts": [6, 1]}, {"counts": [7, 2]}),
    ],
)
def test_state_reset_and_copy(backend, path, signature, inputs, first, second):
    model = ow.load(path, signature=signature, backend=backend)
    assert listed(model(inputs)) == first
    twin = model.copy()
    assert listed(model(inputs)) == second
    model.reset()
    assert listed(twin(inputs)) == second
    assert listed(model(inputs)) == first
    twin.reset()
    assert listed(twin(inputs)) == first


def test_reset_restarts_a_seeded_random_op(tmp_path):
    shape = node("shape", "Shape", "x")
    draw = node("y", "RandomUniform", "shape", dtype="type: DT_FLOAT", seed="i: 1")
    model = ow.load(write(tmp_path, placeholder("x"), shape, draw), backend="numpy")
    first = listed(model(x=X))
    assert listed(model(x=X)) != first
    model.reset()
    assert listed(model(x=X)) == first


@both_backends
def test_a_fault_leaves_variables_unchanged(backend):
    model = ow.load(V2, signature="accumulate", backend=backend)
    assert {name: v.trainable for name, v in model.variables.items()} == {
        "total": False,
        "weight": True,
    }
    with pytest.raises(ow.OpweaveError, match="index 4") as caught:
        model(rows=[4])
    assert caught.value.node == "pick"
    assert listed(model(rows=[0])) == {"total": [1, 2, 3]}


@both_backends
def test_a_model_inlines_itself_in_a_function(backend):
    model = ow.load(V2, signature="accumulate", backend="numpy")
    twice = ow.function(
        lambda x: model(rows=x)["total"] + model(rows=[0])["total"], backend=backend
    )
    assert np.asarray(twice(np.array([0], np.int8))).tolist() == [3, 6, 9]
    assert model.variables["total"].numpy().tolist() == [2, 4, 6]
    with pytest.raises(ow.ShapeError, match="'rows'"):
        twice(np.zeros((1, 1), np.int32))
    with pytest.raises(ow.DTypeError, match="'rows'"):
        twice(np.zeros(1, np.float32))


SPARSE = {"indices": [[0, 1], [2, 3]], "values": [1.0, 2.5], "dense_shape": [3, 4]}


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (V1, SPARSE),
        (V1, tuple(SPARSE.values())),
        (V1, SimpleNamespace(**SPARSE)),
        (V2, ow.SparseTensor(**SPARSE)),
    ],
)
def test_sparse_inputs_and_outputs(path, value):
    result = ow.load(path, signature="sparse", backend="numpy")(s=value)["twice"]
    assert listed(result._asdict()) == SPARSE | {"values": [2, 5]}


@pytest.mark.parametrize(
    "value",
    [
        [[[1, 2], []], [], [[3]]],
        ([1, 2, 3], [0, 2, 2, 3], [0, 2, 2, 3]),
        ow.RaggedTensor([1, 2, 3], ([0, 2, 2, 3], [0, 2, 2, 3])),
    ],
)
def test_ragged_inputs_and_outputs(value):
    model = ow.load(V1, signature="ragged", backend="numpy")
    assert model.inputs["r"] == ow.TensorSpec(np.int32, (None, None, None), "ragged")
    assert model(r=value)["next"].to_list() == [[[2, 3], []], [], [[4]]]


@pytest.mark.parametrize(
    ("signature", "inputs", "message"),
    [
        ("sparse", {"s": X}, "indices, values and dense_shape"),
        ("sparse", {"s": SPARSE | {"values": [1.0]}}, "do not fit"),
        ("sparse", {"s": SPARSE | {"dense_shape": [3, -4]}}, "dense shape"),
        ("ragged", {"r": [[1, 2], [3]]}, "nested 3 deep"),
        ("ragged", {"r": ([1, 2], [0, 1], [0, 3])}, "rise from 0 to 2"),
    ],
)
def test_bad_sparse_and_ragged_inputs(signature, inputs, message):
    with pytest.raises(ow.OpweaveError, match=message):
        ow.load(V1, signature=signature, backend="numpy")(inputs)


@both_backends
def test_sixteen_threads(backend):
    pure = ow.load(V2, backend=backend)
    counter = ow.load(V1, signature="count", backend=backend)

    def work(number):
        x = np.tile(X, (1 + number % 5, 1)) + number
        assert listed(pure(x=x)) == {"y": (x @ WEIGHT).tolist()}
        return int(counter(x=X[:1])["calls"])

    with ThreadPoolExecutor(16) as pool:
        assert sorted(pool.map(work, range(320))) == list(range(11, 331))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@both_backends
def test_a_forked_child(backend):
    model, x = ow.load(V2, backend=backend), np.tile(X, (50_000, 1))
    model(x=x)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        same = False
        try:  # The second shape is compiled in the child.
            same = all(np.array_equal(model(x=a)["y"], a @ WEIGHT) for a in (x, X))
        finally:
            os._exit(not same)
    assert os.waitpid(child, 0)[1] == 0


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@both_backends
def test_300_loads_do_not_grow_the_process(backend):
    def measure_after(loads):
        for _ in range(loads):
            ow.load(V2, backend=backend)(x=X)
        gc.collect()
        return resident_bytes(), len(gc.get_objects())

    before = measure_after(50)
    after = measure_after(300)
    assert after[0] - before[0] < 4 << 20
    assert after[1] - before[1] < 300


def test_a_corrupt_or_unwritable_cache_changes_no_result(tmp_path):
    code = f"import opweave; print(opweave.load({str(V2)!r})(x={X.tolist()})['y'].numpy().tolist())"

    def check(cache):
        environment = os.environ | {"OPWEAVE_CACHE_DIR": str(cache)}
        printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        assert printed == f"{(X @ WEIGHT).tolist()}\n"

    check(tmp_path / "cache")
    entries = list((tmp_path / "cache").glob("*.opweave-object"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-64] + bytes(range(64)))
    check(tmp_path / "cache")
    check(entries[0] / "below a file")


def test_repeated_brief_calls_by_keyword_still_check_their_inputs(tmp_path):
    weight, x = ow.Variable(np.float32(2), name="w"), np.ones(3, np.float32)
    ow.save(lambda a, b: {"y": a * weight - b}, tmp_path / "model", x, x)
    model = ow.load(tmp_path / "model")
    for _ in range(5):
        assert np.asarray(model(a=x, b=0 * x)["y"]).tolist() == [2, 2, 2]
    assert np.asarray(model(b=x, a=0 * x)["y"]).tolist() == [-1, -1, -1]
    assert np.asarray(model({"a": x}, b=[1, 2, 3])["y"]).tolist() == [1, 0, -1]
    for wrong in ({"a": x}, {"a": x, "c": x}, {"a": x[:2], "b": x[:2]}):
        with pytest.raises(ow.OpweaveError):
            model(**wrong)
    traced = ow.function(lambda: model(a=x, b=x))
    traced()
    (variable,) = model.variables.values()
    variable.assign(np.float32(5))
    for result in (traced(), model(a=x, b=x), model.__call__(a=x, b=x)):
        assert np.asarray(result["y"]).tolist() == [4, 4, 4]
    assert "self" not in inspect.signature(model).parameters
