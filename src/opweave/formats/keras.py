"""Keras' containers: one HDF5 file, a .keras archive or folder, and JSON with a weights file."""

import io
import itertools
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from opweave.dtypes import Array
from opweave.errors import FormatError, OpweaveError, UnsupportedError
from opweave.formats import hdf5
from opweave.formats.atomic import replacing
from opweave.formats.files import identify, open_file

HDF5_SUFFIXES = (".h5", ".hdf5")
SUFFIXES = (*HDF5_SUFFIXES, ".keras")
CONFIG, WEIGHTS = "config.json", "model.weights.h5"
# Unpacked, a file may be this many times its size, plus the allowance. Weights shrink by a tenth.
MAX_EXPANSION, ALLOWANCE_BYTES = 20, 64 << 20
MAX_CONFIG_BYTES = 64 << 20

_METADATA, _ZIP_MAGIC = "metadata.json", b"PK\x03\x04"
_SIBLINGS = ("{}.weights.h5", "{}.h5", "{}.hdf5", "{}_weights.h5", "{}_weights.hdf5")
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


@dataclass(frozen=True)
class KerasFile:
    """`members` has the other files of an archive. `version` is "" if the file does not say.

    The optimiser's state is not read.
    """

    config: Any = None
    version: str = ""
    weights: hdf5.Tree = field(default_factory=hdf5.Tree)
    members: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def weights_root(self) -> str | None:
        """The group that lists the layers by name, or None if weights go by class and number."""
        for path in ("model_weights", ""):
            if {"layer_names", "layer_names0"} & self.weights.groups.get(path, {}).keys():
                return path
        return None

    @property
    def backend(self) -> str:
        groups = self.weights.groups
        return _text(groups.get(self.weights_root or "", {}).get("backend", ""))

    def weights_by_layer(self) -> dict[str, list[str]]:
        """Return the paths of each layer's arrays, in the orders that the file gives."""
        root = self.weights_root or ""
        found = {}
        for layer in self._names(root, "layer_names"):
            group = f"{root}/{layer}".strip("/")
            found[layer] = [f"{group}/{name}" for name in self._names(group, "weight_names")]
            for path in found[layer]:
                if path not in self.weights.arrays:
                    raise FormatError(f"The file lists the weight {path!r}, but does not hold it.")
        return found

    def _names(self, group: str, key: str) -> list[str]:
        """A list too long for one attribute is cut into several, which are numbered."""
        attributes = self.weights.groups.get(group)
        if attributes is None:
            raise FormatError(f"The file lists the weights {group!r}, but does not hold them.")
        parts = itertools.takewhile(attributes.__contains__, map(f"{key}{{}}".format, range(9999)))
        keys = [key] if key in attributes else parts
        try:
            return [_text(name) for each in keys for name in attributes[each]]
        except TypeError:
            raise FormatError(f"The attribute {key!r} of {group!r} is not a list.") from None


def read_keras(path: Path, weights: Path | None = None) -> KerasFile:
    """Read a model, whatever its suffix says. `weights` takes the place of any that it has."""
    model = _read(path)
    if model.config is None:
        raise FormatError(
            f"'{path}' holds only weights, as save_weights writes them; the architecture is "
            "missing. Load the JSON that model.to_json() gives, with weights= (--weights) for this."
            if model.weights.arrays
            else f"'{path}' holds neither the architecture of a Keras model nor its weights."
        )
    if weights is None and not model.weights.groups:
        weights = weights_beside(path)
        if weights is None:
            raise FormatError(
                f"'{path}' holds only an architecture; the weights are missing. Put "
                f"'{path.stem}.weights.h5' or '{path.stem}.h5' beside it, or give weights= "
                "(--weights)."
            )
    if weights is None:
        return model
    other = _read(weights)
    if not other.weights.groups:
        raise FormatError(f"'{weights}' holds no weights.")
    members = {**other.members, **model.members}
    return KerasFile(model.config, model.version or other.version, other.weights, members)


def weights_beside(path: Path) -> Path | None:
    """Return the weights that go with a JSON architecture by their name, if there are any."""
    siblings = [path.with_name(name.format(path.stem)) for name in _SIBLINGS]
    return next(filter(os.path.isfile, siblings), None) if path.suffix.lower() == ".json" else None


def models_in(folder: Path) -> list[Path]:
    """Return the Keras models in a folder. A JSON file and its weights are one."""
    if os.path.isfile(folder / CONFIG) and os.path.isfile(folder / WEIGHTS):
        return [folder]
    files = sorted(folder.iterdir())
    paired = {weights: file for file in files if (weights := weights_beside(file))}
    return [paired.get(file, file) for file in files if file.suffix.lower() in SUFFIXES]


