"""Dense layers, embeddings, masking, and wrappers around other layers."""

from typing import Any, Literal

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import UnsupportedError
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers.activations import linear
from opweave.frontends.keras.records import leaves, mapped
from opweave.frontends.keras.registry import (
    KERNEL_AND_BIAS,
    Activation,
    Masked,
    layer,
    tensorflow_op,
)
from opweave.frontends.keras.wiring import as_dtype


@layer("InputLayer")
def input_layer(
    *,
    batch_shape: Any = None,
    optional: bool = False,
    sparse: Literal[False, None] = False,
    ragged: Literal[False, None] = False,
) -> None:
    """Only its options are checked: the graph feeds it."""


@layer("Identity", keeps_mask=True)
def identity(x: Any) -> Any:
    return x


@layer("ActivityRegularization", keeps_mask=True)
def activity_regularization(x: Tensor, *, l1: float = 0, l2: float = 0) -> Tensor:
    """`penalties` reads its options."""
    return x


@layer("Dense", weights=KERNEL_AND_BIAS, keeps_mask=True)
def dense(
    x: Tensor, *, call: Call, units: int, activation: Activation = linear, use_bias: bool = True
) -> Tensor:
    return activation(call.biased(call.floats(x) @ call.weight("kernel", x.type.shape[-1], units)))


@layer("EinsumDense", weights={"kernel": True, "bias": "bias_axes"})
def einsum_dense(
    x: Tensor,
    *,
    call: Call,
    equation: str,
    output_shape: Any,
    activation: Activation = linear,
    bias_axes: str | None = None,
) -> Tensor:
    result = tensorflow_op("Einsum", call.floats(x), call.weight("kernel"), equation=equation)
    return activation(result + call.weight("bias") if bias_axes else result)


@layer("TernaryDense", weights=KERNEL_AND_BIAS, keeps_mask=True)
def ternary_dense(
    x: Tensor,
    *,
    call: Call,
    units: int,
    threshold: float | None = None,
    activation: Activation = linear,
    use_bias: bool = True,
) -> Tensor:
    """The kernel's values count as -1, 0 or 1, and gradients pass straight through."""
    kernel = call.weight("kernel", x.type.shape[-1], units)
    size = ops.mean(abs(kernel))
    limit = size / 2 if threshold is None else threshold
    signs = ops.astype(kernel > limit, x.dtype) - ops.astype(kernel < -limit, x.dtype)
    product = x @ ops.with_gradient(signs, kernel, lambda grad: grad)
    return activation(call.biased(product * size if threshold is None else product))


@layer("Highway", weights={"W": True, "W_carry": True, "b": "use_bias", "b_carry": "use_bias"})
def highway(
    x: Tensor, *, call: Call, activation: Activation = linear, use_bias: bool = True
) -> Tensor:
    gate = ops.sigmoid(call.biased(x @ call.weight("W_carry"), "b_carry"))
    return activation(call.biased(x @ call.weight("W"), "b")) * gate + (1 - gate) * x


@layer("MaxoutDense", weights=KERNEL_AND_BIAS)
def maxout_dense(
    x: Tensor, *, call: Call, units: int, nb_feature: int, use_bias: bool = True
) -> Tensor:
    pieces = ops.moveaxis(x @ call.weight("kernel", nb_feature, x.type.shape[-1], units), 0, 1)
    return ops.max(pieces + call.weight("bias") if use_bias else pieces, 1)


@layer("Embedding", weights={"embeddings": True}, autocast=False)
def embedding(
    ids: Tensor,
    *,
    call: Call,
    input_dim: int,
    output_dim: int,
    mask_zero: bool = False,
    wraps: bool = True,
    sparse: Literal[False] = False,
    use_one_hot_matmul: bool = False,
) -> Masked:
    """With `wraps`, a negative id counts from the end."""
    indices = ids if ids.dtype in (dtypes.int32, dtypes.int64) else ops.astype(ids, dtypes.int32)
    indices = ops.where(indices < 0, indices + input_dim, indices) if wraps else indices
    rows = ops.gather(call.weight("embeddings", input_dim, output_dim), indices)
    return Masked(ops.astype(rows, call.layer.dtype or rows.dtype), ids != 0 if mask_zero else None)


@layer(
    "ReversibleEmbedding",
    weights={"embeddings": True, "reverse_embeddings": lambda options: not options["tie_weights"]},
    autocast=False,
)
def reversible_embedding(
    x: Tensor,
    reverse: bool = False,
    *,
    call: Call,
    input_dim: int,
    output_dim: int,
    mask_zero: bool = False,
    tie_weights: bool = True,
    reverse_dtype: str | None = None,
    logit_soft_cap: float | None = None,
) -> Tensor | Masked:
    if not reverse:
        sizes = {"input_dim": input_dim, "output_dim": output_dim}
        return embedding(x, call=call, mask_zero=mask_zero, **sizes)  # type: ignore[arg-type]
    kernel = call.weight("embeddings").mT if tie_weights else call.weight("reverse_embeddings")
    dtype = as_dtype(reverse_dtype) if reverse_dtype else call.dtype
    logits = ops.astype(x, dtype) @ ops.astype(kernel, dtype)
    return logits if logit_soft_cap is None else ops.tanh(logits / logit_soft_cap) * logit_soft_cap


@layer("Masking")
def masking(x: Tensor, *, mask_value: Any = 0.0) -> Masked:
    keep = ops.any(x != ops.asarray(mask_value, dtype=x.dtype), -1)
    return Masked(ops.where(keep[..., None], x, 0), keep)


@layer("TimeDistributed", autocast=False)
def time_distributed(x: Any, *, call: Call, passes_mask: bool = True) -> list[Masked]:
    """Apply the layer to the steps of all examples as one batch."""
    batch, steps = leaves(x)[0].type.shape[:2]

    def folded(part: Tensor | None) -> Tensor | None:
        return None if part is None else ops.reshape(part, [batch * steps, *part.type.shape[2:]])

    def unfolded(part: Tensor) -> Tensor:
        return ops.reshape(part, [batch, steps, *part.type.shape[1:]])

    def mask_of(result: Masked) -> Tensor | None:
        if not passes_mask:
            return None
        if result.mask is not None:
            return unfolded(result.mask)
        mask = leaves(call.mask)[0]
        return None if mask is None else ops.any(mask, range(2, mask.ndim))

    inner = call.inner(call.layer.children["layer"])
    results = inner.apply(mapped(folded, x), mask=mapped(folded, call.mask))
    return [Masked(unfolded(result.tensor), mask_of(result)) for result in results]


@layer("SpectralNormalization", weights={"vector_u": True}, autocast=False)
def spectral_normalization(x: Tensor, *, call: Call, power_iterations: int = 1) -> list[Tensor]:
    """Training divides the stored kernel by its largest singular value, so inference need not."""
    if call.training:
        raise UnsupportedError("Training with spectral normalisation is not implemented.")
    return [result.tensor for result in call.inner(call.layer.children["layer"]).apply(x)]


# The layers that keras.applications defines for itself.


@layer("LayerScale", weights={"gamma": True})
def layer_scale(x: Tensor, *, call: Call, init_values: float, projection_dim: int) -> Tensor:
    return x * call.weight("gamma", projection_dim)


@layer("CustomScaleLayer")
def scaled_sum(pair: list[Tensor], *, scale: float) -> Tensor:
    return pair[0] + pair[1] * scale
