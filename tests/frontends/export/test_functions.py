import numpy as np
import pytest
from frontends.export.functions import CASES, arguments

import opweave as ow
from opweave.core.primitive import Primitive
from opweave.frontends.tensorflow.export import traced  # noqa: F401
from opweave.frontends.tensorflow.export.emitter import RULES
from opweave.primitives.composite import Composite
from opweave.primitives.gradients import CustomGradient, StopGradient

VECTOR = ow.TensorSpec(ow.float32, [None])


def load(path):
    return ow.load(path, backend="numpy")


@pytest.mark.parametrize("name", CASES)
def test_a_saved_function_gives_its_eager_results(name, tmp_path):
    function, specs = CASES[name]
    ow.save(function, tmp_path / "model", *specs)
    model = load(tmp_path / "model")
    for batch in (1, 5):
        arrays = arguments(specs, batch)
        got = model(dict(zip("xy", arrays, strict=False)))
        for place, want in enumerate(map(np.asarray, function(*map(ow.asarray, arrays)))):
            result = np.asarray(got[f"output_{place}"])
            if want.dtype.kind in "fc":
                np.testing.assert_allclose(result, want, 1e-4, 1e-5, strict=True)
            else:
                np.testing.assert_array_equal(result, want, strict=True)


def test_every_primitive_has_a_rule():
    homes = "opweave.core", "opweave.primitives"  # A back end's own are never exported.

    def leaves(kind):
        subclasses = [each for each in kind.__subclasses__() if each.__module__.startswith(homes)]
        return {leaf for each in subclasses for leaf in leaves(each)} or {kind}

    # Only a trace that is being differentiated or compiled holds these.
    assert leaves(Primitive) - RULES.keys() == {StopGradient, CustomGradient, Composite}


@pytest.mark.parametrize("name", ["model", "graph.pb", "graph.pbtxt"])
def test_names_come_from_parameters_and_keys(name, tmp_path):
    def function(pair, scale):
        return {"sum": (pair["a"] + pair["b"]) * scale, "both": [pair["a"], pair["b"]]}

    ow.save(function, tmp_path / name, {"a": VECTOR, "b": np.ones(1, np.float32)}, scale=2)
    end = "" if name == "model" else ":0"
    got = load(tmp_path / name)({f"pair_a{end}": [1, 2], f"pair_b{end}": [3]})
    listed = {key.removesuffix(end): np.asarray(value).tolist() for key, value in got.items()}
    assert listed == {"sum": [8, 10], "both_0": [1, 2], "both_1": [3]}


def test_state_is_saved_but_cannot_be_frozen(tmp_path):
    total = ow.Variable(np.float32(10), name="total", trainable=False)
    gain = ow.Variable(np.float32(2), name="gain")

    @ow.function(input_signature=[VECTOR])
    def accumulate(x):
        before = total.read()
        total.assign(before + ow.sum(x) * gain)
        return before

    ow.save(accumulate, tmp_path / "model")
    model = load(tmp_path / "model")
    assert [float(model(x=[1, 2])["output_0"]) for _ in range(3)] == [10, 16, 22]
    assert {name: v.trainable for name, v in model.variables.items()} == {"gain": 1, "total": 0}
    assert total.numpy() == 10
    with pytest.raises(ow.OpweaveError, match="changes 'total'"):
        ow.save(accumulate, tmp_path / "graph.pb")


def test_checks_still_fail_inside_a_loop(tmp_path):
    def walk(x, place):
        return ow.while_loop(lambda at: at < 9, lambda at: ow.astype(x[at], ow.int64), place)

    ow.save(walk, tmp_path / "model", VECTOR, np.int64(0))
    assert int(load(tmp_path / "model")(x=[1, 12], place=0)["output_0"]) == 12
    with pytest.raises(ow.OpweaveError, match="out of range"):
        load(tmp_path / "model")(x=[5, 12], place=0)


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (lambda x: x, (), "example or a TensorSpec"),
        (lambda x: None, (VECTOR,), "no tensor"),
        (lambda x: x, (ow.TensorSpec(ow.float32, None),), "known type and rank"),
        (lambda x: x, (ow.TensorSpec(ow.float32, [-3]),), "size"),
        (lambda x: x if x.shape[0] > 4 else -x, (VECTOR,), "one graph"),
        (lambda x: ow.unique_values(x), (VECTOR,), "'unique' cannot be saved"),
        (lambda x: {"a": [x], "a_0": x}, (VECTOR,), "both be named 'a_0'"),
        ("model", (), "a model, a function or a Graph"),
    ],
)
def test_what_cannot_be_saved_is_refused(function, args, message, tmp_path):
    with pytest.raises(ow.OpweaveError, match=message):
        ow.save(function, tmp_path / "model", *args)
    assert not list(tmp_path.iterdir())
