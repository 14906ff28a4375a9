"""What `ow.load`, `ow.save` and the commands do with a Keras file."""

import json
import pickle
import shutil
import zipfile

import h5py
import numpy as np
import pytest
from frontends.keras.support import assert_matches_keras, edited, model_file, recorded

import opweave as ow
from opweave import cli
from opweave.formats.keras import models_in
from opweave.viewer.description import describe

FORMS = ["2.h5", "2.keras", "3.h5", "3.keras"]


def load(cases, name, **options):
    return ow.load(model_file(cases, name), backend="numpy", **options)


def only(outputs):
    (result,) = outputs.values()
    return np.asarray(result)


@pytest.mark.parametrize("form", FORMS)
def test_variables_are_named_by_layer(cases, form):
    variables = load(cases, f"classifier-{form}").variables
    assert {name: variable.trainable for name, variable in variables.items()} == {
        **dict.fromkeys(["base/frozen/kernel", "base/frozen/bias"], False),
        **dict.fromkeys(["base/norm/moving_mean", "base/norm/moving_variance"], False),
        **dict.fromkeys(["base/norm/gamma", "base/norm/beta", "base/conv/kernel"], True),
        **dict.fromkeys(["base/conv/bias", "head/kernel", "head/bias"], True),
    }


@pytest.mark.parametrize("form", FORMS)
def test_a_frozen_model_freezes_its_layers(cases, form):
    variables = load(cases, f"frozen_base-{form}").variables
    assert [name for name in variables if variables[name].trainable] == ["head/kernel", "head/bias"]


@pytest.mark.parametrize("layer", ["pool", "base", "base/relu", "relu", "base/pixels"])
def test_the_two_sides_of_a_cut_make_the_whole(cases, layer):
    (x,), (expected,) = recorded(cases, "classifier-2.h5")
    front = load(cases, "classifier-2.h5", outputs=layer)
    back = load(cases, "classifier-2.h5", inputs=layer)
    assert back.inputs == front.outputs
    assert not front.variables.keys() & back.variables.keys()
    np.testing.assert_allclose(only(back(only(front(x)))), expected, 2e-5, 2e-5)


def test_a_cut_takes_a_later_output_and_only_the_inputs_that_it_needs(cases):
    (ids, state), expected = recorded(cases, "recurrent-2.h5")
    model = load(cases, "recurrent-2.h5", outputs="lstm_1:2")
    np.testing.assert_allclose(only(model(x0=ids, x1=state)), expected[3], 2e-5, 2e-5)
    assert list(load(cases, "recurrent-2.h5", outputs="embedding").inputs) == ["x0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "haed"}, "no layer 'haed'.*'head'"),
        ({"outputs": "head:1"}, "no output 1"),
        ({"inputs": "head", "outputs": "pool"}, "also need 'x0'"),
        ({"signature": "other"}, "no signatures"),
        ({"tags": "serve"}, "no tags"),
    ],
)
def test_bad_choices(cases, options, message):
    with pytest.raises(ow.OpweaveError, match=message):
        load(cases, "classifier-3.keras", **options)


@pytest.mark.parametrize("name", ["classifier-2.h5", "classifier-3.keras"])
def test_json_takes_the_weights_beside_it_or_those_given(cases, name, tmp_path):
    assert_matches_keras(ow.load(cases / name / "parts.json", backend="numpy"), cases, name)
    alone = shutil.copy(cases / name / "parts.json", tmp_path)
    with pytest.raises(ow.FormatError, match="the weights are missing"):
        ow.load(alone)
    model = ow.load(alone, weights=model_file(cases, name), backend="numpy")
    assert_matches_keras(model, cases, name)
    with pytest.raises(ow.FormatError, match="another model"):
        ow.load(alone, weights=model_file(cases, name.replace("classifier", "trained")))
    assert models_in(cases / name) == [model_file(cases, name), cases / name / "parts.json"]


def test_an_archive_that_is_not_zipped(cases, tmp_path):
    with zipfile.ZipFile(model_file(cases, "text-3.keras")) as archive:
        archive.extractall(tmp_path)
    assert_matches_keras(ow.load(tmp_path, backend="numpy"), cases, "text-3.keras")


