"""Reading variables from the model's own checkpoint, as it loads."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import FormatError, UnsupportedError
from opweave.formats.checkpoint_entries import Tensors
from opweave.formats.graph import ElementType
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import Static, lowers


class _Stored(Tensor):
    """A tensor that is read from the checkpoint only if something uses it."""

    def __init__(self, read: Callable[[], Array]) -> None:
        self._read = read

    @functools.cached_property
    def _array(self) -> Array:  # type: ignore[override]
        return self._read()


@lowers("RestoreV2")
def restore(
    prefix: Tensor,
    tensor_names: Static,
    shape_and_slices: Static,
    *,
    dtypes: tuple[ElementType, ...],
    scope: Scope,
) -> list[Tensor]:
    # The prefix is ignored, so that a graph cannot choose which files are read.
    checkpoint: Tensors | None = scope.resources.get("checkpoint")
    if checkpoint is None:
        raise UnsupportedError("A checkpoint can be read only while its model is loaded.")
    read = functools.cache(checkpoint.read)  # The parts of a partitioned variable share the whole.
    keys = [name.decode(errors="surrogateescape") for name in tensor_names]
    entries = zip(keys, shape_and_slices, dtypes, strict=True)
    return [_Stored(functools.partial(restored, read, *entry)) for entry in entries]


@lowers("Restore", "RestoreSlice")
def restore_slice(
    file_pattern: Tensor,
    tensor_name: Static,
    shape_and_slice: list[Static],
    *,
    dt: ElementType,
    scope: Scope,
) -> Tensor:
    parts = shape_and_slice or [b""]
    return restore(file_pattern, [tensor_name], parts, dtypes=(dt,), scope=scope)[0]


def restored(read: Callable[[str], Array], key: str, part: bytes, dtype: Any) -> Array:
    array = read(key)
    if array.dtype != dtype:
        raise FormatError(f"The checkpoint's {key!r} is {Tensor(array).type}, not {dtype}.")
    if isinstance(array.base, np.ndarray):
        array.base.flags.writeable = False  # Or else the variable would take a copy.
    if not part:
        return array
    try:
        shape, index = part_index(part)
    except ValueError:
        raise FormatError(f"The slice {part!r:.80} of {key!r} is malformed.") from None
    if shape != array.shape:
        raise FormatError(f"The checkpoint's {key!r} is {Tensor(array).type}, unlike the graph's.")
    return array[index]


def part_index(part: bytes) -> tuple[tuple[int, ...], tuple[slice, ...]]:
    """Parse the whole shape of a variable, and then "start,length" or "-" for each axis."""
    *sizes, extents = part.split()
    return tuple(map(int, sizes)), tuple(map(_extent, extents.split(b":")))


def _extent(text: bytes) -> slice:
    if text == b"-":
        return slice(None)
    start, length = map(int, text.split(b","))
    return slice(start, start + length)
