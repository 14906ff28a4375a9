"""Reading a model's inputs from the files that a command names."""

import base64
import io
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opweave.cli.terminal import report
from opweave.errors import FormatError, OpweaveError, quoted, suggest
from opweave.formats import numpy_files
from opweave.media.inputs import Preparation, as_input, is_media
from opweave.models.arguments import spelt_as_in
from opweave.models.specs import RaggedTensor, SparseTensor, TensorSpec

_COMPOSITES = (set(SparseTensor._fields), set(RaggedTensor._fields))


class MediaFile(NamedTuple):
    """A photo or a sound, which can be decoded only once its input is known."""

    path: Path
    data: bytes


def read_inputs(arguments: Sequence[str], specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    """Each argument is NAME=FILE, or a file of named values, or one for the only input."""
    return decoded(read_files(arguments, specs), specs, Preparation())


def read_files(arguments: Sequence[str], specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for argument in arguments:
        name, equals, path = argument.partition("=")
        if not equals or os.path.exists(argument):
            found = _by_name(_read(argument), argument, specs)
        else:
            found = {name: _only_value(_read(os.path.expanduser(path)), name, path)}
        if twice := found.keys() & inputs.keys():
            raise OpweaveError(f"The input {min(twice)!r} is given twice.")
        inputs |= found
    return inputs


def decoded(
    inputs: Mapping[str, Any], specs: Mapping[str, TensorSpec], how: Preparation
) -> dict[str, Any]:
    """Fit each photo and sound to its input, and say how."""
    arrays = dict(inputs)
    for name, value in inputs.items():
        if isinstance(value, MediaFile):
            if (key := spelt_as_in(specs, name)) is None:
                raise OpweaveError(f"The model has no input {name!r}.{suggest(name, specs)}")
            arrays[name], note = as_input(*value, specs[key], how)
            report(note)
    return arrays


def _is_named(content: Any) -> bool:
    return isinstance(content, dict) and set(content) not in _COMPOSITES


def _by_name(content: Any, path: str, specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    if _is_named(content):
        if list(content) != ["arr_0"] or "arr_0" in specs:  # np.savez's name for a bare array.
            return content
        content = content["arr_0"]
    if len(specs) != 1:
        raise OpweaveError(
            f"'{path}' holds one value with no name, but the model has {len(specs)} inputs. "
            f"Write NAME=FILE for each of {quoted(specs)}."
        )
    return dict.fromkeys(specs, content)


def _only_value(content: Any, name: str, path: str) -> Any:
    if not _is_named(content):
        return content
    if name not in content and len(content) != 1:
        raise OpweaveError(f"'{path}' has nothing called {name!r}; it holds {quoted(content)}.")
    return content.get(name, next(iter(content.values())))


def _read(path: str) -> Any:
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise FormatError(f"Cannot read '{path}': {error.strerror}.") from None
    if data.startswith(numpy_files.STARTS):
        return _read_numpy(path, data)
    try:
        return json.loads(data, object_pairs_hook=_json_object)
    except (ValueError, RecursionError) as error:
        if is_media(Path(path), data):
            return MediaFile(Path(path), data)
        if path.lower().endswith((".npy", ".npz")):
            return _read_numpy(path, data)
        kinds = "an image, WAV, .npy, .npz or valid JSON"
        raise FormatError(f"'{path}' is not {kinds}: {error}") from None


def _read_numpy(path: str, data: bytes) -> Any:
    with numpy_files.reading(data, f"'{path}'"):
        stored = np.load(io.BytesIO(data), allow_pickle=False)
        return stored if isinstance(stored, np.ndarray) else dict(stored)


def _json_object(pairs: list[tuple[str, Any]]) -> Any:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} appears twice")
        members[key] = value
    # TensorFlow Serving's spelling of bytes that are not text.
    if list(members) == ["b64"] and isinstance(members["b64"], str):
        return base64.b64decode(members["b64"], validate=True)
    return members
