"""Printing a model's results, and writing them to a file."""

import base64
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.cli.terminal import printable, show
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.formats.atomic import replacing
from opweave.models.specs import RaggedTensor


def show_results(results: Mapping[str, Any]) -> None:
    for name, array in _arrays(results):
        show(f"{printable(name)}: {Tensor(array).type}")
        show(np.array2string(array, max_line_width=100, precision=6, separator=", "))


def to_json(results: Mapping[str, Any]) -> str:
    return json.dumps(plain_results(results))


def plain_results(results: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in results.items()}


def check_destination(path: Path) -> None:
    """Fail before the run, rather than after it."""
    if path.suffix not in (".npz", ".json"):
        raise OpweaveError(f"Cannot write '{path}': its name must end in .npz or .json.")
    if not path.parent.is_dir():
        raise OpweaveError(f"Cannot write '{path}': there is no folder '{path.parent}'.")


def write_results(results: Mapping[str, Any], path: Path) -> None:
    """Replace the file only once all of it is written."""
    data = _to_npz(results) if path.suffix == ".npz" else f"{to_json(results)}\n".encode()
    with replacing(path) as new:
        new.write_bytes(data)


def _arrays(results: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """Yield every array, those of a sparse or ragged result under names such as "y.values"."""
    for name, value in results.items():
        if isinstance(value, tuple):
            fields = getattr(value, "_fields", range(len(value)))
            yield from _arrays({f"{name}.{k}": v for k, v in zip(fields, value, strict=True)})
        else:
            yield name, np.asarray(value)


def _plain(value: Any) -> Any:
    match value:
        case RaggedTensor():
            return _plain(value.to_list())
        case tuple() if hasattr(value, "_fields"):
            return dict(zip(value._fields, map(_plain, value), strict=True))
        case tuple() | list():
            return list(map(_plain, value))
        case Tensor():
            listed = value.numpy().tolist()
            return _plain(listed) if value.dtype.kind in "cO" else listed
        case complex():
            return [value.real, value.imag]
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return {"b64": base64.b64encode(value).decode()}
    return value


def _to_npz(results: Mapping[str, Any]) -> bytes:
    # np.savez takes names as keywords, among which "file" and "allow_pickle" mean something else.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in _arrays(results):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(name, array), allow_pickle=False)
    return buffer.getvalue()


def _storable(name: str, array: Array) -> Array:
    if dtypes.is_bfloat16(array.dtype):
        return array.astype(dtypes.float32)
    if array.dtype != dtypes.string:
        return array
    if any(item.endswith(b"\0") for item in array.flat):
        raise OpweaveError(f"A string of {name!r} ends in a NUL, which .npz drops. Write JSON.")
    return array.astype(bytes)
