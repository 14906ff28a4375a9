"""Loading checkpoints, modules without a restore op, archives and bytes."""

import gc
import gzip
import io
import shutil
import tarfile
import tempfile
import zipfile

import cramjam
import google_crc32c
import numpy as np
import pytest
from frontends.graphs import (
    BIAS,
    DIGITS,
    ROOT,
    WEIGHT,
    X,
    function,
    listed,
    node,
    placeholder,
    write,
)

import opweave as ow
from opweave.formats import archives, protos, table
from opweave.formats.wire import encode_varint

CHECKPOINTS = ROOT / "tests" / "fixtures" / "checkpoints"
Y = (X @ WEIGHT + BIAS).tolist()
GRAPH = (placeholder("x") + node("y", "Neg", "x")).encode()


def load(source, **options):
    return ow.load(source, backend="numpy", **options)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder in which temporary ones are made."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.mark.parametrize(
    "path",
    ["new", "new/model.ckpt-7", "new/model.ckpt-7.meta", "new/model.ckpt-7.index", "old"],
)
def test_a_checkpoint_with_its_meta_file(path):
    model = load(CHECKPOINTS / path, outputs=["y", "index"])
    assert listed(model(x=X, word=["two", "six"])) == {"y": Y, "index": [1, -1]}
    trainable = [name for name, variable in model.variables.items() if variable.trainable]
    assert trainable == ["bias", "weight/part_0", "weight/part_1"]


def test_a_checkpoint_can_be_saved_as_a_saved_model(tmp_path):
    ow.save(load(CHECKPOINTS / "old", inputs="x", outputs="y"), tmp_path / "copy")
    assert listed(load(tmp_path / "copy")(x=X)) == {"y": Y}


def test_a_meta_file_takes_the_latest_values_beside_it(tmp_path):
    folder = shutil.copytree(CHECKPOINTS / "new", tmp_path / "run")
    (folder / "model.ckpt-7.meta").rename(folder / "graph.meta")
    shutil.copy(folder / "model.ckpt-7.index", folder / "earlier.index")
    assert listed(load(folder, outputs="y")(x=X)) == {"y": Y}
    (folder / "graph.meta").unlink()
    for path in (folder, folder / "model.ckpt-7"):
        with pytest.raises(ow.FormatError, match="values but no graph"):
            load(path)


@pytest.mark.parametrize("name", ["keras", "hub"])
def test_variables_that_no_restore_op_sets(name, tmp_path):
    model = load(CHECKPOINTS / name)
    assert listed(model(x=X)) == {"y": Y}
    (bias,) = (each for each in model.variables.values() if each.shape == (3,))
    bias.assign(BIAS + 1)
    ow.save(model, tmp_path / "copy")
    assert listed(load(tmp_path / "copy")(x=X)) == {"y": (np.array(Y) + 1).tolist()}


def test_a_variable_without_a_value_is_refused_as_it_loads(tmp_path):
    folder = shutil.copytree(CHECKPOINTS / "keras", tmp_path / "model")
    saved = protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    saved.meta_graphs[0].ClearField("object_graph_def")
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(ow.OpweaveError, match="has no value in the checkpoint"):
        load(folder)


def test_a_table_is_filled_by_a_frozen_graphs_initialiser_or_refused(tmp_path):
    types = {"key_dtype": "type: DT_INT64", "value_dtype": "type: DT_INT64"}
    five = "tensor { dtype: DT_INT64 tensor_shape { %s } int64_val: 5 }"
    nodes = [
        placeholder("x", "INT64"),
        node("table", "HashTableV2", **types),
        node("keys", "Const", value=five % "dim { size: 1 }"),
        node("values", "Neg", "keys"),
        node("default", "Const", value=five % ""),
        node("fill", "LookupTableImportV2", "table", "keys", "values"),
        node("y", "LookupTableFindV2", "table", "x", "default"),
    ]
    with pytest.raises(ow.OpweaveError, match="names no op that fills it"):
        load(write(tmp_path, *nodes), outputs="y")
    path = write(tmp_path, *nodes, node("init_all_tables", "NoOp", "^fill"))
    assert listed(load(path, outputs="y")(x=[5, 6])) == {"y": [-5, 5]}


def test_the_graph_wins_over_a_wrong_signature(tmp_path):
    folder = shutil.copytree(CHECKPOINTS / "hub", tmp_path / "model")
    saved = protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    signature = saved.meta_graphs[1].signature_def["default"]
    signature.inputs["x"].dtype = signature.outputs["y"].dtype = 7
    signature.inputs["x"].tensor_shape.dim[0].size = 1
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    model = load(folder)
    assert listed(model(x=X)) == {"y": Y}
    assert model.outputs["y"].dtype == np.float32


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_frozen_graph_that_still_assigns(tmp_path, backend):
    path = write(
        tmp_path,
        placeholder("x", shape=[]),
        placeholder("training", "BOOL", []),
        node("mean", "Const", value="tensor { dtype: DT_FLOAT tensor_shape {} float_val: 5 }"),
        node("ref", "RefSwitch", "mean", "training"),
        node("side", "Switch", "x", "training"),
        node("update", "AssignSub", "ref:1", "side:1"),
        node("y", "Merge", "side:0", "update"),
    )
    model = ow.load(path, outputs="y", backend=backend)
    assert [float(model(x=2, training=flag)["y"]) for flag in (False, True, True)] == [2, 3, 3]


