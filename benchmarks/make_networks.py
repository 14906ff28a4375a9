"""Export the networks of docs/performance.md as NAME/ and NAME.npz, with seeded weights.

python benchmarks/make_networks.py FOLDER [NAME ...]        (needs TensorFlow)
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import applications, layers


def chain(shape, *steps):
    return keras.Sequential([keras.Input(shape), *steps])


def transformer(length=128, width=256, heads=4, blocks=4):
    start = x = keras.Input((length, width))
    for _ in range(blocks):
        attended = layers.MultiHeadAttention(heads, width // heads)(x, x)
        x = layers.LayerNormalization()(x + attended)
        hidden = layers.Dense(4 * width, lambda h: keras.ops.gelu(h, approximate=True))(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(hidden))
    return keras.Model(start, x)


def unet(widths=(16, 32, 64)):
    def twice(x, width):
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same")(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    start = x = keras.Input((128, 128, 3))
    skipped = []
    for width in widths:
        skipped.append(twice(x, width))
        x = layers.MaxPool2D()(skipped[-1])
    x = twice(x, 2 * widths[-1])
    for width in reversed(widths):
        x = twice(
            layers.concatenate([layers.Conv2DTranspose(width, 2, 2)(x), skipped.pop()]), width
        )
    return keras.Model(start, layers.Conv2D(2, 1)(x))


def two_way_gru(sequences):
    return layers.Bidirectional(layers.GRU(96, return_sequences=sequences))


UNTRAINED = {"weights": None, "classifier_activation": None}
NETWORKS = {
    "mlp": lambda: chain(
        (32,), layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(4)
    ),
    "lstm": lambda: chain((100, 64), layers.LSTM(128), layers.Dense(10)),
    "lstm_any_length": lambda: chain((None, 64), layers.LSTM(128), layers.Dense(10)),
    "bigru": lambda: chain((80, 40), two_way_gru(True), two_way_gru(False), layers.Dense(12)),
    "encoder": transformer,
    "encoder_any_length": lambda: transformer(None),
    "encoder_6x384": lambda: transformer(128, 384, 12, 6),
    "encoder_6x768": lambda: transformer(128, 768, 12, 6),
    "unet": unet,
    "mobilenet_v2": lambda: applications.MobileNetV2(**UNTRAINED),
    "efficientnet_b0": lambda: applications.EfficientNetB0(**UNTRAINED),
    "densenet121": lambda: applications.DenseNet121(**UNTRAINED),
    "resnet50": lambda: applications.ResNet50(**UNTRAINED),
}


def export(name, folder):
    keras.utils.set_random_seed(1)
    network = NETWORKS[name]()
    shape = tuple(network.inputs[0].shape[1:])
    samples = np.random.default_rng(1).standard_normal((4, *(n or 100 for n in shape)), np.float32)
    # With unfitted batch-norm statistics the signal fades, and any result would look right.
    for layer in network.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    network(samples, training=True)
    archive = keras.export.ExportArchive()
    archive.track(network)
    signature = [tf.TensorSpec((None, *shape), name="x")]
    archive.add_endpoint("serving_default", lambda x: {"y": network(x, training=False)}, signature)
    archive.write_out(str(folder / name), verbose=False)
    np.savez(folder / f"{name}.npz", x=samples[:1])


if __name__ == "__main__":
    for each in sys.argv[2:] or NETWORKS:
        export(each, Path(sys.argv[1]))
