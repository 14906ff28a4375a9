"""Reductions, the indices of extremes, and running totals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Call, Tensor, producer
from opweave.formats.graph import ElementType
from opweave.frontends.graph.registry import Static, lowers
from opweave.frontends.tensorflow.host import arrays as host
from opweave.frontends.tensorflow.host import selection
from opweave.frontends.tensorflow.integers import scalar, vector
from opweave.frontends.tensorflow.lowerings.casts import element_type
from opweave.frontends.tensorflow.lowerings.elementwise import conjugate
from opweave.primitives.host import Host


def _euclidean_norm(x: Tensor, axis: Any, *, keepdims: bool) -> Tensor:
    wide = ops.widened(x)
    total = ops.sum(wide * conjugate(wide), axis, keepdims=keepdims)
    if x.dtype.kind in "iu":
        total = ops.astype(total, dtypes.float64)
    return ops.astype(ops.sqrt(total), x.dtype)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "All": ops.all,
    "Any": ops.any,
    "EuclideanNorm": _euclidean_norm,
    "Max": ops.max,
    "Mean": ops.mean,
    "Min": ops.min,
    "Prod": ops.prod,
    "Sum": ops.sum,
}


def _all_indices(x: Tensor, filler: int) -> Tensor:
    """If x is `Where` of a vector, give a row to every element, with a filler for those left out.

    Decoders find how far their cache is filled in this way, and a fixed size keeps a loop native.
    """
    match producer(x):
        case Call(Host(function=selection.where), [flags]) if (
            flags.ndim == 1 and flags.dtype.kind != "c"
        ):
            indices = ops.iota(flags.type.shape[0])
            return ops.expand_dims(ops.where(ops.astype(flags, dtypes.bool_), indices, filler), 1)
    return x


def _register_reduction(name: str, reduce: Callable[..., Tensor]) -> None:
    @lowers(name)
    def reduction(input: Tensor, reduction_indices: Static, *, keep_dims: bool = False) -> Tensor:
        axes = vector(reduction_indices, "reduction_indices")
        if name in ("Max", "Min") and {0, -2} & set(axes):
            input = _all_indices(input, dtypes.extremes(dtypes.int64)[name == "Min"])
        return reduce(input, axes, keepdims=keep_dims)


for _name, _reduce in _REDUCTIONS.items():
    _register_reduction(_name, _reduce)


@lowers("ArgMax")
def arg_max(input: Tensor, dimension: Static, *, output_type: ElementType = dtypes.int64) -> Tensor:
    return ops.astype(ops.argmax(input, scalar(dimension, "dimension")), element_type(output_type))


@lowers("ArgMin")
def arg_min(input: Tensor, dimension: Static, *, output_type: ElementType = dtypes.int64) -> Tensor:
    return ops.astype(ops.argmin(input, scalar(dimension, "dimension")), element_type(output_type))


def _cumulative_logsumexp(x: Tensor, axis: int) -> Tensor:
    ops.expect_kind("CumulativeLogsumexp", x, "f")
    wide = ops.widened(x)
    (totals,) = ops.host_call(host.running_logsumexp, [wide], [wide.type], axis=axis)
    return ops.astype(totals, x.dtype)


def _register_scan(name: str, scan: Callable[[Tensor, int], Tensor], initial: float) -> None:
    @lowers(name)
    def running(
        x: Tensor, axis: Static, *, exclusive: bool = False, reverse: bool = False
    ) -> Tensor:
        axis = ops.normalize_axis(scalar(axis, "axis"), x.ndim)
        totals = scan(ops.flip(x, axis=axis) if reverse else x, axis)
        if exclusive:
            widths = [(int(each == axis), 0) for each in range(x.ndim)]
            totals = ops.narrow(ops.pad(totals, widths, initial), axis, 0, x.type.shape[axis])
        return ops.flip(totals, axis=axis) if reverse else totals


_register_scan("Cumsum", ops.cumulative_sum, 0)
_register_scan("Cumprod", ops.cumulative_prod, 1)
_register_scan("CumulativeLogsumexp", _cumulative_logsumexp, -np.inf)
