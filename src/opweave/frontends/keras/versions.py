"""Every difference between the versions of Keras. The layers themselves know no version.

`upgrade` gives a layer the newest names for its class and options, adds an option wherever versions
compute different things, and says how older weights are to be rearranged.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.formats.keras import KerasFile
from opweave.frontends.keras.records import Layer
from opweave.frontends.keras.registry import ACTIVATION_OPTIONS

Weights: TypeAlias = dict[str, Tensor]


@dataclass(frozen=True)
class Writer:
    """The Keras that wrote a file."""

    version: tuple[int, int]
    is_theano: bool

    @classmethod
    def of(cls, file: KerasFile) -> "Writer":
        if numbers := re.match(r"(\d{1,4})(?:\.(\d{1,4}))?", file.version):
            version = int(numbers[1]), int(numbers[2] or 0)
        else:  # Only Keras 3's to_json and the first releases of Keras 1 leave it out.
            version = (3, 0) if "module" in file.config else (1, 0)
        # TensorFlow names end in ":0", and the oldest files show their back end in no other way.
        is_unsuffixed = not any(":" in path for path in file.weights.arrays)
        is_old = version < (2, 1) and file.weights_root is not None and not file.backend
        return cls(version, file.backend == "theano" or (is_old and is_unsuffixed))

    @property
    def major(self) -> int:
        return self.version[0]

    @property
    def obeys_recorded_training(self) -> bool:
        """Keras 3 long recorded `training=` unasked, and overrode it in `fit` and `predict`."""
        return not (3, 0) <= self.version < (3, 16)


_CLASSES = {
    "Model": "Functional",
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "TimeDistributedDense": "Dense",
    "SyncBatchNormalization": "BatchNormalization",
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "Custom>CustomScaleLayer": "CustomScaleLayer",
    "UnifiedLSTM": "LSTM",
    "UnifiedGRU": "GRU",
    **{f"Convolution{rank}D": f"Conv{rank}D" for rank in (1, 2, 3)},
}
_KERAS_1_OPTIONS = {
    "nb_filter": "filters",
    "border_mode": "padding",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "atrous_rate": "dilation_rate",
    "filter_length": "kernel_size",
    "pool_length": "pool_size",
    "length": "size",
    "bias": "use_bias",
    "inner_activation": "recurrent_activation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "p": "rate",
    "sigma": "stddev",
    "W_regularizer": "kernel_regularizer",
    "U_regularizer": "recurrent_regularizer",
    "b_regularizer": "bias_regularizer",
    "W_constraint": "kernel_constraint",
    "b_constraint": "bias_constraint",
}
_KERAS_1_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_MERGES = (*_KERAS_1_MERGES.values(), "Minimum", "Subtract", "Concatenate")
_ATTENTIONS = ("Attention", "AdditiveAttention", "MultiHeadAttention", "GroupedQueryAttention")
_OVER_STEPS = re.compile(r"(Simple)?RNN|LSTM|GRU|ConvLSTM\dD|Bidirectional|TimeDistributed")
_CONVOLUTION = re.compile(r"(Separable|Depthwise)?Conv(LSTM)?\dD(Transpose)?")


def upgrade(layer: Layer, writer: Writer) -> None:
    layer.kind = _CLASSES.get(layer.kind, layer.kind)
    if writer.major == 1 or layer.kind == "Merge":
        _from_keras_1(layer)
    if layer.kind in ("CuDNNLSTM", "CuDNNGRU"):
        layer.kind, layer.convert = layer.kind.removeprefix("CuDNN"), _from_cudnn
        layer.options |= {"reset_after": True} if layer.kind == "GRU" else {}
    if writer.is_theano:
        _from_theano(layer)
    kind, options = layer.kind, layer.options
    if kind == "LeakyReLU" and "alpha" in options:
        options["negative_slope"] = options.pop("alpha")
    if writer.version >= (3, 16) and _OVER_STEPS.fullmatch(kind):
        options["passes_mask"] = False
    if writer.major < 3:
        _from_keras_2(layer)
    elif _OVER_STEPS.fullmatch(kind) and kind != "TimeDistributed":
        options["masks_with_state"] = False  # A call with two tensors gets no mask unasked.
    elif kind == "MultiHeadAttention":
        options["takes_masks_away"] = writer.version >= (3, 8)
    if kind == "Bidirectional":
        options["zeroes_masked_steps"] = writer.major > 1


def _from_keras_2(layer: Layer) -> None:
    kind, options = layer.kind, layer.options
    for key in ACTIVATION_OPTIONS:
        if options.get(key) == "hard_sigmoid":
            options[key] = "steep_hard_sigmoid"
    if kind in _MERGES:
        options["masks"] = "all"
    elif kind == "Softmax" or kind in _ATTENTIONS:
        options["zeroes_masked"] = False
        options.pop("robust_masking", None), options.pop("softmax_robust_masking", None)
    elif kind == "BatchNormalization":
        options["unbiased_in_images"] = not options.get("synchronized")
    elif kind in ("Dot", "UnitNormalization"):
        options["least_square"] = 1e-12
    elif kind == "Embedding":
        options["wraps"] = False
    elif kind in ("Rescaling", "Normalization"):
        options["passes_mask"] = False
    elif kind == "RandomCrop":
        options["resizes"] = True
    elif kind == "CategoryEncoding":
        options["checks_range"] = True
    elif kind in ("StringLookup", "IntegerLookup", "TextVectorization"):
        options["counts_in_floats"] = True


def _from_keras_1(layer: Layer) -> None:
    old = layer.options
    options = layer.options = {_KERAS_1_OPTIONS.get(key, key): old[key] for key in old}
    if "output_dim" in options and layer.kind != "Embedding":
        options["units"] = options.pop("output_dim")
    if "dim_ordering" in options:
        is_first = options.pop("dim_ordering") == "th"
        options["data_format"] = "channels_first" if is_first else "channels_last"
    for keys in ("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"):
        if keys[0] in options:
            options["kernel_size"] = [options.pop(key) for key in keys]
    match layer.kind:
        case "Merge":
            _from_merge(layer)
        case "BatchNormalization" if options.get("mode") in (0, 2):
            options["always_batch_statistics"] = options.pop("mode") == 2
        case "Embedding":  # Its dropout of whole words is left out of training, as in Keras 2.
            options.pop("dropout", None)
        case "ZeroPadding2D" if len(widths := options["padding"]) == 4:
            options["padding"] = [widths[:2], widths[2:]]
        case "GRU" | "LSTM" if options.get("consume_less") != "gpu":
            layer.convert = _joined_gates
        case "Conv1D":
            size = options["filters"], options["kernel_size"]
            layer.convert = functools.partial(_on_kernels, lambda k: _without_width(k, *size))
        case "Conv2D" | "Conv3D" if options.get("data_format") == "channels_first":
            layer.convert = functools.partial(_on_kernels, _filters_last)
        case "Conv2DTranspose":
            del options["output_shape"]
            order = (2, 3, 0, 1) if options["data_format"] == "channels_first" else (0, 1, 3, 2)
            layer.convert = functools.partial(_on_kernels, lambda k: ops.permute_dims(k, order))
        case "ConvLSTM2D" | "LocallyConnected2D":
            layer.problems.append("its form in Keras 1 is not implemented")


def stored_names(layer: Layer, names: list[str]) -> list[str]:
    """Return the names of a layer's weights as its file has them, given those that it uses."""
    if layer.convert is not _joined_gates:
        return names
    gates = "icfo" if layer.kind == "LSTMCell" else "zrh"
    return [f"{part}_{gate}" for gate in gates for part in "WUb"]


