"""Compiled models: what they compute, what they need, and files that are not sound."""

import copy
import os
import pickle
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from frontends.graphs import node, placeholder, write

import opweave as ow
from opweave.cli import main
from opweave.formats.container import HEADER
from opweave.runtime import machine

ROOT = Path(__file__).parents[2]
SERVING = ROOT / "tests/fixtures/models/serving"
RNG = np.random.default_rng(0)
W = RNG.normal(size=(300, 200)).astype(np.float32)
OWN = "neon" if machine.is_arm() else "portable"


def compiled(model, folder, **options):
    ow.compile(model, folder / "model.opweave", **{"target": OWN, **options})
    return ow.load_compiled(folder / "model.opweave")


def only(results):
    (result,) = results.values()
    return np.asarray(result)


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    folder, weight = tmp_path_factory.mktemp("dense"), ow.Variable(W, name="w")
    ow.save(lambda x: ow.tanh(x @ weight), folder / "saved", ow.TensorSpec(ow.float32, [None, 300]))
    ow.compile(ow.load(folder / "saved"), folder / "model.opweave")
    return folder / "model.opweave"


@pytest.mark.parametrize("rows", [1, 0, 2, 37])
def test_open_axes_stay_open(dense, rows):
    x = RNG.normal(size=(rows, 300)).astype(np.float32) / 10
    np.testing.assert_allclose(only(ow.load_compiled(dense)(x)), np.tanh(x @ W), atol=1e-5)


@pytest.mark.skipif(machine.is_arm(), reason="The default targets are those of x86-64.")
def test_the_best_code_that_the_processor_runs_is_chosen(dense, monkeypatch):
    present = machine.host_features()
    expected = "avx512" if "avx512vl" in present else "avx2" if "avx2" in present else "portable"
    assert ow.load_compiled(dense).instance.file.target == expected
    monkeypatch.setattr(machine, "host_features", lambda: present - {"fma"})
    model = ow.load_compiled(dense)
    assert model.instance.file.target == "portable"
    np.testing.assert_allclose(only(model(W.T[:3] / 99)), np.tanh(W.T[:3] / 99 @ W), atol=1e-5)


@pytest.mark.parametrize("system", ["linux", "macos"])
def test_a_file_for_another_processor_is_refused(saved, tmp_path, system):
    other = "portable" if machine.is_arm() else "neon"
    with pytest.raises(ow.UnsupportedError, match=f"no code for this processor.*{other}"):
        compiled(saved(lambda x: ow.sin(x) + 1, [None]), tmp_path, target=other, system=system)


