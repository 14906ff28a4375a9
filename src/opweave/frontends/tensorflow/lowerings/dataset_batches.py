"""The stages of a tf.data pipeline that group elements into batches and windows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.formats.graph import FunctionRef
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.dataset import (
    Dataset,
    Element,
    Form,
    Indexed,
    State,
    form_of,
    indexed,
    zero,
)
from opweave.frontends.tensorflow.lowerings.datasets import Captures, map_dataset
from opweave.frontends.tensorflow.tensor_list import as_scalar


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

    return indexed(form, source.unless_endless(length), get)


@lowers("BatchDataset", "BatchDatasetV2")
def batch_dataset(
    input_dataset: Dataset, batch_size: Tensor, drop_remainder: list[Tensor], *, scope: Scope
) -> Dataset:
    source = input_dataset.indexed()
    return _batches(source, batch_size, drop_remainder, form_of(scope), source.stacked)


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


@lowers("MapAndBatchDataset")
def map_and_batch_dataset(
    input_dataset: Dataset,
    other_arguments: Captures,
    batch_size: Tensor,
    num_parallel_calls: Tensor,
    drop_remainder: Tensor,
    *,
    f: FunctionRef,
    scope: Scope,
) -> Dataset:
    mapped = map_dataset(input_dataset, other_arguments, [], f=f, scope=scope)
    source = replace(mapped, form=[(dtype, shape and shape[1:]) for dtype, shape in mapped.form])
    return batch_dataset(source, batch_size, [drop_remainder], scope=scope)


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
        held = window.stored()  # It is read twice, but made once.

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

    return _batches(source, batch_size, drop_remainder, form_of(scope), join)


def _padded(x: Tensor, shape: Sequence[Any], fill: Tensor) -> Tensor:
    return ops.pad(x, [(0, n - size) for n, size in zip(shape, x.type.shape, strict=True)], fill)


@lowers("WindowDataset")
def window_dataset(
    input_dataset: Dataset,
    size: Tensor,
    shift: Tensor,
    stride: Tensor,
    drop_remainder: Tensor,
    *,
    scope: Scope,
) -> Dataset:
    """Each component of a window is a dataset of its own."""
    source, (size, shift, stride) = input_dataset.stored(), map(as_scalar, (size, shift, stride))
    ops.check((size > 0) & (shift > 0) & (stride > 0), "A window's steps must be positive.")
    starts = source.length - ops.where(drop_remainder, (size - 1) * stride, 0)

    def component(start: Tensor, index: int) -> Dataset:
        length = ops.minimum(size, (source.length - start + stride - 1) // stride)
        part = slice(index, index + 1)
        return indexed(source.form[part], length, lambda at: source.get(start + at * stride)[part])

    def get(at: Tensor) -> Element:
        return [component(at * shift, index) for index in range(len(source.form))]

    return indexed(form_of(scope), (ops.maximum(starts, 0) + shift - 1) // shift, get)
