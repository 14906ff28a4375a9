"""One loaded version of a model, and its signatures."""

import dataclasses
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opweave.compiled.loading import CompiledFile
from opweave.errors import FormatError, OpweaveError, UnsupportedError, suggest
from opweave.formats import keras, protos
from opweave.formats.files import parse_binary
from opweave.formats.tensors import encode_shape, encode_type
from opweave.frontends.interface import DEFAULT_SIGNATURE, Choice, ModelFile, read_model_file
from opweave.models.definition import Definition
from opweave.models.identity import name_weights
from opweave.models.instance import Instance
from opweave.models.model import Model
from opweave.models.specs import TensorSpec
from opweave.serve.models import lite_signatures
from opweave.serve.models.config_files import read_batching
from opweave.serve.models.settings import Batching, Loading
from opweave.serve.models.signature import Signature
from opweave.serve.models.status import NoSignatureError, log

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_LITE_FILE, _BATCHING_FILE = "model.tflite", "batching_params.pbtxt"
_COMPILED_SUFFIX = ".opweave"
_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".tflite")
MODEL_SUFFIXES = (*_GRAPH_SUFFIXES, *keras.SUFFIXES, ".json", _COMPILED_SUFFIX)


@dataclass(frozen=True)
class Servable:
    """`definitions` has a SignatureDef message for each signature, also for the `unsupported`.

    `load_id` tells it from any other, even one of the same name and version in a later process.
    """

    name: str
    version: int
    signatures: Mapping[str, Signature]
    unsupported: Mapping[str, str]
    definitions: Mapping[str, Any]
    load_id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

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
    if how.is_compiled:
        return _load_compiled(name, version, path, how)
    file, batching = read_model_file(_model_path(path, how), how.tags), _batching(path, how)
    is_cut = bool(how.inputs or how.outputs)
    makers, stored = _choices(file, how)
    signatures, failures = {}, {}
    first = None  # All signatures share its variables and tables.
    for key in sorted(makers, key=lambda key: key != DEFAULT_SIGNATURE):
        try:
            name_weights(definition := makers[key](), None)  # So that each is held once.
            instance = Instance(definition, how.options, twin=first, signature=key)
            first = first or instance
            leaves_shapes = file.format in ("SavedModel", "TFLite") and not is_cut
            signatures[key] = Signature(key, Model(instance), batching, leaves_shapes=leaves_shapes)
        except Exception as error:
            if key == DEFAULT_SIGNATURE or _lacks_files(file, key, error):
                raise
            if not isinstance(error, OpweaveError):
                log.error("The signature %r failed inside opweave.", key, exc_info=error)
            failures[key] = f"The signature {key!r} cannot be served. {error}"
    if not signatures:
        raise UnsupportedError(min(failures.values()))
    definitions = stored or {key: _definition(each) for key, each in signatures.items()}
    return Servable(name, version, signatures, failures, definitions)


def _load_compiled(name: str, version: int, path: Path, how: Loading) -> Servable:
    files = list(path.glob(f"*{_COMPILED_SUFFIX}")) if path.is_dir() else [path]
    if len(files) != 1 or not files[0].is_file():
        raise FormatError(f"With --compiled, '{path}' must be or hold one {_COMPILED_SUFFIX} file.")
    # The file is mapped, so writing into it would crash the server. A copy is safe from that.
    with tempfile.NamedTemporaryFile() as copy:
        try:
            file = CompiledFile(shutil.copyfile(files[0], copy.name))
            file.container.verify()
        except OpweaveError as error:
            raise type(error)(error.message.replace(copy.name, str(files[0]))) from None
    file.name, state, batching = str(files[0]), file.new_state(), _batching(path, how)
    signatures, failures = {}, {}
    for key in file.signatures:
        try:
            signatures[key] = Signature(key, file.model(key, state), batching, leaves_shapes=False)
        except UnsupportedError as error:
            if key == DEFAULT_SIGNATURE or len(file.signatures) == 1:
                raise
            failures[key] = f"The signature {key!r} cannot be served. {error}"
    definitions = {key: _definition(each) for key, each in signatures.items()}
    return Servable(name, version, signatures, failures, definitions)


def _lacks_files(file: ModelFile, signature: str, error: Exception) -> bool:
    """Tell a damaged checkpoint or asset, which a copy under way leaves, from a faulty graph."""
    if file.format != "SavedModel" or not isinstance(error, FormatError | OSError):
        return False
    try:
        file.summarise(Choice(signature))
    except OpweaveError:
        return False
    return True


def _choices(file: Any, how: Loading) -> tuple[dict[str, Callable[[], Definition]], dict[str, Any]]:
    """Return what defines each signature, and the SignatureDefs if the file stores them."""
    if how.inputs or how.outputs:
        return {DEFAULT_SIGNATURE: partial(file.define, Choice(None, how.inputs, how.outputs))}, {}
    if file.format == "TFLite" and (stored := lite_signatures.read(file.model.metadata)):
        return {
            key: partial(lite_signatures.define, file, each) for key, each in stored.items()
        }, stored
    if not file.signatures:
        if file.format == "SavedModel":
            raise OpweaveError("The model has no signatures. Name its inputs and outputs.")
        return {DEFAULT_SIGNATURE: partial(file.define, Choice())}, {}
    stored = {k: parse_binary(data, protos.SignatureDef) for k, data in file.signature_defs.items()}
    return {key: partial(file.define, Choice(key)) for key in file.signatures}, stored


def _batching(path: Path, how: Loading) -> Batching | None:
    if not (how.batching and how.batches_by_model):
        return how.batching
    return read_batching(path / _BATCHING_FILE) if os.path.exists(path / _BATCHING_FILE) else None


def is_saved_model(path: Path) -> bool:
    return any(os.path.exists(path / name) for name in _SAVED_MODEL_FILES)


def _model_path(path: Path, how: Loading) -> Path:
    if how.prefers_tflite and os.path.exists(path / _LITE_FILE):
        return path / _LITE_FILE
    if not path.is_dir() or is_saved_model(path):
        return path
    files = [file for file in path.iterdir() if file.suffix in _GRAPH_SUFFIXES]
    # TensorFlow writes the fingerprint before the saved_model.pb that it describes.
    files = [
        file for file in files if file.name not in ("fingerprint.pb", _BATCHING_FILE)
    ] or keras.models_in(path)
    if not files and any(path.glob(f"*{_COMPILED_SUFFIX}")):
        raise FormatError(f"'{path}' holds machine code. If you trust it, pass --compiled.")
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
