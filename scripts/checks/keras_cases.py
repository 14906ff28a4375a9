"""The Keras models that check_keras.py exports, and how it exports one."""

import functools
import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # TensorFlow's own kernels are the reference.

import keras
import numpy as np
import tensorflow as tf
from keras import layers

random = np.random.default_rng()

# The smallest model of each family, and the smallest image that it takes.
APPLICATIONS = {
    "MobileNet": 32,
    "MobileNetV2": 32,
    "MobileNetV3Small": 32,
    "VGG16": 32,
    "ConvNeXtTiny": 32,
    "EfficientNetB0": 32,
    "EfficientNetV2B0": 32,
    "ResNet50": 32,
    "ResNet50V2": 32,
    "Xception": 71,
    "InceptionV3": 75,
    "DenseNet121": 32,
    "NASNetMobile": 32,
    "InceptionResNetV2": 75,
}


def floats(*shape, low=-1, high=1):
    return lambda batch: random.uniform(low, high, (batch, *shape)).astype("float32")


def tokens(batch):
    """Rows of different lengths, padded with zeros."""
    lengths = random.integers(1, 8, (batch, 1))
    return (random.integers(1, 20, (batch, 7)) * (np.arange(7) < lengths)).astype("int32")


def ragged_tokens(batch):
    return tf.RaggedTensor.from_tensor(tokens(batch), padding=0)


def sparse_tokens(batch):
    return tf.sparse.from_dense(tokens(batch))


def sparse_floats(batch):
    return tf.sparse.from_dense(np.maximum(floats(12)(batch), 0))


images = floats(12, 14, 3, low=0, high=255)
steps = floats(7, 5)
audio = floats(600)


def application(name, size):
    build = getattr(keras.applications, name)
    model = build(weights=None, input_shape=(size, size, 3), classes=10, classifier_activation=None)
    return model, floats(size, size, 3, low=0, high=255)


def functional(body, *makers):
    """A Keras model of `body`, so that masks flow between its layers."""
    examples = [make(2) for make in makers]
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in examples]
    return keras.Model(inputs, body(*inputs)), *makers


def embedded(x):
    return layers.Embedding(20, 8, mask_zero=True, embeddings_initializer="he_normal")(x)


def masked(*rest):
    return functional(lambda x: keras.Sequential(rest)(embedded(x)), tokens)


def self_attention(layer, **options):
    def body(x):
        x = embedded(x)
        return layer(x, x, **options)

    return functional(body, tokens)


def list_attention(layer, **options):
    return functional(lambda x, y: layer([embedded(x), embedded(y)], **options), tokens, tokens)


def encoder_decoder(x, y):
    _, *state = layers.LSTM(6, return_state=True)(embedded(x))
    return layers.LSTM(6, return_sequences=True)(embedded(y), initial_state=state)


def adapted(layer, make):
    layer.adapt(make(50))
    return layer, make


class Composed(layers.Layer):
    """Calls `body(x, *parts)`, on tensors that a functional model does not take."""

    def __init__(self, body, *parts):
        super().__init__()
        self.body, self.parts = body, parts

    def call(self, x):
        return self.body(x, *self.parts)


def augmentation(name, *arguments):
    """The layer as it serves and as it trains. Its seed is a variable, so its draws repeat."""
    layer = getattr(layers, name)(*arguments, seed=1)
    return Composed(lambda x, f: [f(x, training=False), f(x, training=True)], layer), images


def embedding_bag(x, table):
    return tf.reduce_mean(tf.ragged.map_flat_values(table, x), axis=1)


def sparse_lookup(x, table):
    table(x.values)
    return tf.nn.safe_embedding_lookup_sparse(table.embeddings.value, x)


def padded_recurrence(x, table, cell):
    return cell(table(x.to_tensor()), mask=tf.sequence_mask(x.row_lengths()))


def ragged_arithmetic(x):
    x = tf.cast(x, "float32")
    centred = x - tf.reduce_mean(x, axis=1, keepdims=True)
    joined = tf.concat([centred, tf.reverse(x, [1])[:, :2]], axis=1)
    return joined.to_tensor(), tf.nn.softmax(x).to_tensor(), tf.reduce_max(x, axis=0)


