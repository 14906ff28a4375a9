"""Reading a model's inputs from the files that a command names."""

import base64
import io
import json
import os
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opweave.errors import FormatError, OpweaveError, quoted
from opweave.models.specs import RaggedTensor, SparseTensor, TensorSpec

_NUMPY_STARTS = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_NUMPY_ERRORS = (
    *(ValueError, EOFError, OverflowError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)
_COMPOSITES = (set(SparseTensor._fields), set(RaggedTensor._fields))


def read_inputs(arguments: Sequence[str], specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    """Each argument is NAME=FILE, or a file of named values, or one for the only input."""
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
    if data.startswith(_NUMPY_STARTS):
        try:
            stored = np.load(io.BytesIO(data), allow_pickle=False)
            return stored if isinstance(stored, np.ndarray) else dict(stored)
        except _NUMPY_ERRORS as error:
            raise FormatError(f"Cannot read '{path}' as a NumPy file: {error}") from None
    try:
        return json.loads(data, object_pairs_hook=_json_object)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"'{path}' is not .npy, .npz or valid JSON: {error}") from None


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
