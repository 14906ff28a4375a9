"""Holding a function's arguments to its input signature."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optree

from opweave import dtypes
from opweave import operations as ops
from opweave.core.spec import TensorSpec
from opweave.core.tensor import Operand, Tensor
from opweave.errors import DTypeError, OpweaveError, ShapeError
from opweave.execution.trace_log import name_arguments


class Signature:
    """A nest of `TensorSpec`s for each positional argument."""

    def __init__(self, nests: Sequence[Any]) -> None:
        problem = "input_signature must be a list with a TensorSpec, or a nest of them, for each "
        problem += f"argument, not {nests!r:.80}."
        if not isinstance(nests, list | tuple):
            raise OpweaveError(problem)
        arguments: Any = tuple(nests)
        self._paths, specs, self._structure = optree.tree_flatten_with_path(arguments)
        if not all(isinstance(spec, TensorSpec) and spec.kind == "dense" for spec in specs):
            raise OpweaveError(problem)
        self.specs: list[TensorSpec] = specs

    def conform(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, ...]:
        """Return the arguments by position, as tensors of the declared types."""
        try:
            if kwargs or len(args) != self._structure.num_children:
                args = self._by_position(function, args, kwargs)
            values: list[Any] = self._structure.flatten_up_to(args)  # type: ignore[arg-type]
        except (TypeError, ValueError) as error:
            raise OpweaveError(f"The call does not fit the input signature: {error}") from None
        tensors = []
        for path, value, spec in zip(self._paths, values, self.specs, strict=True):
            try:
                tensors.append(_shaped(_typed(value, spec), spec))
            except (DTypeError, ShapeError) as error:
                (name,) = name_arguments(function, [(0, *path)])
                raise type(error)(f"The argument {name} must be {spec}. {error}") from None
        return self._structure.unflatten(tensors)  # type: ignore[return-value]

    def _by_position(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, ...]:
        bound, count = (
            inspect.signature(function).bind(*args, **kwargs),
            self._structure.num_children,
        )
        if len(args) + len(kwargs) > count or kwargs.keys() - [*bound.signature.parameters][:count]:
            raise TypeError(f"it declares only the first {count} arguments.")
        bound.apply_defaults()
        return bound.args[:count]


def _typed(value: Any, spec: TensorSpec) -> Tensor:
    """Python and NumPy values are converted if at most the rounding of floats changes them."""
    given = ops.asarray(value) if isinstance(value, Operand) else Tensor(ops.to_array(value))
    if spec.dtype is None:
        return ops.asarray(value)
    if given.dtype == spec.dtype:
        return given
    if not isinstance(value, Operand):
        converted = ops.asarray(given.numpy(), dtype=spec.dtype).numpy()
        rounds = dtypes.kind(given.dtype) + dtypes.kind(spec.dtype) in ("ff", "fc", "cc")
        if rounds or np.array_equal(converted, given.numpy()):
            return Tensor(converted)
    raise DTypeError(f"It is {given.type}.")


def _shaped(x: Tensor, spec: TensorSpec) -> Tensor:
    if spec.shape is None:
        return x
    if len(spec.shape) != x.ndim:
        raise ShapeError(f"It is {x.type}.")
    shape = [
        got if size is None else size for size, got in zip(spec.shape, x.type.shape, strict=True)
    ]
    return ops.conform(x, shape, "It is {}.", x.type)
