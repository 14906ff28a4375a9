"""Attention layers."""

import functools
import math
import operator
import string
from collections.abc import Sequence
from typing import Any, Literal

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers.activations import masked_softmax
from opweave.frontends.keras.layers.dropout import dropout as apply_dropout
from opweave.frontends.keras.records import leaves
from opweave.frontends.keras.registry import Masked, Presence, layer, tensorflow_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.namespace import nn


def _projections(*names: str) -> dict[str, Presence]:
    def when(options: dict[str, Any], name: str, part: str) -> bool:
        return (name != "gate" or options["use_gate"]) and (part != "bias" or options["use_bias"])

    return {
        f"{name}/{part}": functools.partial(when, name=name, part=part)
        for name in names
        for part in ("kernel", "bias")
    }


def _projected(call: Call, name: str, x: Tensor, depth: int = 1) -> Tensor:
    """Contract the last `depth` axes of x with the first of a kernel."""
    kernel, rank = call.weight(f"{name}/kernel"), x.ndim - depth
    rows, columns = x.type.shape[:rank], kernel.type.shape[depth:]
    inner = dims.product(x.type.shape[rank:])
    product = ops.reshape(x, [*rows, inner]) @ ops.reshape(kernel, [-1, dims.product(columns)])
    if f"{name}/bias" in call.weights:
        product += ops.reshape(call.weight(f"{name}/bias"), [-1])
    return ops.reshape(product, [*rows, *columns])


def _distances(queries: Dim, keys: Dim) -> Tensor:
    return (ops.iota(queries)[:, None] - ops.iota(keys))[None]


def _all_of(masks: Sequence[Tensor | None]) -> Tensor | None:
    present = [ops.astype(mask, dtypes.bool_) for mask in masks if mask is not None]
    return functools.reduce(operator.and_, present) if present else None


@layer(
    "MultiHeadAttention", weights=_projections("query", "key", "gate", "value", "attention_output")
)
@layer(
    "GroupedQueryAttention",
    weights=_projections("query", "key", "gate", "value", "attention_output"),
)
def multi_head_attention(
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    *,
    call: Call,
    query_mask: Tensor | None = None,
    value_mask: Tensor | None = None,
    key_mask: Tensor | None = None,
    attention_mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    num_heads: int = 0,
    key_dim: int = 0,
    value_dim: int | None = None,
    num_query_heads: int = 0,
    num_key_value_heads: int = 0,
    head_dim: int = 0,
    dropout: float = 0.0,
    use_bias: bool = True,
    use_gate: bool = False,
    output_shape: Any = None,
    attention_axes: Any = None,
    sliding_window: int | None = None,
    zeroes_masked: bool = True,
    takes_masks_away: bool = False,
) -> list[Masked]:
    """The grouped layer names its sizes in its own way, and has fewer heads of keys and values."""
    query_mask, value_mask, key_mask = (
        call.masks.get(id(x)) if mask is None else mask
        for x, mask in ((query, query_mask), (value, value_mask), (key, key_mask))
    )
    heads, depth = num_heads or num_query_heads, key_dim or head_dim
    call.weight("query/kernel", None, heads, depth)
    q = _projected(call, "query", query)
    k = _repeated(_projected(call, "key", value if key is None else key), heads)
    v = _repeated(_projected(call, "value", value), heads)
    gaps = _distances(query.type.shape[1], value.type.shape[1])
    masks = [
        None if query_mask is None else query_mask[:, :, None],
        *(mask[:, None, :] for mask in (value_mask, key_mask) if mask is not None),
        None if sliding_window is None else abs(gaps) < sliding_window,
        None if attention_mask is None else ops.asarray(attention_mask),
    ]
    axes = range(1, q.ndim - 2) if attention_axes is None else leaves(attention_axes)
    axes = [axis if axis >= 0 else axis + q.ndim - 1 for axis in axes]
    is_plain = q.ndim == 4 and axes == [1] and not return_attention_scores
    if is_plain and _all_of(masks) is None and not (call.training and dropout):
        q, k, v = (ops.moveaxis(x, 2, 1) for x in (q, k, v))
        mixed = ops.moveaxis(nn.attention(q, k, v, causal=use_causal_mask), 1, 2)
    else:
        mask = _all_of([*masks, gaps >= 0 if use_causal_mask else None])
        scoring, mixing = _equations(q.ndim, axes)
        scores = tensorflow_op("Einsum", q * (1 / math.sqrt(depth)), k, equation=scoring)
        while mask is not None and mask.ndim < scores.ndim:
            mask = ops.expand_dims(mask, -2 * len(axes) - 1)
        # Keras 3 has a shorter way for the plain case, which leaves wholly masked rows even.
        zeroes = zeroes_masked and (bool(dropout) or not is_plain)
        scores = masked_softmax(scores, mask, [*range(-len(axes), 0)], zeroes)
        dropped = apply_dropout(scores, call=call, rate=dropout)
        mixed = tensorflow_op("Einsum", dropped, v, equation=mixing)
    if use_gate:
        mixed *= ops.sigmoid(_projected(call, "gate", query))
    output = Masked(_projected(call, "attention_output", mixed, 2), query_mask)
    return [output, Masked(scores, None)] if return_attention_scores else [output]


def _repeated(x: Tensor, heads: int) -> Tensor:
    *outer, count, depth = x.type.shape
    copies = ops.broadcast_to(x[..., None, :], [*outer, count, heads // count, depth])
    return ops.reshape(copies, [*outer, heads, depth])


def _equations(rank: int, axes: Sequence[int]) -> tuple[str, str]:
    """Scores have the axes that are not attended over, then the queries', then the keys'."""
    target = string.ascii_lowercase[:rank]
    source = "".join(each.upper() if at in axes else each for at, each in enumerate(target))
    shared = "".join(each for at, each in enumerate(target[:-1]) if at not in axes)
    attended = "".join(target[axis] for axis in axes)
    scores = shared + attended + attended.upper()
    return f"{target},{source}->{scores}", f"{scores},{source}->{target}"


@layer(
    "Attention",
    weights={
        "scale": "use_scale",
        "concat_score_weight": lambda options: options["score_mode"] == "concat",
    },
)
@layer("AdditiveAttention", weights={"scale": "use_scale"})
def attention(
    inputs: list[Tensor],
    *,
    call: Call,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    causal: bool = False,
    use_scale: bool = False,
    score_mode: Literal["dot", "concat"] = "dot",
    dropout: float = 0.0,
    zeroes_masked: bool = True,
) -> list[Masked]:
    query, value, key = (*inputs, inputs[1])[:3]
    query_mask, value_mask = (*leaves(call.mask), None)[:2]
    scale = call.weights.get("scale", 1)
    if call.layer.kind == "AdditiveAttention":
        scores = ops.sum(scale * ops.tanh(query[..., None, :] + key[..., None, :, :]), -1)
    elif score_mode == "concat":
        sums = scale * (query[..., None, :] + key[..., None, :, :])
        scores = call.weight("concat_score_weight") * ops.sum(ops.tanh(sums), -1)
    else:
        scores = query @ key.mT * scale
    earlier = _distances(*scores.type.shape[-2:]) >= 0 if causal or use_causal_mask else None
    mask = _all_of([None if value_mask is None else value_mask[..., None, :], earlier])
    scores = apply_dropout(masked_softmax(scores, mask, -1, zeroes_masked), call=call, rate=dropout)
    output = scores @ value
    if query_mask is not None:
        output = ops.where(ops.astype(query_mask, dtypes.bool_)[..., None], output, 0)
    return [Masked(output, query_mask), *[Masked(scores, None)] * return_attention_scores]
