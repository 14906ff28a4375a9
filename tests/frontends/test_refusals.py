"""What loading and `inspect` foresee, and the advice that they give."""

import json
import subprocess
import sys

import pytest
from frontends.graphs import ROOT, node, placeholder, write

import opweave as ow
from opweave import extras
from opweave.cli.inspect import inspect


def refusal(tmp_path, *nodes):
    with pytest.raises(ow.UnsupportedError) as caught:
        ow.load(write(tmp_path, placeholder("x"), *nodes), outputs="y")
    return str(caught.value)


@pytest.mark.parametrize(
    ("op", "words", "can_register"),
    [
        ("SimpleMLInferenceOpWithHandle", "from TensorFlow Decision Forests", False),
        ("Addons>Resampler", "from TensorFlow Addons", True),
        ("QueueDequeueUpToV2", "input pipeline", False),
        ("SomebodysOwn", "SomebodysOwn", True),
    ],
)
def test_a_missing_op_names_its_library(tmp_path, op, words, can_register):
    message = refusal(tmp_path, node("y", op, "x"))
    assert words in message
    assert ("register_op" in message) == can_register


@pytest.mark.parametrize(
    ("unknown", "words"),
    [
        (node("y", "Cast", "x", DstT="type: DT_INT4"), "Cast of a type"),
        (node("y", "BiasAdd", "x", "x", data_format='s: "NCHW_VECT_C"'), "NCHW_VECT_C"),
        (node("y", "_FusedMatMul", "x", "x", fused_ops='list { s: "Odd" }'), "fused Odd"),
        (node("y", "UnicodeDecode", "x", input_encoding='s: "Big5"'), "'Big5'"),
    ],
)
def test_an_attribute_that_no_call_could_take(tmp_path, unknown, words):
    message = refusal(tmp_path, unknown)
    assert words in message
    assert "register_op" not in message


@pytest.mark.parametrize(("op", "extra"), [("DecodeJpeg", "image"), ("BesselI0", "special")])
def test_a_missing_extra_is_named_as_the_model_loads(tmp_path, monkeypatch, op, extra):
    monkeypatch.setattr(extras, "is_installed", lambda name: name != extra)
    assert f'pip install ".[{extra}]"' in refusal(tmp_path, node("y", op, "x"))


def test_a_checkpoint_offers_names_for_its_outputs():
    with pytest.raises(ow.OpweaveError, match=r"Likely ones are .*'y'.*placeholders are 'x'"):
        ow.load(ROOT / "tests" / "fixtures" / "checkpoints" / "new")


def test_inspect_reports_what_the_first_call_would(tmp_path, capsys):
    path = write(tmp_path, placeholder("x", shape=[2, 3]), node("y", "MatMul", "x", "x"))
    inspect(path)
    shown = capsys.readouterr().out
    assert "It cannot run" in shown
    assert "Every op" not in shown
    inspect(path, as_json=True)
    with pytest.raises(ow.ShapeError) as caught:
        ow.load(path)(x=[[1, 2, 3]] * 2)
    assert json.loads(capsys.readouterr().out)["signatures"][0]["failure"] == str(caught.value)


def test_host_functions_import_no_lowering():
    code = """
import importlib, pkgutil, sys
for frontend in ("tensorflow", "tflite"):
    package = importlib.import_module(f"opweave.frontends.{frontend}.host")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
print([name for name in sys.modules if name.endswith((".lowerings", ".registry"))])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_malformed_node_is_refused_as_it_loads(tmp_path):
    for malformed, words in [(["MatMul", "x"], "1 inputs"), (["Cast", "x"], "attribute 'DstT'")]:
        with pytest.raises(ow.OpweaveError, match=words) as caught:
            ow.load(write(tmp_path, placeholder("x"), node("y", *malformed)))
        assert caught.value.node == "y"
