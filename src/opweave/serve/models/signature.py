"""One signature of a served model."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from opweave.dtypes import Array
from opweave.errors import CancelledError, OpweaveError, ShapeError, UnsupportedError
from opweave.models.batching import Traits
from opweave.models.instance import Instance
from opweave.models.model import Model
from opweave.models.specs import Port, TensorSpec
from opweave.serve.models.settings import Batching

Arrays: TypeAlias = dict[str, Array]

# Each choice of outputs is compiled. Beyond so many, all outputs are computed.
_MAX_FILTERS = 16


class Signature:
    """A model with dense inputs and outputs. Any thread may run it.

    If it `leaves_shapes` to its ops, as TensorFlow Serving does, it takes whatever they can. Its
    own examples rely on that: they send [1.0, 2.0, 5.0] to inputs that are declared as [?, 1].
    """

    def __init__(
        self, name: str, model: Model, batching: Batching | None, *, leaves_shapes: bool
    ) -> None:
        self.name, self.model, self.batching = name, model, batching
        self.inputs, self.outputs = model.inputs, model.outputs
        for key, spec in [*self.inputs.items(), *self.outputs.items()]:
            if spec.kind != "dense":
                raise UnsupportedError(f"{key!r} is {spec}; the protocol has only dense tensors.")
        self._lenient = _without_input_shapes(model) if leaves_shapes else None
        self._filtered: dict[frozenset[str], Signature] = {}

    def run(self, inputs: Arrays) -> Arrays:
        if self._lenient is None or not (misfits := self.misfits(inputs)):
            results = self.model(inputs)
        else:
            try:
                results = self._lenient(inputs)
            except CancelledError:
                raise
            except OpweaveError as error:
                causes = (
                    f"The input {name!r} is declared as {self.inputs[name]}, "
                    f"but has the shape {list(inputs[name].shape)}.\n"
                    for name in misfits
                )
                # An op's complaint about a shape names its own operands, which clients never see.
                detail = "." if isinstance(error, ShapeError) else f": {error.message}"
                message = f"{''.join(causes)}The model's ops cannot run on that{detail}"
                raise OpweaveError(message, node=error.node) from None
        return {name: np.asarray(result) for name, result in results.items()}

    def misfits(self, inputs: Arrays) -> list[str]:
        """Return the inputs that lack their declared shapes."""
        return [name for name, x in inputs.items() if not _fits(x.shape, self.inputs.get(name))]

    def only(self, outputs: Sequence[str]) -> "Signature":
        """Return one that runs no more of the graph than these outputs need."""
        key, whole = frozenset(outputs), self.model.instance
        if key not in self._filtered:
            is_fixed = not isinstance(whole, Instance)  # A compiled model.
            if is_fixed or key == self.outputs.keys() or len(self._filtered) == _MAX_FILTERS:
                return self
            part = whole.definition.only([name for name in self.outputs if name in key])
            model = Model(Instance(part, whole.options, twin=whole, signature=self.name))
            leaves_shapes = self._lenient is not None
            self._filtered[key] = pruned = Signature(
                self.name, model, self.batching, leaves_shapes=leaves_shapes
            )
            if self.batching:  # What holds for the whole holds for a part, and is known already.
                pruned.traits = self.traits
        return self._filtered[key]

    @functools.cached_property
    def traits(self) -> Traits:
        return Traits(*self.model.instance.traits)


def _without_input_shapes(model: Model) -> Model:
    """Return a twin of a model with dense inputs that leaves their shapes to its ops to judge."""
    inputs = {name: Port.dense(TensorSpec(spec.dtype, None)) for name, spec in model.inputs.items()}
    return Model(model.instance.twin(inputs=inputs))


def _fits(shape: tuple[int, ...], spec: TensorSpec | None) -> bool:
    if spec is None or spec.shape is None:
        return True
    sizes = zip(spec.shape, shape, strict=False)
    return len(shape) == len(spec.shape) and all(wanted in (None, size) for wanted, size in sizes)
