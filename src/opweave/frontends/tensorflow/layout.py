"""Reading the attributes that convolutions, pools and norms share. Our images are channels-last."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError, UnsupportedError
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.ir.dims import Dim, Shape
from opweave.operations.nn import Padding

Ints: TypeAlias = Sequence[int]


def is_channels_first(data_format: str) -> bool:
    if data_format not in ("NHWC", "NDHWC", "CHANNELS_LAST", "NCHW", "NCDHW", "CHANNELS_FIRST"):
        raise UnsupportedError(f"The data format {data_format!r} is not supported.")
    return data_format.startswith("NC") or data_format == "CHANNELS_FIRST"


def scalar(name: str, x: Tensor) -> Tensor:
    return ops.conform(x, (), f"The {name} must be a scalar, not {{}}.", x.type)


def size_list(name: str, sizes: object, count: int | None = None) -> Shape:
    """Return a `Sizes` input that must be a vector of `count` sizes, or of any number."""
    if not isinstance(sizes, list | tuple) or any(isinstance(size, list) for size in sizes):
        raise ShapeError(f"The {name} must be a vector, not {sizes}.")
    if count not in (None, len(sizes)):
        raise ShapeError(f"The {name} must have {count} elements, not {len(sizes)}.")
    return ops.as_shape(sizes)


class Window(NamedTuple):
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Padding


@dataclass(frozen=True)
class Layout:
    """The order of an op's axes: batch, channels and `rank` axes of space."""

    rank: int = 2
    data_format: str = "NHWC"

    def enter(self, x: Tensor) -> Tensor:
        expect_rank(x, "input", self.rank + 2)
        return ops.moveaxis(x, 1, -1) if is_channels_first(self.data_format) else x

    def leave(self, x: Tensor) -> Tensor:
        return ops.moveaxis(x, -1, 1) if is_channels_first(self.data_format) else x

    def ordered(self, name: str, values: Sequence[Dim]) -> Shape:
        """Return one value for each axis in channels-last order."""
        batch, *rest = size_list(name, values, self.rank + 2)
        return (batch, *rest[1:], rest[0]) if is_channels_first(self.data_format) else (*values,)

    @property
    def ndim(self) -> int:
        return self.rank + 2

    def spatial(self, name: str, values: Ints) -> tuple[int, ...]:
        """Return the entries for space of an attribute such as the strides."""
        batch, *space, channels = map(int, self.ordered(name, values))
        if (batch, channels) != (1, 1) or min(space) < 1:
            raise ShapeError(
                f"The {name} {list(values)} must be positive, and 1 for the batch and the channels."
            )
        return tuple(space)

    def padding(self, padding: str, explicit: Ints = ()) -> Padding:
        if padding in ("SAME", "VALID"):
            return "SAME" if padding == "SAME" else "VALID"
        if padding != "EXPLICIT":
            raise OpweaveError(f"The padding {padding!r} is not SAME, VALID or EXPLICIT.")
        before = self.ordered("padding before the axes", explicit[0::2])
        after = self.ordered("padding after the axes", explicit[1::2])
        batch, *space, channels = zip(before, after, strict=True)
        if (batch, channels) != ((0, 0), (0, 0)):
            raise ShapeError(f"The padding {list(explicit)} must be 0 for batch and channels.")
        return space

    def window(self, ksize: Ints, strides: Ints, padding: str, explicit: Ints = ()) -> Window:
        sizes, steps = self.spatial("ksize", ksize), self.spatial("strides", strides)
        return Window(sizes, steps, self.padding(padding, explicit))
