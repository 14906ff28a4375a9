"""The types for which to compile a function ahead of its calls, from those that it declares."""

from collections.abc import Callable, Sequence

from opweave.core.spec import TensorSpec
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.types import TensorType

# The sizes that kernels are tiled for, on a first axis and on any other. Every size runs.
_BATCH_HINT, _LENGTH_HINT = 8, 128


def one_example(specs: Sequence[TensorSpec]) -> list[TensorType] | None:
    """Return the types of a batch of one, if that decides all the sizes."""
    types = _with_sizes(specs, lambda axis: dims.fresh() if axis else 1)
    return types if all(type.is_static for type in types) else None


def tied(specs: Sequence[TensorSpec]) -> list[TensorType]:
    """Open axes at the same position have one size, which is not 0, as in most calls."""
    symbols: dict[int, Dim] = {}
    return _with_sizes(specs, lambda axis: symbols.setdefault(axis, _symbol(axis, 1)))


def independent(specs: Sequence[TensorSpec], least: int) -> list[TensorType]:
    """Every open axis has a size of its own, from `least` up."""
    return _with_sizes(specs, lambda axis: _symbol(axis, least))


def _symbol(axis: int, least: int) -> Dim:
    return dims.fresh(least=least, hint=_LENGTH_HINT if axis else _BATCH_HINT)


def _with_sizes(specs: Sequence[TensorSpec], open_size: Callable[[int], Dim]) -> list[TensorType]:
    types = []
    for spec in specs:
        assert spec.dtype is not None and spec.shape is not None
        sizes = (open_size(axis) if size is None else size for axis, size in enumerate(spec.shape))
        types.append(TensorType(spec.dtype, tuple(sizes)))
    return types