def test_it_needs_only_numpy(dense):
    script = """
import sys, numpy as np
before = set(sys.modules)
import opweave as ow
model = ow.load_compiled(sys.argv[1])
model(np.zeros((1, 300), np.float32))
assert not {"opweave.operations", "opweave.ir.graph", "opweave.models.specs"} & set(sys.modules)
assert model([[0] * 300] * 2)["output_0"].tolist() == [[0] * 200] * 2
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    environment = os.environ | {"OPWEAVE_CACHE_DIR": os.devnull}
    found = subprocess.check_output([sys.executable, "-c", script, dense], env=environment)
    assert set(found.split()) <= {b"opweave", b"numpy"}


def test_inputs_of_different_open_sizes(saved, tmp_path):
    model = compiled(saved(lambda x, y: ow.concat([x, y]) * 2, [None], [None]), tmp_path)
    for x, y in [([1, 2], [3, 4]), ([1], [2, 3, 4]), ([], [5])]:
        assert only(model(x=x, y=y)).tolist() == [2 * each for each in x + y]


def test_unknown_ranks_and_channels_are_settled_by_what_the_model_accepts(tmp_path):
    shape = " ".join(f"dim {{ size: {size} }}" for size in (1, 1, 3, 2))
    ones = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {shape} }} float_val: 1 }}"
    window = {"strides": "list { i: [1, 1, 1, 1] }", "padding": 's: "VALID"'}
    nodes = placeholder("x"), placeholder("scale"), node("k", "Const", value=ones)
    nodes += node("c", "Conv2D", "x", "k", **window), node("y", "Mul", "c", "scale")
    model = compiled(ow.load(write(tmp_path, *nodes)), tmp_path)
    assert only(model(x=np.ones((2, 1, 1, 3)), scale=2)).tolist() == [[[[6, 6]]]] * 2


def test_a_model_that_cannot_keep_its_axes_open_needs_examples(tmp_path):
    nodes = placeholder("x", shape=[-1, 2]), placeholder("axis", "INT32", [])
    source = ow.load(write(tmp_path, *nodes, node("y", "Sum", "x", "axis")))
    with pytest.raises(ow.UnsupportedError, match="examples="):
        compiled(source, tmp_path)
    model = compiled(source, tmp_path, examples=[{"x": [[0, 0]], "axis": 1}])
    assert only(model(x=[[1, 2]], axis=1)).tolist() == [3]
    with pytest.raises(ow.ShapeError, match="no code for"):
        model(x=[[1, 2]], axis=0)


def test_wrong_inputs_are_named(dense, saved, tmp_path):
    with pytest.raises(ow.ShapeError, match=r"'x' must fit float32\[\?, 300\]"):
        ow.load_compiled(dense)(np.zeros((2, 5), np.float32))
    table = ow.Variable(W, name="table")
    rows = saved(lambda ids: ow.take(table, ids, axis=0), [None], dtype=np.int32)
    with pytest.raises(ow.OpweaveError, match="out of range") as raised:
        compiled(rows, tmp_path)([1, 300])
    assert raised.value.node


def test_variables_are_compiled_as_they_are_now(dense, tmp_path):
    model = ow.load(dense.with_name("saved"))
    (weight,) = model.variables.values()
    weight.assign(-W)
    x = W.T[:2] / 99
    np.testing.assert_allclose(only(compiled(model, tmp_path)(x)), np.tanh(x @ -W), atol=1e-5)


def test_state_is_kept_copied_pickled_and_reset(saved, tmp_path):
    total = ow.Variable(np.float32([10, 20]), name="total")

    def add(x):
        total.assign_add(x)
        return total.read()

    model = compiled(saved(add, [2]), tmp_path)
    assert only(model([1, 2])).tolist() == [11, 22]
    for twin in model.copy(), copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model:
        assert only(twin([1, 1])).tolist() == [12, 23]
    model.reset()
    assert [each.numpy().tolist() for each in model.variables.values()] == [[10, 20]]


def test_the_command_compiles_every_signature_that_it_can(tmp_path, capsys):
    with pytest.raises(SystemExit) as exit:
        main(["compile", str(SERVING), "-o", str(tmp_path / "all"), "--target", OWN])
    assert exit.value.code == 0
    assert "'python' is left out" in capsys.readouterr().err
    assert ow.load_compiled(tmp_path / "all").signatures[0] == "serving_default"
    words = ow.load(SERVING, signature="look_up", backend="numpy")
    given = {"i": [1, 0, 2]}
    results = ow.load_compiled(tmp_path / "all", signature="look_up")(given)
    assert {k: v.tolist() for k, v in results.items()} == {
        k: v.tolist() for k, v in words(given).items()
    }
    with pytest.raises(ow.OpweaveError, match=r"no signature 'lookup'.*'look_up'"):
        ow.load_compiled(tmp_path / "all", signature="lookup")


def test_a_registered_host_function_is_stored_by_name(tmp_path):
    path = write(tmp_path, placeholder("x", shape=[-1]), node("y", "Unwrapped", "x"))
    register = ow.register_op("Unwrapped", results=lambda x: ow.TensorSpec(x.dtype, x.shape))
    register(unwrapped)
    x = np.float32([0, 7, 14])
    np.testing.assert_array_equal(only(compiled(ow.load(path), tmp_path)(x)), np.unwrap(x))
    register(lambda x: np.unwrap(x))
    with pytest.raises(ow.UnsupportedError, match="top of a module"):
        compiled(ow.load(path), tmp_path)


def unwrapped(x):
    return np.unwrap(x)


def test_quantised_weights_stay_narrow(dense, tmp_path):
    model = ow.load(dense.with_name("saved"), quantize="float16")
    x = W.T[:2] / 99
    np.testing.assert_allclose(only(compiled(model, tmp_path)(x)), np.tanh(x @ W), atol=5e-3)
    assert (tmp_path / "model.opweave").stat().st_size < dense.stat().st_size / 2


def test_load_never_runs_one_and_tracing_is_refused(dense):
    with pytest.raises(ow.OpweaveError, match="load_compiled"):
        ow.load(dense)
    with pytest.raises(ow.UnsupportedError, match="can only be called"):
        ow.function(ow.load_compiled(dense).__call__)(np.zeros((1, 300), np.float32))


def test_a_cut_or_damaged_file_is_refused(dense, tmp_path):
    data, path = dense.read_bytes(), tmp_path / "bad"
    for size in [0, 5, 20, HEADER.size, len(data) // 2, len(data) - 1]:
        path.write_bytes(data[:size])
        with pytest.raises(ow.FormatError, match=r"cut short|not a compiled model"):
            ow.load_compiled(path)
    for at in [*range(HEADER.size), *RNG.integers(len(data), size=100)]:
        path.unlink()  # An earlier model may still map it.
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1 :])
        with pytest.raises(ow.OpweaveError):
            ow.load_compiled(path, verify=True)
        try:  # Without the full check, damage to a large weight changes numbers and no more.
            assert only(ow.load_compiled(path)(W.T[:1])).shape == (1, 200)
        except ow.OpweaveError as error:
            assert "bad" in str(error)


def test_a_newer_format_is_refused(dense, tmp_path):
    data = bytearray(dense.read_bytes())
    struct.pack_into("<I", data, 8, 2)
    struct.pack_into("<I", data, HEADER.size - 4, zlib.crc32(data[: HEADER.size - 4]))
    (tmp_path / "new").write_bytes(data)
    with pytest.raises(ow.UnsupportedError, match=r"format 2.*Upgrade"):
        ow.load_compiled(tmp_path / "new")


def test_a_failed_compile_leaves_the_old_file(dense, tmp_path, monkeypatch):
    (tmp_path / "model").write_text("old")
    monkeypatch.setattr("opweave.compiled.packages.needed_by", lambda modules: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ow.compile(ow.load(dense.with_name("saved")), tmp_path / "model", target=OWN)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("options", "message"), [({"target": "avx3"}, "avx2"), ({"system": "dos"}, "linux")]
)
def test_unknown_targets(dense, tmp_path, options, message):
    with pytest.raises(ow.OpweaveError, match=message):
        ow.compile(ow.load(dense.with_name("saved")), tmp_path / "model", **options)
