"""Export models as their authors do, and compare with TensorFlow on two batch sizes.

    python scripts/checks/check_exports.py [NAME ...]        (needs TensorFlow and tf_keras)

Each is loaded from a .tar.gz, and called with each size in turn, so state carries over.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.compiler.tf2xla.python import xla

import opweave as ow

Dataset = tf.data.Dataset
SIZES = 5, 7, 2


def keras3(module):
    layers = keras.layers
    module.network = keras.Sequential(
        [
            keras.Input([6]),
            layers.Reshape([3, 2]),
            layers.Conv1D(4, 2),
            layers.BatchNormalization(),
            layers.Dense(2),
        ]
    )
    return module.network


def training(optimizer):
    def build(module):
        module.table, module.scale = tf.Variable(tf.random.normal([4, 6])), tf.Variable(1.0)
        module.optimizer = optimizer()

        def step(x):
            with tf.GradientTape() as tape:
                rows = tf.gather(module.table, tf.argmax(x, 1) % 4)
                loss = tf.reduce_mean(tf.square(rows * module.scale - x))
            weights = [module.table, module.scale]
            module.optimizer.apply_gradients(
                zip(tape.gradient(loss, weights), weights, strict=True)
            )
            return module.table * module.scale

        return step

    return build


def attention_cache(module):
    @tf.function(jit_compile=True)
    def fill(x):
        cache = tf.zeros([tf.shape(x)[0], 4, 6])
        for turn in tf.range(4):
            last = xla.dynamic_slice(cache, [0, turn - 1, 0], [tf.shape(x)[0], 1, 6])
            cache = xla.dynamic_update_slice(cache, tf.tanh(last + x[:, None]), [0, turn, 0])
        return cache

    return fill


def batched_pipeline(module):
    module.layer = tf_keras.layers.Dense(3)
    module.layer.build([None, 6])

    def run(x):
        batches = Dataset.from_tensor_slices(x).map(tf.sin).batch(3).map(module.layer)
        return batches.reduce(tf.zeros([0, 3]), lambda done, y: tf.concat([done, y], 0))

    return run


def composite_elements(module):
    def run(x):
        count = tf.shape(x, tf.int64)[0]
        rows = Dataset.from_tensor_slices(x).map(lambda row: row[row > 0]).ragged_batch(count)
        sparse = Dataset.from_tensor_slices(x).map(tf.sparse.from_dense).batch(count)
        dense = tf.sparse.to_dense(sparse.get_single_element())
        return tf.concat([rows.get_single_element().to_tensor(), dense], 1)

    return run


def recogniser(module):
    def run(x):
        logits, batch = tf.transpose(tf.stack([x, x * x, -x, 0 * x]))[..., :4], tf.shape(x)[0]
        lengths, labels = tf.fill([batch], 6), tf.tile([[1, 2]], [batch, 1])
        (best,), _ = tf.nn.ctc_beam_search_decoder(logits, lengths, 8)
        truth = tf.sparse.from_dense(labels)
        return tf.stack(
            [
                tf.edit_distance(tf.cast(best, tf.int32), truth),
                tf.nn.ctc_loss(labels, logits, tf.fill([batch], 2), lengths),
                tf.nn.ctc_loss(truth, logits, None, lengths, blank_index=0),
            ]
        )

    return run


def history(module):
    module.kept = tf.Variable(tf.zeros([3, 6]))

    def run(x):
        module.kept[1:].assign(module.kept[:-1])
        module.kept[0].assign(x[0])
        return module.kept + 0

    return run


legacy = tf_keras.optimizers.legacy
BUILDS = keras3, attention_cache, batched_pipeline, composite_elements
CASES = {build.__name__: build for build in (*BUILDS, recogniser, history)} | {
    name: training(getattr(legacy, name)) for name in ("Adam", "RMSprop", "Ftrl", "Adagrad")
}


def check(build, folder: Path) -> None:
    module = tf.Module()
    function = build(module)
    serve = tf.function(lambda x: {"y": function(x)}, [tf.TensorSpec([None, 6], name="x")])
    serve.get_concrete_function()
    tf.saved_model.save(module, folder / "model", signatures=serve)
    archive = shutil.make_archive(str(folder / "packed"), "gztar", folder / "model")
    models = [ow.load(archive, backend=backend) for backend in ("numpy", "native")]
    for size in SIZES:
        x = np.random.default_rng(size).normal(size=(size, 6)).astype(np.float32)
        want = serve(x)["y"].numpy()
        for model in models:
            np.testing.assert_allclose(np.asarray(model(x=x)["y"]), want, 1e-4, 1e-5)


if __name__ == "__main__":
    failed = 0
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                check(CASES[name], Path(scratch))
                print(f"ok   {name}")
            except (AssertionError, ow.OpweaveError) as error:
                print(f"FAIL {name}: {' '.join(str(error).split())[:400]}")
                failed += 1
    sys.exit(bool(failed))
