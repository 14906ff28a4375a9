"""Finding attention: a product, elementwise steps, a softmax, and a second product.

The search walks back from the second product. Transposes and reshapes may lie anywhere on the way,
as long as they keep the axes of the queries and of the keys whole.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from opweave import operations as ops
from opweave.core.tensor import Call, Tensor, is_weight_only, producer
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.operations.composites import Attention, Formula, Softmax
from opweave.passes.matchers import scalar_of
from opweave.passes.rewrite import absorbing, is_shared, matcher
from opweave.primitives.elementwise import DIVIDE, MULTIPLY, SELECT, Cast, Elementwise
from opweave.primitives.linalg import MatMul
from opweave.primitives.shape import Broadcast, Reshape, Transpose

# These bound the search, and the work that a kernel repeats for each score.
_MAX_DEPTH, _MAX_MASK_DEPTH = 24, 5


@matcher(MatMul)
def match_attention(matmul: MatMul, x: Tensor, y: Tensor) -> Tensor | None:
    if x.dtype.kind != "f":
        return None
    shape = matmul.infer(x.type, y.type).shape
    if (found := _attention(x, y, len(shape), transposed=False)) is not None:
        return Reshape(shape)(found)
    if (found := _attention(y, x, len(shape), transposed=True)) is not None:
        return Reshape(shape)(ops.matrix_transpose(found))
    return None


def _of_rank(x: Tensor, rank: int) -> Tensor:
    return Reshape((1,) * (rank - x.ndim) + x.type.shape)(x)


@dataclass(frozen=True)
class _Layout:
    """Where the queries and the keys lie in a tensor of scores. A single query has no axis.

    `align` takes [*the other axes, m, n] to [*batch, m, n], with the attention's own batch axes.
    """

    shape: Shape
    query_axis: int | None
    key_axis: int
    align: Callable[[Tensor], Tensor] = field(compare=False)

    @property
    def others(self) -> list[int]:
        return [a for a in range(len(self.shape)) if a not in (self.query_axis, self.key_axis)]

    def aligned(self, x: Tensor) -> Tensor:
        """Turn what broadcasts to these scores into what broadcasts to [*batch, queries, keys]."""
        x = _of_rank(x, len(self.shape))
        if self.query_axis is None:
            return self.align(ops.expand_dims(ops.moveaxis(x, self.key_axis, -1), -2))
        return self.align(Transpose((*self.others, self.query_axis, self.key_axis))(x))

    def varies_both_ways(self, x: Tensor) -> bool:
        shape = (1,) * (len(self.shape) - x.ndim) + x.type.shape
        return self.query_axis is not None and shape[self.query_axis] != 1 != shape[self.key_axis]

    def before(self, view: Transpose | Reshape, shape: Shape) -> "_Layout | None":
        """Return the layout in the operand of a view, which has this shape."""
        if isinstance(view, Transpose):
            moved = [view.order[axis] for axis in self.others]
            order = (*map(sorted(moved).index, moved), len(moved), len(moved) + 1)
            query = None if self.query_axis is None else view.order[self.query_axis]
            key = view.order[self.key_axis]
            return _Layout(shape, query, key, lambda x: self.align(Transpose(order)(x)))
        query = None if self.query_axis is None else self._same_axis(self.query_axis, shape)
        if (same := self._same_axis(self.key_axis, shape)) is None:
            return None
        if query is None and self.query_axis is not None:
            return None
        old = tuple(size for axis, size in enumerate(shape) if axis not in (query, same))
        new = tuple(self.shape[axis] for axis in self.others)

        def align(x: Tensor) -> Tensor:
            *batch, m, n = x.type.shape
            if all(size == 1 for size in batch):
                return self.align(Reshape((*[1] * len(new), m, n))(x))
            whole = x if tuple(batch) == old else Broadcast((*old, m, n))(x)
            return self.align(Reshape((*new, m, n))(whole))

        return _Layout(shape, query, same, align)

    def _same_axis(self, axis: int, shape: Shape) -> int | None:
        wanted = self.shape[axis], dims.product(self.shape[axis + 1 :])
        found = (a for a in range(len(shape)) if (shape[a], dims.product(shape[a + 1 :])) == wanted)
        return next(found, None)


def _attention(weights: Tensor, values: Tensor, rank: int, *, transposed: bool) -> Tensor | None:
    shape = weights.type.shape
    query, key = len(shape) - 2 + transposed, len(shape) - 1 - transposed
    if is_weight_only(values) or shape[key] == 1:
        return None
    if shape[query] == 1:
        layout = _Layout(shape, None, key, lambda x: _of_rank(ops.squeeze(x, -3), rank))
    else:
        layout = _Layout(shape, query, key, lambda x: _of_rank(x, rank))
    if (path := _path(weights, layout, past_softmax=False)) is None:
        return None
    extras: list[Tensor] = []
    formula: Formula = 0
    score: Formula = 0
    *steps, (dots, layout, _) = path
    for x, index, operand in reversed(steps):
        primitive, operands = _call(x)
        if isinstance(primitive, Softmax):
            score, formula, softmax = formula, 0, x
        elif isinstance(primitive, Elementwise | Cast):
            parts = (
                formula if number == operand else _mask(each, index, extras, _MAX_MASK_DEPTH)
                for number, each in enumerate(operands)
            )
            formula = (primitive, *parts)
    values = _of_rank(ops.matrix_transpose(values) if transposed else values, rank)
    with absorbing(softmax), absorbing(dots):
        return Attention(score, formula)(*_queries_and_keys(dots, layout), values, *extras)


def _call(x: Tensor) -> Call:
    call = producer(x)
    assert call is not None
    return call


def _path(
    x: Tensor, layout: _Layout, *, past_softmax: bool, room: int = _MAX_DEPTH
) -> list[tuple[Tensor, _Layout, int]] | None:
    """Return the tensors from x back to the first product, each with the operand that leads on."""
    if not room or (call := producer(x)) is None or is_weight_only(x) or is_shared(x):
        return None
    inner: _Layout | None = layout
    match call.primitive:
        case MatMul() if past_softmax:
            own = {layout.query_axis, layout.key_axis} - {None} <= {x.ndim - 2, x.ndim - 1}
            is_dense_layer = any(map(is_weight_only, call.operands))
            return [(x, layout, 0)] if own and not is_dense_layer else None
        case Softmax(axis=axis) if not past_softmax and axis == layout.key_axis:
            past_softmax, indices = True, [0]
        case Transpose() | Reshape() as view:
            inner, indices = layout.before(view, call.operands[0].type.shape), [0]
        case Elementwise() | Cast() if past_softmax:
            indices = [n for n, each in enumerate(call.operands) if each.dtype != bool]
        case Elementwise() as primitive:
            indices = _scaled_operands(primitive, call.operands)
        case _:
            return None
    for index in indices:
        operand = call.operands[index]
        if inner is None or operand.type.shape != inner.shape or operand.dtype.kind == "c":
            continue
        if sum(each is operand for each in call.operands) > 1:
            continue
        rest = _path(operand, inner, past_softmax=past_softmax, room=room - 1)
        if rest and (not isinstance(call.primitive, Softmax) or rest[-1][0].dtype == x.dtype):
            return [(x, layout, index), *rest]
    return None


def _scaled_operands(primitive: Elementwise, operands: tuple[Tensor, ...]) -> list[int]:
    """Return the indices of the operands that a primitive only scales or masks."""
    if primitive == SELECT:
        return [index for index in (1, 2) if scalar_of(operands[3 - index]) == 0]
    return {MULTIPLY: [0, 1], DIVIDE: [0]}.get(primitive, [])


def _mask(x: Tensor, layout: _Layout, extras: list[Tensor], room: int) -> Formula:
    """Return the formula of a mask or a bias. Where it can, it never stores queries by keys."""
    call = producer(x)
    if call and room and layout.varies_both_ways(x) and not is_weight_only(x):
        is_numeric = all(each.dtype.kind not in "cO" for each in call.operands)
        if isinstance(call.primitive, Elementwise | Cast) and is_numeric:
            return (
                call.primitive,
                *(_mask(each, layout, extras, room - 1) for each in call.operands),
            )
        if isinstance(call.primitive, Broadcast) or _adds_leading_axes(call, x):
            return _mask(call.operands[0], layout, extras, room)
    aligned = layout.aligned(x)
    if not any(each is aligned for each in extras):
        extras.append(aligned)
    return next(number for number, each in enumerate(extras, 1) if each is aligned)


def _adds_leading_axes(call: Call, x: Tensor) -> bool:
    shape = call.operands[0].type.shape if isinstance(call.primitive, Reshape) else None
    return shape is not None and x.type.shape == (1,) * (x.ndim - len(shape)) + shape


def _queries_and_keys(dots: Tensor, layout: _Layout) -> list[Tensor]:
    left, right = (_of_rank(each, dots.ndim) for each in _call(dots).operands)
    pair = [left, ops.matrix_transpose(right)]
    queries, keys = pair if layout.key_axis == dots.ndim - 1 else pair[::-1]
    if layout.query_axis is None:  # The product's other axis is then one of the batch.
        queries, keys = ops.expand_dims(queries, -2), ops.expand_dims(keys, -3)
    return [layout.align(queries), layout.align(keys)]
