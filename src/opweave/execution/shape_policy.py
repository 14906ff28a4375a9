"""The shape policy: which program serves a call, and when to compile another.

The first shapes are compiled as constants. When an axis changes, the function is compiled once
more with that axis as a symbol, and that program serves every later size.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opweave.core.device import Device, common_device
from opweave.core.tensor import Data, tensor_of
from opweave.errors import OpweaveError
from opweave.execution.lock import Lock
from opweave.execution.options import Options
from opweave.execution.pattern import Arguments, Key, Pattern
from opweave.execution.program import Program
from opweave.execution.selector import Selector
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.types import TensorType
from opweave.runtime import collector

if TYPE_CHECKING:
    from opweave.execution.interpreter import Interpreter

# The oldest program is dropped beyond this many.
MAX_PROGRAMS = 32


class Variant(NamedTuple):
    pattern: Pattern
    device: Device
    program: Program | Interpreter


class ShapePolicy(Selector):
    """A subclass says in `_variant` where the program for some types comes from."""

    def __init__(
        self, options: Options, declared: Sequence[Sequence[int | None] | None] = ()
    ) -> None:
        super().__init__()
        self.options, self._declared = options, declared
        self._variants: list[Variant] = []
        # For each combination of types and ranks, the sizes so far; None where they have changed.
        self._seen: dict[Hashable, list[list[int | None]]] = {}
        self._compile_lock = Lock()

    def continue_from(self, other: ShapePolicy) -> None:
        """Count the sizes that another has seen as seen."""
        self._seen = dict(other._seen)

    def _choose(self, key: Key, arrays: Sequence[Data]) -> tuple[Pattern, Program | Interpreter]:
        device = common_device([self.options.device, *[array.device for array in arrays]])
        variant = self._find(key, arrays, device) or self._add(key, arrays, device)
        return variant.pattern, variant.program

    def _discard(self, program: Program | Interpreter) -> None:
        with self._compile_lock:
            self._variants = [each for each in self._variants if each.program is not program]

    def _find(self, key: Key, arrays: Sequence[Data], device: Device) -> Variant | None:
        for variant in self._variants:
            if variant.device == device and variant.pattern.accepts(key, arrays):
                return variant
        return None

    def _add(self, key: Key, arrays: Sequence[Data], device: Device) -> Variant:
        with self._compile_lock:
            if (variant := self._find(key, arrays, device)) is None:
                variant = self._compile(arrays, device)
                if len(self._variants) >= MAX_PROGRAMS:
                    self._variants, self._by_shapes = self._variants[1:], {}
                self._variants.append(variant)
        return variant

    @collector.paused()
    def _compile(self, arrays: Sequence[Data], device: Device) -> Variant:
        ranks = tuple((array.ndim, array.dtype) for array in arrays)
        shapes: list[list[Any]] = [list(array.shape) for array in arrays]
        first = [d or shape for d, shape in itertools.zip_longest(self._declared, shapes)]
        seen = [
            [size if size == earlier else None for size, earlier in zip(now, before, strict=True)]
            for now, before in zip(shapes, self._seen.get(ranks, first), strict=True)
        ]
        variant = self._compile_general(arrays, seen, device) or self._compile_exact(arrays, device)
        self._seen[ranks] = seen
        return variant

    def _compile_general(
        self, arrays: Sequence[Data], seen: list[list[int | None]], device: Device
    ) -> Variant | None:
        # Changing axes of equal size share a symbol, as they are most likely the same axis.
        symbols: dict[Dim, Dim] = {0: 0}
        types = [
            TensorType(
                array.dtype,
                tuple(
                    symbols.setdefault(size, dims.fresh(least=1, hint=int(size)))
                    if fixed is None
                    else size
                    for size, fixed in zip(array.shape, sizes, strict=True)
                ),
            )
            for array, sizes in zip(arrays, seen, strict=True)
        ]
        if all(type.is_static for type in types):
            return None
        try:
            return self._variant(types, device)
        except (OpweaveError, TypeError):
            # Exact sizes either work, or give the clearer message. A TypeError comes from
            # arithmetic that a symbolic size lacks, such as `x.shape[0] ** -0.5`.
            return None

    def _compile_exact(self, arrays: Sequence[Data], device: Device) -> Variant:
        return self._variant([tensor_of(array).type for array in arrays], device)

    def _variant(self, arguments: Arguments, device: Device) -> Variant:
        raise NotImplementedError
