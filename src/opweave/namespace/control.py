"""Branches and loops over tensors nested in tuples, lists and dicts, eager or traced."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import optree

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import DTypeError, OpweaveError
from opweave.namespace.arguments import as_size, as_tensor, promote
from opweave.operations.scan import scan as flat_scan

R = TypeVar("R")


class _Nest:
    """The nesting that several values must share. The first one to be flattened decides it."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._structure: optree.PyTreeSpec | None = None
        self._mismatch: OpweaveError | None = None

    def leaves(self, value: Any) -> list[Any]:
        leaves, structure = optree.tree_flatten(value)
        if self._structure is None:
            self._structure = structure
        if structure != self._structure:
            self._mismatch = OpweaveError(
                f"{self._what} must nest alike, but are {_show(self._structure)} and "
                f"{_show(structure)}."
            )
            raise self._mismatch
        return leaves

    def flatten(self, value: Any) -> list[Tensor]:
        return [*map(as_tensor, self.leaves(value))]

    def unflatten(self, tensors: Sequence[Tensor | None]) -> Any:
        # Tracing puts off a fault in a branch until the branch runs, but this one is in the code.
        if self._mismatch is not None:
            raise self._mismatch
        assert self._structure is not None
        return self._structure.unflatten(tensors)


def _show(structure: optree.PyTreeSpec) -> str:
    return str(structure).removeprefix("PyTreeSpec(").removesuffix(")")


def cond(
    predicate: Any, if_true: Callable[..., R], if_false: Callable[..., R], /, *operands: Any
) -> R:
    """Return `if_true(*operands)` or `if_false(*operands)`. Only the one chosen runs."""
    results = _Nest("The results of the branches")
    return results.unflatten(
        ops.cond(
            as_tensor(predicate),
            lambda: results.flatten(if_true(*operands)),
            lambda: results.flatten(if_false(*operands)),
        )
    )


def _carried(leaves: Sequence[Any], before: Sequence[Any]) -> list[Tensor]:
    """A Python scalar takes the type that the value had."""
    tensors = []
    for leaf, old in zip(leaves, before, strict=True):
        new = promote("A loop", leaf, old)[0] if type(leaf) in (int, float) else as_tensor(leaf)
        if (new.dtype, new.ndim) != (old.dtype, old.ndim):
            raise DTypeError(f"A loop's value must keep its type: {old.type} became {new.type}.")
        tensors.append(new)
    return tensors


def while_loop(test: Callable[[Any], Any], body: Callable[[Any], Any], initial: Any, /) -> Any:
    """Replace the value by `body(value)` while `test(value)` holds, and return the last one."""
    state = _Nest("A loop's values before and after its body")
    return state.unflatten(
        ops.while_loop(
            lambda values: as_tensor(test(state.unflatten(values))),
            lambda values: _carried(state.leaves(body(state.unflatten(values))), values),
            state.flatten(initial),
        )
    )


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    initial: Any,
    xs: Any = None,
    /,
    *,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = step(carry, x)` for each row x of `xs`; return the last carry and the y's."""
    state = _Nest("A scan's carry before and after its step")
    inputs, outputs = _Nest("A scan's inputs"), _Nest("The outputs of a scan's steps")

    def flat_step(carry: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result = step(state.unflatten(carry), inputs.unflatten(rows))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise OpweaveError(
                "A scan's step must return a pair: the carry, and an output or None."
            )
        return _carried(state.leaves(result[0]), carry), outputs.flatten(result[1])

    length = None if length is None else as_size(length)
    carry, stacks = flat_scan(
        flat_step, state.flatten(initial), inputs.flatten(xs), length=length, reverse=reverse
    )
    return state.unflatten(carry), outputs.unflatten(stacks)
