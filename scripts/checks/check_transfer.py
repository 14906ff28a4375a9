"""Give published image models a new head, and check the results in TensorFlow and Keras.

    python scripts/checks/check_transfer.py MODEL:CUT...

MODEL takes one image, and CUT is the layer or the tensor that has its features. Each learns to tell
drawn shapes apart, from a generator; its validation loss must fall, and TensorFlow must give the
saved result's outputs. Then one step with batch normalisation is compared with Keras'.
"""

import argparse
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import opweave as ow

BATCH = 16


def shapes(spec, brightest, seed):
    """Yield batches of discs, squares and stripes for ever, in random places, sizes and colours."""
    generator = np.random.default_rng(seed)
    height, width, channels = spec.shape[1:]
    down, across = np.mgrid[: 1 : height * 1j, : 1 : width * 1j]
    while True:
        labels = generator.integers(3, size=BATCH)
        y, x = generator.uniform(0.35, 0.65, (2, BATCH, 1, 1))
        y, x, size = abs(down - y), abs(across - x), generator.uniform(0.2, 0.3, (BATCH, 1, 1))
        kinds = np.hypot(y, x) < size, np.maximum(y, x) < size, np.sin(8 * x / size) > 0
        colours = generator.uniform(0.5, 0.9, (BATCH, 1, 1, channels))
        images = np.choose(labels[:, None, None], kinds)[..., None] * colours
        images += generator.uniform(0, 0.1, images.shape)
        yield (images * brightest).astype(np.float32), labels


def loss(logits, labels):
    return ow.train.cross_entropy(logits, labels, from_logits=True)


def check_new_head(path, cut, brightest, scratch):
    base = ow.load(path, outputs=cut)
    (spec,) = base.inputs.values()
    head, dropout = ow.train.Dense(base.outputs[cut].shape[-1], 3), ow.train.Dropout(0.1)

    def classify(image):
        features = base(image)[cut]
        return head(dropout(ow.mean(features, axis=tuple(range(1, features.ndim - 1)))))

    held_out = next(shapes(spec, brightest, 1)), next(shapes(spec, brightest, 2))
    options = {"loss": loss, "validation": list(held_out), "metrics": [ow.train.accuracy]}
    options |= {"steps_per_epoch": 20, "epochs": 4, "progress": False}
    losses = []
    # First the head alone; then the base too, with a smaller step.
    for frozen, rate in (base.variables, 0.02), ((), 1e-4):
        batches, optimizer = shapes(spec, brightest, 3 + len(losses)), ow.train.Adam(rate)
        found = ow.train.fit(classify, batches, frozen=frozen, optimizer=optimizer, **options)
        losses.append(found.metrics["val_loss"])
        print(
            f"  validation loss {np.round(losses[-1], 3)}, accuracy {found.metrics['val_accuracy']}"
        )
    assert losses[0][-1] < losses[0][0], "The validation loss did not fall."

    images = held_out[0][0]
    ow.save(classify, scratch / "new", spec)
    theirs = tf.saved_model.load(str(scratch / "new")).signatures["serving_default"]
    want, got = theirs(image=tf.constant(images))["output_0"].numpy(), classify(images).numpy()
    np.testing.assert_allclose(got, want, 1e-4, 1e-4)
    print(f"  TensorFlow's outputs for the saved model differ by {abs(got - want).max():.1e}")


def check_step(frozen, scratch):
    """The batch comes from a tf.data.Dataset, as it would in a program that is being ported."""
    keras.utils.set_random_seed(0)
    theirs = keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            keras.layers.Conv2D(4, 3, name="conv"),
            keras.layers.BatchNormalization(momentum=0.9, name="first"),
            keras.layers.ReLU(),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.BatchNormalization(name="second"),
            keras.layers.Dense(3, name="logits"),
        ]
    )
    theirs.save(scratch / "model.keras")
    data = tf.data.Dataset.from_tensors(next(shapes(ow.TensorSpec("f", (1, 8, 8, 3)), 1, 0)))
    ours = ow.load(scratch / "model.keras")
    options = {"frozen": [f"{name}/*" for name in frozen], "progress": False}
    options |= {"loss": lambda outputs, y: loss(outputs["logits"], y)}
    (got,) = ow.train.fit(ours, data, optimizer=ow.train.SGD(0.1), **options)
    for name in frozen:
        theirs.get_layer(name).trainable = False
    crossentropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    theirs.compile(keras.optimizers.SGD(0.1), crossentropy)
    np.testing.assert_allclose(
        got, theirs.fit(data, verbose=0, shuffle=False).history["loss"], 1e-5
    )
    for layer in theirs.layers:
        for weight in layer.weights:
            name = f"{layer.name}/{weight.name}"
            np.testing.assert_allclose(ours.variables[name], weight.numpy(), 1e-4, 1e-6, True, name)
    print(f"With {frozen or 'nothing'} frozen, a step gives Keras' loss, weights and statistics.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL:CUT")
    parser.add_argument("--brightest", type=float, default=255, help="the models' white")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for given in arguments.models:
            print(given)
            check_new_head(*given.split(":", 1), arguments.brightest, Path(scratch))
        for frozen in [], ["conv", "first"]:
            check_step(frozen, Path(scratch))


if __name__ == "__main__":
    main()
