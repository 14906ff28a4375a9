"""Writing a function by hand, for loops over bytes that no graph of tensors expresses well."""

from collections.abc import Iterator

from opweave import dtypes
from opweave.backends.cpu.builder import Builder, Module, Mutable, Pointer
from opweave.backends.cpu.vectors import Vec
from opweave.dtypes import DType


class ScalarFunction:
    """Arguments are taken in the order in which they are asked for. Nothing checks an offset."""

    def __init__(self, module: Module) -> None:
        self.b = b = Builder(module, lambda symbol: b.index(0))
        self._taken = 0

    def pointer(self, dtype: DType) -> Pointer:
        self._taken += 1
        return self.b.pointer(self.b.arguments, self._taken - 1, dtype)

    def number(self) -> Vec:
        self._taken += 1
        return self.b.word(self.b.arguments, self._taken - 1)

    def variable(self, initial: int | Vec, dtype: DType = dtypes.int64) -> Mutable:
        value = initial if isinstance(initial, Vec) else self.b.constant(initial, dtype)
        return Mutable(self.b, value)

    def each(self, count: Vec) -> Iterator[Vec]:
        """Generate a loop from 0."""
        return map(self.b.index, self.b.range(0, self.b.as_dim(count)))

    def load(self, pointer: Pointer, offset: Vec, count: int = 1) -> Vec:
        return self.b.load(pointer, self.b.as_dim(offset) + self.b.lanes(count), changes=True)

    def offset_at(self, pointer: Pointer, at: Vec) -> Vec:
        return self.load(pointer, at).cast(dtypes.int64)

    def store(self, pointer: Pointer, offset: Vec, value: Vec) -> None:
        at = self.b.as_dim(offset) + self.b.lanes(value.lanes)
        self.b.store(pointer, at, value.cast(pointer.dtype))
