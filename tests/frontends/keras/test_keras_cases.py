"""Holds the layers and ops to Keras' outputs, as make_keras_fixtures.py recorded them."""

import numpy as np
import pytest
from frontends.keras.support import CASES, assert_matches_keras, model_file, recorded

import opweave as ow

BUILT_IN = [name for name in CASES if not name.startswith("custom")]


def tolerance(name):
    """bfloat16 has three digits."""
    return 2e-2 if name.startswith("precisions") else 2e-5


@pytest.mark.parametrize("name", BUILT_IN)
def test_matches_keras(cases, name):
    model = ow.load(model_file(cases, name), backend="numpy")
    assert_matches_keras(model, cases, name, tolerance(name))


@pytest.mark.parametrize("name", ["classifier-3.keras", "theano-1.h5"])
def test_matches_keras_in_native_code(cases, name):
    assert_matches_keras(ow.load(model_file(cases, name)), cases, name)


@pytest.mark.parametrize("name", ["classifier-2.h5", "text-3.keras", "theano-1.h5"])
def test_saved_model_matches_keras(cases, name, tmp_path):
    model = ow.load(model_file(cases, name))
    ow.save(model, tmp_path / "saved")
    saved = ow.load(tmp_path / "saved", backend="numpy")
    inputs, expected = recorded(cases, name)
    results = saved(dict(zip(model.inputs, inputs, strict=True)))
    for port, want in zip(model.outputs, expected, strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(results[port], want, 2e-5, 2e-5, strict=True)
        else:
            np.testing.assert_array_equal(results[port], want, strict=True)


@pytest.mark.parametrize("name", ["trained-2.h5", "trained-3.keras"])
def test_a_training_step_matches_keras(cases, name):
    """It has batch statistics, a frozen layer, regularisers and constraints."""
    model = ow.load(model_file(cases, name), backend="numpy")
    (x,), _ = recorded(cases, name)
    ow.train.fit(
        model,
        {"x0": x},
        np.zeros((3, 2), np.float32),
        lambda outputs, targets: ow.mean((outputs["head"] - targets) ** 2),
        optimizer=ow.train.SGD(0.1),
        progress=False,
    )
    with np.load(cases / name / "io.npz") as arrays:
        assert len(model.variables) == sum(key.startswith("after/") for key in arrays)
        for key, variable in model.variables.items():
            np.testing.assert_allclose(variable, arrays[f"after/{key}"], 1e-4, 1e-5, err_msg=key)


def test_saved_names_differ_in_more_than_case(cases, tmp_path):
    """TensorFlow would rename the output "conv2d" after a node "Conv2D", and then not find it."""
    model = ow.load(model_file(cases, "convolutions-3.keras"), outputs="conv2d")
    ow.save(model, tmp_path / "frozen.pb")
    names = [
        name.lower() for name in ow.load(tmp_path / "frozen.pb").instance.definition.wiring.nodes
    ]
    assert len(set(names)) == len(names)