def test_snappy_blocks():
    def block(entries):
        plain = bytearray()
        table._append_block(plain, entries)
        packed = bytes(cramjam.snappy.compress_raw(bytes(plain[:-5]))) + b"\1"
        return packed + table.mask_crc(google_crc32c.value(packed)).to_bytes(4, "little")

    first = block([(b"key", b"value" * 9)])
    index = block([(b"key", b"\0" + encode_varint(len(first) - 5))])
    footer = b"\0\0" + encode_varint(len(first)) + encode_varint(len(index) - 5)
    data = first + index + footer.ljust(40, b"\0") + table.encode_table({b"": b""})[-8:]
    assert table.read_table(data) == {b"key": b"value" * 9}


@pytest.mark.parametrize("kind", ["gztar", "tar", "zip", "bztar", "xztar"])
def test_an_archive_by_path_and_as_bytes(kind, tmp_path, scratch):
    path = shutil.make_archive(tmp_path / "model", kind, CHECKPOINTS, "keras")
    with open(path, "rb") as file:
        models = [load(path), load(file.read())]
    assert [listed(model(x=X)) for model in models] == [{"y": Y}] * 2
    ow.save(models[0], tmp_path / "copy")
    del models
    gc.collect()
    assert not list(scratch.iterdir())


def test_a_file_as_bytes_or_compressed(scratch):
    for data in (GRAPH, bytearray(GRAPH), gzip.compress(GRAPH)):
        assert listed(load(data)(x=[1])) == {"y:0": [-1]}
    assert not list(scratch.iterdir())
    with pytest.raises(ow.FormatError, match=r"^Cannot read '<bytes>/variables/variables\.index'"):
        load((DIGITS / "saved_model.pb").read_bytes())


def tarred(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, data, *fields in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            for field, value in fields:
                setattr(info, field, value)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zipped(name, data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


def test_an_archive_gives_the_best_of_its_forms():
    data = tarred(("a/model.ckpt.meta", b"?"), ("a/frozen.pb", GRAPH), ("a/._frozen.pb", b"?"))
    assert listed(load(data)(x=[1])) == {"y:0": [-1]}


LINK = ("type", tarfile.SYMTYPE), ("linkname", "..")
BAD_ARCHIVES = [
    (tarred(("../../model.pb", GRAPH)), "not a path inside"),
    (zipped("a/../../../model.pb", GRAPH), "not a path inside"),
    (tarred(("up", b"", *LINK), ("up/model.pb", GRAPH)), "a link"),
    (tarred(("a/" * 99 + "model.pb", GRAPH)), "nest"),
    (tarred(("model.pb", bytes(1 << 22))), "expands"),
    (tarred(("x" * (1 << 22), b"")), "expands"),
    (tarred(*((f"{n}/" * 60 + "empty", b"") for n in range(9))), "expands"),
    (zipped("model.pb", bytes(1 << 22)), "expands"),
    (gzip.compress(bytes(1 << 22)), "expands"),
    (tarred(("a.pb", GRAPH), ("b.pb", GRAPH)), "several models: 'a.pb', 'b.pb'"),
    (tarred(("notes.txt", b"?")), "holds no"),
    (tarred(("model.pb", GRAPH))[:-9], "cut short"),
    (zipped("model.pb", GRAPH)[:-30], "cut short"),
]


@pytest.mark.parametrize(("data", "message"), BAD_ARCHIVES, ids=[m for _, m in BAD_ARCHIVES])
def test_a_bad_archive_leaves_nothing_behind(data, message, scratch, monkeypatch):
    monkeypatch.setattr(archives, "ALLOWANCE", 1 << 20)
    with pytest.raises(ow.FormatError, match=message):
        load(data)
    assert list(scratch.parent.rglob("*")) == [scratch]


def test_results_of_a_function_that_is_called_by_its_own_name(tmp_path):
    """`Defun` calls so, as in `tf.nn.ctc_loss`."""
    inner = function("inner", node("minus", "Neg", "a", field="node_def"), "a", "minus:y:0")
    outer = function("outer", node("both", "inner", "a", field="node_def"), "both:r1:0")
    path = write(tmp_path, placeholder("x"), node("y", "outer", "x"), functions=[inner, outer])
    assert listed(load(path)(x=[1])) == {"y:0": [-1]}
