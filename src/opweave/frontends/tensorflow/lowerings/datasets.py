"""Finite tf.data pipelines inside a signature."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import UnsupportedError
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
    form_of,
    indexed,
    zero,
)
from opweave.frontends.tensorflow.host.arrays import interleaved_order
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.packing import packed_cond
from opweave.frontends.tensorflow.tensor_list import as_scalar

Captures: TypeAlias = Annotated[list[object], "Targuments"]
Visited: TypeAlias = tuple[Any, Sequence[Any], State]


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
    return _slices(form_of(scope), components)


@lowers("TensorDataset")
def tensor_dataset(components: list[Any], *, scope: Scope) -> Dataset:
    return indexed(form_of(scope), zero() + 1, lambda at: components)


@lowers("RangeDataset")
def range_dataset(start: Tensor, stop: Tensor, step: Tensor, *, scope: Scope) -> Dataset:
    start, stop, step = map(as_scalar, (start, stop, step))
    ops.check(step != 0, "The step of a range must not be 0.")
    form: Any = form_of(scope)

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
    return input_dataset.stored()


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
        return indexed(form_of(scope), source.length, lambda at: mapped(source.get(at)))
    return source.visited(
        form_of(scope),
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

    return input_dataset.visited(form_of(scope), initial_state, visit)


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

    return input_dataset.visited(input_dataset.form, [], visit, may_stop=True)


@lowers("FlatMapDataset")
def flat_map_dataset(
    input_dataset: Dataset, other_arguments: Captures, *, f: FunctionRef, scope: Scope
) -> Dataset:
    def visit(own: Sequence[Any], element: Element, state: State, step: Step) -> Visited:
        (inner,) = scope.call(f, [*element, *other_arguments])
        return True, own, inner.fold(state, step)

    return input_dataset.visited(form_of(scope), [], visit)


@lowers("InterleaveDataset", *(f"ParallelInterleaveDatasetV{n}" for n in (2, 3, 4)))
def interleave_dataset(
    input_dataset: Dataset,
    other_arguments: Captures,
    cycle_length: Tensor,
    block_length: Tensor,
    settings: list[Tensor],
    *,
    f: FunctionRef,
    scope: Scope,
) -> Dataset:
    """The inner datasets are run one after another, and their elements then put in order."""

    def visit(own: Sequence[Any], element: Element, state: State, step: Step) -> Visited:
        (inner,) = scope.call(f, [*element, *other_arguments])
        return True, [own[0] + 1], inner.fold(state, lambda now, x: step(now, [*own, *x]))

    number: Form = [(dtypes.int64, ())]
    held = input_dataset.visited([*number, *form_of(scope)], [zero()], visit).stored()
    count = ops.to_dims(held.length)
    (owners,) = indexed(number, held.length, lambda at: held.get(at)[:1]).stacked(zero(), count)
    operands = [owners, as_scalar(cycle_length), as_scalar(block_length)]
    (order,) = ops.host_call(interleaved_order, operands, [(dtypes.int64, [count])])
    return indexed(form_of(scope), held.length, lambda at: held.get(ops.gather(order, at))[1:])


@lowers("UnbatchDataset")
def unbatch_dataset(input_dataset: Dataset, *, scope: Scope) -> Dataset:
    def visit(own: Sequence[Any], element: Element, state: State, step: Step) -> Visited:
        return True, own, _slices(form_of(scope), element).fold(state, step)

    return input_dataset.visited(form_of(scope), [], visit)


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

    return input_dataset.visited(input_dataset.form, [count], visit, may_stop=True)


@lowers("SkipDataset")
def skip_dataset(input_dataset: Dataset, count: Tensor) -> Dataset:
    source, count = input_dataset.indexed(), _count_or_all(count)
    length = source.unless_endless(ops.maximum(source.length - count, 0))
    return source.picking(length, lambda at: at + count)


@lowers("ShardDataset")
def shard_dataset(input_dataset: Dataset, num_shards: Tensor, index: Tensor) -> Dataset:
    source, count, index = input_dataset.indexed(), as_scalar(num_shards), as_scalar(index)
    ops.check((index >= 0) & (index < count), "There is no shard {} of {}.", index, count)
    length = source.unless_endless((source.length - index + count - 1) // count)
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
    return indexed(form_of(scope), length, lambda at: [x for each in sources for x in each.get(at)])


@lowers("ConcatenateDataset")
def concatenate_dataset(
    input_dataset: Dataset, another_dataset: Dataset, *, scope: Scope
) -> Dataset:
    first, second = input_dataset.indexed(), another_dataset.indexed()

    def get(at: Tensor) -> Element:
        rest = at - first.length
        return packed_cond(rest < 0, lambda: first.get(at), lambda: second.get(rest))

    return indexed(form_of(scope), ops.minimum(first.length + second.length, ENDLESS), get)


@lowers("DatasetCardinality")
def dataset_cardinality(input_dataset: Dataset) -> Tensor:
    """TensorFlow gives -1 for an endless dataset, and -2 if it does not know."""
    if not isinstance(input_dataset, Indexed):
        return zero() - 2
    return ops.where(input_dataset.length < ENDLESS, input_dataset.length, -1)
