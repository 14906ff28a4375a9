"""Activations, and the ops that exported gradients use for them and for other unary functions."""

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.lowerings.elementwise import conjugate, rounds_once, same_shape

_SELU_SCALE = 1.0507009873554805
_SELU_SCALED_ALPHA = 1.7580993408473768


@lowers("Relu")
def relu(features: Tensor) -> Tensor:
    return ops.relu(features)


@lowers("Relu6")
def relu6(features: Tensor) -> Tensor:
    result = ops.clip(features, 0, 6)
    return ops.with_gradient(result, features, lambda grad: relu6_grad(grad, result))


@lowers("LeakyRelu")
def leaky_relu(features: Tensor, *, alpha: float = 0.2) -> Tensor:
    return ops.where(features > 0, features, features * _as_stored(alpha, features))


def _as_stored(attribute: float, like: Tensor) -> Tensor:
    """A float attribute has 32 bits, even in a float64 op."""
    return ops.astype(ops.asarray(attribute), like.dtype)


@lowers("Elu")
def elu(features: Tensor) -> Tensor:
    return ops.where(features < 0, _expm1_of_negative(features), features)


def _expm1_of_negative(x: Tensor) -> Tensor:
    """An overflow on the side that is not chosen would make the gradient NaN."""
    return ops.expm1(ops.minimum(x, 0) if ops.may_need_gradient(x) else x)


@lowers("Selu")
@rounds_once
def selu(features: Tensor) -> Tensor:
    negative = _SELU_SCALED_ALPHA * _expm1_of_negative(features)
    return ops.where(features < 0, negative, _SELU_SCALE * features)


@lowers("Softplus")
@rounds_once
def softplus(features: Tensor) -> Tensor:
    result = ops.maximum(features, 0) + ops.log1p(ops.exp(-abs(features)))
    return ops.with_gradient(result, features, lambda grad: softplus_grad(grad, features))


@lowers("Softsign")
@rounds_once
def softsign(features: Tensor) -> Tensor:
    return features / (abs(features) + 1)


@lowers("ReluGrad")
def relu_grad(gradients: Tensor, features: Tensor) -> Tensor:
    gradients, features = same_shape(gradients, features)
    return gradients * ops.astype(features > 0, gradients.dtype)


@lowers("Relu6Grad")
def relu6_grad(gradients: Tensor, features: Tensor) -> Tensor:
    gradients, features = same_shape(gradients, features)
    return gradients * ops.astype((features > 0) & (features < 6), gradients.dtype)


@lowers("LeakyReluGrad")
def leaky_relu_grad(gradients: Tensor, features: Tensor, *, alpha: float = 0.2) -> Tensor:
    gradients, features = same_shape(gradients, features)
    return ops.where(features > 0, gradients, gradients * _as_stored(alpha, gradients))


@lowers("EluGrad")
@rounds_once
def elu_grad(gradients: Tensor, outputs: Tensor) -> Tensor:
    gradients, outputs = same_shape(gradients, outputs)
    return ops.where(outputs < 0, gradients * (outputs + 1), gradients)


@lowers("SeluGrad")
@rounds_once
def selu_grad(gradients: Tensor, outputs: Tensor) -> Tensor:
    gradients, outputs = same_shape(gradients, outputs)
    return gradients * ops.where(outputs < 0, outputs + _SELU_SCALED_ALPHA, _SELU_SCALE)


@lowers("SoftplusGrad")
@rounds_once
def softplus_grad(gradients: Tensor, features: Tensor) -> Tensor:
    gradients, features = same_shape(gradients, features)
    return gradients * ops.sigmoid(features)


@lowers("SoftsignGrad")
@rounds_once
def softsign_grad(gradients: Tensor, features: Tensor) -> Tensor:
    gradients, features = same_shape(gradients, features)
    return gradients / ops.square(abs(features) + 1)


@lowers("SigmoidGrad")
@rounds_once
def sigmoid_grad(y: Tensor, dy: Tensor) -> Tensor:
    y, dy = same_shape(y, dy)
    return dy * y * (1 - y)


@lowers("TanhGrad")
@rounds_once
def tanh_grad(y: Tensor, dy: Tensor) -> Tensor:
    y, dy = same_shape(y, dy)
    return dy * (1 - y * y)


@lowers("SqrtGrad")
@rounds_once
def sqrt_grad(y: Tensor, dy: Tensor) -> Tensor:
    y, dy = same_shape(conjugate(y), dy)
    return 0.5 * dy / y


@lowers("RsqrtGrad")
@rounds_once
def rsqrt_grad(y: Tensor, dy: Tensor) -> Tensor:
    y, dy = same_shape(conjugate(y), dy)
    return -0.5 * (dy * y) * (y * y)


@lowers("ReciprocalGrad", "InvGrad")
@rounds_once
def reciprocal_grad(y: Tensor, dy: Tensor) -> Tensor:
    y, dy = same_shape(conjugate(y), dy)
    return -dy * y * y
