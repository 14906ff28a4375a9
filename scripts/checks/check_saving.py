"""Check that TensorFlow loads what `ow.save` writes, and gives opweave's results.

    python scripts/checks/check_saving.py [MODEL_FOLDER ...]        (needs TensorFlow)

It saves the tests' functions, a named graph, and each model after changing its variables. A model's
folder has a meta.json, with its `path` and the options of `ow.load`, and inputs as "in/" in io.npz.
"""

import functools
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # TensorFlow's own kernels are the reference.
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

import numpy as np
import tensorflow as tf
from frontends.export.functions import CASES, arguments
from google.protobuf import text_format

import opweave as ow
from opweave.formats.checkpoint_writer import write_checkpoint


def assert_same(got, want, tolerance=1e-4):
    for name, value in want.items():
        ours, theirs = np.asarray(value), np.asarray(got[name], np.asarray(value).dtype)
        assert ours.shape == theirs.shape, (name, ours.shape, theirs.shape)
        if ours.dtype.kind in "fc":
            np.testing.assert_allclose(theirs, ours, tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(theirs, ours, err_msg=name)


def signature_of(folder, name="serving_default"):
    loaded = tf.saved_model.load(str(folder))
    return lambda feeds: loaded.signatures[name](**{k: tf.constant(v) for k, v in feeds.items()})


def run_graph(path, feeds, fetches):
    def tensor(name):
        return name if ":" in name else f"{name}:0"

    graph = tf.compat.v1.GraphDef()
    if path.suffix == ".pb":
        graph.ParseFromString(path.read_bytes())
    else:
        text_format.Parse(path.read_text(), graph)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        fed = {tensor(name): value for name, value in feeds.items()}
        return session.run({name: tensor(name) for name in fetches}, fed)


def check_function(function, specs, out):
    ow.save(function, out / "model", *specs)
    ow.save(function, out / "frozen.pbtxt", *specs)
    signature = signature_of(out / "model")
    for batch in (1, 5):
        arrays = arguments(specs, batch)
        feeds = dict(zip("xy", arrays, strict=False))
        want = {f"output_{n}": y for n, y in enumerate(function(*map(ow.asarray, arrays)))}
        assert_same(signature(feeds), want)
        assert_same(run_graph(out / "frozen.pbtxt", feeds, want), want)


def check_state(out):
    total = ow.Variable(np.zeros(2, np.float32), name="total")

    def accumulate(x):
        before = total.read()
        total.assign(before + x)
        return before

    ow.save(accumulate, out / "model", np.ones(2, np.float32))
    signature = signature_of(out / "model")
    for turn in range(3):
        assert_same(signature({"x": [1.0, 2.0]}), {"output_0": np.float32([turn, 2 * turn])})
    assert len(tf.saved_model.load(str(out / "model")).variables) == 1


def check_checkpoint(out):
    tensors = {"b": np.eye(3), "a/words": np.array([b"x\0", b""], object), "n": np.int32(4)}
    write_checkpoint(out / "ckpt", tensors)
    reader = tf.train.load_checkpoint(str(out / "ckpt"))
    assert_same({key: reader.get_tensor(key) for key in tensors}, tensors)


def check_named_graph(out):
    inner = ow.Graph()
    a = inner.add("Placeholder", name="a", dtype=ow.float32)
    values, places = inner.add("TopKV2", inner.add("AddN", [a, a]), 2, name="top")
    positive = inner.add("Assert", inner.add("Greater", inner.add("Size", a), 0), [a])
    top = inner.function([a], {"values": values, "places": places}, controls=[positive])
    graph = ow.Graph()
    x = graph.add("Placeholder", name="x", dtype=ow.float32, shape=[None, 3])
    graph.add(top, graph.add("ConcatV2", [x, x], 0), name="call")
    graph.add("If", True, [x], then_branch=top, else_branch=top, name="branch")
    ow.save(graph, out / "graph.pb")
    got = run_graph(out / "graph.pb", {"x": [[1, 3, 2]]}, ["call:0", "branch:1"])
    assert_same(got, {"call:0": np.float32([[6, 4], [6, 4]]), "branch:1": np.int32([[1, 2]])})


def check_cut(out):
    digits = Path(__file__).resolve().parents[2] / "examples" / "digits"
    model = ow.load(digits, outputs=["probabilities"], backend="numpy")
    ow.save(model, out / "model")
    feeds = {"image": np.ones((2, 8, 8, 1), np.float32)}
    got = signature_of(out / "model")(feeds)
    assert list(got) == ["probabilities"]
    assert_same(got, model(feeds))


def check_model(folder, out):
    meta = json.loads((folder / "meta.json").read_text())
    options = {key: meta[key] for key in ("signature", "inputs", "outputs") if meta.get(key)}
    model = ow.load(folder / meta["path"], backend="numpy", **options)
    with np.load(folder / "io.npz") as archive:
        feeds = {key[3:]: archive[key] for key in archive if key.startswith("in/")}
    feeds = {key: x.astype(object) if x.dtype.kind == "S" else x for key, x in feeds.items()}
    for variable in model.variables.values():
        if variable.dtype.kind == "f":
            variable.assign(variable.numpy() * 0.9)
    ow.save(model, out / "model")
    want, tolerance = model.copy()(feeds), max(meta["atol"], 1e-4)
    name = options.get("signature", "serving_default")
    assert_same(ow.load(out / "model", signature=name, backend="numpy")(feeds), want, tolerance)
    assert_same(signature_of(out / "model", name)(feeds), want, tolerance)
    try:
        ow.save(model, out / "frozen.pb")
    except ow.OpweaveError as error:
        print(f"{folder.name} cannot be frozen: {error}")
        return
    frozen = ow.load(out / "frozen.pb", inputs=list(feeds), outputs=list(want), backend="numpy")
    assert_same(frozen(feeds), want, tolerance)
    assert_same(run_graph(out / "frozen.pb", feeds, want), want, tolerance)


def main():
    checks = {name: functools.partial(check_function, *case) for name, case in CASES.items()}
    checks |= {"state": check_state, "checkpoint": check_checkpoint}
    checks |= {"graph": check_named_graph, "cut": check_cut}
    checks |= {folder: functools.partial(check_model, Path(folder)) for folder in sys.argv[1:]}
    failed = 0
    for name, check in checks.items():
        with tempfile.TemporaryDirectory() as out:
            try:
                check(Path(out))
                print(f"ok {name}")
            except Exception:
                failed += 1
                print(f"FAILED {name}\n{traceback.format_exc(-2)[-1200:]}")
    print(f"{len(checks) - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
