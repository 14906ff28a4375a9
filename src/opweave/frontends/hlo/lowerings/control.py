"""Loops, branches, tuples, tokens, and assertions."""

from collections.abc import Mapping, Sequence
from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.hlo.registry import Body, lowers, materialize
from opweave.frontends.hlo.sizes import assertion_message


@lowers("while")
def while_(*initial: Tensor, regions: Sequence[Body]) -> list[Tensor]:
    test, body = regions
    # Open dimensions pass through a loop as values. Seen from outside, they stay dimensions.
    changing = [index for index in range(len(initial)) if index not in body.unchanged]

    def whole(values: Sequence[Any]) -> list[Tensor]:
        current = dict(zip(changing, values, strict=True))
        return [current.get(index, x) for index, x in enumerate(initial)]

    def advance(values: Sequence[Any]) -> list[Tensor]:
        results = body(*whole(values))
        message = "A loop's value changes from {} to {}."
        pairs = ((initial[index], results[index]) for index in changing)
        return [ops.conform(y, x.type.shape, message, x.type, y.type) for x, y in pairs]

    starts = [initial[index] for index in changing]
    return whole(
        ops.while_loop(lambda values: ops.reshape(test(*whole(values))[0], ()), advance, starts)
    )


@lowers("case")
def case(index: Tensor, *, regions: Sequence[Body]) -> list[Any]:
    return list(ops.switch(ops.reshape(index, ()), regions))


@lowers("if")
def if_(predicate: Tensor, *, regions: Sequence[Body]) -> list[Any]:
    return list(ops.cond(predicate, *regions))


@lowers("map")
def map_(*operands: Tensor, regions: Sequence[Body]) -> Tensor:
    return ops.broadcast_to(regions[0](*operands)[0], operands[0].type.shape)


@lowers("tuple")
def tuple_(*elements: Any) -> tuple[Any, ...]:
    return elements


@lowers("get_tuple_element")
def get_tuple_element(elements: tuple[Any, ...], *, index: int) -> Any:
    return materialize(elements[index])


@lowers("create_token", "after_all")
def token(*_: Tensor) -> Tensor:
    """Effects happen in the order of their instructions, so a token carries nothing."""
    return ops.asarray(False)


@lowers(
    "optimization_barrier",
    "sdy.sharding_constraint",
    "@Sharding",
    "@LayoutConstraint",
    "@annotate_device_placement",
    "@xla.sdy.FuncResultSharding",
)
def identity(*operands: Any) -> list[Any]:
    return list(operands)


@lowers("@shape_assertion")
def shape_assertion(holds: Tensor, *details: Tensor, attrs: Mapping[str, Any]) -> list[Tensor]:
    ops.check(holds, assertion_message(attrs, len(details)), *details)
    return []
