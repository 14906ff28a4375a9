"""`ow.lite`, against LiteRT's recorded results. scripts/checks/check_interpreter.py runs both."""

import numpy as np
import pytest
from formats.support import tflite, tflite_calls, tflite_file

import opweave as ow


def allocated(case, **options):
    interpreter = ow.lite.Interpreter(model_content=tflite(case), **options)
    interpreter.allocate_tensors()
    (first,), (last,) = interpreter.get_input_details(), interpreter.get_output_details()
    return interpreter, first["index"], last["index"]


def calls(case):
    return [(*inputs.values(), *outputs.values()) for inputs, outputs in tflite_calls(case)]


def test_set_invoke_get_and_resize(tmp_path):
    interpreter = ow.lite.Interpreter(str(tflite_file(tmp_path, "vision.int8")), num_threads=1)
    (details,), last = interpreter.get_input_details(), interpreter.get_output_details()[0]["index"]
    assert details["dtype"] is np.int8 and details["shape"].tolist() == [1, 8, 8, 3]
    scale, zero_point = details["quantization"]
    assert details["quantization_parameters"]["scales"].tolist() == [scale]
    assert details["quantization_parameters"]["zero_points"].tolist() == [zero_point]
    for count in (1, 3):
        x, y = map(np.concatenate, zip(*calls("vision.int8")[:count], strict=True))
        interpreter.resize_tensor_input(details["index"], x.shape)
        interpreter.allocate_tensors()
        assert tuple(interpreter.get_output_details()[0]["shape"]) == y.shape
        interpreter.set_tensor(details["index"], x)
        x[...] = 0  # It was copied.
        interpreter.invoke()
        np.testing.assert_array_equal(interpreter.get_tensor(last), y, strict=True)


def test_views_and_variable_tensors():
    interpreter, first, last = allocated("lstm.float")
    given, made = interpreter.tensor(first), interpreter.tensor(last)
    for _ in range(2):
        for x, y in calls("lstm.float")[:2]:
            given()[...] = x
            interpreter.allocate_tensors()  # Without a resize it keeps the inputs and the state.
            interpreter.invoke()
            np.testing.assert_allclose(made(), y, atol=1e-5)
        interpreter.reset_all_variables()


def test_signatures_share_their_variables():
    interpreter = ow.lite.Interpreter(model_content=tflite("signatures"))
    assert interpreter.get_signature_list()["add"] == {"inputs": ["x"], "outputs": ["total"]}
    add, scale = map(interpreter.get_signature_runner, ["add", "scale"])
    assert add(x=np.float32(2)) == {"total": 12}
    assert scale(x=np.ones((1, 2), np.float32))["y"].tolist() == [[12, 12]]
    assert scale.get_output_details()["y"]["shape"].tolist() == [1, 2]
    for call in (interpreter.get_signature_runner, add):
        with pytest.raises(ValueError, match=r"'(add|x)'"):
            call()


@pytest.mark.parametrize("keeps_all", [True, False])
def test_inner_tensors(keeps_all, tmp_path):
    interpreter, first, _ = allocated("vision.int8", experimental_preserve_all_tensors=keeps_all)
    x, inner = calls("vision.int8")[0][0], interpreter.get_tensor_details()[-2]
    interpreter.set_tensor(first, x)
    interpreter.invoke()
    if keeps_all:
        cut = ow.load(tflite_file(tmp_path, "vision.int8"), outputs=inner["name"], backend="numpy")
        np.testing.assert_array_equal(interpreter.get_tensor(inner["index"]), cut(x)[inner["name"]])
    else:
        with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
            interpreter.get_tensor(inner["index"])


@pytest.mark.parametrize(
    ("misuse", "kind", "words"),
    [
        (lambda it: it.set_tensor(0, np.zeros((1, 8, 8, 3))), ValueError, "value is float64"),
        (lambda it: it.set_tensor(0, np.zeros(3, np.int8)), ValueError, r"value is int8\[3\]"),
        (lambda it: it.get_tensor(-1), ValueError, "no tensor -1"),
        (lambda it: it.resize_tensor_input(0, [1, 9, 8, 3], True), RuntimeError, "strict"),
        (lambda it: (it.resize_tensor_input(0, [2]), it.invoke()), RuntimeError, "allocate"),
        (lambda it: ow.lite.Interpreter(), ValueError, "either"),
        (lambda it: ow.lite.Interpreter("absent.tflite"), ValueError, "absent"),
        (lambda it: ow.lite.Interpreter(model_content=b"not a model"), ValueError, "TFL3"),
        (lambda it: ow.lite.load_delegate("libedgetpu.so.1"), ValueError, "no delegates"),
    ],
)
def test_faults_are_litert_s_exceptions_and_ours(misuse, kind, words):
    with pytest.raises(kind, match=words) as raised:
        misuse(allocated("vision.int8")[0])
    assert isinstance(raised.value, ow.OpweaveError)
