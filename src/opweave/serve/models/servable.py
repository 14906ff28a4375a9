"""One loaded version of a model, and its signatures."""

import functools
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from opweave.dtypes import Array
from opweave.errors import FormatError, OpweaveError, UnsupportedError, suggest
from opweave.execution.tracing import Tracing
from opweave.formats import keras, protos
from opweave.formats.tensors import encode_shape, encode_type
from opweave.frontends.interface import DEFAULT_SIGNATURE, Choice, read_model_file
from opweave.frontends.loading import load
from opweave.ir import dims
from opweave.models.instance import Instance
from opweave.models.model import Model
from opweave.models.specs import Port, TensorSpec
from opweave.primitives.host import HostEffect
from opweave.serve.models.rows import why_rows_may_mix
from opweave.serve.models.settings import Loading
from opweave.serve.models.status import NoSignatureError

Arrays: TypeAlias = dict[str, Array]

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".tflite")
MODEL_SUFFIXES = (*_GRAPH_SUFFIXES, *keras.SUFFIXES, ".json")


class Signature:
    """A model with dense inputs and outputs. Any thread may run it."""

    def __init__(self, name: str, model: Model, *, is_saved_model: bool) -> None:
        self.name, self.model = name, model
        self.inputs, self.outputs = model.inputs, model.outputs
        for key, spec in [*self.inputs.items(), *self.outputs.items()]:
            if spec.kind != "dense":
                raise UnsupportedError(f"{key!r} is {spec}; the protocol has only dense tensors.")
        self._lenient = _without_input_shapes(model) if is_saved_model else model
        self._rows = dims.fresh(least=1)

    def run(self, inputs: Arrays) -> Arrays:
        is_near_miss = any(_is_near_miss(self.inputs.get(k), x.shape) for k, x in inputs.items())
        results = (self._lenient if is_near_miss else self.model)(inputs)
        return {name: np.asarray(result) for name, result in results.items()}

    @functools.cached_property
    def may_be_stateful(self) -> bool:
        """False if a call is known to write no variable and to draw no random number."""
        if (tracing := self._tracing) is None or tracing.written:
            return True
        return any(isinstance(node.operation, HostEffect) for node in tracing.graph.walk())

    @functools.cached_property
    def why_not_batched(self) -> str | None:
        if {spec.shape and spec.shape[:1] for spec in self.inputs.values()} != {(None,)}:
            return "an input's first axis is not declared to have any size"
        if self._tracing is None:
            return "it cannot be traced for every size of its inputs"
        if self.may_be_stateful:
            return "it writes variables or draws random numbers"
        return why_rows_may_mix(self._tracing.graph, self._rows)

    @functools.cached_property
    def _tracing(self) -> Tracing | None:
        """Its graph for all declared sizes, with one symbol for every unknown first axis."""
        return self.model.instance.copy().trace_declared(self._rows)


def _without_input_shapes(model: Model) -> Model:
    """Return a twin of a model with dense inputs that leaves their shapes to its ops to judge."""
    inputs = {name: Port.dense(TensorSpec(spec.dtype, None)) for name, spec in model.inputs.items()}
    return Model(model.instance.twin(inputs=inputs))


def _is_near_miss(spec: TensorSpec | None, shape: tuple[int, ...]) -> bool:
    """Tell whether a shape is wrong, but only in its first size or by lacking last axes of size 1.

    TensorFlow Serving leaves shapes to the graph, and its own examples rely on that: they send
    [1.0, 2.0, 5.0] to inputs that are declared as [?, 1] or [1].
    """
    if spec is None or not spec.shape or not 0 < len(shape) <= len(spec.shape):
        return False
    if len(shape) == len(spec.shape) and spec.shape[0] in (None, shape[0]):
        return False
    rest = zip(spec.shape[1:], shape[1:], strict=False)
    lacking = spec.shape[len(shape) :]
    fits = all(declared in (None, size) for declared, size in rest)
    return fits and None not in lacking and math.prod(lacking) == 1


@dataclass(frozen=True)
class Servable:
    """`definitions` has a SignatureDef message for each signature, also for the `unsupported`."""

    name: str
    version: int
    signatures: Mapping[str, Signature]
    unsupported: Mapping[str, str]
    definitions: Mapping[str, Any]

    def signature(self, name: str) -> Signature:
        if not name:
            name = min(self.definitions) if len(self.definitions) == 1 else DEFAULT_SIGNATURE
        if name in self.signatures:
            return self.signatures[name]
        if name in self.unsupported:
            raise UnsupportedError(self.unsupported[name])
        hint = suggest(name[:200], self.definitions)
        raise NoSignatureError(
            f'Serving signature name: "{name:.200}" not found in signature def.{hint}'
        )


def load_servable(name: str, version: int, path: Path, how: Loading) -> Servable:
    """Fail unless the default signature works or, if there is none, some other does."""
    path = _model_path(path)
    if how.inputs or how.outputs:
        ends: dict[str, Any] = {"tags": how.tags, "inputs": how.inputs, "outputs": how.outputs}
        options = how.options
        model = load(
            path,
            backend=options.backend,
            device=options.device,
            strict=options.strict,
            quantize=options.quantize,
            **ends,
        )
        only = Signature(DEFAULT_SIGNATURE, model, is_saved_model=False)
        return Servable(name, version, {only.name: only}, {}, {only.name: _definition(only)})
    file = read_model_file(path, how.tags)
    is_saved = file.format == "SavedModel"
    if is_saved and not file.signatures:
        raise OpweaveError(f"'{path}' has no signatures. Name its inputs and outputs.")
    signatures, unsupported = {}, {}
    first = None  # All signatures share its variables and tables.
    for key in file.signatures or [DEFAULT_SIGNATURE]:
        try:
            definition = file.define(Choice(key if file.signatures else None))
            instance = Instance(definition, how.options, twin=first)
            first = first or instance
            signatures[key] = Signature(key, Model(instance), is_saved_model=is_saved)
        except UnsupportedError as error:
            unsupported[key] = f"The signature {key!r} cannot be served. {error}"
    if DEFAULT_SIGNATURE in unsupported or not signatures:
        raise UnsupportedError(unsupported.get(DEFAULT_SIGNATURE) or min(unsupported.values()))
    stored = {
        key: protos.SignatureDef.FromString(data) for key, data in file.signature_defs.items()
    }
    definitions = stored or {key: _definition(each) for key, each in signatures.items()}
    return Servable(name, version, signatures, unsupported, definitions)


def is_saved_model(path: Path) -> bool:
    return any(os.path.exists(path / name) for name in _SAVED_MODEL_FILES)


def _model_path(path: Path) -> Path:
    if not path.is_dir() or is_saved_model(path):
        return path
    files = [file for file in path.iterdir() if file.suffix in _GRAPH_SUFFIXES]
    # TensorFlow writes this file before the saved_model.pb that it describes.
    files = [file for file in files if file.name != "fingerprint.pb"] or keras.models_in(path)
    if len(files) != 1:
        raise FormatError(f"'{path}' holds neither a saved_model.pb nor one other model file.")
    return files[0]


def _definition(signature: Signature) -> Any:
    def infos(specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
        return {
            name: protos.TensorInfo(
                name=name,
                dtype=None if spec.dtype is None else encode_type(spec.dtype),
                tensor_shape=encode_shape(spec.shape),
            )
            for name, spec in specs.items()
        }

    return protos.SignatureDef(
        method_name="tensorflow/serving/predict",
        inputs=infos(signature.inputs),
        outputs=infos(signature.outputs),
    )
