"""Telling which calls a program accepts, in a few steps that do not loop over axes in Python."""

import operator
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opweave.core.tensor import Data
from opweave.dtypes import Array
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.types import TensorType

# What a program was traced with. An array stands for itself alone.
Arguments: TypeAlias = Sequence[TensorType | Array]
# For each array in turn, its device, its dtype, its rank and its sizes.
Key: TypeAlias = tuple[Hashable, ...]


def key_of(arrays: Sequence[Data]) -> Key:
    words: list[Hashable] = []
    for array in arrays:
        words += array.device, array.dtype, array.ndim
        words += array.shape
    return tuple(words)


class Pattern:
    """The calls that fit `arguments`, on any device. A symbol has one size, within its bounds."""

    def __init__(self, arguments: Arguments) -> None:
        words: list[Hashable] = []
        # For each word of a key, where `key + words` has the value that it must equal.
        indices: list[int] = []
        firsts: dict[Dim, int] = {}
        count = sum(3 + argument.ndim for argument in arguments)
        for argument in arguments:
            start = len(words)
            words += None, argument.dtype, argument.ndim, *argument.shape
            indices += start, count + start + 1, count + start + 2
            for at, dim in enumerate(argument.shape, start + 3):
                indices.append(count + at if type(dim) is int else firsts.setdefault(dim, at))
        self._words, self.description = tuple(words), describe(arguments)
        self._nonzero = tuple(at for dim, at in firsts.items() if dims.bounds(dim)[0] > 0)
        self._expected = operator.itemgetter(*indices) if indices else tuple
        self.constants = {n: x for n, x in enumerate(arguments) if not isinstance(x, TensorType)}

    def accepts(self, key: Key, arrays: Sequence[Data]) -> bool:
        if len(key) != len(self._words) or self._expected(key + self._words) != key:
            return False
        if self.constants and not all(
            np.array_equal(constant, arrays[number]) for number, constant in self.constants.items()
        ):
            return False
        return all(map(key.__getitem__, self._nonzero))


def describe(arguments: Arguments) -> list[Any]:
    """Return arguments as plain data, with a symbol as its number, its least size and its hint."""
    numbers: dict[Dim, int] = {}

    def size(dim: Dim) -> Any:
        if (symbol := dims.as_symbol(dim)) is None:
            return dim
        return [numbers.setdefault(dim, len(numbers)), symbol.bounds[0], symbol.hint]

    return [
        [x.dtype, [*map(size, x.shape)], None if isinstance(x, TensorType) else x.ravel().tolist()]
        for x in arguments
    ]


def from_description(description: Sequence[Any]) -> Arguments:
    symbols: dict[int, Dim] = {}

    def size(item: Any) -> Dim:
        return item if type(item) is int else symbols.setdefault(item[0], dims.fresh(least=item[1]))

    return [
        TensorType(dtype, tuple(map(size, shape)))
        if elements is None
        else np.array(elements, dtype).reshape(shape)
        for dtype, shape, elements in description
    ]
