"""Rewriting products and convolutions into the forms that the kernels take.

Weights are rearranged by ordinary primitives, so that happens once if they are fixed, and in a
kernel of its own if they are not.
"""

from dataclasses import replace

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.backends.cpu import quantize
from opweave.backends.cpu.kernels import tile, winograd
from opweave.backends.cpu.kernels.product import row_limit
from opweave.backends.cpu.narrowing import Narrow, as_bytes, as_float, as_int16, as_scaled
from opweave.backends.cpu.primitives import (
    Depthwise,
    Product,
    Stored,
    ToBytes,
    WinogradInput,
    WinogradProduct,
)
from opweave.backends.cpu.quantize import Scaled
from opweave.backends.cpu.target import Target
from opweave.core.tensor import Call, Tensor, is_weight_only, producer
from opweave.dtypes import DType
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.passes.rewrite import Rule
from opweave.primitives.elementwise import Cast
from opweave.primitives.linalg import Conv, MatMul
from opweave.primitives.shape import Broadcast, Pad, Reshape, Transpose

# Bytes of weights that arrive from memory in a cycle, for each core.
_MEMORY_BYTES_PER_CYCLE = 6
# Cycles to transform one vector of one point of a patch, each way.
_TRANSFORM_CYCLES = 4
_MANY_ROWS = 192  # Tiles of any height divide it.
_MIN_BYTE_DEPTH, _MAX_BYTE_TERMS = 16, 2**31 // (255 * 128)
_MAX_EXACT_TAPS = 2**24 // 384**2


def packing_rules(target: Target, strict: bool, storage: DType | None = None) -> list[Rule]:
    """With `storage`, large weights are quantised to that type."""
    packer = _Packer(target, strict, storage)
    tables = [] if storage is None else [quantize.table_rule(storage)]
    return [Rule((MatMul,), packer.matmul), Rule((Conv,), packer.conv), *tables]


def _shaped(x: Tensor, *shape: Dim) -> Tensor:
    return Reshape(shape)(x)


