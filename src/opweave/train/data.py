"""The batches of each epoch, cut from arrays or taken from an iterable."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np
import optree

from opweave import operations as ops
from opweave.errors import OpweaveError, ShapeError
from opweave.models import tables
from opweave.models.model import Model
from opweave.train.arguments import expect_at_least


class Batch(NamedTuple):
    size: int
    inputs: Any
    targets: Any


def is_arrays(inputs: Any, targets: Any) -> bool:
    """Tell all the examples at once from an iterable of batches."""
    is_data = isinstance(inputs, Mapping) or hasattr(inputs, "__array__") or tables.is_table(inputs)
    return is_data or targets is not None


class Arrays:
    """Arrays whose first axis counts the examples. Only a batch at a time is copied.

    Without a seed nothing is shuffled.
    """

    def __init__(self, examples: Batch, batch_size: int, seed: int | None) -> None:
        self._all, self._batch_size, self._seed = examples, batch_size, seed
        self.count = self._all.size
        self.steps_per_epoch: int | None = -(-self.count // batch_size)

    def sample(self) -> Batch:
        return next(self.epoch(0))

    def epoch(self, number: int, skipped: int = 0) -> Iterator[Batch]:
        order = np.arange(self.count)
        if self._seed is not None:
            order = np.random.default_rng([self._seed, number]).permutation(self.count)
        for start in range(skipped * self._batch_size, self.count, self._batch_size):
            yield self._take(order[start : start + self._batch_size])

    def _take(self, chosen: Any) -> Batch:
        arrays: Any = self._all.inputs, self._all.targets
        taken: Any = optree.tree_map(lambda array: array[chosen], arrays)
        return Batch(len(chosen), *taken)


class Stream:
    """An iterable of pairs of inputs and targets, or a function that returns one.

    An epoch is one pass. With `steps`, it is so many batches, and passes follow each other.
    """

    def __init__(
        self, model: object, source: Any, what: str, epochs: int, steps: int | None = None
    ) -> None:
        if not (isinstance(source, Iterable) or callable(source) or hasattr(source, "__getitem__")):
            raise OpweaveError(f"{what} must be arrays or batches, not {source!r:.60}.")
        if steps is not None:
            expect_at_least(1, steps_per_epoch=steps)
        if isinstance(source, Iterator) and epochs > 1 and steps is None:
            endless = ", or set steps_per_epoch" if what == "inputs" else ""
            raise OpweaveError(
                f"{what} is a generator, which gives only one epoch. "
                f"Pass the function that makes it{endless}."
            )
        self._model, self._source, self._what, self._steps = model, source, what, steps
        self._current: Iterator[Any] | None = None
        self.steps_per_epoch = steps or _length(source)

    def sample(self) -> Batch:
        """Look at the first batch, which the first epoch still gets."""
        rest = self._pass()
        first = next(rest)
        self._current = itertools.chain([first], rest)
        return self._batch(first)

    def epoch(self, number: int, skipped: int = 0) -> Iterator[Batch]:
        current = self._current or self._pass()
        if self._steps is None:
            self._current = None
            return map(self._batch, itertools.islice(current, skipped, None))
        self._current = current
        return map(self._batch, itertools.islice(self._endless(), self._steps - skipped))

    def _endless(self) -> Iterator[Any]:
        while True:
            # `yield from` would close the pass along with this generator, at the epoch's end.
            for item in self._current or ():  # noqa: UP028
                yield item
            self._current = self._pass()

    def _pass(self) -> Iterator[Any]:
        source = self._source
        if not isinstance(source, Iterable) and hasattr(source, "__getitem__"):
            items: Any = map(source.__getitem__, range(len(source)))  # As Keras' PyDataset has it.
        else:
            items = source if isinstance(source, Iterable) else source()
        is_empty = True
        for item in items:
            is_empty = False
            yield item
        if is_empty:
            raise OpweaveError(f"{self._what} has no more batches.")
        if hasattr(source, "on_epoch_end"):  # A PyDataset shuffles there.
            source.on_epoch_end()

    def _batch(self, item: Any) -> Batch:
        if not (isinstance(item, tuple | list) and len(item) == 2):
            raise OpweaveError(
                f"Each batch of {self._what} must be a pair (inputs, targets), not {item!r:.60}."
            )
        return as_batch(self._model, *item)


def _length(source: Any) -> int | None:
    try:
        return len(source) if isinstance(source, Sized) else None
    except TypeError:  # A tf.data.Dataset may not know it.
        return None


def as_batch(model: object, inputs: Any, targets: Any) -> Batch:
    if tables.is_table(inputs) and isinstance(model, Model):
        inputs = dict(zip(model.inputs, model.flatten(inputs), strict=False))
    elif tables.is_table(inputs):
        inputs = {k: tables.as_array(k, x) for k, x in tables.columns_of(inputs).items()}
    # A list is data here, not a structure.
    given: Any = dict(inputs) if isinstance(inputs, Mapping) else inputs, targets
    arrays: Any = optree.tree_map(
        lambda x: ops.asarray(x).numpy(), given, is_leaf=lambda x: isinstance(x, list)
    )
    shapes = [array.shape for array in optree.tree_leaves(arrays)]
    counts = {shape[:1] for shape in shapes}
    if len(counts) != 1 or counts & {(), (0,)}:
        raise ShapeError(
            "Inputs and targets need first axes of one size, which is not 0, "
            f"but their shapes are {', '.join(str(list(shape)) for shape in shapes)}."
        )
    return Batch(shapes[0][0], *arrays)
