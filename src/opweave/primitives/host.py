"""Work that Python does for every back end: strings, tables, sorting, sizes that data decides."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

from opweave.core.primitive import Primitive
from opweave.dtypes import Array, DType
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.types import TensorType

# A type, and a shape with None wherever the data decides a size.
Result = tuple[DType, tuple[Dim | None, ...]]


@dataclass(frozen=True)
class Host(Primitive):
    """`function(*arrays, **options)`, which gives one array or a tuple, as `results` says."""

    can_speculate: ClassVar[bool] = False
    invents_sizes: ClassVar[bool] = True
    function: Callable[..., Any]
    options: tuple[tuple[str, Hashable], ...]
    results: tuple[Result, ...]
    gradient: Callable[..., Any] | None = None

    @property
    def name(self) -> str:
        return self.function.__name__.strip("_")

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return tuple(
            TensorType(dtype, tuple(dims.fresh() if size is None else size for size in shape))
            for dtype, shape in self.results
        )

    def reference(self, *operands: Array) -> Any:
        results = self.function(*operands, **dict(self.options))
        return () if results is None else results


@dataclass(frozen=True)
class HostEffect(Host):
    """A host function that must run on every call, such as one that draws random numbers."""

    has_effect: ClassVar[bool] = True
