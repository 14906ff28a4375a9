"""Ops that describe a tensor's shape or change it, and that reorder or repeat its elements."""

from collections.abc import Sequence

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.dtypes import DType
from opweave.errors import OpweaveError
from opweave.frontends.graph.registry import Sizes, Static, lowers
from opweave.frontends.tensorflow import integers, subscripts
from opweave.frontends.tensorflow.host import arrays as host
from opweave.ir import dims


@lowers("Shape")
def shape(input: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    return ops.shape_of(input, out_type)


@lowers("ShapeN")
def shape_n(input: list[Tensor], *, out_type: DType = dtypes.int32) -> list[Tensor]:
    return [ops.shape_of(x, out_type) for x in input]


@lowers("Size")
def size(input: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    return ops.size_of(input, out_type)


@lowers("Rank")
def rank(input: Tensor) -> Tensor:
    return ops.from_dims(input.ndim, dtypes.int32)


@lowers("EnsureShape")
def ensure_shape(input: Tensor, *, shape: Sequence[int | None] | None) -> Tensor:
    if shape is None:
        return input
    message = "A tensor of the shape {} was declared to have the shape {}.", input.type.shape, shape
    ops.require_equal(input.ndim, len(shape), *message)
    sizes = zip(input.type.shape, shape, strict=True)
    return ops.conform(input, [n if wanted is None else wanted for n, wanted in sizes], *message)


@lowers("Reshape")
def reshape(tensor: Tensor, shape: Sizes) -> Tensor:
    return ops.reshape(tensor, integers.vector(shape, "shape"))


@lowers("ExpandDims")
def expand_dims(input: Tensor, dim: Static) -> Tensor:
    return ops.expand_dims(input, integers.scalar(dim, "dim"))


@lowers("Squeeze")
def squeeze(input: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    if squeeze_dims:
        return ops.squeeze(input, list({ops.normalize_axis(a, input.ndim) for a in squeeze_dims}))
    # Unlike `==`, the truth of a symbolic difference raises NotStaticError if it is undecided.
    return ops.squeeze(input, [axis for axis, size in enumerate(input.type.shape) if not size - 1])


@lowers("Transpose")
def transpose(x: Tensor, perm: Static) -> Tensor:
    return ops.permute_dims(x, integers.vector(perm, "perm"))


@lowers("ConjugateTranspose")
def conjugate_transpose(x: Tensor, perm: Static) -> Tensor:
    return transpose(ops.conj(x) if x.dtype.kind == "c" else x, perm)


@lowers("DeepCopy")
def deep_copy(x: Tensor) -> Tensor:
    return x


@lowers("ReverseV2")
def reverse_v2(tensor: Tensor, axis: Static) -> Tensor:
    return ops.flip(tensor, axis=integers.vector(axis, "axis")) if tensor.ndim else tensor


@lowers("Reverse")
def reverse(tensor: Tensor, dims: Static) -> Tensor:
    return ops.flip(
        tensor, axis=np.flatnonzero(integers.vector(dims, "dims", tensor.ndim)).tolist()
    )


@lowers("Roll")
def roll(input: Tensor, shift: Tensor, axis: Static) -> Tensor:
    axes = [ops.normalize_axis(each, input.ndim) for each in integers.vector(axis, "axis")]
    shifts = subscripts.elements(shift if shift.ndim else shift[None], "shift", len(axes))
    for along, by in zip(axes, shifts, strict=True):
        size = input.type.shape[along]
        if is_concrete(by) and isinstance(size, int):
            moved = int(by) % max(size, 1)
            input = ops.concat(ops.split(input, [size - moved, moved], along)[::-1], axis=along)
        else:
            indices = (ops.iota(size) - ops.as_indices(by)) % dims.maximum(size, 1)
            input = ops.gather(input, indices, along, clamp=True)
    return input


@lowers("Tile")
def tile(input: Tensor, multiples: Sizes) -> Tensor:
    return ops.tile(input, integers.vector(multiples, "multiples"))


@lowers("BroadcastTo")
def broadcast_to(input: Tensor, shape: Sizes) -> Tensor:
    return ops.broadcast_to(input, integers.vector(shape, "shape"))


@lowers("BroadcastArgs")
def broadcast_args(s0: Tensor, s1: Tensor) -> Tensor:
    shapes = [tuple(integers.vector(ops.to_dims(x), "shape")) for x in (s0, s1)]
    return ops.from_dims(ops.broadcast_shapes(*shapes), s0.dtype)


@lowers("BroadcastGradientArgs", outputs=("r0", "r1"))
def broadcast_gradient_args(s0: Tensor, s1: Tensor) -> tuple[Tensor, ...]:
    for name, x in (("s0", s0), ("s1", s1)):
        integers.expect_rank(x, name, 1)
        ops.expect_kind("A shape", x, "i")
    return ops.host_call(host.repeated_axes, [s0, s1], [(s0.dtype, [None]), (s1.dtype, [None])])


def _axis_order(source: str, target: str) -> list[int]:
    """Return where each of the axes of one data format is in another."""
    if sorted(source) != sorted(target) or len(set(source)) != len(source):
        raise OpweaveError(f"The format {target!r} is no permutation of {source!r}.")
    return [target.index(letter) for letter in source]


@lowers("DataFormatDimMap")
def data_format_dim_map(x: Tensor, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> Tensor:
    order = _axis_order(src_format, dst_format)
    return ops.gather(ops.from_dims(order, x.dtype), x % len(order))


@lowers("DataFormatVecPermute")
def data_format_vec_permute(
    x: Tensor, *, src_format: str = "NHWC", dst_format: str = "NCHW"
) -> Tensor:
    integers.expect_rank(x, "x", 1, or_more=True)
    formats = [dst_format, src_format]
    if int(x.type.shape[0]) != len(src_format):  # It has only the axes of space.
        formats = [each.replace("N", "").replace("C", "") for each in formats]
    order = _axis_order(*formats)
    x = ops.conform(x, (len(order), *x.type.shape[1:]), "{} does not fit the format.", x.type)
    return ops.gather(x, ops.from_dims(order))
