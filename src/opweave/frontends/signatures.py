"""Loading all signatures of one file, so that they share its variables and tables."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from opweave.errors import OpweaveError
from opweave.execution.options import Options
from opweave.frontends.loading import is_tflite
from opweave.frontends.model import Definition, Model
from opweave.frontends.specs import Port, TensorSpec
from opweave.frontends.tensorflow.loader import define
from opweave.frontends.tensorflow.selection import read_source, select
from opweave.frontends.tflite import loader as tflite

DEFAULT_SIGNATURE = "serving_default"


class Signatures:
    """A model file that has been read. One without signatures has just the default one.

    `messages` has the serialised SignatureDef of each that the file stores one for.
    """

    def __init__(self, path: Path, tags: Sequence[str] | None, options: Options) -> None:
        self._options = options
        self._source = tflite.Source(path, tags) if is_tflite(path) else read_source(path, tags)
        self._first: Model | None = None
        self.messages: dict[str, bytes] = {}
        if isinstance(self._source, tflite.Source):
            self._stored = list(self._source.model.signatures)
        else:
            if saved := self._source.saved:
                if not saved.signatures:
                    raise OpweaveError(f"'{path}' has no signatures. Name its inputs and outputs.")
                self.messages = {name: each.message for name, each in saved.signatures.items()}
            self._stored = list(self.messages)

    @property
    def names(self) -> list[str]:
        return self._stored or [DEFAULT_SIGNATURE]

    def load(self, name: str) -> Model:
        model = Model(self._define(name if self._stored else None), self._options, twin=self._first)
        self._first = self._first or model
        return model

    def _define(self, name: str | None) -> Definition:
        if isinstance(self._source, tflite.Source):
            return tflite.Plan(self._source, name).define()
        return define(self._source, select(self._source, name, None, None))


def without_input_shapes(model: Model) -> Model:
    """Return a twin of a model with dense inputs that leaves their shapes to its ops to judge."""
    inputs = {name: Port.dense(TensorSpec(spec.dtype, None)) for name, spec in model.inputs.items()}
    return Model(dataclasses.replace(model._definition, inputs=inputs), model._options, twin=model)