RECURRENT = {
    "SimpleRNN": lambda: (layers.SimpleRNN(6, return_sequences=True, return_state=True), steps),
    "LSTM": lambda: (layers.LSTM(6, return_sequences=True, return_state=True), steps),
    "GRU": lambda: (layers.GRU(6, return_sequences=True, return_state=True), steps),
    "GRU_backwards": lambda: (layers.GRU(6, reset_after=False, go_backwards=True), steps),
    "LSTM_unrolled": lambda: (layers.LSTM(6, unroll=True), steps),
    "Bidirectional": lambda: (layers.Bidirectional(layers.LSTM(6, return_sequences=True)), steps),
    "StackedRNNCells": lambda: (layers.RNN([layers.LSTMCell(6), layers.GRUCell(4)]), steps),
    "TimeDistributed": lambda: (layers.TimeDistributed(layers.Conv1D(4, 3)), floats(4, 6, 2)),
    "ConvLSTM1D": lambda: (layers.ConvLSTM1D(4, 3, return_sequences=True), floats(4, 8, 2)),
    "ConvLSTM2D": lambda: (layers.ConvLSTM2D(4, 3, padding="same"), floats(4, 6, 6, 2)),
    "ConvLSTM3D": lambda: (layers.ConvLSTM3D(3, 2, return_state=True), floats(3, 4, 4, 4, 2)),
}
MASKS = {
    "masked_LSTM": lambda: masked(layers.LSTM(6, return_sequences=True), layers.GRU(4)),
    "masked_Bidirectional": lambda: masked(
        layers.Bidirectional(layers.GRU(6, return_sequences=True)), layers.SimpleRNN(3)
    ),
    "masked_pooling": lambda: masked(layers.Dense(4), layers.GlobalAveragePooling1D()),
    "masked_softmax": lambda: masked(layers.TimeDistributed(layers.Dense(7)), layers.Softmax(1)),
    "Masking": lambda: functional(
        lambda x: layers.LSTM(4)(layers.Masking()(layers.ReLU()(x))), floats(7, 2)
    ),
    "encoder_decoder": lambda: functional(encoder_decoder, tokens, tokens),
}
ATTENTION = {
    "Attention": lambda: list_attention(layers.Attention(True), use_causal_mask=True),
    "Attention_concat": lambda: list_attention(layers.Attention(score_mode="concat")),
    "AdditiveAttention": lambda: list_attention(layers.AdditiveAttention()),
    "MultiHeadAttention": lambda: self_attention(
        layers.MultiHeadAttention(2, 4), use_causal_mask=True
    ),
    "MultiHeadAttention_2d": lambda: functional(
        lambda x: layers.MultiHeadAttention(2, 4)(x, x, return_attention_scores=True),
        floats(3, 4, 6),
    ),
    "GroupQueryAttention": lambda: self_attention(
        layers.GroupQueryAttention(4, 4, 2), use_causal_mask=True
    ),
}
PREPROCESSING = {
    "Normalization": lambda: adapted(layers.Normalization(), steps),
    "Discretization": lambda: adapted(layers.Discretization(num_bins=4), floats(5)),
    "Discretization_count": lambda: (layers.Discretization([0.0], output_mode="count"), floats(5)),
    "Rescaling": lambda: (layers.Rescaling(1 / 127.5, -1), images),
    "CenterCrop": lambda: (layers.CenterCrop(8, 20), images),
    "AutoContrast": lambda: (layers.AutoContrast(), images),
    "Equalization": lambda: (layers.Equalization(), images),
    "Pipeline": lambda: (layers.Pipeline([layers.CenterCrop(8, 8), layers.Rescaling(2)]), images),
    "Resizing_crop": lambda: (layers.Resizing(9, 5, crop_to_aspect_ratio=True), images),
    "Resizing_pad": lambda: (layers.Resizing(9, 5, pad_to_aspect_ratio=True), images),
    "Resizing_antialias": lambda: (layers.Resizing(5, 6, antialias=True), images),
    **{
        f"Resizing_{method}": lambda method=method: (layers.Resizing(17, 9, method), images)
        for method in ("bilinear", "nearest", "bicubic", "lanczos3", "lanczos5")
    },
    "MelSpectrogram": lambda: (layers.MelSpectrogram(128, 64, num_mel_bins=16), audio),
    "STFTSpectrogram": lambda: (layers.STFTSpectrogram("log", 64, 32), floats(600, 2)),
}
AUGMENTATIONS = {
    "AugMix": (),
    "CutMix": (),
    "MixUp": (),
    "RandAugment": (),
    "RandomBrightness": (0.3,),
    "RandomColorDegeneration": (0.5,),
    "RandomColorJitter": ((0, 255), 0.2, 0.2, 0.2, 0.2),
    "RandomContrast": (0.3,),
    "RandomCrop": (8, 9),
    "RandomElasticTransform": (),
    "RandomErasing": (),
    "RandomFlip": (),
    "RandomGaussianBlur": (),
    "RandomGrayscale": (),
    "RandomHue": (0.3,),
    "RandomInvert": (),
    "RandomPerspective": (),
    "RandomPosterization": (4,),
    "RandomRotation": (0.2,),
    "RandomSaturation": (0.3,),
    "RandomSharpness": (0.3,),
    "RandomShear": (0.2, 0.2),
    "RandomTranslation": (0.2, 0.2),
    "RandomZoom": (0.2,),
    "Solarization": (0.2, 0.5),
}
COMPOSITE = {
    "ragged_embedding": lambda: (Composed(embedding_bag, layers.Embedding(20, 4)), ragged_tokens),
    "ragged_LSTM": lambda: (
        Composed(padded_recurrence, layers.Embedding(20, 4), layers.LSTM(5)),
        ragged_tokens,
    ),
    "ragged_arithmetic": lambda: (Composed(ragged_arithmetic), ragged_tokens),
    "sparse_Dense": lambda: (layers.Dense(4, "relu"), sparse_floats),
    "sparse_embedding": lambda: (Composed(sparse_lookup, layers.Embedding(20, 4)), sparse_tokens),
}
# A case returns a layer, and for each of its inputs a function from a batch size to a value.
CASES = {
    **RECURRENT,
    **MASKS,
    **ATTENTION,
    **PREPROCESSING,
    **COMPOSITE,
    **{name: functools.partial(augmentation, name, *rest) for name, rest in AUGMENTATIONS.items()},
    **{name: functools.partial(application, name, size) for name, size in APPLICATIONS.items()},
}