class _Packer:
    def __init__(self, target: Target, strict: bool, storage: DType | None) -> None:
        self._target, self._strict, self._storage = target, strict, storage

    def matmul(self, matmul: MatMul, x: Tensor, y: Tensor) -> Tensor | None:
        if _is_left_alone(x, y):
            return None
        shape = matmul.infer(x.type, y.type).shape
        x = _shaped(_with_whole_rows(x), *[1] * (len(shape) - x.ndim), *x.type.shape)
        batch = y.type.shape[:-2]
        if all(size == 1 for size in batch):  # One matrix for all, so every leading axis is rows.
            rank, batch = len(shape) - 1, ()
        else:
            rank, batch = 1, (1,) * (len(shape) - y.ndim) + batch
        weights = _shaped(y, *batch, *[1] * rank, *y.type.shape[-2:])
        return self._product(x, weights, (1,) * rank, (1,) * rank, shape[-rank - 1 : -1])

    def conv(self, conv: Conv, x: Tensor, kernel: Tensor) -> Tensor | None:
        if _is_left_alone(x, kernel):
            return None
        shape = conv.infer(x.type, kernel.type).shape
        *window, depth, filters = kernel.type.shape
        # Axes of one cell would only hide the axis along which pixels are neighbours.
        kept = [a for a, size in enumerate(x.type.shape[1:-1]) if (size, window[a]) != (1, 1)] or [
            0
        ]
        if len(kept) < len(window):
            strides, dilations = (
                tuple(each[a] for a in kept) for each in (conv.strides, conv.dilations)
            )
            x = _shaped(x, x.type.shape[0], *(x.type.shape[1 + a] for a in kept), x.type.shape[-1])
            kernel = _shaped(kernel, *(window[a] for a in kept), depth, filters)
            return _shaped(Conv(strides, dilations, conv.groups)(x, kernel), *shape)
        is_short = dims.estimate(window[-1]) < 2 * self._target.lanes(x.dtype)
        if depth == 1 and (conv.groups > 1 or (filters == 1 and is_short)):
            return _depthwise(conv, x, kernel)
        if size := self._winograd_tile(conv, x, kernel, shape):
            return self._winograd(size, x, kernel, shape)
        strides, dilations = (1, *conv.strides), (1, *conv.dilations)
        if conv.groups == 1:
            return self._product(
                x, _shaped(kernel, 1, *kernel.type.shape), strides, dilations, shape[:-1]
            )
        x = ops.moveaxis(_shaped(x, *x.type.shape[:-1], conv.groups, depth), -2, 0)
        weights = _shaped(kernel, 1, *window, depth, conv.groups, filters // conv.groups)
        result = self._product(x, ops.moveaxis(weights, -2, 0), strides, dilations, shape[:-1])
        return _shaped(ops.moveaxis(result, 0, -2), *shape)

    def _product(
        self,
        x: Tensor,
        weights: Tensor,
        strides: tuple[int, ...],
        dilations: tuple[int, ...],
        space: Shape,
    ) -> Tensor:
        """Multiply by weights of the shape [*batch, *window, depth, columns]."""
        columns, rows = weights.type.shape[-1], dims.product(space)
        lanes, product = self._target.lanes(x.dtype), Product(columns, strides, dilations)
        run = weights.type.shape[-2] * (weights.type.shape[-3] if dilations[-1] == 1 else 1)
        if dims.at_least(lanes // 2 - 1, columns) and dims.estimate(run) >= lanes:
            return _packed_product(product, x, weights, 1, rows)
        # Few rows wait for such weights in any layout, so they share the layout of many rows.
        is_streamed = self._is_large(weights) and dims.at_least(tile.MAX_SCATTERED_ROWS, rows)
        width = tile.panel_width(
            self._target, x.dtype, _MANY_ROWS if is_streamed else rows, columns, row_limit(space)
        )
        if (narrow := self._narrow_operands(x, weights)) is not None:
            return _narrow_product(product, *narrow, width)
        is_quantized = self._storage is not None and quantize.is_worth_narrowing(weights)
        if is_quantized and self._storage == dtypes.int8 and _suits_bytes(weights, len(strides)):
            return self._byte_product(product, x, weights, width)
        stored, scales = self._as_stored(weights, len(strides), is_quantized)
        sums = _packed_product(product, x, stored, width, rows)
        return sums if scales is None else sums * scales

    def _is_large(self, weights: Tensor) -> bool:
        size = weights.type.size * weights.dtype.itemsize
        return is_weight_only(weights) and dims.at_least(size, self._target.cache_bytes)

    def _as_stored(self, weights: Tensor, rank: int, is_quantized: bool) -> Scaled:
        """Return the weights that the kernel loads and widens, and the scales for its sums."""
        # Without vector instructions for it, widening would take longer than the product.
        may_stay = weights.dtype == dtypes.float32 and self._target.name != "portable"
        if may_stay and self._is_large(weights) and (own := as_scaled(weights)):
            if own.scales is None:
                return own
            if not self._strict and own.scales.type.size == own.scales.type.shape[-1]:
                return Scaled(own.stored, _shaped(own.scales, own.scales.type.size))
        if is_quantized and self._storage is not None:
            return quantize.narrowed(weights, self._storage, weights.ndim - rank - 2)
        return Scaled(weights, None)

    def _byte_product(self, product: Product, x: Tensor, weights: Tensor, width: int) -> Tensor:
        """Multiply int8 weights by activations that are scaled by row, or by image for a window."""
        target, rank = self._target, len(product.strides)
        by_pairs = target.byte_pairs is not None and target.byte_dot is None
        first, depth = weights.ndim - rank - 2, int(weights.type.shape[-2])
        extra, factors = -depth % 4, quantize.channel_factors(weights, first)
        levelled = _deepened(weights / factors, extra)
        stored, scales = quantize.narrowed(levelled, dtypes.int8, first, by_pairs)
        spans = zip(weights.type.shape[first:], product.strides, strict=False)
        shared = max((rank - axis for axis, span in enumerate(spans) if span != (1, 1)), default=0)
        operation = ToBytes(target.byte_type or dtypes.uint8, depth + extra)
        rows = quantize.to_bytes(x, factors, shared, operation)
        if by_pairs:
            width = min(width, (2 if target.registers == 16 else 4) * target.lanes(x.dtype))
        packed = _in_groups(stored, 4, width, first)
        sums = ops.astype(replace(product, group=4, by_pairs=by_pairs)(rows.words, packed), x.dtype)
        return (sums - rows.zero * quantize.column_totals(stored, first)) * rows.scales * scales

    def _narrow_operands(self, x: Tensor, weights: Tensor) -> tuple[Narrow, Tensor] | None:
        if x.dtype != dtypes.int32:
            return None
        signed = as_bytes(weights, dtypes.int8)
        stored = None if signed is None or signed.offset else signed.tensor
        byte_type = self._target.byte_type
        if stored is not None and byte_type is not None and (left := as_bytes(x, byte_type)):
            return left, stored
        left, right = as_int16(x), as_int16(weights)
        if left and stored is not None and self._is_large(stored):
            return left, stored  # The kernel widens them.
        return (left, right.tensor) if left and right else None

    def _winograd_tile(self, conv: Conv, x: Tensor, kernel: Tensor, shape: Shape) -> int:
        """Return the tile with which a cost model expects the fewest cycles, or 0 for none."""
        if self._strict or conv != Conv((1, 1), (1, 1)) or x.dtype != dtypes.float32:
            return 0
        if self._storage is not None:  # Its weights are larger, and it magnifies their rounding.
            return 0
        if kernel.type.shape[:2] != (3, 3) or not is_weight_only(kernel):
            return 0
        batch, height, width = map(dims.estimate, shape[:3])
        depth, filters = map(int, kernel.type.shape[2:])
        lanes = self._target.lanes(x.dtype)

        def cycles(size: int) -> float:
            points = (size + 2) ** 2 if size else 9
            patches = (
                batch * dims.ceil_divide(height, size or 1) * dims.ceil_divide(width, size or 1)
            )
            vectors = dims.ceil_divide(filters, lanes)
            products = (
                points * depth * vectors * max(patches / 2, 4 * lanes / _MEMORY_BYTES_PER_CYCLE)
            )
            transforms = points * patches * (dims.ceil_divide(depth, lanes) + vectors)
            return products + (_TRANSFORM_CYCLES * transforms if size else 0)

        return min((0, 2, 4), key=cycles) if min(depth, filters) >= lanes else 0

    def _winograd(self, size: int, x: Tensor, kernel: Tensor, shape: Shape) -> Tensor:
        _, *space, filters = shape
        extra = tuple((0, -length % size) for length in space)
        if extra != ((0, 0), (0, 0)):
            x = Pad(((0, 0), *extra, (0, 0)))(x, Tensor(np.zeros((), x.dtype)))
        patches = WinogradInput(size)(x)
        rows, depth = dims.product(patches.type.shape[:3]), kernel.type.shape[2]
        width = tile.panel_width(self._target, x.dtype, rows, filters, tile.MAX_SCATTERED_ROWS)
        # Many small products keep NumPy's BLAS from waking threads that spin during the first call.
        taps = ops.moveaxis(_in_panels(_shaped(kernel, 9, depth, filters), width, 0), 1, 2)
        weights = MatMul()(Tensor(winograd.weight_transform(size)), taps)
        return WinogradProduct(size, *shape[1:])(patches, ops.moveaxis(weights, 2, 1))


def _is_left_alone(x: Tensor, y: Tensor) -> bool:
    return x.dtype.kind == "c" or (is_weight_only(x) and is_weight_only(y))


def _with_whole_rows(x: Tensor) -> Tensor:
    """Store an operand whose rows are pieced together by a transpose, as attention's are."""
    match producer(x):
        case Call(Reshape(), [source]) if source.type.shape[-1:] != x.type.shape[-1:]:
            if (call := producer(source)) and isinstance(call.primitive, Transpose):
                return x if is_weight_only(x) else Stored()(x)
    return x


def _suits_bytes(weights: Tensor, rank: int) -> bool:
    """A first layer's few channels would not fill a group, and too many would overflow a sum."""
    terms = dims.product(weights.type.shape[-rank - 2 : -1])
    return weights.type.shape[-2] >= _MIN_BYTE_DEPTH and terms <= _MAX_BYTE_TERMS


def _packed_product(product: Product, x: Tensor, weights: Tensor, width: int, rows: Dim) -> Tensor:
    packed = _in_panels(weights, width, weights.ndim - len(product.strides) - 2)
    if not is_weight_only(packed) and _is_worth_storing(weights, rows):
        packed = Stored()(packed)
    return product(x, packed)


def _is_worth_storing(weights: Tensor, rows: Dim) -> bool:
    """Tell whether to copy weights that change into panels, or read them where they are."""
    while (call := producer(weights)) and isinstance(call.primitive, Reshape):
        weights = call.operands[0]
    return dims.estimate(rows) > 16 or (call is not None and isinstance(call.primitive, Transpose))


def _in_panels(weights: Tensor, width: int, axis: int) -> Tensor:
    """Cut the last axis into panels of `width`, and move the axis of panels to `axis`."""
    weights = _lengthened(weights, -weights.type.shape[-1] % width)
    *leading, columns = weights.type.shape
    return ops.moveaxis(_shaped(weights, *leading, columns // width, width), -2, axis)


def _lengthened(x: Tensor, extra: Dim) -> Tensor:
    """Add zeros at the end of the last axis."""
    widths = (*[(0, 0)] * (x.ndim - 1), (0, extra))
    return x if extra == 0 else Pad(widths)(x, Tensor(np.zeros((), x.dtype)))


def _deepened(weights: Tensor, extra: Dim) -> Tensor:
    """Add rows of zeros."""
    return ops.matrix_transpose(_lengthened(ops.matrix_transpose(weights), extra))


def _in_groups(weights: Tensor, group: int, width: int, axis: int) -> Tensor:
    """Cut weights into panels, with each column's `group` of neighbouring rows together."""
    weights = _deepened(weights, -weights.type.shape[-2] % group)
    *leading, depth, columns = weights.type.shape
    grouped = ops.matrix_transpose(_shaped(weights, *leading, depth // group, group, columns))
    grouped = _shaped(grouped, *leading, depth // group, columns * group)
    packed = _in_panels(grouped, width * group, axis)
    return packed if is_weight_only(packed) else Stored()(packed)


def _narrow_product(product: Product, x: Narrow, weights: Tensor, width: int) -> Tensor:
    """Multiply narrow integers in groups that fill an int32, then take out the zero point."""
    group, axis = 4 // x.tensor.dtype.itemsize, weights.ndim - len(product.strides) - 2
    *_, depth, columns = weights.type.shape
    packed = _in_groups(weights, group, width, axis)
    sums = replace(product, group=group)(_lengthened(x.tensor, -depth % group), packed)
    if not x.offset:
        return sums
    totals = ops.sum(
        ops.astype(weights, dtypes.int32), range(axis, weights.ndim - 1), keepdims=True
    )
    return sums - _shaped(totals, *totals.type.shape[:-2], columns) * x.offset


def _depthwise(conv: Conv, x: Tensor, kernel: Tensor) -> Tensor:
    *window, _, filters = kernel.type.shape
    # Sums of so few products of bytes are exact in float32, whose multiply-add is one instruction.
    is_exact = x.dtype == dtypes.int32 and dims.at_least(_MAX_EXACT_TAPS, dims.product(window))
    if is_exact and as_bytes(x, dtypes.int8) and as_bytes(kernel, dtypes.int8):
        return Cast(x.dtype)(_depthwise(conv, as_float(x), as_float(kernel)))
    if (copies := filters // conv.groups) != 1:
        repeated = Broadcast((*x.type.shape, copies))(_shaped(x, *x.type.shape, 1))
        x = Stored()(_shaped(repeated, *x.type.shape[:-1], filters))
    return Depthwise(conv.strides, conv.dilations)(x, _shaped(kernel, *window, filters))
