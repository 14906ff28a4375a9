"""Ops that TensorFlow's lowerings serve, as they are or with their operands put in order."""

import functools
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import UnsupportedError
from opweave.formats.tflite import Operator
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.tflite.fixed_point import round_within
from opweave.frontends.tflite.quantized import activate, scale_blocks
from opweave.frontends.tflite.registry import Operand, lowers, tensorflow_op

# These move or compare stored values, so they are the same for quantised tensors.
_MOVING = {
    "BROADCAST_TO": "BroadcastTo",
    "DENSIFY": "Identity",  # The reader has expanded its input.
    "DEPTH_TO_SPACE": "DepthToSpace",
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "FILL": "Fill",
    "GATHER_ND": "GatherNd",
    "MATRIX_DIAG": "MatrixDiag",
    "MATRIX_SET_DIAG": "MatrixSetDiag",
    "MAXIMUM": "Maximum",
    "MINIMUM": "Minimum",
    "MIRROR_PAD": "MirrorPad",
    "PACK": "Pack",
    "RANK": "Rank",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
    "REVERSE_SEQUENCE": "ReverseSequence",
    "REVERSE_V2": "ReverseV2",
    "SCATTER_ND": "ScatterNd",
    "SELECT": "Select",
    "SELECT_V2": "SelectV2",
    "SHAPE": "Shape",
    "SLICE": "Slice",
    "SPACE_TO_DEPTH": "SpaceToDepth",
    "SPARSE_TO_DENSE": "SparseToDense",
    "SQUEEZE": "Squeeze",
    "TILE": "Tile",
    "UNIQUE": "Unique",
    "UNPACK": "Unpack",
    "WHERE": "Where",
    "ZEROS_LIKE": "ZerosLike",
}
_COMPUTING = {
    "ADD_N": "AddN",
    "ATAN2": "Atan2",
    "BITWISE_XOR": "BitwiseXor",
    "BROADCAST_ARGS": "BroadcastArgs",
    "BUCKETIZE": "Bucketize",
    "CEIL": "Ceil",
    "COMPLEX_ABS": "ComplexAbs",
    "CUMSUM": "Cumsum",
    "FAKE_QUANT": "FakeQuantWithMinMaxArgs",
    "FLOOR": "Floor",
    "FLOOR_DIV": "FloorDiv",
    "FLOOR_MOD": "FloorMod",
    "IMAG": "Imag",
    "LOCAL_RESPONSE_NORMALIZATION": "LRN",
    "LOGICAL_AND": "LogicalAnd",
    "LOGICAL_NOT": "LogicalNot",
    "LOGICAL_OR": "LogicalOr",
    "NEG": "Neg",
    "ONE_HOT": "OneHot",
    "POW": "Pow",
    "RANGE": "Range",
    "REAL": "Real",
    "RFFT2D": "RFFT2D",
    "RIGHT_SHIFT": "RightShift",
    "ROUND": "Round",
    "SEGMENT_SUM": "SegmentSum",
    "SIGN": "Sign",
    "SQUARE": "Square",
    "UNSORTED_SEGMENT_MAX": "UnsortedSegmentMax",
    "UNSORTED_SEGMENT_MIN": "UnsortedSegmentMin",
    "UNSORTED_SEGMENT_PROD": "UnsortedSegmentProd",
    "UNSORTED_SEGMENT_SUM": "UnsortedSegmentSum",
}


def _computing(name: str, *inputs: Operand, **options: Any) -> Any:
    if any(x.is_quantized for x in inputs):
        raise UnsupportedError(f"{name} of quantised values is not supported.")
    return tensorflow_op(name, *inputs, **options)


def _moving(name: str, *inputs: Operand, **options: Any) -> Any:
    return tensorflow_op(name, *inputs, **options)


for _lower, _table in ((_moving, _MOVING), (_computing, _COMPUTING)):
    for _name, _same in _table.items():
        lowers(_name)(functools.partial(_lower, _same))


def _scalar(x: Operand) -> Tensor:
    """TFLite takes any tensor of one element for a scalar."""
    return ops.reshape(x.tensor, ())


def _zero(x: Operand) -> Any:
    return x.zero_point if x.is_quantized else None


@lowers("RESHAPE")
def reshape(x: Operand, shape: Operand | None = None, *, new_shape: tuple[int, ...]) -> Tensor:
    if shape is not None and shape.tensor.ndim == 1:
        return ops.reshape(x.tensor, ops.to_dims(shape.tensor))
    # Old converters wrote a scalar's shape as [0].
    return ops.reshape(x.tensor, () if new_shape == (0,) else new_shape)


@lowers("EXPAND_DIMS")
def expand_dims(x: Operand, axis: Operand) -> Tensor:
    return tensorflow_op("ExpandDims", x, _scalar(axis))


@lowers("TRANSPOSE")
def transpose(x: Operand, axes: Operand) -> Tensor:
    return ops.permute_dims(x.tensor, ops.static(axes.tensor).tolist())


