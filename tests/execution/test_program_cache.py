"""A warm load traces nothing, and never gets a program or a weight that is out of date."""

import copy
import gc
import pickle
import shutil
import weakref

import numpy as np
import pytest
from frontends.graphs import node, placeholder, write

import opweave as ow
from opweave.execution import dispatch
from opweave.models.supplied import USER_SUPPLIED

RNG = np.random.default_rng(0)
W = RNG.normal(size=(300, 250)).astype(np.float32)
X = RNG.normal(size=(2, 300)).astype(np.float32)


@pytest.fixture
def traces(monkeypatch, tmp_path):
    """Collect the traces that dispatchers make, with an empty cache and nothing registered."""
    monkeypatch.setenv("OPWEAVE_CACHE_DIR", str(tmp_path / "cache"))
    made, trace, registered = [], dispatch.trace_to_compile, set(USER_SUPPLIED)
    monkeypatch.setattr(dispatch, "trace_to_compile", lambda *a: made.append(a) or trace(*a))
    USER_SUPPLIED.clear()
    yield made
    USER_SUPPLIED.update(registered)


def save(path, weight=W, function=lambda x, w: x @ w):
    variable = ow.Variable(weight, name="w")
    ow.save(lambda x: function(x, variable), path, ow.TensorSpec(ow.float32, [None, 300]))
    return path


def check(model, expected, x=X):
    np.testing.assert_allclose(*model(x).values(), expected, atol=1e-4)


def test_a_warm_load_traces_nothing_and_can_still_be_assigned(tmp_path, traces):
    check(ow.load(save(tmp_path / "m")), X @ W)
    gc.collect()
    model = ow.load(shutil.copytree(tmp_path / "m", tmp_path / "moved"))
    shutil.rmtree(tmp_path / "moved")
    check(model, X @ W)
    assert len(traces) == 1
    (weight,) = model.variables.values()
    weight.assign(weight.numpy() * 2)
    check(model, 2 * X @ W)
    model.reset()
    check(model, X @ W)
    check(ow.load(tmp_path / "m"), X @ W)


@pytest.mark.parametrize("change", [lambda path: None, shutil.rmtree, lambda path: save(path, -W)])
@pytest.mark.parametrize("use", ["shape", "assign", "trace", "pickle", "save"])
def test_a_warm_load_parses_nothing_until_it_must(tmp_path, traces, change, use):
    check(ow.load(save(tmp_path / "m")), X @ W)
    model = ow.load(tmp_path / "m")
    change(tmp_path / "m")
    for _ in range(3):
        check(model, X @ W)
    assert (type(model.instance).__name__, len(traces)) == ("DeferredInstance", 1)
    assert [spec.shape for spec in model.outputs.values()] == [(None, 250)]
    if use == "shape":
        check(model, X[:1] @ W, X[:1])
        check(model, W.T[:5] @ W / 9, W.T[:5] / 9)
        assert len(traces) == 2
    elif use == "assign":
        (weight,) = model.variables.values()
        weight.assign(weight.numpy() * 2)
        check(model, 2 * X @ W)
    elif use == "trace":
        check(ow.function(lambda x: model(x + 1)), (X + 1) @ W)
    elif use == "pickle":
        check(pickle.loads(pickle.dumps(model)), X @ W)
    else:
        ow.save(model, tmp_path / "again")
        check(ow.load(tmp_path / "again", backend="numpy"), X @ W)


def test_the_fast_path_of_a_warm_load_ends_with_an_assignment(tmp_path, traces):
    check(ow.load(save(tmp_path / "m", W[:, :2])), X @ W[:, :2])
    model = ow.load(tmp_path / "m")
    for _ in range(4):
        model(x=X)
    with pytest.raises(ow.ShapeError, match="'x' must fit"):
        ow.load(tmp_path / "m")(X.T)
    (weight,) = model.variables.values()
    weight.assign(W[:, 2:4])
    np.testing.assert_allclose(*model(x=X).values(), X @ W[:, 2:4], atol=1e-4)


def test_changed_files_options_and_weights_get_programs_of_their_own(tmp_path, traces):
    check(ow.load(save(tmp_path / "m")), X @ W)
    check(ow.load(save(tmp_path / "m", W[::-1])), X @ W[::-1])
    check(ow.load(save(tmp_path / "m", W, lambda x, w: -x @ w)), -X @ W)
    check(ow.load(tmp_path / "m", strict=True), -X @ W)
    assert len(traces) == 4
    model = ow.load(tmp_path / "m")
    model.variables[next(iter(model.variables))].assign(W + 1)
    check(model, -X @ (W + 1))
    check(ow.load(tmp_path / "m"), -X @ W)


