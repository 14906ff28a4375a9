"""`ow.load`."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from opweave.errors import OpweaveError
from opweave.execution import program_cache
from opweave.execution.options import Options
from opweave.models import deferred
from opweave.models.model import Model
from opweave.models.snapshot import Snapshot
from opweave.models.supplied import USER_SUPPLIED

if TYPE_CHECKING:
    from opweave.models.instance import Instance

# The fields of a `Choice`, the tags, and the path of the weights.
Request = tuple[tuple[Any, ...], list[str] | None, str | None]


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
    ends = _names("inputs", inputs), _names("outputs", outputs)
    choices = signature, *ends, floats
    request: Request = choices, _names("tags", tags), _path(weights) if weights else None
    is_cached = options.backend == "native" and not (USER_SUPPLIED or weights)
    snapshot = Snapshot.of(source) if is_cached and isinstance(source, str) else None
    key = snapshot and deferred.key_of(snapshot, request)
    if snapshot and key and (found := program_cache.read(key)) and (copy := snapshot.cached_copy()):
        finish = functools.partial(_load_snapshot, snapshot, copy, request, options)
        instance: Any = deferred.DeferredInstance(found, options, finish)
        return Model(instance, found["signatures"])
    from opweave.frontends.reading import read_model  # A warm start does without the frontends.

    instance, signatures, identity = read_model(source, *request, options)
    if snapshot and key and identity:
        identity.offer(snapshot, key, deferred.describe(instance, signatures, identity.digest))
    return Model(instance, signatures)


def _load_snapshot(
    snapshot: Snapshot, copy: memoryview, request: Request, options: Options
) -> Instance:
    """Load the files as they were, although they may have been overwritten or deleted since."""
    from opweave.formats.archives import TemporaryFolder
    from opweave.frontends.reading import read_model

    if snapshot.is_current():
        try:
            instance = read_model(snapshot.path, *request, options)[0]
            if snapshot.is_current():
                return instance
        except OpweaveError:
            if snapshot.is_current():
                raise
    folder = TemporaryFolder()
    try:
        path = snapshot.restore(copy, str(folder.path))
    except OSError as error:
        raise OpweaveError(f"Cannot restore '{snapshot.path}': {error.strerror}.") from None
    return read_model(path, *request, options, folder)[0]


def _path(given: object) -> str:
    if not isinstance(given, str | os.PathLike) or "\0" in os.fspath(given):
        raise OpweaveError(f"A model is loaded from a path, which {given!r:.60} is not.")
    return os.fsdecode(given)


def _names(option: str, value: str | Iterable[str] | None) -> list[str] | None:
    if value is None:
        return None
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise OpweaveError(f"{option}= takes a name or a list of names, not {value!r:.60}.")
    return list(dict.fromkeys(names))
