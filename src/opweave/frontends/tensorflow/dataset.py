"""The value behind a tf.data pipeline: a recipe that whatever consumes it traces as a loop.

Every dataset can be folded over. Most also know their length and can give any one element, which
batches, zips and iterators need; the others are first run into lists for that.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.formats.graph import ElementType, Shape
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.tensorflow.packing import packed_loop
from opweave.frontends.tensorflow.tensor_list import TensorList
from opweave.ir.dims import Dim

# The length of a dataset that repeats for ever. Two of them still add up inside an int64.
ENDLESS = 1 << 61

Element: TypeAlias = Sequence[Any]
# The values that a fold carries. The first says whether to go on.
State: TypeAlias = Sequence[Any]
Step: TypeAlias = Callable[[State, Element], State]
Form: TypeAlias = Sequence[tuple[ElementType, Shape]]


@dataclass(frozen=True, eq=False)
class Dataset:
    """`fold(state, step)` gives each element to `step`. `form` describes their components.

    `ends_with` is the dataset before it, unless this one may stop of its own accord.
    """

    form: Form
    fold: Callable[[State, Step], State]
    ends_with: Dataset | None

    def indexed(self) -> Indexed:
        return self.stored()

    def stored(self) -> Indexed:
        """Run it into lists, so that each element is made once."""

        def push(state: State, element: Element) -> State:
            return [state[0], *map(TensorList.push, state[1:], element)]

        self.require_end()
        lists = self.fold([ops.asarray(True), *_lists(self.form, 0)], push)[1:]
        return indexed(self.form, lists[0].length, lambda at: [each.read(at) for each in lists])

    def require_end(self) -> None:
        """Fail if it is known to have no end."""
        if self.ends_with:
            self.ends_with.require_end()

    def visited(
        self,
        form: Form,
        own: Sequence[Any],
        visit: Callable[[Sequence[Any], Element, State, Step], tuple[Any, Sequence[Any], State]],
        *,
        may_stop: bool = False,
    ) -> Dataset:
        """Return a stage that keeps values of its own, and may pass on any number of elements.

        `visit(own, element, state, step)` returns whether to go on, its own values and the state.
        """

        def fold(state: State, step: Step) -> State:
            def inner(values: State, element: Element) -> State:
                mine, theirs = values[1 : len(own) + 1], values[len(own) + 1 :]
                goes_on, mine, theirs = visit(mine, element, theirs, step)
                return [theirs[0] & goes_on, *mine, *theirs]

            return self.fold([state[0], *own, *state], inner)[len(own) + 1 :]

        return Dataset(form, fold, None if may_stop else self)


@dataclass(frozen=True, eq=False)
class Indexed(Dataset):
    """`get` takes an index, and `get_many`, where there is one, a vector of them."""

    length: Tensor
    get: Callable[[Tensor], Element]
    get_many: Callable[[Tensor], Element] | None

    def indexed(self) -> Indexed:
        return self

    def require_end(self) -> None:
        ops.check(self.length < ENDLESS, "The dataset repeats for ever, but all of it is needed.")

    def unless_endless(self, length: Tensor) -> Tensor:
        """Return a length that follows from this one's, which must not make it seem to end."""
        return ops.where(self.length < ENDLESS, length, ENDLESS)

    def picking(self, length: Tensor, source: Callable[[Tensor], Tensor]) -> Indexed:
        """Return the dataset whose element i is this one's element `source(i)`."""
        get_many = self.get_many
        picked_many = get_many and (lambda at: get_many(source(at)))
        return indexed(self.form, length, lambda at: self.get(source(at)), picked_many)

    def stacked(self, start: Tensor, count: Dim) -> Element:
        if self.get_many:
            return self.get_many(start + ops.iota(count))

        def write(values: Sequence[Any]) -> Sequence[Any]:
            row, *lists = values
            pairs = zip(lists, self.get(start + row), strict=True)
            return [row + 1, *(each.write(row, item) for each, item in pairs)]

        first = [zero(), *_lists(self.form, count)]
        _, *lists = packed_loop(lambda values: values[0] < count, write, first)
        return [each.stack() for each in lists]


def indexed(
    form: Form,
    length: Tensor,
    get: Callable[[Tensor], Element],
    get_many: Callable[[Tensor], Element] | None = None,
) -> Indexed:
    def fold(state: State, step: Step) -> State:
        def advance(values: Sequence[Any]) -> Sequence[Any]:
            return [values[0] + 1, *step(values[1:], get(values[0]))]

        def has_more(values: Sequence[Any]) -> Tensor:
            return (values[0] < length) & values[1]

        return packed_loop(has_more, advance, [zero(), *state])[1:]

    return Indexed(form, fold, None, length, get, get_many)


def form_of(scope: Scope) -> Form:
    """Return the types and shapes that the node declares for its elements' components."""
    assert scope.node is not None
    attrs = scope.node.attrs
    types = attrs["Toutput_types" if "Toutput_types" in attrs else "output_types"]
    return list(zip(types, attrs["output_shapes"], strict=True))


def zero() -> Tensor:
    return ops.zeros((), dtype=dtypes.int64)


def _lists(form: Form, size: Dim) -> list[TensorList]:
    return [
        TensorList(
            dtype, None if shape is None else tuple(-1 if n is None else n for n in shape), size
        )
        for dtype, shape in form
    ]
