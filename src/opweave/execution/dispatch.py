"""The shape policy: which program serves a call, and when to compile another.

The first shapes are compiled as constants. When an axis changes, the function is compiled once
more with that axis as a symbol, and that program serves every later size.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opweave.core.device import HOST, Device, common_device
from opweave.core.tensor import Data, tensor_of
from opweave.errors import NotStaticError, OpweaveError
from opweave.execution import progress
from opweave.execution.interpreter import Interpreter
from opweave.execution.lock import Lock
from opweave.execution.options import Options
from opweave.execution.pattern import Arguments, Key, Pattern, describe
from opweave.execution.program import Program
from opweave.execution.program_cache import ProgramCache
from opweave.execution.selector import Selector
from opweave.execution.stages import compile_program
from opweave.execution.tracing import FlatFunction, Tracing, trace_function
from opweave.execution.weights import spill_sources
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.types import TensorType
from opweave.runtime import collector

# The oldest program is dropped beyond this many.
MAX_PROGRAMS = 32
# An integer input up to this size may be an axis, a permutation or the like.
_MAX_CONSTANT_INPUT = 64


@dataclass(frozen=True)
class _Variant:
    pattern: Pattern
    device: Device
    program: Program | Interpreter


class Dispatcher(Selector):
    """Compiles a function for the calls that it gets.

    `validate` sees the arrays before each compilation.
    With `adaptive`, a function that cannot be traced on types alone is compiled for the values of
    its small integer inputs, and failing that is interpreted. A size that is None in the
    `declared` shapes is a symbol from the first call on. A call runs on the device of its arrays.
    """

    def __init__(
        self,
        function: FlatFunction,
        options: Options,
        *,
        adaptive: bool = False,
        validate: Callable[[Sequence[Data]], None] = lambda arrays: None,
        declared: Sequence[Sequence[int | None] | None] = (),
        cache: ProgramCache | None = None,
    ) -> None:
        super().__init__()
        self._function, self.options, self._declared = function, options, declared
        self._adaptive, self._validate, self._cache = adaptive, validate, cache
        self._variants: list[_Variant] = []
        # For each combination of types and ranks, the sizes so far; None where they have changed.
        self._seen: dict[Hashable, list[list[int | None]]] = {}
        self._compile_lock = Lock()

    def prepare(self, types: Sequence[TensorType]) -> None:
        """Compile for these types now, and prepare the weights, so that no call waits."""
        with self._compile_lock, collector.paused():
            if not any(v.pattern.description == describe(types) for v in self._variants):
                self._variants.append(variant := self._variant(types, self.options.device))
                assert isinstance(variant.program, Program)
                variant.program.link()

    def _choose(self, key: Key, arrays: Sequence[Data]) -> tuple[Pattern, Program | Interpreter]:
        device = common_device([self.options.device, *[array.device for array in arrays]])
        variant = self._find(key, arrays, device) or self._add(key, arrays, device)
        return variant.pattern, variant.program

    def _discard(self, program: Program | Interpreter) -> None:
        with self._compile_lock:
            self._variants = [each for each in self._variants if each.program is not program]

    def _find(self, key: Key, arrays: Sequence[Data], device: Device) -> _Variant | None:
        for variant in self._variants:
            if variant.device == device and variant.pattern.accepts(key, arrays):
                return variant
        return None

    def _add(self, key: Key, arrays: Sequence[Data], device: Device) -> _Variant:
        # Only axes that have changed between valid calls are symbols, so what fits one is valid.
        self._validate(arrays)
        with self._compile_lock:
            if (variant := self._find(key, arrays, device)) is None:
                variant = self._compile(arrays, device)
                if len(self._variants) >= MAX_PROGRAMS:
                    self._variants, self._by_shapes = self._variants[1:], {}
                self._variants.append(variant)
        return variant

    @collector.paused()
    def _compile(self, arrays: Sequence[Data], device: Device) -> _Variant:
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
    ) -> _Variant | None:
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

    def _compile_exact(self, arrays: Sequence[Data], device: Device) -> _Variant:
        types = [tensor_of(array).type for array in arrays]
        try:
            return self._variant(types, device)
        except NotStaticError as error:
            if not self._adaptive:
                raise
            reason = error
        if any(map(_may_be_constant, arrays)):
            try:
                return self._variant(with_constants(arrays), device)
            except NotStaticError as error:
                reason = error
        interpreter = Interpreter(self._function, reason, self.state_lock, device)
        return _Variant(Pattern(types), device, interpreter)

    def _variant(self, arguments: Arguments, device: Device) -> _Variant:
        options, cache = replace(self.options, device=device), self._cache
        if options.backend != "native" or options.profile or device != HOST:
            cache = None
        program = cache.get(arguments, options, self.state_lock) if cache else None
        if program is None:
            with progress.shown("compiling"):
                tracing = trace_to_compile(self._function, arguments)
                program = compile_program(tracing, options, self.state_lock)
                if cache:
                    cache.put(arguments, options, program)
        if options.quantize:
            linked = program.link()
            spill_sources(linked.sources, linked.weights)
        return _Variant(Pattern(arguments), device, program)


def trace_to_compile(function: FlatFunction, arguments: Arguments) -> Tracing:
    return trace_function(function, arguments, keeps_composites=True)


def with_constants(arrays: Sequence[Data]) -> Arguments:
    """Return the arrays' types, but small integer arrays as themselves."""
    return [np.array(x) if _may_be_constant(x) else tensor_of(x).type for x in arrays]


def _may_be_constant(array: Data) -> bool:
    return array.dtype.kind in "biu" and array.size <= _MAX_CONSTANT_INPUT
