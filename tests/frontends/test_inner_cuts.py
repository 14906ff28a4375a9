"""Cutting a TensorFlow 2 export at the tensors inside its functions."""

import json
from pathlib import Path

import numpy as np
import pytest
from frontends.graphs import listed

import opweave as ow
from opweave.cli import main

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits"
RECORDED = np.load(ROOT / "tests" / "fixtures" / "digits.npz")


def load(**ends):
    return ow.load(DIGITS, backend="numpy", **ends)


def test_the_two_halves_give_what_tensorflow_does():
    body, head = load(outputs="Reshape"), load(inputs="Reshape:0")
    assert str(body.outputs["Reshape"]) == "float32[?, 128]" and list(body.inputs) == ["image"]
    assert sorted(head.variables) == ["dense/bias", "dense/kernel"]
    assert not body.variables.keys() & head.variables.keys()
    results = head(body(RECORDED["image"])["Reshape"])
    np.testing.assert_allclose(results["probabilities"], RECORDED["probabilities"], atol=1e-5)


def test_a_cut_on_both_sides():
    results = load(inputs="BiasAdd_2", outputs=["ArgMax", "probabilities"])([[0, 0, np.log(2)]])
    assert listed(results)["ArgMax"] == [2]
    np.testing.assert_allclose(results["probabilities"], [[0.25, 0.25, 0.5]], rtol=1e-6)


def test_inspect_lists_names_that_cut(capsys):
    with pytest.raises(SystemExit):
        main(["inspect", str(DIGITS), "--nodes", "--json"])
    nodes = json.loads(capsys.readouterr().out)
    types = {x["name"]: x["outputs"][0] for x in nodes if x["op"] != "Identity"}
    assert len(types) > 10
    assert {name: str(x) for name, x in load(outputs=types).outputs.items()} == types


def test_a_cut_model_is_saved_with_its_new_weights(tmp_path):
    body = load(outputs="Relu")
    body.variables["conv1/kernel"].assign(np.zeros((3, 3, 1, 16)))
    body.variables["conv1/bias"].assign(np.arange(16))
    ow.save(body, tmp_path / "body")
    result = ow.load(tmp_path / "body", backend="numpy")(RECORDED["image"][:1])["Relu"]
    np.testing.assert_array_equal(result, np.broadcast_to(np.arange(16), (1, 8, 8, 16)))


@pytest.mark.parametrize(
    ("ends", "words"),
    [
        ({"outputs": "Reshap"}, "no tensor 'Reshap'.*'Reshape'"),
        ({"outputs": "Identity"}, "Several tensors.*'Identity#1'"),
        ({"inputs": "Reshape", "outputs": "Relu"}, "also need"),
    ],
)
def test_bad_cuts(ends, words):
    with pytest.raises(ow.OpweaveError, match=words):
        load(**ends)