@pytest.mark.parametrize("form", FORMS)
def test_custom_layers_are_refused_at_once_until_supplied(cases, form):
    name = f"custom-{form}"
    with pytest.raises(ow.UnsupportedError, match=r"(?s)Lambda, at 'halved'.*Scale, at 'inner/sc"):
        load(cases, name)
    assert list(load(cases, name, inputs="inner").variables) == ["last/kernel", "last/bias"]
    ow.register_layer("halved")(lambda x: x / 2)
    ow.register_layer("Scale")(lambda x, *, weights, offset: x * weights[0] + offset)
    assert_matches_keras(load(cases, name), cases, name)


def test_a_custom_activation(cases, tmp_path):
    def change(file, layers):
        layers["head"]["config"]["activation"] = "cube"

    path = edited(model_file(cases, "classifier-2.h5"), tmp_path, change)
    with pytest.raises(ow.UnsupportedError, match="the activation 'cube'"):
        ow.load(path)
    ow.register_layer("cube")(lambda x: x**3)
    (x,), (expected,) = recorded(cases, "classifier-2.h5")
    np.testing.assert_allclose(only(ow.load(path, backend="numpy")(x)), expected**3, 1e-4, 1e-5)


def test_a_stateful_layer_goes_on_where_it_stopped(cases, tmp_path):
    def change(file, layers):
        layers["x0"]["config"]["batch_input_shape"] = [3, None]
        layers["lstm"]["config"]["stateful"] = True

    path = edited(model_file(cases, "recurrent-2.h5"), tmp_path, change)
    model = ow.load(path, outputs="lstm", backend="numpy")
    ids = np.arange(12, dtype=np.int32).reshape(3, 4) % 5 + 1
    whole = only(model(ids))
    assert np.asarray(model.variables["lstm/state_0"]).tolist() == whole[:, -1].tolist()
    model.reset()
    halves = [only(model(half)) for half in np.split(ids, 2, axis=1)]
    np.testing.assert_allclose(np.concatenate(halves, axis=1), whole, 1e-6)


def test_dropout_draws_anew_in_each_training_call(cases):
    model = load(cases, "classifier-2.h5", inputs="pool", outputs="drop")
    ones = np.ones((250, 4), np.float32)

    @ow.function(backend="numpy")
    def in_training(x):
        with ow.train.training():
            return model(x)

    first, second = (only(in_training(ones)) for _ in range(2))
    assert set(first.flat) == {0, 2}
    assert 0.4 < (first == 0).mean() < 0.6
    assert 0.4 < (first == second).mean() < 0.6
    assert only(model(ones)).tolist() == ones.tolist()


def test_augmentation_moves_pixels_only_in_training(cases):
    (image, _), _ = recorded(cases, "signals-2.h5")
    model = load(cases, "signals-2.h5", outputs=["random_flip", "random_rotation", "random_crop"])
    images = np.repeat(image[:1], 40, axis=0)

    @ow.function(backend="numpy")
    def in_training(x):
        with ow.train.training():
            return model(x)

    flipped, rotated, cropped = map(np.asarray, map(in_training(images).get, model.outputs))
    flips = {np.flip(image[0], axes).tobytes() for axes in [(), 0, 1, (0, 1)]}
    assert {each.tobytes() for each in flipped} == flips
    assert len({each.tobytes() for each in rotated}) == 40
    windows = np.lib.stride_tricks.sliding_window_view(rotated, (4, 4), (1, 2))
    assert (np.moveaxis(windows, 3, -1) == cropped[:, None, None]).all((0, 3, 4, 5)).any()
    assert np.asarray(model(images)["random_rotation"]).tolist() == images.tolist()


@pytest.mark.parametrize("name", [*(f"classifier-{form}" for form in FORMS), "text-3.keras"])
def test_weights_go_back_into_a_copy(cases, name, tmp_path):
    path = tmp_path / model_file(cases, name).name
    shutil.copy(model_file(cases, name), path)
    model = ow.load(path, backend="numpy", outputs="pool" if "classifier" in name else None)
    path.unlink()
    ow.save(model, path)
    assert_matches_keras(ow.load(path, backend="numpy"), cases, name)
    for variable in model.variables.values():
        variable.assign_add(1)
    ow.save(model, path)
    again = ow.load(path).variables
    for key, variable in model.variables.items():
        np.testing.assert_array_equal(again[key], variable)


