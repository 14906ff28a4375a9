"""What every frontend offers, and the table that finds the one for a file."""

import importlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opweave.errors import OpweaveError
from opweave.formats.files import HDF5, begins, is_archive, open_file
from opweave.models.definition import DEFAULT_SIGNATURE as DEFAULT_SIGNATURE
from opweave.models.definition import Definition
from opweave.models.specs import TensorSpec


@dataclass(frozen=True)
class Choice:
    """Which part of a file to load: a signature, and the tensors at which to cut it."""

    signature: str | None = None
    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    floats: bool = False


@dataclass(frozen=True)
class Summary:
    """What a choice needs. A function's nodes count once, however often it is called.

    `parameters` counts the elements of variables, and of float constants other than scalars.
    `unsupported` gives the reason for each op that keeps it from loading.
    `tensors` has TFLite's records of its tensors. `failure` is what else a trial has shown.
    """

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    parameters: int
    ops: dict[str, int]
    unsupported: dict[str, str]
    tensors: Sequence[Any] | None = None
    failure: str | None = None


class ModelFile(ABC):
    """A file that has been read. Each frontend has a subclass `File(path, tags)`."""

    format: str
    tags: Sequence[str] = ()
    signatures: Sequence[str] = ()
    # The serialised SignatureDef of each signature, if the file stores them.
    signature_defs: Mapping[str, bytes] = {}

    @abstractmethod
    def define(self, choice: Choice) -> Definition:
        """Restore and initialise what the choice needs, or refuse all its unknown ops at once."""

    @abstractmethod
    def summarise(self, choice: Choice) -> Summary:
        """Describe the choice without restoring or running it, even if it cannot be loaded."""


def _is_tflite(path: Path) -> bool:
    return path.suffix.lower() == ".tflite" and not os.path.isdir(path)


def _is_keras(path: Path) -> bool:
    """A folder is an archive that was not zipped. Old Keras wrote HDF5 under any name."""
    if os.path.isdir(path):
        return all(os.path.isfile(path / name) for name in ("config.json", "model.weights.h5"))
    if path.suffix.lower() in (".h5", ".hdf5", ".keras", ".json"):
        return True
    with suppress(OpweaveError), open_file(path) as (file, _):
        return begins(file.read(8), HDF5)
    return False


_KERAS = "opweave.frontends.keras.loader"
# Each frontend's module, and a cheap test for its files. The first whose test passes is imported.
FRONTENDS: dict[str, Callable[[Path], bool]] = {
    "opweave.frontends.tflite.loader": _is_tflite,
    _KERAS: _is_keras,
    "opweave.frontends.tensorflow.loader": lambda path: True,
}


def read_model_file(
    source: Path | bytes, tags: Sequence[str] | None = None, weights: Path | None = None
) -> ModelFile:
    """Read a model's file or folder, an archive of one, or the bytes of a file or an archive."""
    if isinstance(source, Path) and not is_archive(source):
        return _read(source, tags, weights)
    return _Unpacked(source, tags, weights)


class _Unpacked(ModelFile):
    """A model that had to be written to a temporary folder to be read."""

    def __init__(self, source: Path | bytes, *options: Any) -> None:
        from opweave.formats import archives

        self._folder = archives.TemporaryFolder()
        self._label = str(source) if isinstance(source, Path) else "<bytes>"
        try:
            with self._naming():
                self._file = file = _read(archives.lay_out(source, self._folder.path), *options)
        except BaseException:
            self._folder.remove()
            raise
        self.format, self.tags = file.format, file.tags
        self.signatures, self.signature_defs = file.signatures, file.signature_defs

    def define(self, choice: Choice) -> Definition:
        with self._naming():
            definition = self._file.define(choice)
        # Tracing reads assets, and saving a SavedModel reads what its signature did not need.
        is_needed = self.format == "SavedModel" or definition.resources.get("assets")
        return replace(definition, folder=self._folder) if is_needed else definition

    def summarise(self, choice: Choice) -> Summary:
        with self._naming():
            return self._file.summarise(choice)

    @contextmanager
    def _naming(self) -> Iterator[None]:
        """Name the source in errors, since the user knows nothing of the folder."""
        try:
            yield
        except OpweaveError as error:
            message = re.sub(
                re.escape(str(self._folder.path)) + r"(/(files|bytes))?",
                lambda _: self._label,
                error.message,
            )
            raise type(error)(message, node=error.node) from None


def _read(path: Path, tags: Sequence[str] | None, weights: Path | None) -> ModelFile:
    module = next(module for module, detect in FRONTENDS.items() if detect(path))
    if weights is not None and module != _KERAS:
        raise OpweaveError(f"Only a Keras model takes a file of weights, and '{path}' is not one.")
    others = () if weights is None else (weights,)
    file: ModelFile = importlib.import_module(module).File(path, tags, *others)
    return file
