"""Fine-tune kws_dscnn and guesslang until they change their minds, and check them in TensorFlow.

Needs TensorFlow, and a folder that has a folder for each model, with saved_model/, the signature's
name in meta.json, and inputs as "in/NAME" in io.npz.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import opweave as ow

# The output that holds each model's probabilities.
MODELS = {"kws_dscnn": "dense", "guesslang": "probabilities"}
EXAMPLES = 4
MAX_EPOCHS = 200
TOLERANCE = 1e-4


def read_inputs(folder: Path) -> dict[str, np.ndarray]:
    with np.load(folder / "io.npz") as arrays:
        names = [name for name in arrays if name.startswith("in/")]
        return {name.removeprefix("in/"): arrays[name][:EXAMPLES] for name in names}


def tune(model: ow.Model, inputs: dict, output: str, checkpoint: Path) -> np.ndarray:
    """Train toward the class after each prediction, in rounds, and return those classes."""
    before = model(inputs)[output].numpy()
    labels = (before.argmax(-1) + 1) % before.shape[-1]

    def loss(outputs, labels):
        return ow.train.cross_entropy(outputs[output], labels)

    for epochs in range(20, MAX_EPOCHS + 1, 20):
        history = ow.train.fit(
            model, inputs, labels, loss, epochs=epochs, checkpoint=checkpoint, progress=False
        )
        if (model(inputs)[output].numpy().argmax(-1) == labels).all():
            print(f"  classes {before.argmax(-1)} became {labels} within {epochs} steps")
            print(f"  the loss fell from {history[0]:.3g} to {history[-1]:.3g}")
            return labels
    sys.exit(f"The predictions are not the new labels after {MAX_EPOCHS} steps.")


def compare(got: dict, expected: dict) -> float:
    """Fail unless the outputs agree, and return the largest difference."""
    np.testing.assert_equal(sorted(got), sorted(expected))
    largest = 0.0
    for name in expected:
        ours, theirs = got[name].numpy(), expected[name].numpy()
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, TOLERANCE, TOLERANCE, err_msg=name)
            largest = max(largest, np.abs(ours - theirs).max())
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=name)
    return largest


def check(folder: Path, output: str, scratch: Path) -> None:
    signature = json.loads((folder / "meta.json").read_text())["signature"]
    model, inputs = ow.load(folder / "saved_model", signature=signature), read_inputs(folder)
    labels = tune(model, inputs, output, scratch / "run")

    reader = tf.train.load_checkpoint(str(scratch / "run"))
    for name, variable in model.variables.items():
        np.testing.assert_array_equal(reader.get_tensor(f"model/{name}"), variable.numpy())
    print("  TensorFlow reads the training checkpoint")

    ow.save(model, scratch / "tuned")
    loaded = tf.saved_model.load(str(scratch / "tuned"))
    expected = loaded.signatures[signature](**{k: tf.constant(x) for k, x in inputs.items()})
    np.testing.assert_array_equal(expected[output].numpy().argmax(-1), labels)
    reloaded = ow.load(scratch / "tuned", signature=signature)
    largest = max(compare(each(inputs), expected) for each in (model, reloaded))
    print(f"  TensorFlow's outputs for the saved model differ by at most {largest:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder that holds the models' folders")
    zoo = parser.parse_args().zoo
    for name, output in MODELS.items():
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            check(zoo / name, output, Path(scratch))


if __name__ == "__main__":
    main()
