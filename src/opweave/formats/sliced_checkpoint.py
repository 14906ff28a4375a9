"""The checkpoints of TensorFlow before 1.0: tables that hold slices of tensors as messages."""

import glob
import os
from pathlib import Path
from typing import Any

import numpy as np

from opweave.dtypes import Array
from opweave.errors import FormatError, OpweaveError, suggest
from opweave.formats import protos
from opweave.formats.checkpoint import slice_region
from opweave.formats.files import parse_binary, read_file
from opweave.formats.table import read_table
from opweave.formats.tensors import decode_array_shape, decode_tensor, encode_shape


def sliced_files(prefix: Path) -> list[Path]:
    """Return the one file, or the shards, that such a checkpoint has under a prefix."""
    shards = sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}-?????-of-?????"))
    return [prefix] if os.path.isfile(prefix) else shards


def has_checkpoint(prefix: Path) -> bool:
    """Tell whether there is one of either format."""
    return os.path.lexists(f"{prefix}.index") or bool(sliced_files(prefix))


class SlicedCheckpoint:
    """It is read whole, since the index does not say where a tensor's values lie."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._types: dict[str, Any] = {}
        self._slices: dict[str, list[Any]] = {}
        for path in sliced_files(prefix):
            try:
                for value in read_table(read_file(path)).values():
                    entry = parse_binary(value, protos.SavedTensorSlices)
                    self._types |= {each.name: each for each in entry.meta.tensor}
                    self._slices.setdefault(entry.data.name, []).append(entry.data)
            except FormatError as error:
                raise FormatError(f"Cannot read the checkpoint '{path}'. {error.message}") from None

    def keys(self) -> list[str]:
        return list(self._types)

    def read(self, key: str) -> Array:
        try:
            if key not in self._types or key not in self._slices:
                raise FormatError(f"There is no such tensor.{suggest(key, self._types)}")
            return self._joined(self._types[key], self._slices[key])
        except OpweaveError as error:
            context = f"Cannot read {key!r} from the checkpoint '{self._prefix}'."
            raise type(error)(f"{context} {error.message}") from None

    def _joined(self, declared: Any, slices: list[Any]) -> Array:
        shape = decode_array_shape(declared.shape)
        if np.prod(shape, dtype=object) > sum(each.data.ByteSize() for each in slices):
            raise FormatError(f"It has too few values for its shape {list(shape)}.")
        whole, filled = None, np.zeros(shape, bool)
        for each in slices:
            region = slice_region(each.slice.extent, shape)
            each.data.dtype = declared.type
            each.data.tensor_shape.CopyFrom(encode_shape(filled[region].shape))
            part = decode_tensor(each.data)
            whole = np.empty(shape, part.dtype) if whole is None else whole
            whole[region], filled[region] = part, True
        if whole is None or not filled.all():
            raise FormatError("Its slices leave a gap.")
        whole.flags.writeable = False
        return whole