def test_json_and_weights_are_saved_as_one_file(cases, tmp_path):
    model = ow.load(cases / "classifier-2.h5" / "parts.json")
    ow.save(model, tmp_path / "whole.h5")
    assert_matches_keras(ow.load(tmp_path / "whole.h5", backend="numpy"), cases, "classifier-2.h5")
    with pytest.raises(ow.UnsupportedError, match=r"laid out for \.h5"):
        ow.save(model, tmp_path / "whole.keras")


def test_a_model_can_be_pickled(cases):
    model = pickle.loads(pickle.dumps(load(cases, "theano-1.h5")))
    assert_matches_keras(model, cases, "theano-1.h5")


def test_inspect_counts_layers_and_names_what_is_missing(cases, capsys):
    def inspected(name):
        with pytest.raises(SystemExit):
            cli.main(["inspect", str(model_file(cases, name)), "--json"])
        return json.loads(capsys.readouterr().out)["signatures"][0]

    summary = inspected("classifier-3.keras")
    assert summary["parameters"] == 57 + 12 + 52 + 15
    assert summary["ops"]["Conv2D"] == 2
    assert summary["outputs"]["head"]["shape"] == [None, 3]
    assert inspected("custom-2.h5")["unsupported"].keys() == {"Lambda", "Scale"}


def test_the_page_draws_layers(cases):
    page = describe(load(cases, "classifier-2.h5"), "model", profile=False)
    nodes = {node["name"]: node for node in page["nodes"] if node["op"] != "Output"}
    assert nodes["base/conv"]["op"] == "Conv2D"
    assert nodes["base/conv"]["outputs"] == ["float32[?, 2, 2, 4]"]
    assert ["filters", "4"] in nodes["base/conv"]["attrs"]


def test_hdf5_under_any_name(cases, tmp_path):
    path = shutil.copy(model_file(cases, "classifier-2.h5"), tmp_path / "detector.model")
    assert_matches_keras(ow.load(path, backend="numpy"), cases, "classifier-2.h5")


def test_the_layout_of_keras_2_13(cases, tmp_path):
    """Its folder has another name, and a layer with weights takes two numbers."""
    with zipfile.ZipFile(model_file(cases, "classifier-2.keras")) as archive:
        archive.extractall(tmp_path)
    with h5py.File(tmp_path / "model.weights.h5", "r+") as file:
        file.move("layers/sequential/layers/conv2d_1", "layers/sequential/layers/conv2d_2")
        for parent in (file["layers/sequential"], file):
            parent.move("layers", "_layer_checkpoint_dependencies")
    assert_matches_keras(ow.load(tmp_path, backend="numpy"), cases, "classifier-2.keras")


def test_keras_1_merges_sequential_models(tmp_path):
    def entry(kind, name, **config):
        return {"class_name": kind, "config": config | {"name": name}}

    start = {"batch_input_shape": [None, 3], "input_dtype": "float32"}
    branches = [entry("Highway", "a", activation="tanh", **start)]
    branches.append(entry("MaxoutDense", "b", output_dim=2, nb_feature=4, **start))
    branches = [{"class_name": "Sequential", "config": [each]} for each in branches]
    merge = entry("Merge", "merge", mode="concat", concat_axis=-1, layers=branches)
    (tmp_path / "m.json").write_text(json.dumps({"class_name": "Sequential", "config": [merge]}))
    rng = np.random.default_rng(0)
    shapes = [(3, 3), (3, 3), 3, 3, (4, 3, 2), (4, 2), (5, 3)]
    *weights, x = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs["layer_names"] = [b"a", b"b"]
        for name, arrays in ("a", weights[:4]), ("b", weights[4:]):
            named = {f"param_{number}:0": array for number, array in enumerate(arrays)}
            file.create_group(name).attrs["weight_names"] = list(named)
            file[name].update(named)
    kernel, carry, bias, carry_bias, pieces, offsets = weights
    gate = 1 / (1 + np.exp(-(x @ carry + carry_bias)))
    highway = np.tanh(x @ kernel + bias) * gate + (1 - gate) * x
    expected = np.hstack([highway, (np.dot(x, pieces) + offsets).max(1)])
    result = ow.load(tmp_path / "m.json", backend="numpy")(a_input=x, b_input=x)
    np.testing.assert_allclose(only(result), expected, 1e-5, 1e-6)
