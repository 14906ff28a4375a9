"""Matrix products, convolutions, transforms and solvers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.formats.stablehlo import Type
from opweave.frontends.hlo.lowerings.shapes import dilated, padded
from opweave.frontends.hlo.registry import lowers, tensorflow_op
from opweave.ir import dims


def _for_sums(x: Tensor, out: Type) -> Tensor:
    """Operands may be narrower than the result, whose type the sums have."""
    assert out.dtype is not None
    if out.dtype == dtypes.bool_:
        return ops.astype(x, dtypes.int32)
    return ops.astype(x, dtypes.float32 if dtypes.is_half(out.dtype) else out.dtype)


@lowers("dot_general")
def dot_general(
    x: Tensor,
    y: Tensor,
    *,
    lhs_batching_dimensions: Sequence[int],
    rhs_batching_dimensions: Sequence[int],
    lhs_contracting_dimensions: Sequence[int],
    rhs_contracting_dimensions: Sequence[int],
    out: Any,
) -> Tensor:
    def grouped(x: Tensor, batch: Sequence[int], summed: Sequence[int]) -> tuple[Any, ...]:
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        return free, *([x.type.shape[axis] for axis in axes] for axes in (batch, free, summed))

    left, batch, rows, depth = grouped(x, lhs_batching_dimensions, lhs_contracting_dimensions)
    right, _, columns, _ = grouped(y, rhs_batching_dimensions, rhs_contracting_dimensions)
    message = "{} cannot be multiplied by {}.", x.type, y.type
    x = ops.permute_dims(x, [*lhs_batching_dimensions, *left, *lhs_contracting_dimensions])
    y = ops.permute_dims(y, [*rhs_batching_dimensions, *rhs_contracting_dimensions, *right])
    y = ops.conform(y, (*batch, *depth, *columns), *message)
    x = ops.reshape(x, (*batch, dims.product(rows), dims.product(depth)))
    y = ops.reshape(y, (*batch, dims.product(depth), dims.product(columns)))
    product = ops.matmul(_for_sums(x, out), _for_sums(y, out))
    return ops.astype(ops.reshape(product, (*batch, *rows, *columns)), out.dtype)


@lowers("dot")
def dot(x: Tensor, y: Tensor, *, out: Any) -> Tensor:
    return ops.astype(ops.matmul(_for_sums(x, out), _for_sums(y, out)), out.dtype)


@lowers("convolution", "dynamic_conv")
def convolution(
    x: Tensor,
    kernel: Tensor,
    open_padding: Tensor | None = None,
    *,
    attrs: Mapping[str, Any],
    out: Any,
    window_strides: Sequence[int] = (),
    padding: Any = (),
    lhs_dilation: Sequence[int] = (),
    rhs_dilation: Sequence[int] = (),
    window_reversal: Sequence[bool] = (),
    feature_group_count: int = 1,
    batch_group_count: int = 1,
) -> Tensor:
    def layout(side: str) -> list[int]:
        names = "batch_dimension", "spatial_dimensions", "feature_dimension"
        batch, space, channels = (attrs[f"{side}_{name}"] for name in names)
        return [batch, *space, channels]

    ends = attrs["kernel_input_feature_dimension"], attrs["kernel_output_feature_dimension"]
    x = ops.permute_dims(_for_sums(x, out), layout("input"))
    kernel = ops.permute_dims(_for_sums(kernel, out), [*attrs["kernel_spatial_dimensions"], *ends])
    kernel = ops.flip(kernel, axis=[axis for axis, flips in enumerate(window_reversal) if flips])
    rank, groups = x.ndim - 2, feature_group_count * batch_group_count
    if batch_group_count > 1:  # Each part of the batch becomes a group of channels.
        size, *space, channels = x.type.shape
        size //= batch_group_count
        x = ops.moveaxis(ops.reshape(x, (batch_group_count, size, *space, channels)), 0, -2)
        x = ops.reshape(x, (size, *space, batch_group_count * channels))
    given = np.array(padding if open_padding is None else ops.to_dims(open_padding), object)
    widths = given.reshape(rank, 2).tolist() if given.size else [[0, 0]] * rank
    strides, spacing, dilations = (
        list(each) or [1] * rank for each in (window_strides, lhs_dilation, rhs_dilation)
    )
    if not rank:
        result = _convolve(x[:, None], kernel[None], [1], [[0, 0]], [1], [1], groups)[:, 0]
    else:
        result = _convolve(x, kernel, strides, widths, spacing, dilations, groups)
    order = layout("output")
    return ops.astype(
        ops.permute_dims(result, [order.index(at) for at in range(rank + 2)]), out.dtype
    )


def _convolve(
    x: Tensor,
    kernel: Tensor,
    strides: list[int],
    widths: list[list[Any]],
    spacing: list[int],
    dilations: list[int],
    groups: int,
) -> Tensor:
    """`spacing` spreads the input out first, as a transposed convolution does."""
    if max(spacing) > 1 and max(strides) == groups == 1:
        batch, *space, _ = x.type.shape
        reaches = [(n - 1) * step for n, step in zip(kernel.type.shape, dilations, strict=False)]
        cuts = [[reach - n for n in pair] for reach, pair in zip(reaches, widths, strict=True)]
        if all(ops.proves(n) for pair in cuts for n in pair):
            axes = zip(space, spacing, reaches, cuts, strict=True)
            sizes = [(n - 1) * step + 1 + reach - sum(pair) for n, step, reach, pair in axes]
            turned = ops.matrix_transpose(ops.flip(kernel, axis=range(len(space))))
            shape = ops.as_shape((batch, *sizes, kernel.type.shape[-1]))
            return ops.conv_transpose(x, turned, shape, spacing, cuts, dilations)
    x = padded(dilated(x, [1, *spacing, 1]), [[0, 0], *widths, [0, 0]])
    return ops.conv(x, kernel, strides, "VALID", dilations, groups)


@lowers("batch_norm_inference")
def batch_norm_inference(x: Tensor, *parts: Tensor, epsilon: float, feature_index: int) -> Tensor:
    shape = [-1, *[1] * (x.ndim - 1 - feature_index)]
    scale, offset, mean, variance = (ops.reshape(part, shape) for part in parts)
    return (x - mean) * (scale / ops.sqrt(variance + epsilon)) + offset


@lowers("fft")
def fft(x: Tensor, *, fft_type: str, fft_length: Sequence[int]) -> Tensor:
    name = fft_type + (f"{len(fft_length)}D" if len(fft_length) > 1 else "")
    lengths = [ops.from_dims(fft_length, dtypes.int32)] if "R" in fft_type else []
    return tensorflow_op(name, x, *lengths)


@lowers("cholesky")
def cholesky(x: Tensor, *, lower: bool = False) -> Tensor:
    return (
        tensorflow_op("Cholesky", x)
        if lower
        else ops.matrix_transpose(tensorflow_op("Cholesky", ops.matrix_transpose(x)))
    )


@lowers("triangular_solve")
def triangular_solve(
    a: Tensor, b: Tensor, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Tensor:
    if unit_diagonal:
        indices = ops.iota(a.type.shape[-1])
        a = ops.where(ops.equal(indices[:, None], indices), 1, a)
    if transpose_a == "ADJOINT" and a.dtype.kind == "c":
        a = ops.conj(a)
    if (transpose_a != "NO_TRANSPOSE") == left_side:
        a, lower = ops.matrix_transpose(a), not lower
    if left_side:
        return tensorflow_op("MatrixTriangularSolve", a, b, lower=lower)
    return ops.matrix_transpose(
        tensorflow_op("MatrixTriangularSolve", a, ops.matrix_transpose(b), lower=lower)
    )
