"""Taking the memory of tensors that a caller gives up."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.core.tensor import DeviceTensor, Tensor
from opweave.dtypes import Array
from opweave.errors import OpweaveError


class _Donated(Tensor):
    __slots__ = ()

    @property
    def _array(self) -> Array:  # type: ignore[override]
        raise OpweaveError(
            "This tensor was donated to a function, and its memory reused. "
            "Use the function's result, or leave the argument out of donate_argnums."
        )

    def __repr__(self) -> str:
        return "Tensor(donated)"


def donate(inputs: Sequence[Any], arrays: list[Any], indices: Sequence[int]) -> None:
    """Invalidate the tensors at `indices`, and leave arrays there that may be overwritten.

    Eager results are often views of one another, so memory that anything else sees is copied.
    A NumPy array is taken at the caller's word. A tensor on a device is left as it is.
    """
    for index in indices:
        if type(tensor := inputs[index]) is DeviceTensor:
            continue
        if type(tensor) is Tensor:
            del tensor._array
            tensor.__class__ = _Donated
        if isinstance(tensor, Tensor) and _is_shared(arrays, index):
            arrays[index] = arrays[index].copy()


def _is_shared(arrays: list[Array], index: int) -> bool:
    """Versions of Python count references differently, so compare with a view that nobody sees."""
    base = arrays[index].base
    if base is not None and not (isinstance(base, np.ndarray) and base.flags.owndata):
        return True
    is_view = base is not None
    del base
    own, of_base = _references(arrays, index)
    return own > _UNSHARED[0] or (is_view and of_base > _UNSHARED[1])


def _references(arrays: list[Array], index: int) -> tuple[int, int]:
    return sys.getrefcount(arrays[index]), sys.getrefcount(arrays[index].base)


_UNSHARED = _references([np.empty(1)[:]], 0)
