"""Branches, loops, assertions and optional values."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.errors import FormatError, OpweaveError
from opweave.formats.graph import ElementType, Function, FunctionRef, Handle, Shape
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.loop_variables import carried_indices
from opweave.frontends.tensorflow.packing import Optional, Packing, packed_loop
from opweave.frontends.tensorflow.tensor_list import TensorList
from opweave.operations.control import Values

Callee: TypeAlias = FunctionRef | Function
_MAX_SHOWN_ELEMENTS = 8


@lowers("ToBool")
def to_bool(input: Tensor) -> Tensor:
    """A scalar is true unless it is zero or an empty string, other tensors unless empty."""
    if input.ndim:
        return ops.from_dims(input.type.size) > 0
    if input.dtype == dtypes.bool_:
        return input
    return ops.not_equal(input, ops.zeros((), dtype=input.dtype))


@lowers("If", "StatelessIf")
def if_(
    cond: Tensor, input: list[object], *, then_branch: Callee, else_branch: Callee, scope: Scope
) -> list[Any]:
    index = ops.astype(to_bool(cond), dtypes.int32)
    return case(index, input, branches=(else_branch, then_branch), scope=scope)


@lowers("Case", "StatelessCase")
def case(
    branch_index: Tensor, input: list[object], *, branches: Sequence[Callee], scope: Scope
) -> list[Any]:
    ops.expect_kind("Case", branch_index, "i")
    functions = [*map(scope.function, branches)] if isinstance(branches, tuple) else []
    if len({len(function.results) for function in functions}) != 1:
        raise FormatError("There must be branches, and all must have the same number of results.")
    if is_concrete(branch_index) and not branch_index.ndim:
        index = int(branch_index)
        return scope.call(
            functions[index if 0 <= index < len(functions) else -1], input, scope.used
        )
    packing = Packing()

    def run(function: Function) -> Values:
        results = enumerate(scope.call(function, input, scope.used))
        return packing.pack({position: value for position, value in results if value is not None})

    tensors = ops.switch(branch_index, [functools.partial(run, each) for each in functions])
    return [*map(packing.unpack(tensors).get, range(len(functions[0].results)))]


@lowers("While", "StatelessWhile")
def while_(input: list[object], *, cond: Callee, body: Callee, scope: Scope) -> list[Any]:
    test, step = scope.function(cond), scope.function(body)
    if {len(test.args), len(step.args), len(step.results)} != {len(input)} or len(
        test.results
    ) != 1:
        raise FormatError(f"The condition and the body do not fit a loop of {len(input)} values.")
    indices = carried_indices(test, step, range(len(input)) if scope.used is None else scope.used)
    # With lists last, reads of a list come before the write that may then reuse its memory.
    indices.sort(key=lambda index: isinstance(input[index], TensorList))

    def every(values: Sequence[Any]) -> list[Any]:
        carried = dict(zip(indices, values, strict=True))
        return [carried.get(index, value) for index, value in enumerate(input)]

    def holds(values: Sequence[Any]) -> Tensor:
        (flag,) = scope.call(test, every(values))
        if not isinstance(flag, Tensor):
            raise FormatError("A loop's condition must give a tensor.")
        return to_bool(flag)

    def advance(values: Sequence[Any]) -> list[Any]:
        results = scope.call(step, every(values), indices)
        return [results[index] for index in indices]

    return every(packed_loop(holds, advance, [input[index] for index in indices]))


@lowers("FakeParam")
def fake_param(*, dtype: ElementType, shape: Shape) -> Any:
    """It stands for a result that only the other branch has, and is never read."""
    if isinstance(dtype, Handle):
        return optional_none()
    return ops.zeros([size or 0 for size in shape or ()], dtype=dtype)


@lowers("Assert")
def assert_(condition: Tensor, data: list[Any], *, summarize: int = 3) -> None:
    ops.expect_kind("Assert", condition, "b")
    message = "An assertion's condition must be a scalar, not {}."
    condition = ops.conform(condition, (), message, condition.type)
    count = _MAX_SHOWN_ELEMENTS if summarize < 0 else min(summarize, _MAX_SHOWN_ELEMENTS)
    parts = [_summary(x, count) for x in data if isinstance(x, Tensor)]
    text = "".join(f" [{text}]" for text, _ in parts)
    ops.check(condition, f"An assertion failed:{text}", *(x for _, shown in parts for x in shown))


def _summary(x: Tensor, count: int) -> tuple[str, list[Tensor]]:
    """Return a format string for a tensor's first elements, and the scalars that fill it."""
    count = sum(ops.proves(x.type.size - 1 - index) for index in range(count if x.ndim else 1))
    words, details = [], []
    if x.dtype != dtypes.string:
        words, details = ["{!s}"] * count, [ops.reshape(x, [x.type.size])[n] for n in range(count)]
    elif is_concrete(x):
        words = [ops.literal(item.decode(errors="replace")) for item in x.numpy().flat[:count]]
    return " ".join(words + ["..."] * (len(words) != x.type.size)), details


@lowers("Print")
def print_(input: Any, data: list[Any]) -> Any:
    """A model does not get to write to its host's terminal, so printing is dropped."""
    return input


@lowers("PrintV2")
def print_v2(input: Tensor) -> None:
    return None


@lowers("OptionalNone")
def optional_none() -> Optional:
    return Optional(ops.asarray(False))


@lowers("OptionalFromValue")
def optional_from_value(components: list[Any]) -> Optional:
    return Optional(ops.asarray(True), tuple(components))


@lowers("OptionalHasValue")
def optional_has_value(optional: Optional) -> Tensor:
    return optional.is_present


@lowers("OptionalGetValue")
def optional_get_value(optional: Optional) -> list[Any]:
    message = "The optional has no value."
    ops.check(optional.is_present, message)
    if not optional.components:
        raise OpweaveError(message)
    return list(optional.components)
