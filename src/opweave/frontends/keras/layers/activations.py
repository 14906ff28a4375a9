"""Activations, by name, as ops, and as layers."""

import functools
from collections.abc import Callable
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.graph.registry import F
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.registry import ACTIVATIONS, Activation, layer, op, tensorflow_op
from opweave.namespace import nn
from opweave.namespace.ordering import sort


def activation(names: str, op_names: str = "") -> Callable[[F], F]:
    def register(function: F) -> F:
        ACTIVATIONS.update(dict.fromkeys(names.split(), function))
        return op(op_names)(function)

    return register


@activation("linear")
def linear(x: Tensor) -> Tensor:
    return x


def _tensorflow_activation(name: str, x: Tensor) -> Tensor:
    result: Tensor = tensorflow_op(name, x)
    return result


for _op in ("Relu", "Relu6", "Selu", "Softplus", "Softsign", "Sigmoid", "Tanh"):
    _name = _op.lower()
    activation(_name, f"{_op} tf.nn.{_name} tf.math.{_name}")(
        functools.partial(_tensorflow_activation, _op)
    )

activation("exponential")(lambda x: ops.exp(x))
activation("silu swish", "Silu")(lambda x: nn.silu(x))
activation("mish", "Mish")(lambda x: x * ops.tanh(ACTIVATIONS["softplus"](x)))
activation("log_sigmoid", "LogSigmoid tf.math.log_sigmoid")(lambda x: -ACTIVATIONS["softplus"](-x))
activation("hard_tanh", "HardTanh")(lambda x: ops.clip(x, -1, 1))
activation("tanh_shrink", "TanhShrink")(lambda x: x - ops.tanh(x))
activation("sparse_sigmoid", "SparseSigmoid")(lambda x: ops.clip(0.5 * (x + 1), 0, 1))
activation("steep_hard_sigmoid")(lambda x: ops.clip(x * 0.2 + 0.5, 0, 1))


@activation("hard_sigmoid", "HardSigmoid")
def hard_sigmoid(x: Tensor) -> Tensor:
    return ACTIVATIONS["relu6"](x + 3) / 6


@activation("hard_silu hard_swish", "HardSilu")
def hard_silu(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


@activation("gelu", "Gelu tf.nn.gelu")
def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    return nn.gelu(x, approximate=approximate)


@layer("ELU", keeps_mask=True)
@activation("elu", "Elu tf.nn.elu")
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    result = nn.elu(x)
    return result if alpha == 1 else ops.where(x > 0, result, result * alpha)


@activation("celu", "Celu")
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return ops.maximum(x, 0) + alpha * ops.expm1(ops.minimum(x, 0) / alpha)


@layer("LeakyReLU", keeps_mask=True)
@activation("leaky_relu", "LeakyRelu")
def leaky_relu(x: Tensor, negative_slope: float = 0.2) -> Tensor:
    return nn.leaky_relu(x, negative_slope)


@activation("glu", "Glu")
def glu(x: Tensor, axis: int = -1) -> Tensor:
    values, gates = ops.split(x, [x.type.shape[axis] // 2] * 2, axis % x.ndim)
    return values * ops.sigmoid(gates)


@activation("hard_shrink", "HardShrink")
def hard_shrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return ops.where(abs(x) > threshold, x, 0)


@activation("soft_shrink", "SoftShrink")
def soft_shrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return x - ops.clip(x, -threshold, threshold)


@activation("sparse_plus", "SparsePlus")
def sparse_plus(x: Tensor) -> Tensor:
    return ops.where(x < 1, ops.square(ops.maximum(x + 1, 0)) / 4, x)


@activation("squareplus", "Squareplus")
def squareplus(x: Tensor, b: float = 4) -> Tensor:
    return (x + ops.sqrt(x * x + b)) / 2


@activation("sparsemax", "Sparsemax")
def sparsemax(x: Tensor, axis: int = -1) -> Tensor:
    """Project onto the simplex: the shift is the largest that any run of top values asks for."""
    values = ops.moveaxis(x, axis, -1)
    totals = ops.cumulative_sum(sort(values, descending=True), axis=-1)
    counts = ops.astype(ops.iota(values.type.shape[-1]) + 1, x.dtype)
    shift = ops.max((totals - 1) / counts, -1, keepdims=True)
    return ops.moveaxis(ops.maximum(values - shift, 0), -1, axis)


@activation("softmax softmax_v2", "Softmax tf.nn.softmax")
def softmax(x: Tensor, axis: Any = -1) -> Tensor:
    axes = ops.normalize_axes(-1 if axis is None else axis, x.ndim)
    if len(axes) == 1:
        return nn.softmax(x, axes[0])
    return ops.exp(x - nn.logsumexp(x, axes, keepdims=True))


@activation("log_softmax log_softmax_v2", "LogSoftmax tf.nn.log_softmax")
def log_softmax(x: Tensor, axis: int | None = -1) -> Tensor:
    return nn.log_softmax(x, -1 if axis is None else axis)


def masked_softmax(x: Tensor, mask: Tensor | None, axis: Any, zeroes_masked: bool) -> Tensor:
    """Where the mask hides every position, each gets the same share, or none if `zeroes_masked`."""
    if mask is None:
        return softmax(x, axis)
    mask = mask if mask.dtype == dtypes.bool_ else mask > 0.5
    shares = softmax(ops.where(mask, x, -3e4 if x.dtype == dtypes.float16 else -1e9), axis)
    return ops.where(mask, shares, 0) if zeroes_masked else shares


@layer("Softmax", keeps_mask=True)
def softmax_layer(x: Tensor, *, call: Call, axis: Any = -1, zeroes_masked: bool = True) -> Tensor:
    return masked_softmax(x, call.mask, axis, zeroes_masked)


@layer("Activation", keeps_mask=True)
def activation_layer(x: Tensor, *, activation: Activation = linear) -> Tensor:
    return activation(x)


@layer("ReLU", keeps_mask=True)
@op("ReLU")
def general_relu(
    x: Tensor, *, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0
) -> Tensor:
    if threshold:
        result = ops.where(x > threshold, x, 0)
    else:
        result = ACTIVATIONS["relu6" if max_value == 6 else "relu"](x)
    if max_value is not None and (threshold or max_value != 6):
        result = ops.clip(result, 0, max_value)
    return result - negative_slope * ops.relu(threshold - x) if negative_slope else result


@layer("ThresholdedReLU", keeps_mask=True)
def thresholded_relu(x: Tensor, *, theta: float = 1.0) -> Tensor:
    return ops.where(x > theta, x, 0)


@op("Threshold")
def threshold(x: Tensor, *, threshold: float, default_value: float) -> Tensor:
    return ops.where(x > threshold, x, default_value)


@layer("PReLU", weights={"alpha": True}, keeps_mask=True)
def prelu(x: Tensor, *, call: Call, shared_axes: Any = None) -> Tensor:
    """The shape of the weight tells the shared axes."""
    return ops.where(x > 0, x, x * call.weight("alpha"))


@layer("ParametricSoftplus", weights={"alphas": True, "betas": True}, keeps_mask=True)
def parametric_softplus(x: Tensor, *, call: Call) -> Tensor:
    return nn.softplus(call.weight("betas") * x) * call.weight("alphas")