def test_a_registered_op_is_never_cached(tmp_path, traces):
    path = write(tmp_path, placeholder("x", "FLOAT"), node("y", "CachedOrNot", "x"))
    for factor in 2, 3:
        ow.register_op("CachedOrNot")(scaling(factor))
        check(ow.load(path), X * factor)


def scaling(factor):
    return lambda x: x * factor


def test_a_damaged_entry_is_ignored(tmp_path, traces):
    check(ow.load(save(tmp_path / "m")), X @ W)
    gc.collect()
    for entry in (tmp_path / "cache").iterdir():
        if entry.stat().st_size > W.nbytes:
            with entry.open("r+b") as file:
                file.seek(W.nbytes // 2)
                file.write(bytes(64))
    check(ow.load(tmp_path / "m"), X @ W)
    assert len(traces) == 2


@pytest.mark.parametrize(
    "function", [lambda x, w: x @ w, lambda x, w: x @ ow.concat([w, w], axis=1)]
)
def test_a_packed_weight_is_held_once_and_rebuilt_exactly(tmp_path, traces, function):
    weight = RNG.normal(size=W.shape).astype(np.float32)
    weight[0, :2] = np.nan, -0.0
    save(tmp_path / "m", weight, function)
    for _ in "cold", "warm":
        model = ow.load(tmp_path / "m")
        (variable,) = model.variables.values()
        original = weakref.ref(variable.numpy())
        model(X)
        assert original() is None
        assert variable.numpy().tobytes() == weight.tobytes()


def test_the_original_of_a_quantised_weight_leaves_memory_and_stays_exact(tmp_path, traces):
    save(tmp_path / "m")
    for _ in "cold", "warm":
        model = ow.load(tmp_path / "m", quantize="int8")
        (variable,) = model.variables.values()
        original = weakref.ref(variable.numpy())
        model(X)
        assert original() is None
        np.testing.assert_array_equal(variable.numpy(), W)


def test_a_table_that_is_gathered_from_is_not_copied(tmp_path, traces):
    table = ow.Variable(W, name="table")
    ow.save(lambda n: ow.take(table, n, axis=0), tmp_path / "m", ow.TensorSpec(ow.int32, [1]))
    for _ in "cold", "warm":
        model, ids = ow.load(tmp_path / "m"), np.int32([5])
        (variable,) = model.variables.values()
        check(model, W[[5]], ids)
        linked = model.instance.dispatch.program_for([ids]).link()
        assert any(np.shares_memory(variable.numpy(), array) for array in linked.weights)


def test_warm_up_prepares_every_size(tmp_path, traces):
    model = ow.load(save(tmp_path / "m"))
    model.warm_up()
    for rows in 1, 2, 7:
        check(model, W.T[:rows] @ W / 9, W.T[:rows] / 9)
    assert len(traces) == 1


def test_pickled_and_copied_models_have_the_state_and_need_no_file(tmp_path):
    model = ow.load(save(tmp_path / "m"))
    check(model, X @ W)
    (weight,) = model.variables.values()
    weight.assign(W + 1)
    shutil.rmtree(tmp_path / "m")
    for twin, its_weight in (
        pickle.loads(pickle.dumps((model, weight))),
        copy.deepcopy((model, weight)),
    ):
        check(twin, X @ (W + 1))
        its_weight.assign(-W)
        check(twin, -X @ W)
        twin.reset()
        check(twin, X @ W)
    check(model, X @ (W + 1))


@ow.function
def doubled(x):
    return x * 2


class Scaler:
    factor = 3

    @ow.function
    def scale(self, x):
        return x * self.factor


def test_functions_can_be_pickled_and_copied():
    for function, factor in (doubled, 2), (ow.function(ow.negative), -1), (Scaler().scale, 3):
        function(X), function(X), function(X)
        for twin in pickle.loads(pickle.dumps(function)), copy.deepcopy(function):
            np.testing.assert_array_equal(twin(X), X * factor)


def test_an_assignment_disturbs_only_the_programs_that_read_the_variable():
    own, other = ow.Variable(np.float32(2)), ow.Variable(np.float32(0))
    dispatcher = dispatch.Dispatcher(lambda x: x * own.read(), dispatch.Options())
    dispatcher(X), dispatcher(X)
    other.assign(1)
    np.testing.assert_array_equal(dispatcher.fast_call(X), X * 2)
    own.assign(3)
    assert dispatcher.fast_call(X) is None


def test_each_stage_can_be_written_out(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWEAVE_DEBUG", str(tmp_path))
    ow.function(lambda x: x @ W)(X)
    (folder,) = tmp_path.iterdir()
    assert "MatMul" in (folder / "1-traced.txt").read_text()
    assert "Product" in (folder / "3-run.txt").read_text()
    assert "def run" in (folder / "5-script.py").read_text()
