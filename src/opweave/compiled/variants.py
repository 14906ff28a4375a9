"""Tracing a model for all the calls that it may get, since none can be traced later."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.core.spec import TensorSpec
from opweave.core.tensor import tensor_of
from opweave.core.variable import Variable
from opweave.errors import NotStaticError, OpweaveError, UnsupportedError, quoted
from opweave.execution import open_shapes
from opweave.execution.dispatch import trace_to_compile, with_constants
from opweave.execution.pattern import Arguments, describe
from opweave.execution.tracing import Tracing
from opweave.models import arguments
from opweave.models.instance import Instance
from opweave.models.model import Model

# An input whose rank the file does not give is tried with each of these.
_RANKS = range(6)
_MOST_GUESSED = 3


class Variant(NamedTuple):
    arguments: Arguments
    tracing: Tracing


def trace_variants(model: Model, instance: Instance, examples: Sequence[Any]) -> list[Variant]:
    """Return the variants, the most specific first. `instance` is the model's, or a copy."""
    tracer = _Tracer(instance)
    declared = [part for port in instance.inputs.values() for part in port.parts]
    calls = [model.flatten(example) for example in examples]
    for arrays in calls:
        arguments.check_shapes(instance.inputs, arrays)
        if not tracer.add([tensor_of(array).type for array in arrays]):
            tracer.add(with_constants(arrays))
    is_covered = bool(tracer.variants)
    for specs in _completed(declared, calls):
        specs = tracer.settled(specs)
        if types := open_shapes.one_example(specs):
            tracer.add(types)
        # Only the axes of different inputs are tied.
        if sum(None in (spec.shape or ()) for spec in specs) > 1:
            is_covered |= tracer.add(open_shapes.tied(specs))
        is_covered |= any(tracer.add(open_shapes.independent(specs, least)) for least in (0, 1))
    if not is_covered:
        raise _refusal(instance.inputs, tracer.error)
    return list(tracer.variants.values())


def changing_variables(variants: Sequence[Variant]) -> list[Variable]:
    return list(dict.fromkeys(v for variant in variants for v in variant.tracing.written))


class _Tracer:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.variants: dict[str, Variant] = {}
        self.error: OpweaveError | None = None

    def add(self, types: Arguments) -> bool:
        if (key := repr(describe(types))) not in self.variants:
            try:
                self.variants[key] = Variant(
                    types, trace_to_compile(self._instance.function, types)
                )
            except OpweaveError as error:
                # Of the ranks that are tried, the right one fails only for want of a size.
                if self.error is None or isinstance(error, NotStaticError):
                    self.error = error
                return False
        return True

    def settled(self, specs: list[TensorSpec]) -> list[TensorSpec]:
        """Give open axes whose sizes tracing needs, such as channels, their usual sizes."""
        types = open_shapes.tied(specs)
        try:
            if not all(type.is_static for type in types):
                trace_to_compile(self._instance.function, types)
        except NotStaticError as error:
            size, usual = error.usual or (None, None)
            if any(size in type.shape for type in types):
                shapes = [
                    [
                        usual if dim == size else given
                        for dim, given in zip(t.shape, s.shape or (), strict=True)
                    ]
                    for s, t in zip(specs, types, strict=True)
                ]
                pairs = zip(specs, shapes, strict=True)
                return self.settled([dataclasses.replace(s, shape=tuple(n)) for s, n in pairs])
        except OpweaveError:
            pass
        return specs


def _completed(
    declared: Sequence[TensorSpec], calls: Sequence[Sequence[Any]]
) -> Iterator[list[TensorSpec]]:
    """Fill in the types and ranks that the file leaves out: from the examples, or by trying."""

    def complete(spec: TensorSpec, dtype: Any, rank: int) -> TensorSpec:
        shape = (None,) * rank if spec.shape is None else spec.shape
        return dataclasses.replace(spec, dtype=spec.dtype or dtype, shape=shape)

    for arrays in calls:
        yield [complete(s, a.dtype, a.ndim) for s, a in zip(declared, arrays, strict=True)]
    if calls:
        return
    # The unknown ranks are all one, but for inputs that are scalars, as flags and rates are.
    unknown = [index for index, spec in enumerate(declared) if spec.shape is None]
    flags = [index for index in unknown if declared[index].dtype == np.bool_]
    others = [index for index in unknown if index not in flags]
    choices = [others, *([index] for index in others if 1 < len(others) <= _MOST_GUESSED)]
    for rank, chosen in itertools.product(_RANKS, choices if others else [unknown]):
        yield [complete(s, np.float32, rank * (n in chosen)) for n, s in enumerate(declared)]
        if not unknown:
            return


def _refusal(inputs: Mapping[str, Any], error: OpweaveError | None) -> OpweaveError:
    assert error is not None
    is_open = any(None in (p.shape or [None]) for port in inputs.values() for p in port.parts)
    if not (is_open or isinstance(error, NotStaticError)):
        return error
    return UnsupportedError(
        f"The model cannot be compiled for all the declared shapes of {quoted(inputs)}. "
        f"{error.message}\nGive an example of each shape, with examples= or --example.",
        node=error.node,
    )
