"""Compiling a function for the calls that it gets."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opweave.core.device import HOST, Device
from opweave.core.tensor import Data, tensor_of
from opweave.errors import NotStaticError
from opweave.execution import progress
from opweave.execution.interpreter import Interpreter
from opweave.execution.model_programs import ModelPrograms
from opweave.execution.options import Options
from opweave.execution.pattern import Arguments, Key, Pattern, describe
from opweave.execution.program import Program
from opweave.execution.shape_policy import ShapePolicy, Variant
from opweave.execution.stages import compile_program
from opweave.execution.tracing import FlatFunction, Tracing, trace_function
from opweave.execution.weights import spill_sources
from opweave.ir.types import TensorType
from opweave.runtime import collector

# An integer input up to this size may be an axis, a permutation or the like.
_MAX_CONSTANT_INPUT = 64


class Dispatcher(ShapePolicy):
    """`validate` sees the arrays before each compilation.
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
        cache: ModelPrograms | None = None,
    ) -> None:
        super().__init__(options, declared)
        self._function, self._adaptive = function, adaptive
        self._validate, self._cache = validate, cache

    def prepare(self, types: Sequence[TensorType]) -> None:
        """Compile for these types now, and prepare the weights, so that no call waits."""
        with self._compile_lock, collector.paused():
            if not any(v.pattern.description == describe(types) for v in self._variants):
                self._variants.append(variant := self._variant(types, self.options.device))
                assert isinstance(variant.program, Program)
                variant.program.link()

    def _add(self, key: Key, arrays: Sequence[Data], device: Device) -> Variant:
        # Only axes that have changed between valid calls are symbols, so what fits one is valid.
        self._validate(arrays)
        return super()._add(key, arrays, device)

    def _compile_exact(self, arrays: Sequence[Data], device: Device) -> Variant:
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
        return Variant(Pattern(types), device, interpreter)

    def _variant(self, arguments: Arguments, device: Device) -> Variant:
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
        return Variant(Pattern(arguments), device, program)


def trace_to_compile(function: FlatFunction, arguments: Arguments) -> Tracing:
    return trace_function(function, arguments, keeps_composites=True)


def with_constants(arrays: Sequence[Data]) -> Arguments:
    """Return the arrays' types, but small integer arrays as themselves."""
    return [np.array(x) if _may_be_constant(x) else tensor_of(x).type for x in arrays]


def _may_be_constant(array: Data) -> bool:
    return array.dtype.kind in "biu" and array.size <= _MAX_CONSTANT_INPUT
