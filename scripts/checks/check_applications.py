"""Check one model of each keras.applications family, as .keras from Keras 3 and .h5 from tf-keras.

Needs tensorflow, keras and tf_keras. Weights are random, and images are as small as each family
allows. With --kernels, ResNet50 and MobileNetV2 are built at full size, and must compile to the
same kernels as their SavedModels; --keep FOLDER leaves those files there, to be timed.
"""

import argparse
import os
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np
import tf_keras

import opweave as ow

SIZES = {
    "ConvNeXtTiny": 32,
    "DenseNet121": 32,
    "EfficientNetB0": 32,
    "EfficientNetV2B0": 32,
    "InceptionResNetV2": 75,
    "InceptionV3": 75,
    "MobileNet": 32,
    "MobileNetV2": 32,
    "MobileNetV3Small": 32,
    "NASNetMobile": 32,
    "RegNetX002": 32,
    "RegNetY002": 32,
    "ResNet50": 32,
    "ResNet50V2": 32,
    "ResNetRS50": 32,
    "VGG16": 32,
    "Xception": 71,
}
FORMATS = {".keras": keras, ".h5": tf_keras}
TOLERANCE = 1e-4  # Of the largest logit.


def build(library, name, images, classes):
    """Draw the weights so that each layer matters: with Keras' first values, signals die out."""
    library.backend.clear_session()
    library.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    make = getattr(library.applications, name)
    model = make(weights=None, input_shape=images.shape[1:], classes=classes)
    logits = model.layers[-1]
    logits.activation = library.activations.linear
    norms = [each for each in model.layers if hasattr(each, "moving_variance")]
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            is_scale = "gamma" in weight.name or "variable" in weight.name
            weight.assign(rng.uniform(*((0.4, 0.8) if is_scale else (-0.2, 0.2)), weight.shape))
    for layer in norms:
        layer.momentum = 0.0
    model(images, training=True)
    for layer in norms:
        variance = layer.moving_variance.numpy()
        layer.moving_variance.assign(variance + variance.mean() / 4)
    return model


def check_family(name, suffix, folder, backend):
    images = np.random.default_rng(1).uniform(0, 255, (4, SIZES[name], SIZES[name], 3)).astype("f")
    model = build(FORMATS[suffix], name, images, 10)
    model.save(folder / f"model{suffix}")
    expected = np.asarray(model(images[:2], training=False))
    (result,) = ow.load(folder / f"model{suffix}", backend=backend)(images[:2]).values()
    error = np.abs(np.asarray(result) - expected).max() / np.abs(expected).max()
    spread = np.abs(expected[0] - expected[1]).max() / np.abs(expected).max()
    # The outputs must depend on the image by much more than the error, or nothing is shown.
    passed = error < min(TOLERANCE, spread / 100)
    print(f"{'ok  ' if passed else 'FAIL'} {name}{suffix}: error {error:.1e}, spread {spread:.1e}")
    return passed


def kernels(path, image):
    profile = ow.load(path).profile(image, seconds=0)
    return Counter((kernel.kind, kernel.result, kernel.flops) for kernel in profile)


def check_kernels(name, folder):
    images = np.random.default_rng(1).uniform(0, 255, (1, 224, 224, 3)).astype("f")
    model = build(keras, name, images, 1000)
    model.save(folder / f"{name}.keras")
    model.export(str(folder / name), verbose=False)
    ours, saved = (kernels(folder / each, images) for each in (f"{name}.keras", name))
    print(
        f"{'ok  ' if ours == saved else 'FAIL'} {name}: {ours.total()} and {saved.total()} kernels"
    )
    for label, extra in (".keras", ours - saved), ("SavedModel", saved - ours):
        for kernel in extra.elements():
            print(f"  only in the {label}: {kernel}")
    return ours == saved


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(SIZES), metavar="NAME")
    parser.add_argument("--backend", default="native")
    parser.add_argument("--kernels", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if args.kernels:
            results = [check_kernels(name, folder) for name in ("MobileNetV2", "ResNet50")]
        else:
            results = [
                check_family(name, suffix, folder, args.backend)
                for name in args.names
                for suffix, library in FORMATS.items()
                if hasattr(library.applications, name)
            ]
    print(f"{sum(results)} of {len(results)} passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