def fit(layer, example):
    """Make every weight matter: as built, biases are 0 and deep models' outputs vanish."""
    layer(example)
    for weight in layer.trainable_weights:
        if np.ptp(weight.numpy()) == 0:
            weight.assign_add(random.normal(0, 0.1, weight.shape).astype(weight.dtype))
    norms = [x for x in getattr(layer, "layers", []) if isinstance(x, layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    if norms:
        layer(example, training=True)


def batched_spec(x):
    if isinstance(x, tf.RaggedTensor):
        return tf.RaggedTensorSpec([None, None], x.dtype)
    kind = tf.SparseTensorSpec if isinstance(x, tf.SparseTensor) else tf.TensorSpec
    return kind([None, *x.shape[1:]], x.dtype)


def export(name, folder, batches):
    """Write `saved_model` and `io.npz`, whose keys are BATCH/in/POSITION and BATCH/out/NAME."""
    keras.utils.set_random_seed(0)
    random.bit_generator.state = np.random.PCG64(0).state
    layer, *makers = CASES[name]()

    def inputs(batch):
        values = [make(batch) for make in makers]
        return values if len(values) > 1 else values[0]

    def serve(x):
        return {f"y{i}": y for i, y in enumerate(tf.nest.flatten(layer(x)))}

    example = inputs(32)
    fit(layer, example)
    archive = keras.export.ExportArchive()
    archive.track(layer)
    signature = [tf.nest.map_structure(batched_spec, example)]
    if keras.backend.backend() == "jax":
        function = archive.add_endpoint("serving_default", serve, signature)
    else:
        function = tf.function(serve, input_signature=signature)
        function.get_concrete_function()
        archive.add_endpoint("serving_default", function)
    archive.write_out(str(folder / "saved_model"), verbose=False)
    arrays = {}
    for batch in batches:
        x = inputs(batch)
        parts = tf.nest.flatten(x, expand_composites=True)
        arrays |= {f"{batch}/in/{i}": part for i, part in enumerate(parts)}
        arrays |= {f"{batch}/out/{key}": y for key, y in function(x).items()}
    np.savez(folder / "io.npz", **arrays)
    keras.backend.clear_session()
