"""Calling a model by position, with a table, or with the features of tf.Example records."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from formats.support import tflite_file
from frontends.graphs import listed, node, placeholder, write

import opweave as ow
from opweave.formats import protos

SERVING = Path(__file__).parents[1] / "fixtures" / "models" / "serving"


def load(signature=None):
    return ow.load(SERVING, signature=signature, backend="numpy")


@pytest.fixture(params=["arrow", "pandas", "polars"])
def table(request):
    if request.param == "arrow":
        return pa.table
    return pytest.importorskip(request.param).DataFrame


def test_a_lone_input_goes_by_position():
    model, x = load(), np.float32([[1], [2]])
    assert listed(model(x)) == listed(model(x.tolist())) == listed(model(x=x))
    assert {"pair", "serving_default"} < set(model.copy().signatures)
    assert listed(load("pair")([[2, 4]], b=[1])) == {"half": [[2, 4]], "next": [2]}
    with pytest.raises(ow.OpweaveError, match="by name"):
        load("pair")(x)


def test_floats_for_a_quantised_model_hear_of_the_option(tmp_path):
    with pytest.raises(ow.DTypeError, match="floats=True"):
        ow.load(tflite_file(tmp_path, "vision.int8"))(np.zeros((1, 8, 8, 3), np.float32))


def test_inputs_take_the_columns_of_their_names(table):
    rows = table({"id": ["p", "q"], "b": [1, 2], "a": [[2.0, 4.0], [6.0, 8.0]]})
    assert listed(load("pair")(rows)) == {"half": [[2, 4], [6, 8]], "next": [2, 3]}
    assert listed(load()(table({"x": [1, 2], "z": [0, 0]}))) == listed(load()(x=[[1], [2]]))
    assert listed(load("echo")(table({"text": ["é", ""]})))["text"] == ["é".encode(), b""]
    with pytest.raises(ow.OpweaveError, match="'text' has missing values"):
        load("echo")(table({"text": ["a", None]}))
    with pytest.raises(ow.OpweaveError, match="lacks 'b'"):
        load("pair")(table({"a": [[2.0, 4.0]]}))


def test_the_only_input_takes_all_the_columns(table, tmp_path):
    model = ow.load(write(tmp_path, placeholder("x"), node("y", "Identity", "x")), backend="numpy")
    assert listed(model(table({"b": [1, 2], "a": [0.5, 4.0]}))) == {"y:0": [[1, 0.5], [2, 4]]}
    with pytest.raises(ow.OpweaveError, match="mix numbers with text"):
        model(table({"id": ["p"], "a": [0.5]}))


def test_features_are_packed_into_records(table):
    model, records = load("regress"), [protos.Example(), protos.Example()]
    for record, x in zip(records, [1.5, 4], strict=True):
        record.features.feature["x"].float_list.value.append(x)
    expected = listed(model([record.SerializeToString() for record in records]))
    for given in (
        {"x": [1.5, 4]},
        {"x": np.array([[1.5], [4]])},
        table({"x": [1.5, 4.0], "y": [0, 0]}),
    ):
        assert listed(model(given)) == expected
    assert listed(model(x=1.5))["outputs"] == expected["outputs"][:1]


@pytest.mark.parametrize(
    ("signature", "inputs", "words"),
    [
        ("regress", {"xx": [1]}, "no input or feature 'xx'.*'x'"),
        ("regress", {"x": ["one"]}, "feature 'x' must be float32"),
        ("regress", pa.table({"y": [1]}), "No column is one of"),
        (None, {"x": [1, 2]}, "add a last axis"),
        ("pair", {"a": [1, 2], "b": [1]}, "add a first axis"),
        ("pair", {"a": [1, 2, 3], "b": [1]}, r"with 2 axes\.$"),
    ],
)
def test_errors_say_what_to_pass(signature, inputs, words):
    with pytest.raises(ow.OpweaveError, match=words):
        load(signature)(inputs)
