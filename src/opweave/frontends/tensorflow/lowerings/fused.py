"""The ops into which Grappler and `optimize_for_inference` fuse others, taken apart again.

The compiler fuses them anew, with whatever else it finds around them.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import FormatError
from opweave.frontends.graph.registry import REGISTRY, Sizes, lowers
from opweave.frontends.tensorflow.layout import Ints, Layout
from opweave.frontends.tensorflow.lowerings import normalization, products, resizing
from opweave.frontends.tensorflow.lowerings.convolution import conv2d, conv3d, depthwise_conv2d
from opweave.frontends.tensorflow.lowerings.padding import mirror_pad


def _swish(x: Tensor) -> Tensor:
    return x * ops.sigmoid(x)


def _gelu_approximate(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


# The fused steps that are no ops of their own.
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "GeluExact": lambda x: 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5))),
    "GeluApproximate": _gelu_approximate,
    "_FusedHardSwish": lambda x: x * ops.clip(x + 3, 0, 6) / 6,
    "_MklSwish": _swish,
    "Prelu": lambda x, alpha: ops.where(x > 0, x, x * alpha),
}
# How many of the node's `args` each step takes.
_STEPS = {
    **dict.fromkeys(("Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid", *_FORMULAS), 0),
    **dict.fromkeys(("BiasAdd", "Add", "AddV2", "Mul", "Prelu"), 1),
    "FusedBatchNorm": 4,
}


def _finished(x: Tensor, steps: Sequence[str], args: Sequence[Tensor], **attrs: Any) -> Tensor:
    if sum(_STEPS[step] for step in steps) != len(args):
        raise FormatError(f"The fused ops {list(steps)} cannot take {len(args)} arguments.")
    remaining = iter(args)
    for step in steps:
        operands = [x, *(next(remaining) for _ in range(_STEPS[step]))]
        made = (
            _FORMULAS[step](*operands)
            if step in _FORMULAS
            else REGISTRY[step].lower(operands, attrs, None)
        )
        x = made[0] if isinstance(made, tuple) else made
    return x


def _unknown_steps(attrs: Mapping[str, Any]) -> list[str]:
    listed = attrs.get("fused_ops", ())
    if not isinstance(listed, tuple) or not all(isinstance(step, bytes) for step in listed):
        raise FormatError("The attribute 'fused_ops' is no list of names.")
    steps = [step.decode(errors="replace") for step in listed]
    return [f"fused {step}" for step in steps if step not in _STEPS]


def _register(product: Callable[..., Tensor], name: str) -> None:
    """Register a product with more inputs and attributes, which say what is done to its result."""

    def lowering(
        x: Tensor,
        weights: Tensor,
        args: list[Tensor],
        *,
        fused_ops: Sequence[bytes] = (),
        epsilon: float = 1e-4,
        leakyrelu_alpha: float = 0.2,
        **attrs: Any,
    ) -> Tensor:
        return _finished(
            product(x, weights, **attrs),
            [step.decode(errors="replace") for step in fused_ops],
            args,
            data_format=attrs.get("data_format", "NHWC"),
            epsilon=epsilon,
            alpha=leakyrelu_alpha,
            is_training=False,
        )

    own, fused = ([*inspect.signature(f).parameters.values()] for f in (product, lowering))
    schema = inspect.Signature([*own[:2], fused[2], *own[2:], *fused[3:-1]])
    lowering.__signature__ = schema  # type: ignore[attr-defined]
    lowers(name, lacks=_unknown_steps)(lowering)


_register(products.mat_mul, "_FusedMatMul")
_register(conv2d, "_FusedConv2D")
_register(conv3d, "_FusedConv3D")
_register(depthwise_conv2d, "_FusedDepthwiseConv2dNative")


@lowers("_FusedBatchNormEx", outputs=REGISTRY["FusedBatchNormV3"].outputs)
def fused_batch_norm_ex(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    side_input: list[Tensor],
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    activation_mode: str = "Identity",
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    y, *rest = normalization.fused_batch_norm(
        *(x, scale, offset, mean, variance),
        epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor,
        data_format=data_format,
        is_training=is_training,
    )
    steps = [] if activation_mode == "Identity" else [activation_mode]
    return _finished(sum(side_input, y), steps, []), *rest


@lowers("_MklLayerNorm")
def layer_norm(x: Tensor, scale: Tensor, offset: Tensor, *, epsilon: float = 1e-3) -> Tensor:
    centred = x - ops.mean(x, -1, keepdims=True)
    variance = ops.mean(ops.square(centred), -1, keepdims=True)
    return centred / ops.sqrt(variance + epsilon) * scale + offset


@lowers("_MklSwish")
def swish(features: Tensor) -> Tensor:
    return _swish(features)


@lowers("_UnaryOpsComposition")
def unary_ops_composition(x: Tensor, *, op_names: Sequence[bytes]) -> Tensor:
    for name in op_names:
        x = REGISTRY[name.decode()].lower([x], {}, None)
    return x


@lowers("_TensorToHashBucketFast")
def tensor_to_hash_bucket_fast(input: Tensor, *, num_buckets: int) -> Any:
    text = REGISTRY["AsString"].lower([input], {}, None)
    return REGISTRY["StringToHashBucketFast"].lower([text], {"num_buckets": num_buckets}, None)


@lowers("FusedPadConv2D")
def fused_pad_conv(
    input: Tensor, paddings: Sizes, filter: Tensor, *, mode: str, strides: Ints, padding: str
) -> Tensor:
    padded, layout = mirror_pad(input, paddings, mode=mode), Layout()
    return ops.conv(padded, filter, layout.spatial("strides", strides), layout.padding(padding))


@lowers("FusedResizeAndPadConv2D")
def fused_resize_and_pad_conv(
    input: Tensor,
    size: Sizes,
    paddings: Sizes,
    filter: Tensor,
    *,
    resize_align_corners: bool = False,
    mode: str,
    strides: Ints,
    padding: str,
) -> Tensor:
    resized = resizing.resize_bilinear(input, size, align_corners=resize_align_corners)
    resized = ops.astype(resized, input.dtype)
    return fused_pad_conv(resized, paddings, filter, mode=mode, strides=strides, padding=padding)
