"""What `ow.load` and the commands do with a .tflite file."""

import json
import math

import numpy as np
import pytest
from formats.support import tflite_calls, tflite_file

import opweave as ow
from opweave import cli
from opweave.formats import protos


def only(results):
    (value,) = results.values()
    return np.asarray(value)


def test_the_batch_may_differ_from_the_stored_one(tmp_path):
    model = ow.load(tflite_file(tmp_path, "vision.int8"))
    assert model.inputs["x"].shape == (None, 8, 8, 3)
    calls = tflite_calls("vision.int8")
    for count in (3, 100, 1):
        batch = np.concatenate([inputs["x"] for inputs, _ in calls[:count]])
        want = np.concatenate([only(outputs) for _, outputs in calls[:count]])
        np.testing.assert_array_equal(only(model(x=batch)), want)
    assert len(model.instance.dispatch._variants) == 2
    with pytest.raises(ow.ShapeError, match="must fit"):
        model(x=np.zeros((1, 9, 8, 3), np.int8))


def test_floats_are_quantised_on_the_way_in_and_out(tmp_path):
    path = tflite_file(tmp_path, "conv.int8")
    plain, model = ow.load(path), ow.load(path, floats=True)
    first, (last,) = plain.inputs["x"], plain.outputs.values()
    assert model.inputs["x"] == ow.TensorSpec("float32", first.shape)
    ((inputs, outputs),) = tflite_calls("conv.int8")
    stored = inputs["x"].astype("f")
    x = (stored - first.zero_point + 0.4) * np.float32(first.scale)
    x[stored == 127], x[stored == -128] = np.inf, -1e30
    want = (only(outputs).astype("f") - last.zero_point) * np.float32(last.scale)
    np.testing.assert_array_equal(only(model(x=x)), want, strict=True)


@pytest.mark.parametrize("case", ["streaming.int8", "lstm.float"])
def test_state_is_copied_and_reset(tmp_path, case):
    model = ow.load(tflite_file(tmp_path, case), backend="numpy")
    (first, start), (second, then), *_ = tflite_calls(case)
    assert model.variables
    model(first)
    twin = model.copy()
    model.reset()
    np.testing.assert_allclose(only(model(first)), only(start), atol=1e-5)
    np.testing.assert_allclose(only(twin(second)), only(then), atol=1e-5)


def test_an_lstm_refuses_a_batch_that_its_state_lacks(tmp_path):
    model = ow.load(tflite_file(tmp_path, "lstm.float"))
    with pytest.raises(ow.ShapeError, match="a batch of 3"):
        model({"t:0": np.zeros((3, 4, 6), "f")})


def test_signatures_are_chosen_by_name(tmp_path):
    path = tflite_file(tmp_path, "signatures")
    add = ow.load(path, signature="add")
    assert [float(add(x=2.0)["total"]) for _ in range(2)] == [12, 14]
    assert only(ow.load(path, signature="scale")(x=[[1.0, 2.0, 3.0]])).tolist() == [[10, 20, 30]]
    with pytest.raises(ow.OpweaveError, match="'add', 'scale'"):
        ow.load(path)
    with pytest.raises(ow.OpweaveError, match="no tags"):
        ow.load(path, tags="serve")


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_flex_ops_pass_lists_through_a_loop(tmp_path, backend):
    x = np.linspace(-1, 1, 12, dtype="f").reshape(4, 3)
    results = ow.load(tflite_file(tmp_path, "flex"), backend=backend)(x=x)
    np.testing.assert_allclose(results["erf"], np.vectorize(math.erf)(x), atol=1e-6)
    np.testing.assert_array_equal(results["rolled"], np.roll(x, 1, 1))


def test_mediapipes_transposed_convolution(tmp_path):
    x, kernel = np.arange(8, dtype="f").reshape(1, 2, 2, 2), np.arange(12).reshape(2, 3, 2)
    want = np.einsum("byxc,ijc->byixj", x, kernel).reshape(1, 4, 6, 1) + 0.5
    model = ow.load(tflite_file(tmp_path, "transpose_conv_bias"))
    np.testing.assert_array_equal(only(model({"t:0": x})), want)


def test_an_unknown_op_is_named_and_can_be_supplied(tmp_path):
    path = tflite_file(tmp_path, "unknown_op")
    with pytest.raises(ow.UnsupportedError, match="CUSTOM:Twice, at node 't:1'"):
        ow.load(path)
    ow.register_op("CUSTOM:Twice")(lambda x: x * 2)
    assert only(ow.load(path)({"t:0": [[1.0, 2.0, 3.0]]})).tolist() == [[2, 4, 6]]


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        cli.main(list(map(str, arguments)))
    out, err = capsys.readouterr()
    assert stopped.value.code == 0, err
    return out


def test_inspect_shows_scales_and_zero_points(tmp_path, capsys):
    path = tflite_file(tmp_path, "requantize.int8")
    assert "t:0 int8[256] 0.013 -20 tensor" in " ".join(command(capsys, "inspect", path).split())
    (signature,) = json.loads(command(capsys, "inspect", path, "--json"))["signatures"]
    assert signature["ops"] == {"QUANTIZE": 1}
    assert signature["outputs"]["t:1"]["zero_point"] == 9
    assert signature["tensors"][1]["scales"] == [np.float32(0.031)]
    assert (
        "stride_w"
        in json.loads(command(capsys, "ops", "--tflite", "--json"))["CONV_2D"]["attributes"]
    )


def test_run_takes_floats(tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.full(256, 0.31, "f"))
    path = tflite_file(tmp_path, "requantize.int8")
    printed = command(capsys, "run", path, tmp_path / "x.npy", "--floats", "--json")
    np.testing.assert_allclose(json.loads(printed)["t:1"], 0.31, 1e-6)


def test_a_model_can_be_cut_at_any_tensor(tmp_path, capsys):
    path = tflite_file(tmp_path, "vision.int8")
    (signature,) = json.loads(command(capsys, "inspect", path, "--json"))["signatures"]
    middle = next(t["name"] for t in signature["tensors"] if t["shape"] == [1, 33])
    head = ow.load(path, outputs=middle, backend="numpy")
    tail = ow.load(path, inputs=middle, backend="numpy")
    inputs, outputs = tflite_calls("vision.int8")[0]
    np.testing.assert_array_equal(only(tail(head(inputs))), only(outputs))
    with pytest.raises(ow.OpweaveError, match="also need"):
        ow.load(path, inputs=middle, outputs=signature["tensors"][0]["name"])
    with pytest.raises(ow.OpweaveError, match="no tensor 'nothing'"):
        ow.load(path, outputs="nothing")


def _example(**features):
    example = protos.Example()
    for name, values in features.items():
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
        getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString()


@pytest.mark.parametrize("name", ["parse_example", "parse_example_v2"])
def test_the_custom_ops_that_parse_examples(name, tmp_path):
    records = [_example(n=[1, 2], tags=[b"a", b"b"], x=[3.0]), _example(tags=[b"c"])]
    results = ow.load(tflite_file(tmp_path, name), backend="numpy")(records=records)
    assert np.asarray(results["n"]).tolist() == [[1, 2], [7, 8]]
    assert np.asarray(results["tags"]).tolist() == [b"a", b"b", b"c"]


def test_a_tokeniser_of_tensorflow_text_as_custom_ops(tmp_path):
    model = ow.load(tflite_file(tmp_path, "tokenizer"))
    assert np.asarray(model(sentences=["unable!", "no"])["ids"]).tolist() == [
        [1, 2, 3],
        [0, -1, -1],
    ]
