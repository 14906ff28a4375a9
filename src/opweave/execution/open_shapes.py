"""The types for which to compile a function ahead of its calls, from those that it declares."""

import math
from collections.abc import Callable, Sequence

from opweave.core.spec import TensorSpec
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.types import TensorType

# The sizes that kernels are tiled for, on a first axis and on any other. Every size runs.
_BATCH_HINT, _LENGTH_HINT = 8, 128
# An example of this many elements fills the tiles by itself, so any batch is tiled as a batch of
# one is, and shares its packed weights.
_LARGE_EXAMPLE = 4096


def one_example(specs: Sequence[TensorSpec]) -> list[TensorType] | None:
    """Return the types of a batch of one, if that decides all the sizes."""
    types = _with_sizes(specs, lambda axis: dims.fresh() if axis else 1)
    return types if all(type.is_static for type in types) else None


def tied(specs: Sequence[TensorSpec]) -> list[TensorType]:
    """Open axes at the same position have one size, which is not 0, as in most calls."""
    symbols: dict[int, Dim] = {}
    return _with_sizes(specs, lambda axis: symbols.setdefault(axis, _symbol(specs, axis, 1)))


def independent(specs: Sequence[TensorSpec], least: int) -> list[TensorType]:
    """Every open axis has a size of its own, from `least` up."""
    return _with_sizes(specs, lambda axis: _symbol(specs, axis, least))


def _symbol(specs: Sequence[TensorSpec], axis: int, least: int) -> Dim:
    shapes = (spec.shape or () for spec in specs)
    example = max(math.prod(size or _LENGTH_HINT for size in shape[1:]) for shape in shapes)
    batch = _BATCH_HINT if example < _LARGE_EXAMPLE else 1
    return dims.fresh(least=least, hint=_LENGTH_HINT if axis else batch)


def _with_sizes(specs: Sequence[TensorSpec], open_size: Callable[[int], Dim]) -> list[TensorType]:
    types = []
    for spec in specs:
        assert spec.dtype is not None and spec.shape is not None
        sizes = (open_size(axis) if size is None else size for axis, size in enumerate(spec.shape))
        types.append(TensorType(spec.dtype, tuple(sizes)))
    return types
