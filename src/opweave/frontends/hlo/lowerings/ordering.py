"""Sorting by any comparator, and the greatest elements."""

from collections.abc import Mapping, Sequence
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.hlo.registry import Body, lowers, tensorflow_op
from opweave.ir import dims


@lowers("sort")
def sort(*xs: Tensor, regions: Sequence[Body], dimension: int = -1) -> list[Tensor]:
    """The sort is always stable."""
    axis, shape = ops.normalize_axis(dimension, xs[0].ndim), xs[0].type.shape
    moved = [
        ops.moveaxis(ops.conform(x, shape, "The operands of a sort differ in shape."), axis, -1)
        for x in xs
    ]
    *leading, size = shape = moved[0].type.shape
    order = _order(list(map(ops.stop_gradient, moved)), regions[0])
    indices = (
        ops.reshape(ops.multiply(ops.iota(dims.product(leading)), size), (*leading, 1)) + order
    )
    return [
        ops.moveaxis(ops.gather(ops.reshape(x, [-1]), indices, clamp=True), -1, axis) for x in moved
    ]


def _order(keys: list[Tensor], is_less: Body) -> Tensor:
    """Sort the indices along the last axis with a bitonic network, which takes any comparator.

    Every exchange puts the lesser element first, so partners past the end can simply be left out.
    """
    shape = keys[0].type.shape
    size = shape[-1]
    indices = ops.iota(size)

    def precedes(left: list[Tensor], right: list[Tensor]) -> Tensor:
        return is_less(*(x for pair in zip(left[1:], right[1:], strict=True) for x in pair))[0]

    def exchange(values: Any) -> list[Tensor]:
        half, distance, *mine = values
        partners = indices ^ ops.where(ops.equal(distance, half), 2 * half - 1, distance)
        theirs = [ops.gather(x, partners, -1, clamp=True) for x in mine]
        stays_first = precedes(mine, theirs) | ~precedes(theirs, mine) & ops.less(
            mine[0], theirs[0]
        )
        swaps = (stays_first ^ ops.less(indices, partners)) & ops.less(partners, size)
        is_merged = ops.equal(distance, 1)
        half = ops.where(is_merged, 2 * half, half)
        distance = ops.where(is_merged, half, ops.bitwise_right_shift(distance, 1))
        return [
            half,
            distance,
            *(ops.where(swaps, y, x) for x, y in zip(mine, theirs, strict=True)),
        ]

    one = ops.asarray(1, dtype=dtypes.int64)
    initial = [one, one, ops.broadcast_to(indices, shape), *keys]
    results: Any = ops.while_loop(lambda values: ops.less(values[0], size), exchange, initial)
    return results[2]


@lowers("chlo.top_k", "@mhlo.topk", "@stablehlo.dynamic_top_k")
def top_k(x: Tensor, k: Tensor | None = None, *, attrs: Mapping[str, Any]) -> list[Tensor]:
    if k is None:
        k = ops.asarray(attrs.get("mhlo.attributes", attrs)["k"])
    return list(tensorflow_op("TopKV2", x, k))