def _from_merge(layer: Layer) -> None:
    old = layer.options
    match old["mode"]:
        case "concat":
            layer.kind, layer.options = "Concatenate", {"axis": old["concat_axis"]}
        case "dot":
            layer.kind, layer.options = "Dot", {"axes": old["dot_axes"]}
        case str(mode) if mode in _KERAS_1_MERGES and old.get("mode_type", "raw") == "raw":
            layer.kind, layer.options = _KERAS_1_MERGES[mode], {}


def _from_theano(layer: Layer) -> None:
    """Theano flips kernels, and pads by the window alone, whatever the stride."""
    options, before = layer.options, layer.convert or dict
    is_same = options.get("padding") == "same"
    if _CONVOLUTION.fullmatch(layer.kind):
        if "LSTM" in layer.kind or "Transpose" in layer.kind:
            layer.problems.append("its form on Theano is not implemented")
        layer.convert = lambda weights: _on_kernels(_flipped, before(weights))
        if is_same:
            sizes = _listed(options["kernel_size"])
            steps = _listed(options.get("dilation_rate", [1] * len(sizes)))
            spans = [(size - 1) * step + 1 for size, step in zip(sizes, steps, strict=True)]
            options["padding"] = tuple((span // 2, (span - 1) // 2) for span in spans)
    elif "Pooling" in layer.kind and is_same:
        sizes = _listed(options["pool_size"])
        options["padding"] = tuple((n - 2, 1) if n > 2 and n % 2 else (n - 1, 0) for n in sizes)


def _listed(value: Any) -> list[int]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _on_kernels(change: Callable[[Tensor], Tensor], weights: Weights) -> Weights:
    return {name: change(x) if name.endswith("kernel") else x for name, x in weights.items()}


def _flipped(kernel: Tensor) -> Tensor:
    return ops.flip(kernel, axis=range(kernel.ndim - 2))


def _filters_last(kernel: Tensor) -> Tensor:
    return ops.permute_dims(kernel, [*range(2, kernel.ndim), 1, 0])


def _without_width(kernel: Tensor, filters: int, length: int) -> Tensor:
    """It is [length, 1, inputs, filters], or in the first releases [filters, inputs, length, 1]."""
    shape = kernel.type.shape
    is_newer = shape[:2] == (length, 1) and shape[3] == filters
    return ops.squeeze(kernel if is_newer else _filters_last(kernel), 1)


def _joined_gates(weights: Weights) -> Weights:
    gates = "ifco" if "W_i" in weights else "zrh"
    return {
        name: ops.concat([weights[f"{part}_{gate}"] for gate in gates], axis=-1)
        for name, part in {"kernel": "W", "recurrent_kernel": "U", "bias": "b"}.items()
    }


def _from_cudnn(weights: Weights) -> Weights:
    """cuDNN reads each gate's matrix as [units, inputs], and has two biases."""
    units, width = weights["recurrent_kernel"].type.shape

    def reread(kernel: Tensor) -> Tensor:
        gates = ops.moveaxis(ops.reshape(kernel, [-1, width // units, units]), 1, 0)
        by_unit = ops.reshape(gates, [width // units, units, -1])
        return ops.reshape(ops.moveaxis(by_unit, 2, 0), [-1, width])

    biases = ops.reshape(weights["bias"], [2, width])
    bias = ops.sum(biases, 0) if width == 4 * units else biases
    return _on_kernels(reread, weights) | {"bias": bias}
