"""Layers that join several tensors.

With `masks="all"` a step counts only if every input has it. With "any", one is enough.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers.normalization import unit_length
from opweave.frontends.keras.records import leaves
from opweave.frontends.keras.registry import Masked, layer
from opweave.ir import dims

Rule: TypeAlias = Literal["all", "any"]


def _alike(inputs: Any, call: Call) -> list[Tensor]:
    """Keras 3 lets constants and integers be among the inputs."""
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    tensors = [ops.asarray(x) for x in given]
    if not any(dtypes.kind(x.dtype) == "f" for x in tensors):
        return tensors
    floats = (x.dtype for x in given if isinstance(x, Tensor) and dtypes.kind(x.dtype) == "f")
    dtype = next(floats, call.dtype)
    return [ops.astype(x, dtype) for x in tensors]


def _aligned(inputs: Any, call: Call) -> list[Tensor]:
    """A missing axis goes in after the batch."""
    tensors = _alike(inputs, call)
    rank = max(x.ndim for x in tensors)
    return [x[(slice(None), *[None] * (rank - x.ndim))] if x.ndim else x for x in tensors]


def _masks(call: Call, count: int) -> list[Any]:
    masks = leaves(call.mask)
    return masks if len(masks) == count else [None] * count


def _joined(masks: Sequence[Tensor | None], rule: Rule) -> Tensor | None:
    present = [mask for mask in masks if mask is not None]
    if not present or (rule == "any" and len(present) < len(masks)):
        return None
    return functools.reduce(operator.and_ if rule == "all" else operator.or_, present)


def _arithmetic(
    combine: Callable[[list[Tensor]], Tensor], inputs: Any, *, call: Call, masks: Rule = "any"
) -> Masked:
    tensors = _aligned(inputs, call)
    return Masked(combine(tensors), _joined(_masks(call, len(tensors)), masks))


def _total(tensors: list[Tensor]) -> Tensor:
    return functools.reduce(operator.add, tensors)


layer("Add")(functools.partial(_arithmetic, _total))
layer("Average")(functools.partial(_arithmetic, lambda tensors: _total(tensors) / len(tensors)))
layer("Subtract")(functools.partial(_arithmetic, lambda tensors: operator.sub(*tensors)))


def _skipping(
    combine: Callable[[Tensor, Tensor], Tensor], inputs: Any, *, call: Call, masks: Rule = "any"
) -> Masked:
    """Under the rule "any", an input takes no part at the steps that its mask hides."""
    tensors = _aligned(inputs, call)
    given = _masks(call, len(tensors))
    joined = _joined(given, masks)
    if masks == "all" or all(mask is None for mask in given):
        return Masked(functools.reduce(combine, tensors), joined)
    if combine is operator.mul:
        pairs = zip(tensors, given, strict=True)
        factors = [x if mask is None else ops.where(mask[..., None], x, 1) for x, mask in pairs]
        product = functools.reduce(combine, factors)
        return Masked(
            product if joined is None else ops.where(joined[..., None], product, 0), joined
        )
    result, seen = tensors[0], given[0]
    for x, mask in zip(tensors[1:], given[1:], strict=True):
        x = x if mask is None else ops.where(mask[..., None], x, result)
        result = combine(result if seen is None else ops.where(seen[..., None], result, x), x)
        seen = _joined([seen, mask], "any")
    return Masked(result, joined)


layer("Multiply")(functools.partial(_skipping, operator.mul))
layer("Maximum")(functools.partial(_skipping, ops.maximum))
layer("Minimum")(functools.partial(_skipping, ops.minimum))


@layer("Concatenate")
def concatenate(inputs: Any, *, call: Call, axis: int = -1, masks: Rule = "any") -> Masked:
    tensors = _alike(inputs, call)
    result, given = ops.concat(tensors, axis=axis), _masks(call, len(tensors))
    if all(mask is None for mask in given):
        return Masked(result, None)
    columns = [
        ops.full((*x.type.shape[:-1], 1), True, dtype=dtypes.bool_)
        if mask is None
        else (mask[..., None] if mask.ndim < x.ndim else mask)
        for x, mask in zip(tensors, given, strict=True)
    ]
    return Masked(
        result, (ops.all if masks == "all" else ops.any)(ops.concat(columns, axis=axis), -1)
    )


@layer("Dot")
def dot(
    pair: Any, *, call: Call, axes: Any, normalize: bool = False, least_square: float = 1e-14
) -> Tensor:
    """The result has the batch, the other axes of the first input, and those of the second."""
    x, y = _alike(pair, call)
    first, second = (axes, axes) if isinstance(axes, int) else axes
    if normalize:
        x, y = unit_length(x, first, least_square), unit_length(y, second, least_square)
    x, y = ops.moveaxis(x, first, -1), ops.moveaxis(y, second, 1)
    (batch, *rows, depth), columns = x.type.shape, y.type.shape[2:]
    left = ops.reshape(x, [batch, dims.product(rows), depth])
    right = ops.reshape(y, [*y.type.shape[:2], dims.product(columns)])
    return ops.reshape(left @ right, [batch, *([*rows, *columns] or [1])])
