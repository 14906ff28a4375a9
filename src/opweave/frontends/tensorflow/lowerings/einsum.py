"""Einsum, as transposes and reshapes around one matrix product."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from opweave import operations as ops
from opweave.core.tensor import Tensor, is_weight_only
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.lowerings.diagonals import matrix_diag, matrix_diag_part
from opweave.ir import dims
from opweave.ir.dims import Dim

# A letter, or for an axis under an ellipsis, its negative index from the end of the ellipsis.
Label: TypeAlias = str | int
Labels: TypeAlias = list[Label]

_TERM = re.compile(r"([^.,>-]*)(\.\.\.)?([^.,>-]*)")


class _Term(NamedTuple):
    tensor: Tensor
    labels: Labels

    def arranged(self, labels: Labels) -> Tensor:
        return ops.permute_dims(self.tensor, [self.labels.index(label) for label in labels])

    def sizes(self, labels: Labels) -> list[Dim]:
        return [self.tensor.type.shape[self.labels.index(label)] for label in labels]


class _Plan(NamedTuple):
    """[batch, rows, depth] times [batch, depth, columns]."""

    left: _Term
    right: _Term
    batch: Labels
    rows: Labels
    depth: Labels
    columns: Labels


@lowers("Einsum")
def einsum(inputs: list[Tensor], *, equation: str) -> Tensor:
    terms, output = _parse(equation, inputs)
    terms = [_diagonal(term) for term in _with_equal_sizes(equation, terms)]
    distinct = list(dict.fromkeys(output))
    if len(terms) == 1:
        return _spread(_summed(terms[0], distinct), output)
    first, second = terms
    first, second = _summed(first, output + second.labels), _summed(second, output + first.labels)
    plans = [*_plans(first, second, distinct), *_plans(second, first, distinct)]
    return _spread(_multiply(min(plans, key=lambda plan: _cost(plan, distinct))), output)


def _parse(equation: str, inputs: list[Tensor]) -> tuple[list[_Term], Labels]:
    operands, arrow, result = equation.partition("->")
    texts = [*operands.split(","), result]
    parts = [match.groups() for text in texts if (match := _TERM.fullmatch(text))]
    if not (arrow and len(parts) == len(texts) == len(inputs) + 1 and len(inputs) <= 2):
        raise OpweaveError(f"{equation!r:.80} is not an equation for {len(inputs)} operands.")
    terms, widest = [], 0
    for (before, ellipsis, after), x in zip(parts[:-1], inputs, strict=True):
        hidden = x.ndim - len(before + after)
        if hidden < 0 or (hidden and not ellipsis):
            raise ShapeError(f"The equation {equation!r:.80} does not fit the operand {x.type}.")
        terms.append(_Term(x, [*before, *range(-hidden, 0), *after]))
        widest = max(widest, hidden)
    before, ellipsis, after = parts[-1]
    if (widest and not ellipsis) or not set(before + after) <= set(operands):
        raise ShapeError(f"The result of {equation!r:.80} lacks an ellipsis or has a new label.")
    return terms, [*before, *range(-widest, 0), *after]


def _with_equal_sizes(equation: str, terms: list[_Term]) -> Iterator[_Term]:
    """Give each letter one size. Only the axes under an ellipsis broadcast."""
    message = "The shapes {} do not fit {!r}.", tuple(t.tensor.type.shape for t in terms), equation
    sizes: dict[Label, Dim] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.type.shape, strict=True):
            if isinstance(label, str):
                sizes[label] = ops.require_equal(sizes.get(label, size), size, *message)
    for x, labels in terms:
        shape = [sizes.get(label, size) for label, size in zip(labels, x.type.shape, strict=True)]
        yield _Term(ops.conform(x, shape, *message), labels)


def _diagonal(term: _Term) -> _Term:
    """Take the diagonal wherever a label repeats."""
    x, labels = term
    for first, second in itertools.combinations(range(x.ndim), 2):
        if labels[first] == labels[second]:
            order = [axis for axis in range(x.ndim) if axis not in (first, second)] + [first]
            x = matrix_diag_part(ops.permute_dims(x, [*order, second]))
            return _diagonal(_Term(x, [labels[axis] for axis in order]))
    return term


def _summed(term: _Term, kept: Labels) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return _Term(ops.sum(term.tensor, axes), [label for label in term.labels if label in kept])


def _spread(term: _Term, output: Labels) -> Tensor:
    """Put the axes in the output's order. A label that repeats there makes a diagonal."""
    x, indices = term.tensor, [output.index(label) for label in term.labels]
    for index, label in enumerate(output):
        if index not in indices:
            axis = indices.index(output.index(label))
            x = matrix_diag(ops.moveaxis(x, axis, -1))
            indices = [*indices[:axis], *indices[axis + 1 :], indices[axis], index]
    return ops.permute_dims(x, [indices.index(index) for index in range(len(output))])


def _plans(left: _Term, right: _Term, output: Labels) -> Iterator[_Plan]:
    """Yield the plans in which each group of axes keeps the order that some tensor has it in."""
    lefts, rights, kept = set(left.labels), set(right.labels), set(output)

    def orders(group: set[Label], *models: Labels) -> list[Labels]:
        return [[label for label in model if label in group] for model in models]

    for groups in itertools.product(
        orders(lefts & rights & kept, output, left.labels, right.labels),
        orders(lefts - rights, output, left.labels),
        orders(lefts & rights - kept, left.labels, right.labels),
        orders(rights - lefts, output, right.labels),
    ):
        yield _Plan(left, right, *groups)


def _cost(plan: _Plan, output: Labels) -> tuple[bool, int, int]:
    """Rank plans: weights on the right, then the fewest last axes moved, then fewest transposes."""
    left, right, batch, rows, depth, columns = plan
    layouts: list[tuple[Sequence[Label], Sequence[Label]]] = [(batch + rows + columns, output)]
    for term, order in (left, batch + rows + depth), (right, batch + depth + columns):
        if not is_weight_only(term.tensor):  # Weights are rearranged only once.
            layouts.append((term.labels, order))
    return (
        is_weight_only(left.tensor) and not is_weight_only(right.tensor),
        sum(before[-1:] != after[-1:] for before, after in layouts),
        sum(before != after for before, after in layouts),
    )


def _multiply(plan: _Plan) -> _Term:
    left, right, batch, rows, depth, columns = plan
    product = _matrices(left, batch, rows, depth) @ _matrices(right, batch, depth, columns)
    shape = [*product.type.shape[:-2], *left.sizes(rows), *right.sizes(columns)]
    return _Term(ops.reshape(product, shape), batch + rows + columns)


def _matrices(term: _Term, batch: Labels, rows: Labels, columns: Labels) -> Tensor:
    shape = [*term.sizes(batch), dims.product(term.sizes(rows)), dims.product(term.sizes(columns))]
    return ops.reshape(term.arranged(batch + rows + columns), shape)
