"""Listing the ops, and supplying a missing one."""

import runpy

import numpy as np
import pytest
from frontends.graphs import ROOT, call, function, listed, node, placeholder, write

import opweave as ow

both_backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def like(x):
    return ow.TensorSpec(x.dtype, x.shape)


def test_ops_lists_inputs_attributes_and_defaults():
    known = ow.ops()
    assert known["Conv2D"].inputs == ("input", "filter")
    assert "strides" in known["Conv2D"].attributes
    assert known["Conv2D"].defaults["data_format"] == "NHWC"
    assert known["IdentityN"].inputs == ("*input",)
    assert "Switch" in known


def test_the_table_in_the_docs_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "make_op_table.py"))
    assert script["PAGE"].read_text() == script["page"](), "Run scripts/make_op_table.py."


@both_backends
def test_an_op_over_tensors(tmp_path, backend):
    @ow.register_op("Mine")
    def mine(first, *rest, mode, gain=3.0):
        assert mode == "sum"
        return sum(rest, first) * gain

    path = write(tmp_path, placeholder("x"), node("y", "Mine", "x", "x", "x", mode='s: "sum"'))
    assert listed(ow.load(path, backend=backend)(x=[1, 2])) == {"y:0": [9, 18]}
    assert ow.ops()["Mine"].defaults == {"gain": 3.0}


@both_backends
def test_an_op_in_numpy_with_two_outputs(tmp_path, backend):
    def results(x):
        return ow.TensorSpec(x.dtype, [None]), like(x)

    @ow.register_op("Mine", outputs=["distinct", "ordered"], results=results)
    def mine(x: np.ndarray):
        return np.unique(x), np.sort(x)

    body = function("f", node("m", "Mine", "a", field="node_def"), "m:ordered:0", "m:distinct:0")
    path = write(tmp_path, placeholder("x"), call("y", "f", "x"), functions=[body])
    model = ow.load(path, outputs=["y:0", "y:1"], backend=backend)
    assert listed(model(x=[2, 1, 2])) == {"y:0": [1, 2, 2], "y:1": [1, 2]}
    assert listed(model(x=[5, 5])) == {"y:0": [5, 5], "y:1": [5]}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (lambda x: x[:1], r"returned float32\[1\] where its results declare float32\[2\]"),
        (lambda x: x.astype(np.float64), "returned float64"),
        (lambda x: (x, x), "gives 2 results"),
        (lambda x: x.sort(), "read-only"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_faulty_numpy_code_names_its_node(tmp_path, code, message):
    ow.register_op("Mine", results=like)(code)
    model = ow.load(write(tmp_path, placeholder("x"), node("y", "Mine", "x")), backend="numpy")
    with pytest.raises(ow.OpweaveError, match=message) as caught:
        model(x=[2, 1])
    assert caught.value.node == "y"


def test_a_built_in_op_cannot_be_replaced():
    with pytest.raises(ow.OpweaveError, match="built in"):
        ow.register_op("Relu")
