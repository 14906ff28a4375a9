"""Primitives that only this back end's rewrites make. Each is what one kernel computes."""

from dataclasses import dataclass

from opweave import dtypes
from opweave.core.primitive import Primitive
from opweave.dtypes import Array, DType
from opweave.ir.dims import Dim
from opweave.ir.types import TensorType
from opweave.operations.composites import Formula
from opweave.primitives.elementwise import broadcast_shape


@dataclass(frozen=True)
class Stored(Primitive):
    """The operand, laid out in memory in the order of its axes."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Product(Primitive):
    """A batch of convolutions, of which a matrix product is the case with a window of ones.

    x is [*batch, *space, depth], and the result [*batch, *space, columns]. The weights are
    [*batch, panels, *window, depth, width]: columns are cut into panels, the last padded.
    With a `group`, operands are narrow integers and sums int32. The weights then end in
    [depth / group, width * group], with each column's group together. Otherwise weights may be
    of a narrower type than x. With `by_pairs`, no sum of two neighbouring products exceeds int16.
    With a group, a float32 x is from `ToBytes`, and holds a group in each element.
    """

    columns: Dim
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    group: int = 1
    by_pairs: bool = False

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        rank = len(self.strides)
        batch = broadcast_shape(x.shape[: -rank - 1], weights.shape[: -rank - 3])
        sizes, window = x.shape[-rank - 1 : -1], weights.shape[-rank - 2 : -2]
        spans = zip(sizes, window, self.strides, self.dilations, strict=True)
        space = ((n - (k - 1) * d - 1) // s + 1 for n, k, s, d in spans)
        dtype = x.dtype if self.group == 1 else dtypes.int32
        return TensorType(dtype, (*batch, *space, self.columns))


@dataclass(frozen=True)
class Depthwise(Primitive):
    """Correlate each channel of [batch, *space, channels] with its own [*window, channels] taps."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def infer(self, x: TensorType, taps: TensorType) -> TensorType:
        spans = zip(x.shape[1:-1], taps.shape[:-1], self.strides, self.dilations, strict=True)
        space = ((n - (k - 1) * d - 1) // s + 1 for n, k, s, d in spans)
        return x.with_shape(x.shape[0], *space, x.shape[-1])


@dataclass(frozen=True)
class WinogradInput(Primitive):
    """Transform the overlapping patches behind each `tile` by `tile` block of a 3x3 convolution.

    [batch, height, width, channels] becomes [batch, tile rows, tile columns, points, channels].
    """

    tile: int

    def infer(self, x: TensorType) -> TensorType:
        batch, height, width, channels = x.shape
        counts = ((size - 2) // self.tile for size in (height, width))
        return x.with_shape(batch, *counts, (self.tile + 2) ** 2, channels)


@dataclass(frozen=True)
class WinogradProduct(Primitive):
    """Multiply transformed patches by [panels, points, channels, width] and transform back."""

    tile: int
    height: Dim
    width: Dim
    columns: Dim

    def infer(self, patches: TensorType, weights: TensorType) -> TensorType:
        return patches.with_shape(patches.shape[0], self.height, self.width, self.columns)


@dataclass(frozen=True)
class _Attention(Primitive):
    """`Attention` of queries, `parts` of keys, as many of values, and the formulas' operands.

    With `skips`, the score is monotonic in the dot product, and masks may rule out blocks of keys.
    With `has_bound`, a last operand is a scalar that no magnitude in a long part of keys exceeds.
    """

    score: Formula
    weight: Formula
    parts: int
    skips: bool
    has_bound: bool

    def infer(self, queries: TensorType, *others: TensorType) -> TensorType:
        batch = broadcast_shape(*(x.shape[:-2] for x in (queries, *others)))
        return queries.with_shape(*batch, queries.shape[-2], others[self.parts].shape[-1])


@dataclass(frozen=True)
class RowAttention(_Attention):
    """One query at a time."""


@dataclass(frozen=True)
class TiledAttention(_Attention):
    """Panels of queries at a time. The formulas' operands are [*batch, keys, padded queries]."""


@dataclass(frozen=True)
class ToBytes(Primitive):
    """Spread the range of each row of `x * factors` over a byte, with 0 exact.

    x is [*rows, pixels, channels], and the factors broadcast to it. A row of the result is float32
    only in name: `depth` bytes for each pixel, then the byte that stands for 0, then the scale,
    which is NaN if an element is not finite.
    """

    dtype: DType
    depth: int

    def infer(self, x: TensorType, factors: TensorType) -> TensorType:
        *rows, pixels, _ = broadcast_shape(x.shape, factors.shape)
        return x.with_shape(*rows, pixels * (self.depth // 4) + 2)
