"""Finite tf.data pipelines inside a signature."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.trace import Trace, context
from opweave.core.variable import Variable, state_variable, write
from opweave.errors import NotStaticError, OpweaveError, UnsupportedError
from opweave.formats.graph import FunctionRef
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import Static, lowers
from opweave.frontends.tensorflow.dataset import (
    ENDLESS,
    Dataset,
    Element,
    Form,
    Indexed,
    State,
    Step,
    indexed,
    zero,
)
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.lowerings.tables import Table, initialize_table
from opweave.frontends.tensorflow.packing import Optional, packed_cond
from opweave.frontends.tensorflow.tensor_list import as_scalar

Captures: TypeAlias = Annotated[list[object], "Targuments"]
Visited: TypeAlias = tuple[Any, Sequence[Any], State]


def _form(scope: Scope) -> Form:
    """Return the types and shapes that the node declares for its elements' components."""
    assert scope.node is not None
    attrs = scope.node.attrs
    types = attrs["Toutput_types" if "Toutput_types" in attrs else "output_types"]
    return list(zip(types, attrs["output_shapes"], strict=True))


def _slices(form: Form, components: Element) -> Indexed:
    for x in components:
        expect_rank(x, "component", 1, or_more=True)
    firsts = tuple(x.type.shape[:1] for x in components)
    (length,) = ops.common_shape(firsts, "The components' first axes {} differ.", firsts)

    def get(at: Tensor) -> Element:
        return [ops.gather(x, at, clamp=True) for x in components]

    return indexed(form, ops.from_dims(length), get, get)


@lowers("TensorSliceDataset")
def tensor_slice_dataset(components: list[Tensor], *, scope: Scope) -> Dataset:
    return _slices(_form(scope), components)


@lowers("TensorDataset")
def tensor_dataset(components: list[Any], *, scope: Scope) -> Dataset:
    return indexed(_form(scope), zero() + 1, lambda at: components)