def write_keras(path: Path, model: KerasFile, arrays: Mapping[str, Array]) -> None:
    """Write a copy of a file in which `arrays` take the places of those with their paths."""
    is_archive = path.suffix.lower() == ".keras"
    if (model.weights_root is None) != is_archive and not path.name.endswith(".weights.h5"):
        suffixes = ".h5 or .hdf5" if is_archive else ".keras or .weights.h5"
        raise UnsupportedError(f"These weights are laid out for {suffixes}, so save them to that.")
    tree = hdf5.Tree(dict(model.weights.groups), {**model.weights.arrays, **arrays})
    text = json.dumps(model.config)
    if model.weights_root is not None and not path.name.endswith(".weights.h5"):
        tree = _as_whole_model(tree, model.weights_root)
        tree.groups[""] = {**tree.groups[""], "model_config": text}
        tree.groups[""].setdefault("keras_version", model.version)
    with replacing(path) as new:
        if not is_archive:
            new.write_bytes(hdf5.encode_tree(tree))
            return
        metadata = json.dumps({"keras_version": model.version or "3"}).encode()
        members = {_METADATA: metadata, CONFIG: text.encode(), **model.members}
        with zipfile.ZipFile(new, "w") as archive:
            for name, content in (members | {WEIGHTS: hdf5.encode_tree(tree)}).items():
                archive.writestr(name, content)


def _as_whole_model(tree: hdf5.Tree, root: str) -> hdf5.Tree:
    """Move the content of a weights-only file to where a whole model has it."""
    if root:
        return tree
    groups = {f"model_weights/{path}".rstrip("/"): each for path, each in tree.groups.items()}
    arrays = {f"model_weights/{path}": array for path, array in tree.arrays.items()}
    writer = {key: value for key, value in tree.groups[""].items() if "layer_names" not in key}
    return hdf5.Tree({"": writer, **groups}, arrays)


def _read(path: Path) -> KerasFile:
    if os.path.isdir(path):
        return _read_folder(path)
    with open_file(path) as (file, size), _naming(path):
        head, limit = file.peek(4096), size * MAX_EXPANSION + ALLOWANCE_BYTES
        if head.startswith(hdf5.MAGIC):
            return _read_hdf5(file, limit)
        if head.startswith(_ZIP_MAGIC):
            return _from_members(_unzipped(file, limit), limit)
        if path.suffix.lower() == ".json" and not identify(head):
            return _from_config(_parse_json(file.read(MAX_CONFIG_BYTES + 1)))
        kind = identify(head) or ("neither HDF5 nor a zip archive" if size else "empty")
        raise FormatError(f"It is {kind}.")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OpweaveError as error:
        raise type(error)(f"Cannot read '{path}' as a Keras file. {error.message}") from None


def _read_hdf5(file: IO[bytes], limit: int) -> KerasFile:
    tree = hdf5.read_tree(file, limit, lambda path: path not in ("optimizer", "optimizer_weights"))
    attributes = tree.groups[""]
    stored = attributes.get("model_config")
    config = None if stored is None else _parse_json(_text(stored))
    return KerasFile(config, _text(attributes.get("keras_version", "")), tree)


def _read_folder(path: Path) -> KerasFile:
    """An archive that was not zipped, which is how Keras saves to a model hub."""
    members = {}
    for member in (path / CONFIG, path / WEIGHTS, path / _METADATA, *path.glob("assets/**/*.txt")):
        if os.path.isfile(member):
            with open_file(member) as (file, _):
                members[member.relative_to(path).as_posix()] = file.read()
    with _naming(path):
        size = sum(map(len, members.values()))
        return _from_members(members, size * MAX_EXPANSION + ALLOWANCE_BYTES)


def _unzipped(file: IO[bytes], limit: int) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            if (total := sum(entry.file_size for entry in entries)) > limit:
                raise FormatError(
                    f"It unpacks to {total:,} bytes, beyond the limit of {limit:,} for an archive "
                    "of its size."
                )
            if {entry.compress_type for entry in entries} - {0, zipfile.ZIP_DEFLATED}:
                raise FormatError("Its compression method is neither 'stored' nor 'deflate'.")
            # With a size, zipfile unpacks no more than that, even if the header understates it.
            return {entry.filename: archive.open(entry).read(entry.file_size) for entry in entries}
    except (*_ZIP_DAMAGE, OSError) as error:
        raise FormatError(f"The archive is cut short or damaged ({error!s:.200}).") from None


def _from_members(members: dict[str, bytes], limit: int) -> KerasFile:
    if CONFIG not in members:
        raise FormatError(f"It has no {CONFIG}, so the architecture is missing.")
    if WEIGHTS not in members:
        raise FormatError(f"It has no {WEIGHTS}, so the weights are missing.")
    weights = _read_hdf5(io.BytesIO(members.pop(WEIGHTS)), limit).weights
    metadata = _parse_json(members.get(_METADATA, b"{}"))
    model = _from_config(_parse_json(members[CONFIG]))
    version = _text(metadata.get("keras_version", model.version))
    return replace(model, version=version, weights=weights, members=members)


def _from_config(config: dict[str, Any]) -> KerasFile:
    if "class_name" not in config:
        raise FormatError(
            "Its JSON is neither an architecture, which has a class_name, nor a GraphDef."
        )
    return KerasFile(config, _text(config.get("keras_version", "")))


def _parse_json(text: str | bytes) -> dict[str, Any]:
    if len(text) > MAX_CONFIG_BYTES:
        raise FormatError(f"Its config is beyond the limit of {MAX_CONFIG_BYTES >> 20} MiB.")
    try:
        parsed = json.loads(text)
    except ValueError as error:
        raise FormatError(f"Its config is not valid JSON: {error}.") from None
    except RecursionError:
        raise FormatError("Its config nests too deeply.") from None
    if not isinstance(parsed, dict):
        raise FormatError("Its config is not a JSON object.")
    return parsed


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
