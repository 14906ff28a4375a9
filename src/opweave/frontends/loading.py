"""`ow.load`: choosing the frontend for a file."""

import os
from collections.abc import Iterable
from pathlib import Path

from opweave.errors import OpweaveError
from opweave.execution.options import Options
from opweave.formats import files
from opweave.frontends.interface import Choice, read_model_file
from opweave.models.definition import DEFAULT_SIGNATURE, USER_SUPPLIED
from opweave.models.identity import Identity, name_weights
from opweave.models.instance import Instance
from opweave.models.model import Model
from opweave.runtime import collector


def load(
    path: str | os.PathLike[str] | bytes,
    *,
    signature: str | None = None,
    tags: str | Iterable[str] | None = None,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    backend: str = "native",
    device: str | None = None,
    strict: bool = False,
    floats: bool = False,
    weights: str | os.PathLike[str] | None = None,
    quantize: str | None = None,
) -> Model:
    """Load a SavedModel folder, a GraphDef, a .tflite or a Keras file. The first call compiles it.

    A checkpoint's .meta file, an archive that holds a model, and a file's bytes do as well.
    `signature` and `tags` choose within a SavedModel. `inputs` and `outputs` name the tensors at
    which to cut the graph. `backend` is "native", "numpy" or "pjrt". On a `device`, such as
    "cuda:0", it runs through PJRT, and its variables and results stay there. `strict` turns off the
    rewrites that change the low bits of results. With `floats`, a quantised model takes and returns
    float32. `weights` is the file of weights for a Keras model's architecture. `quantize` is
    "int8", "float16" or "bfloat16": large weights are stored in it, at some cost in accuracy.
    """
    options = Options.chosen(backend, strict, device, quantize)
    source = bytes(path) if isinstance(path, bytes | bytearray | memoryview) else _path(path)
    choice = Choice(signature, _names("inputs", inputs), _names("outputs", outputs), floats)
    with collector.paused(), files.recording() as read:
        file = read_model_file(source, _names("tags", tags), _path(weights) if weights else None)
        definition = file.define(choice)
    assets = map(Path, sorted(definition.resources.get("assets", ())))
    identity = None if USER_SUPPLIED else Identity(read, assets, (file.format, file.tags, choice))
    name_weights(definition, identity)
    only = file.signatures[0] if len(file.signatures) == 1 else DEFAULT_SIGNATURE
    instance = Instance(definition, options, signature=signature or only, identity=identity)
    return Model(instance, file.signatures)


def _path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in os.fspath(given):
        raise OpweaveError(f"A model is loaded from a path, which {given!r:.60} is not.")
    return Path(given)


def _names(option: str, value: str | Iterable[str] | None) -> list[str] | None:
    if value is None:
        return None
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise OpweaveError(f"{option}= takes a name or a list of names, not {value!r:.60}.")
    return list(dict.fromkeys(names))
