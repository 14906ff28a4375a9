"""Change the weights of Keras files, save them, and run the results in Keras and TensorFlow.

    python scripts/checks/check_keras_saving.py [CASES.zip [NAME ...]]

Needs tensorflow, keras and tf_keras. The default cases are those of tests/fixtures/keras.zip.
"""

import os
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # For channels_first on a CPU.

import keras
import numpy as np
import tensorflow as tf
import tf_keras

import opweave as ow
from opweave.formats.keras import read_keras

FIXTURES = Path(__file__).parents[2] / "tests" / "fixtures" / "keras.zip"


def in_keras(path, inputs):
    library = keras if read_keras(path).version.startswith("3") else tf_keras
    model = library.models.load_model(path)
    return tf.nest.flatten(model(inputs if inputs[1:] else inputs[0], training=False))


def assert_close(results, expected, tolerance):
    for got, want in zip(map(np.asarray, results), map(np.asarray, expected), strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


def check(folder):
    """Return what was checked."""
    (source,) = folder.glob("model.*")
    model = ow.load(source, backend="numpy")
    with np.load(folder / "io.npz") as arrays:
        inputs = [arrays[f"in/{place}"] for place in range(len(model.inputs))]
    named = {
        k: x.astype(object) if x.dtype.kind == "S" else x
        for k, x in zip(model.inputs, inputs, strict=True)
    }
    for variable in model.variables.values():
        if variable.trainable:
            variable.assign(variable * 0.75)
    ow.save(model, folder / "saved")
    ow.save(model, copy := source.with_stem("copy"))
    expected = model(named)
    # bfloat16 has three digits.
    tolerance = 2e-2 if folder.name.startswith(("precisions", "mixed")) else 1e-3
    tensors = {name: tf.constant(x) for name, x in named.items()}
    saved = tf.saved_model.load(str(folder / "saved"))
    results = saved.signatures["serving_default"](**tensors)
    assert_close(
        [results[name] for name in model.outputs], map(expected.get, model.outputs), tolerance
    )
    try:
        in_keras(source, [*tensors.values()])
    except Exception:
        return "the SavedModel; Keras cannot run the original"
    assert_close(in_keras(copy, [*tensors.values()]), map(expected.get, model.outputs), tolerance)
    return "the SavedModel and the copy"


def main(archive=FIXTURES, *names):
    warnings.simplefilter("ignore")
    failed = 0
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(archive) as cases:
        cases.extractall(scratch)
        for name in names or sorted(set(os.listdir(scratch))):
            try:
                print(f"ok   {name}: {check(Path(scratch, name))}", flush=True)
            except Exception as error:
                is_refusal = "register_layer" in str(error)
                failed += not is_refusal
                message = " ".join(repr(error).split())[:400]
                print(f"{'skip' if is_refusal else 'FAIL'} {name}: {message}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
