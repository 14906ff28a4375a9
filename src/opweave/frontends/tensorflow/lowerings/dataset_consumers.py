"""Taking values out of a tf.data pipeline: its one element, a reduction, a table or an iterator."""

from dataclasses import dataclass
from typing import Annotated, Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.trace import Trace, context
from opweave.core.variable import Variable, state_variable, write
from opweave.errors import NotStaticError, OpweaveError
from opweave.formats.graph import FunctionRef
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.dataset import (
    Dataset,
    Element,
    Indexed,
    State,
    zero,
)
from opweave.frontends.tensorflow.lowerings.datasets import Captures
from opweave.frontends.tensorflow.lowerings.tables import Table, initialize_table
from opweave.frontends.tensorflow.packing import Optional, packed_cond


@lowers("DatasetToSingleElement")
def dataset_to_single_element(dataset: Dataset) -> list[Any]:
    source = dataset.indexed()
    ops.check(source.length == 1, "The dataset has {} elements, not one.", source.length)
    return list(source.get(zero()))


@lowers("ReduceDataset")
def reduce_dataset(
    input_dataset: Dataset,
    initial_state: Annotated[list[Any], "Tstate"],
    other_arguments: Captures,
    *,
    f: FunctionRef,
    scope: Scope,
) -> list[Any]:
    def step(state: State, element: Element) -> State:
        return [state[0], *scope.call(f, [*state[1:], *element, *other_arguments])]

    input_dataset.require_end()
    return list(input_dataset.fold([ops.asarray(True), *initial_state], step)[1:])


@lowers("InitializeTableFromDataset")
def initialize_table_from_dataset(table_handle: Table, dataset: Dataset) -> None:
    source = dataset.indexed()
    source.require_end()
    initialize_table(table_handle, *source.stacked(zero(), ops.to_dims(source.length)))


@dataclass(eq=False)
class Iterator:
    """`home` is the trace that made it. Only there can it be given a dataset, once and for all."""

    position: Variable
    home: Trace | None
    dataset: Indexed | None = None

    def advance(self) -> tuple[Indexed, Tensor]:
        """Return the dataset and the index of its next element."""
        if self.dataset is None:
            raise OpweaveError("The iterator has not been given a dataset.")
        at = self.position.read()
        write(self.position, at + 1)
        return self.dataset, at


@lowers("AnonymousIterator", "AnonymousIteratorV3")
def anonymous_iterator() -> Iterator:
    return Iterator(state_variable(zero(), "position"), context.trace)


@lowers("AnonymousIteratorV2", outputs=("handle", "deleter"))
def anonymous_iterator_v2() -> tuple[Iterator, Tensor]:
    return anonymous_iterator(), zero()


@lowers("DeleteIterator")
def delete_iterator(handle: Iterator, deleter: Tensor) -> None:
    return None


@lowers("MakeIterator")
def make_iterator(dataset: Dataset, iterator: Iterator) -> None:
    if iterator.home is not context.trace:
        raise NotStaticError("A branch or a loop gives an iterator another dataset.")
    iterator.dataset = dataset.indexed()
    write(iterator.position, zero())


@lowers("IteratorGetNext", "IteratorGetNextSync")
def iterator_get_next(iterator: Iterator) -> list[Any]:
    dataset, at = iterator.advance()
    ops.check(at < dataset.length, "The dataset has ended, after {} elements.", dataset.length)
    return list(dataset.get(at))


@lowers("IteratorGetNextAsOptional")
def iterator_get_next_as_optional(iterator: Iterator) -> Optional:
    dataset, at = iterator.advance()
    (result,) = packed_cond(
        at < dataset.length,
        lambda: [Optional(ops.asarray(True), tuple(dataset.get(at)))],
        lambda: [Optional(ops.asarray(False))],
    )
    return result
