"""Training examples, and the order in which each epoch takes them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import optree

from opweave import operations as ops
from opweave.dtypes import Array
from opweave.errors import OpweaveError, ShapeError, UnsupportedError
from opweave.models.model import Model


class Examples:
    """Arrays whose first axis counts the examples. Only a batch at a time is copied."""

    def __init__(
        self, model: Model, inputs: Mapping[str, Any], targets: Any, batch_size: int
    ) -> None:
        if not isinstance(inputs, Mapping):
            raise OpweaveError(f"Inputs go by name, as in {{{next(iter(model.inputs), '')!r}: x}}.")
        if others := [name for name, spec in model.inputs.items() if spec.kind != "dense"]:
            raise UnsupportedError(f"fit takes only dense inputs, and {others[0]!r} is not one.")
        self._model, self._batch_size = model, batch_size
        # A list is data here, not a structure.
        arrays: Any = dict(inputs), targets
        self._arrays = optree.tree_map(_as_array, arrays, is_leaf=lambda x: isinstance(x, list))
        shapes = [array.shape for array in optree.tree_leaves(self._arrays)]
        counts = {shape[:1] for shape in shapes}
        if len(counts) != 1 or counts & {(), (0,)}:
            raise ShapeError(
                "Inputs and targets need first axes of one size, which is not 0, "
                f"but their shapes are {', '.join(str(list(shape)) for shape in shapes)}."
            )
        self.count: int = shapes[0][0]
        self.batches_per_epoch = -(-self.count // batch_size)

    def batches(self, steps: range, seed: int | None) -> Iterator[tuple[int, dict[str, Any], Any]]:
        """Yield the size, inputs and targets of each step. Without a seed nothing is shuffled."""
        order = np.arange(self.count)
        for step in steps:
            epoch, place = divmod(step, self.batches_per_epoch)
            if seed is not None and (place == 0 or step == steps.start):
                order = np.random.default_rng([seed, epoch]).permutation(self.count)
            chosen = order[place * self._batch_size :][: self._batch_size]
            yield len(chosen), *self._take(chosen)

    def _take(self, chosen: Array) -> tuple[dict[str, Any], Any]:
        batch: Any = optree.tree_map(lambda array: array[chosen], self._arrays)
        inputs, targets = batch
        # Converted before tracing, they may be of any type that a call of the model accepts.
        return dict(zip(self._model.inputs, self._model.flatten(inputs), strict=True)), targets


def _as_array(value: Any) -> Array:
    return ops.asarray(value).numpy()