@lowers("SPLIT")
def split(axis: Operand, x: Operand, *, num_split: int) -> list[Tensor]:
    return tensorflow_op("Split", _scalar(axis), x, num_split=num_split)


@lowers("SPLIT_V")
def split_v(x: Operand, sizes: Operand, axis: Operand, *, num_split: int) -> list[Tensor]:
    return tensorflow_op("SplitV", x, sizes, _scalar(axis), num_split=num_split)


@lowers("CONCATENATION")
def concatenation(*parts: Operand, out: Operand, axis: int, activation: str) -> Tensor:
    def on_output_scale(x: Operand) -> Tensor:
        """Only the kernel for uint8 rescales."""
        if x.dtype != dtypes.uint8 or not x.is_quantized:
            return x.tensor
        if (x.scale, x.zero_point) == (out.scale, out.zero_point):
            return x.tensor
        ratio = x.scale * (1 / out.scale)
        table = np.arange(256, dtype=np.float32) * ratio + np.float32(-x.zero_point) * ratio
        steps = round_within(ops.asarray(table), -out.zero_point, 255 - out.zero_point)
        return ops.gather(ops.astype(steps + out.zero_point, out.dtype), x.tensor, clamp=True)

    return activate(ops.concat(list(map(on_output_scale, parts)), axis=axis), activation)


@lowers("PAD", "PADV2")
def pad(x: Operand, widths: Operand, fill: Operand | None = None, *, out: Operand) -> Tensor:
    value = _zero(out) if fill is None else _scalar(fill)
    return ops.pad(x.tensor, ops.to_dims(widths.tensor), value)


@lowers("SPACE_TO_BATCH_ND")
def space_to_batch(x: Operand, block: Operand, widths: Operand, *, out: Operand) -> Tensor:
    space = ops.to_dims(widths.tensor)
    rest = [(0, 0)] * (x.tensor.ndim - 1 - len(space))
    padded = ops.pad(x.tensor, [(0, 0), *space, *rest], _zero(out))
    return tensorflow_op("SpaceToBatchND", padded, block, ops.asarray([[0, 0]] * len(space)))


@lowers("STRIDED_SLICE")
def strided_slice(
    x: Operand, begin: Operand, end: Operand, strides: Operand, *, offset: bool, **masks: int
) -> Tensor:
    stop = begin.tensor + end.tensor if offset else end.tensor
    return tensorflow_op("StridedSlice", x, begin, stop, strides, scope=None, **masks)


@lowers("GATHER")
def gather(x: Operand, indices: Operand, *, axis: int, batch_dims: int) -> Tensor:
    return tensorflow_op("GatherV2", x, indices, ops.asarray(axis), batch_dims=batch_dims)


@lowers("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Operand, table: Operand, *, out: Operand) -> Tensor:
    if table.info.block_scales is not None:
        parts = table.tensor, ops.asarray(table.info.block_scales)
        return ops.astype(scale_blocks(*(ops.gather(x, indices.tensor) for x in parts)), out.dtype)
    if table.dtype == out.dtype:
        return ops.gather(table.tensor, indices.tensor)
    rows = ops.astype(ops.bitcast(ops.gather(table.tensor, indices.tensor), dtypes.int8), out.dtype)
    if table.scales.size == 1:
        return rows * table.scale
    scales = table.scales.reshape([-1] + [1] * (rows.ndim - 1))
    return rows * ops.gather(ops.asarray(scales), indices.tensor, clamp=True)


@lowers("TOPK_V2")
def top_k(x: Operand, k: Operand, *, operator: Operator) -> tuple[Tensor, Tensor]:
    values, indices = tensorflow_op("TopKV2", x, ops.astype(_scalar(k), dtypes.int32))
    return values, ops.astype(indices, Operand(operator.outputs[1]).dtype)


@lowers("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Operand, update: Operand, starts: Operand) -> Tensor:
    """Starts are moved so that the update fits."""

    def overwrite(whole: Tensor, part: Tensor, axis: int) -> Tensor:
        if axis == whole.ndim:
            return part
        size, room = part.type.shape[axis], whole.type.shape[axis] - part.type.shape[axis]
        if room == 0:
            return overwrite(whole, part, axis + 1)
        ops.require(room, "The update {} is larger than {}.", part.type, whole.type)
        rows = ops.clip(ops.as_indices(starts.tensor[axis]), 0, room) + ops.iota(size)
        part = overwrite(ops.gather(whole, rows, axis, clamp=True), part, axis + 1)
        updated = ops.scatter(ops.moveaxis(whole, axis, 0), rows, ops.moveaxis(part, axis, 0))
        return ops.moveaxis(updated, 0, axis)

    return overwrite(x.tensor, update.tensor, 0)


def _random(name: str, *inputs: Operand, out: Operand, scope: Scope, **seeds: int) -> Tensor:
    return tensorflow_op(
        name, *inputs, scope=scope, dtype=out.dtype, output_dtype=out.dtype, **seeds
    )


for _name in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"):
    lowers(_name)(functools.partial(_random, _name.title().replace("_", "")))
