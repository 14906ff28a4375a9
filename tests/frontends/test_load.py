"""Choosing, restoring and cutting models, and refusing those that cannot run."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from frontends.graphs import (
    BIAS,
    DIGITS,
    MODELS,
    V1,
    V2,
    WEIGHT,
    X,
    call,
    function,
    listed,
    node,
    placeholder,
    write,
)

import opweave as ow
from opweave.formats.checkpoint import Checkpoint

both_backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def load(path, **options):
    return ow.load(path, backend="numpy", **options)


@both_backends
def test_reference_variables_are_restored_from_shards_and_slices(backend):
    model = ow.load(V1, signature="predict", backend=backend)
    assert listed(model(x=X)) == {"y": (X @ WEIGHT + BIAS).tolist()}
    assert listed(model(x=X, gain=2)) == {"y": (2 * (X @ WEIGHT + BIAS)).tolist()}
    assert list(model.variables) == ["bias", "weight/part_0", "weight/part_1"]


@both_backends
def test_resource_variables_and_assets(backend):
    assert listed(ow.load(V2, backend=backend)(x=X)) == {"y": (X @ WEIGHT).tolist()}
    words = ow.load(V2, signature="look_up", backend=backend)
    assert listed(words(words=["three", "none", "one"]))["ids"] == [2, -1, 0]


@both_backends
def test_every_update_of_a_variable_matches_tensorflow(backend):
    expected = json.loads((MODELS / "updates.json").read_text())
    model = ow.load(MODELS / "updates.pb", outputs=list(expected), backend=backend)
    for _ in range(2):
        for name, got in model(x=WEIGHT).items():
            np.testing.assert_allclose(got, expected[name], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(("path", "signature", "count"), [(V1, "predict", 2), (V2, None, 1)])
def test_restoring_reads_only_what_is_used_and_copies_nothing(monkeypatch, path, signature, count):
    # Small unused tensors are read as well, but only to be kept for saving.
    monkeypatch.setattr("opweave.formats.leftovers.MAX_KEPT_BYTES", 0)
    arrays, read = [], Checkpoint.read
    monkeypatch.setattr(Checkpoint, "read", lambda *key: arrays.append(read(*key)) or arrays[-1])
    model = load(path, signature=signature)
    assert len(arrays) == count
    for variable in model.variables.values():
        assert any(np.shares_memory(variable.numpy(), array) for array in arrays)


def test_a_missing_asset_matters_only_to_the_signature_that_reads_it(tmp_path):
    copy = shutil.copytree(V2, tmp_path / "model")
    (copy / "assets" / "words.txt").unlink()
    assert list(load(copy).variables) == ["weight"]
    with pytest.raises(ow.OpweaveError, match=r"words\.txt"):
        load(copy, signature="look_up")


def test_a_missing_checkpoint(tmp_path):
    copy = shutil.copytree(V2, tmp_path / "model", ignore=shutil.ignore_patterns("*.index"))
    with pytest.raises(ow.FormatError, match=r"variables\.index"):
        load(copy)


def test_tags_and_the_only_signature():
    assert listed(load(V1, tags="transform")(x=[1, 2])) == {"y": [-1, -2]}


def test_the_model_file_stands_for_its_folder():
    assert list(load(DIGITS / "saved_model.pb").inputs) == ["image"]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        (MODELS / "absent", {}, "absent"),
        (MODELS, {}, "not a SavedModel"),
        (MODELS / "updates.json", {}, "GraphDef"),
        (None, {}, "from a path"),
        (V1, {}, "Choose one of the signatures 'count', 'predict'"),
        (V1, {"signature": "predcit"}, "no signature 'predcit'.*'predict'"),
        (V1, {"tags": ["train"]}, "transform"),
        (V1, {"outputs": "hiden"}, "no tensor 'hiden'.*'hidden'"),
        (V1, {"outputs": [3]}, "list of names"),
        (V1, {"outputs": "y", "inputs": "gain"}, "also need 'x'"),
        (V1, {"outputs": "y", "inputs": ["x", "x:0"]}, "twice"),
        (V1, {"signature": "python"}, "PyFunc, at node 'escape': it calls Python"),
        (V2, {"signature": "python"}, "PyFunc"),
        (V1, {"outputs": "save/RestoreV2"}, "RestoreV2.*may not read or write files"),
        (MODELS / "updates.pb", {"outputs": "needs_unset"}, "'unset'.*freeze it"),
        (MODELS / "updates.pb", {"signature": "predict"}, "no signatures"),
        (MODELS / "updates.pb", {"tags": "serve"}, "no tags"),
    ],
)
def test_bad_choices(path, options, message):
    with pytest.raises(ow.OpweaveError, match=message):
        load(path, **options)


def test_a_variable_without_a_value_beside_one_with_a_value():
    model = load(MODELS / "updates.pb", outputs=["needs_unset", "AssignAdd_result"])
    with pytest.raises(ow.OpweaveError, match=r"'unset'.*freeze"):
        model(x=WEIGHT)


def test_cutting_a_saved_model():
    front = load(V1, signature="predict", outputs=["hidden:0"])
    assert list(front.inputs) == ["x"]
    assert front.outputs == {"hidden:0": ow.TensorSpec(np.float32, (None, 3))}
    assert listed(front({"x:0": X})) == {"hidden:0": (X @ WEIGHT).tolist()}
    back = load(V1, signature="predict", inputs=["hidden"])
    assert back.inputs == {"hidden": ow.TensorSpec(np.float32, None)}
    assert list(back.variables) == ["bias"]
    assert listed(back(hidden=[[1, 1, 1]])) == {"y": [(1 + BIAS).tolist()]}


def test_evident_inputs_and_outputs(tmp_path):
    nodes = [node("y", "Neg", "x"), placeholder("x", shape=[-1]), placeholder("spare")]
    model = load(write(tmp_path, *nodes, node("init", "NoOp")))
    assert model.inputs == {"x:0": ow.TensorSpec(np.float32, (None,))}
    assert model.outputs == {"y:0": ow.TensorSpec(np.float32, (None,))}
    assert listed(model(x=[1.5])) == {"y:0": [-1.5]}


@pytest.mark.parametrize(
    ("op", "attrs", "dtype"),
    [
        ("Mystery", {"T": "type: DT_INT16"}, np.int16),
        ("Mystery", {}, np.int8),
        ("Less", {"T": "type: DT_FLOAT"}, np.bool_),
        ("Cast", {"SrcT": "type: DT_FLOAT", "DstT": "type: DT_UINT8"}, np.uint8),
        ("Shape", {"T": "type: DT_FLOAT"}, np.int32),
        ("IteratorGetNext", {"output_types": "list { type: DT_INT64 }"}, np.int64),
    ],
)
def test_the_type_of_an_inner_tensor(tmp_path, op, attrs, dtype):
    path = write(tmp_path, node("cut", op, **attrs), node("y", "Neg", "cut", T="type: DT_INT8"))
    assert load(path, inputs="cut").inputs["cut"].dtype == dtype


def test_unsupported_ops_are_named_at_once_after_pruning(tmp_path):
    body = node("b", "Inner", "a", field="node_def") + node("c", "Unread", "a", field="node_def")
    nodes = [node("x", "Above"), node("r", "ReadFile", "x"), call("f", "g", "r")]
    nodes += [node("y", "Outer", "f"), node("z", "Beside", "x")]
    path = write(tmp_path, *nodes, functions=[function("g", body, "b:y:0", "c:y:0")])
    with pytest.raises(ow.UnsupportedError) as caught:
        load(path, inputs="x", outputs="y")
    named = [line.split(",")[0].strip() for line in str(caught.value).splitlines()[1:-1]]
    assert named == ["Inner", "Outer", "ReadFile"]


def chain_of_calls(count, calls_each, last):
    for number in range(count):
        callee = f"f{number + 1}" if number + 1 < count else last
        sources = ["a", *(f"c{each}:output:0" for each in range(calls_each))]
        body = "".join(call(f"c{n}", callee, sources[n], "node_def") for n in range(calls_each))
        yield function(f"f{number}", body, sources[-1])
    yield function("end", "", "a")


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2, 2, "f0"), "calls itself"), ((99, 1, "end"), "nest"), ((40, 2, "end"), "2,000,000")],
)
def test_calls_without_end(tmp_path, shape, message):
    path = write(tmp_path, placeholder("x"), call("y", "f0", "x"), functions=chain_of_calls(*shape))
    with pytest.raises(ow.UnsupportedError, match=message):
        load(path)


def test_a_cycle(tmp_path):
    with pytest.raises(ow.FormatError, match="cycle"):
        load(write(tmp_path, node("a", "Neg", "b"), node("b", "Neg", "a")), outputs="a")


def test_a_long_graph_loads(tmp_path):
    chain = (node(f"n{number + 1}", "Neg", f"n{number}") for number in range(5000))
    assert listed(load(write(tmp_path, placeholder("n0"), *chain))(n0=2)) == {"n5000:0": 2}


def test_a_malformed_node_is_named_under_its_caller(tmp_path):
    body = node("bad", "Pack", "a", field="node_def", axis='s: "text"')
    nodes = [placeholder("x"), call("layer/PartitionedCall", "f", "x")]
    model = load(write(tmp_path, *nodes, functions=[function("f", body, "bad:output:0")]))
    with pytest.raises(ow.OpweaveError, match="Pack cannot take") as caught:
        model(x=[1.0])
    assert caught.value.node == "layer/bad"


def test_importing_is_light():
    heavy = "{'llvmlite', 'typer', 'rich', 'PIL', 're2', 'ml_dtypes', 'jax'}"
    code = f"import sys, opweave; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@both_backends
def test_a_dense_hash_table_is_restored(backend):
    model = ow.load(V2, signature="dense", backend=backend)
    assert listed(model(keys=[8, 4, 3])) == {"values": [80, 0, 30]}


@pytest.mark.parametrize(
    "spelling",
    [
        "ow.bfloat16",
        "ow.asarray([1], dtype='bfloat16').dtype",
        "ow.TensorSpec('bfloat16', [1]).dtype",
        "ow.raw.Cast([1.0], DstT='bfloat16').dtype",
        "ow.evaluate('bfloat16(1)').dtype",
    ],
)
def test_bfloat16_is_imported_when_it_is_first_named(spelling):
    code = f"import opweave as ow; print({spelling})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "bfloat16\n"
