"""The commands, as a user runs them."""

import json

import numpy as np
import pytest
from frontends.graphs import DIGITS, ROOT, V1, V2, WEIGHT, X, node, placeholder, write

import opweave as ow
from opweave import cli
from opweave.backends import cpu
from opweave.primitives.elementwise import MAXIMUM, MINIMUM

Y = {"y": (X @ WEIGHT).tolist()}
NUMPY = ("--backend", "numpy")


@pytest.fixture
def opweave(capsys, monkeypatch, tmp_path):
    """Return a function that runs a command in an empty folder, and gives stdout or stderr."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            cli.main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert stopped.value.code == status, err
        assert not (status and out)
        return err if status else out

    return command


def test_a_compiled_model_is_run_and_timed_only_when_asked(opweave):
    opweave("compile", V2, "-s", "serving_default", "-o", "m.opweave")
    np.save("x.npy", X)
    assert json.loads(opweave("run", "m.opweave", "x.npy", "--compiled", "--json")) == Y
    assert "Target" in opweave("bench", "m.opweave", "--compiled", "--seconds", 0)
    assert "m.opweave" in opweave("run", "m.opweave", "x.npy", status=1)
    for flags in (["--check"], ["--fetch", "y"], NUMPY):
        assert flags[0] in opweave("run", "m.opweave", "x.npy", "--compiled", *flags, status=2)


def test_the_example_is_a_two(opweave):
    printed = opweave("run", DIGITS, ROOT / "examples" / "digit.json", "--check")
    assert printed.startswith("digit: int64[1]\n[2]\nprobabilities: float32[1, 10]\n")


@pytest.mark.parametrize("prefix", ["", "x="])
@pytest.mark.parametrize("name", ["a.npy", "a.npz", "bare.npz", "a.json", "bare.json", "wide.json"])
def test_input_files(opweave, tmp_path, prefix, name):
    np.save("a.npy", np.asfortranarray(X, np.float64))
    np.savez_compressed("a.npz", x=X)
    np.savez("bare.npz", X)
    (tmp_path / "a.json").write_text(json.dumps({"x": X.tolist()}), "utf-8-sig")
    (tmp_path / "bare.json").write_text(json.dumps(X.astype(int).tolist()))
    (tmp_path / "wide.json").write_text(json.dumps(X.tolist()), "utf-16")
    assert json.loads(opweave("run", V2, prefix + name, "--json", *NUMPY)) == Y


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "valid JSON"),
        (b'{"x": [1,]}', "line 1 column"),
        (b'{"x": 1, "x": 2}', "appears twice"),
        (b"[" * 100_000, "valid JSON"),
        (b"[[1, 2, 3, null]]", "None"),
        (b'{"z": 1}', "no input 'z'"),
        (b"\x93NUMPY\x01\x00", "NumPy file"),
        (b"PK\x03\x04", "NumPy file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_files(opweave, tmp_path, content, message):
    (tmp_path / "input").write_bytes(content)
    assert message in opweave("run", V2, "input", *NUMPY, status=1)


def test_other_mistakes(opweave):
    np.save("x.npy", X)
    np.save("objects.npy", np.array([{}]))
    assert "pickle" in opweave("run", V2, "objects.npy", status=1)
    assert "absent.npy" in opweave("run", V2, "absent.npy", status=1)
    assert "NAME=FILE" in opweave("run", V1, "x.npy", "-s", "predict", status=1)
    assert "twice" in opweave("run", V2, "x.npy", "x=x.npy", status=1)
    assert ".npz or .json" in opweave("run", V2, "x.npy", "-o", "y.txt", status=1)
    assert "'numpy'" in opweave("run", V2, "x.npy", "--backend", "nupmy", status=1)


def test_writing_results(opweave, tmp_path):
    np.save("x.npy", X)
    for name in ("y.npz", "y.json"):
        assert opweave("run", V2, "x.npy", "-o", name, *NUMPY) == ""
    with np.load("y.npz") as stored:
        np.testing.assert_array_equal(stored["y"], X @ WEIGHT, strict=True)
    assert json.loads((tmp_path / "y.json").read_text()) == Y
    (tmp_path / "folder.npz").mkdir()
    assert "Cannot write" in opweave("run", V2, "x.npy", "-o", "folder.npz", *NUMPY, status=1)
    assert len(list(tmp_path.iterdir())) == 4


def test_strings_and_ragged_values_survive_json(opweave, tmp_path):
    words = ["two", {"b64": "/wA="}]
    (tmp_path / "words.json").write_text(json.dumps(words))
    look_up = ("run", V2, "words.json", "-s", "look_up", *NUMPY)
    assert json.loads(opweave(*look_up, "--json")) == {"ids": [1, -1], "words": words}
    assert "NUL" in opweave(*look_up, "-o", "out.npz", status=1)
    (tmp_path / "rows.json").write_text("[[[1], []], []]")
    printed = opweave("run", V1, "rows.json", "-s", "ragged", "--json", *NUMPY)
    assert json.loads(printed) == {"next": [[[2], []], []]}


def test_check_names_the_first_node_that_differs(opweave, tmp_path, monkeypatch):
    optimise = cpu.optimise

    def miscompile(graph, *choices):
        graph = optimise(graph, *choices)
        for each in graph.nodes:
            if each.operation == MAXIMUM:
                each.operation = MINIMUM
        return graph

    monkeypatch.setattr(cpu, "optimise", miscompile)
    nodes = [
        node("a", "Square", "x"),
        node("wrong", "Maximum", "a", "x"),
        node("y", "Neg", "wrong"),
    ]
    np.save("x.npy", X)
    message = opweave(
        "run", write(tmp_path, placeholder("x"), *nodes), "x.npy", "--check", status=1
    )
    assert "3 of 8 values differ" in message
    assert "at node 'wrong'" in message


def test_inspect(opweave):
    found = json.loads(opweave("inspect", V1, "--json"))
    signatures = {each["name"]: each for each in found["signatures"]}
    assert found["tags"] == ["serve"]
    assert list(signatures) == ["count", "predict", "python", "ragged", "sparse"]
    predict = signatures["predict"]
    assert predict["inputs"]["x"] == {"dtype": "float32", "shape": [None, 4], "kind": "dense"}
    assert (predict["parameters"], predict["ops"]["MatMul"]) == (15, 1)
    assert (predict["unsupported"], list(signatures["python"]["unsupported"])) == ({}, ["PyFunc"])


def test_names_are_shown_as_text(opweave, tmp_path):
    name = r"[bold]\033[2J[/x]"
    path = write(tmp_path, placeholder(name), node("y", name, name))
    for printed in (opweave("inspect", path), opweave("run", path, status=1)):
        assert r"[bold]\x1b[2J[/x]" in printed
        assert "\033" not in printed


def test_ops(opweave):
    assert json.loads(opweave("ops", "--json"))["Shape"]["defaults"] == {"out_type": "int32"}
    assert 'data_format="NHWC"' in opweave("ops", "conv2d")
    assert "'Conv2D'" in opweave("ops", "Conv2E", status=1)


def test_quantize_travels_with_every_command(opweave):
    measured = json.loads(opweave("bench", DIGITS, "--seconds", 0, "--quantize", "int8", "--json"))
    errors = [error.get("relative", 0) for error in measured["errors"].values()]
    assert 0 < max(errors) < 0.1
    assert "Error" in opweave("bench", DIGITS, "--seconds", 0, "--quantize", "bfloat16")
    (spec,) = ow.load(DIGITS).inputs.values()
    np.save("x.npy", np.random.default_rng(0).random((1, *spec.shape[1:]), np.float32))
    narrow = opweave("run", DIGITS, "x.npy", "--json", "--quantize", "int8")
    assert narrow != opweave("run", DIGITS, "x.npy", "--json")
    opweave("compile", DIGITS, "-o", "m.opweave", "--quantize", "int8")
    assert opweave("run", "m.opweave", "x.npy", "--json", "--compiled") == narrow
    assert "'float16'" in opweave("run", DIGITS, "x.npy", "--quantize", "int4", status=1)
    assert "native" in opweave("run", DIGITS, "x.npy", "--quantize", "int8", *NUMPY, status=1)


def test_bench(opweave):
    measured = json.loads(opweave("bench", DIGITS, "--seconds", "0", "--size", "2", "--json"))
    most = max(kernel["max_threads"] for kernel in measured["kernels"])
    assert 0 < measured["scaling"]["serial_share"] <= 1
    assert 0.999 < measured["scaling"]["speedup_limits"]["64"] < most + 0.001
    assert all(kernel["native"] for kernel in measured["kernels"])
    assert any("Conv2D" in k["nodes"] and k["gflops_per_second"] for k in measured["kernels"])
    assert "host" in opweave("bench", V2, "-s", "look_up", "--seconds", "0", *NUMPY)
    assert "input files" in opweave("bench", V1, "-s", "sparse", status=1)
