"""A counted loop over the rows of tensors."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.core.trace import Trace, context
from opweave.errors import DTypeError, NotStaticError, ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.types import TensorType
from opweave.operations.control import Values, while_loop
from opweave.operations.shape import as_shape, common_shape, conform, stack, zeros
from opweave.operations.sizes import from_dims
from opweave.primitives.indexing import Gather, Scatter
from opweave.primitives.shape import Reshape

Step: TypeAlias = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
_UNEVEN = "Results cannot be stacked, since their sizes change between iterations or examples."


def scan(
    step: Step,
    initial: Sequence[Tensor],
    xs: Sequence[Tensor],
    *,
    length: Dim | None = None,
    reverse: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """Run `carried, y = step(carried, x)` for each row of `xs`, and stack the y's in their order.

    The carried values keep their types. Returns the last of them, and the stacks.
    """
    length = _common_length(xs, length)

    def checked(carried: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new, ys = step(carried, rows)
        if len(new) != len(carried):
            raise ShapeError(f"A scan's step takes {len(carried)} values, but gives {len(new)}.")
        return list(map(_like, new, carried)), list(ys)

    if context.trace is None and length != 0:
        return _scan_now(checked, list(initial), xs, int(length), reverse)
    types = _row_types(checked, initial, xs)
    stacks = [zeros((length, *type.shape), dtype=type.dtype) for type in types]
    if length == 0:
        return list(initial), stacks
    count, limit = len(initial), from_dims(length)

    def body(values: Values) -> Values:
        iteration, *rest = cast(Sequence[Tensor], values)
        index = limit - 1 - iteration if reverse else iteration
        carried, ys = checked(rest[:count], [Gather(0)(x, index) for x in xs])
        filled = [
            Scatter()(old, Reshape((1,))(index), Reshape((1, *old.type.shape[1:]))(y))
            for old, y in zip(rest[count:], ys, strict=True)
        ]
        return [iteration + 1, *carried, *filled]

    start = [zeros((), dtype=dtypes.int64), *initial, *stacks]
    _, *final = cast(Sequence[Tensor], while_loop(lambda values: limit > values[0], body, start))
    return final[:count], final[count:]


def _common_length(xs: Sequence[Tensor], length: Dim | None) -> Dim:
    if not all(x.ndim for x in xs):
        raise ShapeError("A scalar has no rows to scan.")
    lengths = [x.type.shape[:1] for x in xs] + ([] if length is None else [as_shape([length])])
    if not lengths:
        raise ShapeError("A scan needs tensors to go over, or a length.")
    return common_shape(lengths, "The lengths {} of a scan differ.", sum(lengths, ()))[0]


def _like(new: Tensor, old: Tensor) -> Tensor:
    message = "A scan's carried value must keep its type, but {} becomes {}."
    if new.dtype != old.dtype:
        raise DTypeError(message.format(old.type, new.type))
    return conform(new, old.type.shape, message, old.type, new.type)


def _scan_now(
    step: Step, carried: list[Tensor], xs: Sequence[Tensor], length: int, reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    order = -1 if reverse else 1
    rows = []
    for index in range(length)[::order]:
        new, ys = step(carried, [x[index] for x in xs])
        carried = list(new)
        rows.append(ys)
        if [y.type.shape for y in ys] != [y.type.shape for y in rows[0]]:
            raise ShapeError(_UNEVEN)
    return carried, [stack(column) for column in zip(*rows[::order], strict=True)]


def _row_types(step: Step, initial: Sequence[Tensor], xs: Sequence[Tensor]) -> list[TensorType]:
    """Find what a step gives, from a tracing that is then thrown away."""
    outer = context.trace or Trace()
    with outer.child().active() as trace:
        carried: list[Tensor] = [trace.input(x.type) for x in initial]
        _, ys = step(carried, [trace.input(x.type.with_shape(*x.type.shape[1:])) for x in xs])
    if not all(map(outer.sees, dims.symbols(tuple(y.type.shape for y in ys)))):
        raise NotStaticError(_UNEVEN)
    return [y.type for y in ys]