@lowers("RangeDataset")
def range_dataset(start: Tensor, stop: Tensor, step: Tensor, *, scope: Scope) -> Dataset:
    start, stop, step = map(as_scalar, (start, stop, step))
    ops.check(step != 0, "The step of a range must not be 0.")
    form: Any = _form(scope)

    def get(at: Tensor) -> Element:
        return [ops.astype(start + at * step, form[0][0])]

    return indexed(form, ops.clip(-((start - stop) // step), 0, ENDLESS), get, get)


@lowers(
    "PrefetchDataset",
    "OptionsDataset",
    "ModelDataset",
    "FinalizeDataset",
    "OptimizeDataset",
    "OptimizeDatasetV2",
    "MaxIntraOpParallelismDataset",
    "PrivateThreadPoolDataset",
    "RewriteDataset",
)
def tuned_dataset(input_dataset: Dataset, settings: list[Any]) -> Dataset:
    return input_dataset


@lowers("AssertCardinalityDataset")
def assert_cardinality_dataset(input_dataset: Dataset, cardinality: Tensor) -> Dataset:
    source, wanted = input_dataset.indexed(), as_scalar(cardinality)
    found = dataset_cardinality(source)
    ops.check(found == wanted, "The dataset has {} elements, not {}.", found, wanted)
    return source


@lowers("DummyMemoryCache")
def dummy_memory_cache() -> Tensor:
    return zero()


@lowers("CacheDataset", "CacheDatasetV2")
def cache_dataset(input_dataset: Dataset, filename: Static, cache: list[Any]) -> Dataset:
    if filename:
        raise UnsupportedError("A dataset may be cached in memory, but not in a file.")
    input_dataset.require_end()
    return Dataset(input_dataset.form, input_dataset.fold).indexed()


@lowers("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2")
def map_dataset(
    input_dataset: Dataset,
    other_arguments: Captures,
    num_parallel_calls: list[Tensor],
    *,
    f: FunctionRef,
    scope: Scope,
) -> Dataset:
    def mapped(element: Element) -> Element:
        return scope.call(f, [*element, *other_arguments])

    if isinstance(source := input_dataset, Indexed):
        return indexed(_form(scope), source.length, lambda at: mapped(source.get(at)))
    return source.visited(
        _form(scope),
        [],
        lambda own, element, state, step: (True, own, step(state, mapped(element))),
    )


@lowers("ScanDataset")
def scan_dataset(
    input_dataset: Dataset,
    initial_state: Annotated[list[Any], "Tstate"],
    other_arguments: Captures,
    *,
    f: FunctionRef,
    scope: Scope,
) -> Dataset:
    def visit(own: Sequence[Any], element: Element, state: State, step: Step) -> Visited:
        results = scope.call(f, [*own, *element, *other_arguments])
        return True, results[: len(own)], step(state, results[len(own) :])

    return input_dataset.visited(_form(scope), initial_state, visit)


def _passed_if(keeps: Tensor, element: Element, state: State, step: Step) -> State:
    return packed_cond(keeps, lambda: step(state, element), lambda: state)


@lowers("FilterDataset")
def filter_dataset(
    input_dataset: Dataset, other_arguments: Captures, *, predicate: FunctionRef, scope: Scope
) -> Dataset:
    def visit(own: Sequence[Any], element: Element, state: State, step: Step) -> Visited:
        (keeps,) = scope.call(predicate, [*element, *other_arguments])
        return True, own, _passed_if(keeps, element, state, step)

    return input_dataset.visited(input_dataset.form, [], visit)


@lowers("TakeWhileDataset")
def take_while_dataset(
    input_dataset: Dataset, other_arguments: Captures, *, predicate: FunctionRef, scope: Scope
) -> Dataset:
    def visit(own: Sequence[Any], element: Element, state: State, step: Step) -> Visited:
        (keeps,) = scope.call(predicate, [*element, *other_arguments])
        return keeps, own, _passed_if(keeps, element, state, step)

    return input_dataset.visited(input_dataset.form, [], visit)


@lowers("FlatMapDataset")
def flat_map_dataset(
    input_dataset: Dataset, other_arguments: Captures, *, f: FunctionRef, scope: Scope
) -> Dataset:
    def visit(own: Sequence[Any], element: Element, state: State, step: Step) -> Visited:
        (inner,) = scope.call(f, [*element, *other_arguments])
        return True, own, inner.fold(state, step)

    return input_dataset.visited(_form(scope), [], visit)


@lowers("UnbatchDataset")
def unbatch_dataset(input_dataset: Dataset, *, scope: Scope) -> Dataset:
    def visit(own: Sequence[Any], element: Element, state: State, step: Step) -> Visited:
        return True, own, _slices(_form(scope), element).fold(state, step)

    return input_dataset.visited(_form(scope), [], visit)


def _count_or_all(count: Tensor) -> Tensor:
    count = as_scalar(count)
    return ops.where(count < 0, ENDLESS, ops.minimum(count, ENDLESS))


@lowers("TakeDataset")
def take_dataset(input_dataset: Dataset, count: Tensor) -> Dataset:
    count = _count_or_all(count)
    if isinstance(input_dataset, Indexed):
        return input_dataset.picking(ops.minimum(input_dataset.length, count), lambda at: at)

    def visit(own: Sequence[Any], element: Element, state: State, step: Step) -> Visited:
        return own[0] > 1, [own[0] - 1], _passed_if(own[0] > 0, element, state, step)

    return input_dataset.visited(input_dataset.form, [count], visit)


def _unless_endless(source: Indexed, length: Tensor) -> Tensor:
    return ops.where(source.length < ENDLESS, length, ENDLESS)


@lowers("SkipDataset")
def skip_dataset(input_dataset: Dataset, count: Tensor) -> Dataset:
    source, count = input_dataset.indexed(), _count_or_all(count)
    length = _unless_endless(source, ops.maximum(source.length - count, 0))
    return source.picking(length, lambda at: at + count)


@lowers("ShardDataset")
def shard_dataset(input_dataset: Dataset, num_shards: Tensor, index: Tensor) -> Dataset:
    source, count, index = input_dataset.indexed(), as_scalar(num_shards), as_scalar(index)
    ops.check((index >= 0) & (index < count), "There is no shard {} of {}.", index, count)
    length = _unless_endless(source, (source.length - index + count - 1) // count)
    return source.picking(length, lambda at: at * count + index)


@lowers("RepeatDataset")
def repeat_dataset(input_dataset: Dataset, count: Tensor) -> Dataset:
    source, count = input_dataset.indexed(), _count_or_all(count)
    period = ops.maximum(source.length, 1)
    length = ops.where(count >= ENDLESS // period, ENDLESS, count * source.length)
    return source.picking(ops.where(source.length == 0, 0, length), lambda at: at % period)


@lowers("ZipDataset")
def zip_dataset(input_datasets: list[Dataset], *, scope: Scope) -> Dataset:
    sources = [each.indexed() for each in input_datasets]
    length = ops.min(ops.stack([each.length for each in sources]))
    return indexed(_form(scope), length, lambda at: [x for each in sources for x in each.get(at)])


@lowers("ConcatenateDataset")
def concatenate_dataset(
    input_dataset: Dataset, another_dataset: Dataset, *, scope: Scope
) -> Dataset:
    first, second = input_dataset.indexed(), another_dataset.indexed()

    def get(at: Tensor) -> Element:
        rest = at - first.length
        return packed_cond(rest < 0, lambda: first.get(at), lambda: second.get(rest))

    return indexed(_form(scope), ops.minimum(first.length + second.length, ENDLESS), get)


def _batches(
    source: Indexed, size: Tensor, drops: Sequence[Tensor], form: Form, join: Any
) -> Dataset:
    """`join(start, count)` makes one batch."""
    size = as_scalar(size)
    ops.check(size > 0, "The batch size {} is not positive.", size)
    drops_rest = bool(drops) and bool(ops.static(drops[-1]))
    length = (source.length if drops_rest else source.length + size - 1) // size

    def get(at: Tensor) -> Any:
        count = size if drops_rest else ops.minimum(size, source.length - at * size)
        return join(at * size, ops.to_dims(ops.maximum(count, 0)))

    return indexed(form, _unless_endless(source, length), get)


@lowers("BatchDataset", "BatchDatasetV2")
def batch_dataset(
    input_dataset: Dataset, batch_size: Tensor, drop_remainder: list[Tensor], *, scope: Scope
) -> Dataset:
    source = input_dataset.indexed()
    return _batches(source, batch_size, drop_remainder, _form(scope), source.stacked)


@lowers("ParallelBatchDataset")
def parallel_batch_dataset(
    input_dataset: Dataset,
    batch_size: Tensor,
    num_parallel_calls: Tensor,
    drop_remainder: Tensor,
    *,
    scope: Scope,
) -> Dataset:
    return batch_dataset(input_dataset, batch_size, [drop_remainder], scope=scope)


@lowers("PaddedBatchDataset", "PaddedBatchDatasetV2")
def padded_batch_dataset(
    input_dataset: Dataset,
    batch_size: Tensor,
    padded_shapes: Annotated[list[Tensor], "N"],
    padding_values: Annotated[list[Tensor], "Toutput_types"],
    drop_remainder: list[Tensor],
    *,
    scope: Scope,
) -> Dataset:
    source = input_dataset.indexed()

    def join(start: Tensor, count: Any) -> Element:
        window = source.picking(ops.from_dims(count), lambda at: at + start)
        held = Dataset(window.form, window.fold).indexed()  # It is read twice, but made once.

        def widen(state: State, element: Element) -> State:
            return [state[0], *map(ops.maximum, state[1:], map(ops.shape_of, element))]

        least = [ops.maximum(asked, 0) for asked in padded_shapes]
        _, *found = held.fold([ops.asarray(True), *least], widen)
        for asked, shape in zip(padded_shapes, found, strict=True):
            message = "An element of the size {} cannot be padded to {}."
            ops.check((asked < 0) | (asked == shape), message, shape, asked)
        shapes = [ops.as_shape(ops.to_dims(shape)) for shape in found]
        form = [(dtype, None) for dtype, _ in held.form]
        padded = indexed(
            form, held.length, lambda at: [*map(_padded, held.get(at), shapes, padding_values)]
        )
        return padded.stacked(zero(), count)

    return _batches(source, batch_size, drop_remainder, _form(scope), join)


def _padded(x: Tensor, shape: Sequence[Any], fill: Tensor) -> Tensor:
    return ops.pad(x, [(0, n - size) for n, size in zip(shape, x.type.shape, strict=True)], fill)


@lowers("DatasetCardinality")
def dataset_cardinality(input_dataset: Dataset) -> Tensor:
    """TensorFlow gives -1 for an endless dataset, and -2 if it does not know."""
    if not isinstance(input_dataset, Indexed):
        return zero() - 2
    return ops.where(input_dataset.length < ENDLESS, input_dataset.length, -1)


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
