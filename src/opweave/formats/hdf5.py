"""HDF5 files as plain data: every attribute and array, by its path."""

import io
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from opweave.dtypes import Array
from opweave.errors import FormatError

MAGIC = b"\x89HDF\r\n\x1a\n"
_HEAP_MAGIC = b"GCOL\x01\0\0\0"
MAX_OBJECTS, MAX_DEPTH = 200_000, 256
# Deflate, shuffle, Fletcher-32 and LZF. For any other filter, libhdf5 would load a plug-in.
_BUILT_IN_FILTERS = (1, 2, 3, 32000)
# What h5py raises for a damaged file, depending on the libhdf5 call that notices it.
_DAMAGE = (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError, MemoryError)


@dataclass
class Tree:
    """`groups` has the attributes of each group. The root's path is ""."""

    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)


def read_tree(file: IO[bytes], max_bytes: int, is_wanted: Callable[[str], bool]) -> Tree:
    """Read the objects whose paths are wanted. Nothing outside the file is ever opened."""
    import h5py

    tree, datasets = Tree(), {}
    try:
        with h5py.File(_CheckingHeaps(file), "r") as root:
            for path, item in _walk(root, is_wanted):
                if isinstance(item, h5py.Dataset):
                    datasets[path] = _checked(path, item)
                else:
                    tree.groups[path] = {key: _attribute(item, key) for key in item.attrs}
            if (total := sum(map(_bytes_to_read, datasets.values()))) > max_bytes:
                raise FormatError(
                    f"Its datasets declare {total:,} bytes, beyond the limit of {max_bytes:,} "
                    "for a file of its size."
                )
            tree.arrays = {path: _array(dataset) for path, dataset in datasets.items()}
    except _DAMAGE as error:
        raise FormatError(f"Its HDF5 data is cut short or damaged ({error!s:.200}).") from None
    return tree


def encode_tree(tree: Tree) -> bytes:
    """Return the bytes of an HDF5 file."""
    import h5py

    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as root:
        for path, attributes in tree.groups.items():
            root.require_group(path or "/").attrs.update(attributes)
        for path, array in tree.arrays.items():
            is_bfloat16 = array.dtype.type.__name__ == "bfloat16"
            dtype = h5py.string_dtype() if array.dtype == object else None
            root.create_dataset(path, data=array.view("V2") if is_bfloat16 else array, dtype=dtype)
            if is_bfloat16:
                root[path].attrs["dtype"] = "bfloat16"
    return buffer.getvalue()


class _CheckingHeaps:
    """A file that checks each heap of strings as libhdf5 asks for it.

    libhdf5 steps from one entry to the next by its size, so a zeroed one would hang it for good.
    """

    def __init__(self, file: Any) -> None:
        self._file = file
        self.read, self.seek, self.tell = file.read, file.seek, file.tell

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count: int = self._file.readinto(buffer)
        if bytes(memoryview(buffer)[:8]) == _HEAP_MAGIC:
            self._check_heap(start)
            self.seek(start + count)
        return count

    def _check_heap(self, start: int) -> None:
        """The heap and each entry begin with 16 bytes, which end with its size."""
        end, index = start + self._header(start)[1], start + 16
        while index + 16 <= end:
            number, size = self._header(index)
            index += 16 + -(-size // 8) * 8 if number else size  # Entry 0 is the free space.
            if index > end or not (number or size):
                raise ValueError("a heap of strings has a bad entry")

    def _header(self, index: int) -> tuple[int, int]:
        self.seek(index)
        return struct.unpack("<H6xQ", self.read(16).ljust(16, b"\0"))


def _walk(root: Any, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, Any]]:
    import h5py

    found, groups = [("", root)], set()
    for path, item in found:  # The list grows as it is read.
        yield path, item
        if not isinstance(item, h5py.Group):
            continue
        if item.id in groups:
            raise FormatError(f"Its groups form a cycle, or share a member, at {path!r}.")
        groups.add(item.id)
        for name in item:
            inner = f"{path}/{name}" if path else name
            link = item.id.links.get_info(name if isinstance(name, bytes) else name.encode())
            if link.type != h5py.h5l.TYPE_HARD:
                kind = "a soft" if link.type == h5py.h5l.TYPE_SOFT else "an external"
                raise FormatError(f"{inner!r} is {kind} link, and links are not followed.")
            if len(found) >= MAX_OBJECTS or inner.count("/") > MAX_DEPTH:
                raise FormatError(f"It holds over {MAX_OBJECTS:,} objects, or {MAX_DEPTH} levels.")
            if is_wanted(inner):
                found.append((inner, item[name]))


def _is_plain(dtype: Any) -> bool:
    """libhdf5 crashes on a damaged type of varying length, which it takes for no string."""
    import h5py

    return dtype.kind in "biuf" or h5py.check_string_dtype(dtype) is not None


def _attribute(group: Any, key: str) -> Any:
    if not _is_plain(group.attrs.get_id(key).dtype):
        raise ValueError(f"the attribute {key!r} holds neither numbers nor text")
    return group.attrs[key]


def _checked(path: str, dataset: Any) -> Any:
    layout = dataset.id.get_create_plist()
    if layout.get_external_count() or dataset.is_virtual:
        raise FormatError(f"The dataset {path!r} has external storage, which is not read.")
    for index in range(layout.get_nfilters()):
        if (code := layout.get_filter(index)[0]) not in _BUILT_IN_FILTERS:
            raise FormatError(f"The dataset {path!r} needs the HDF5 plug-in for filter {code}.")
    if dataset.shape is None or not (_is_plain(dataset.dtype) or _is_bfloat16(dataset)):
        raise FormatError(f"The dataset {path!r} holds neither numbers nor text.")
    if math.prod(dataset.shape) and not dataset.id.get_storage_size():
        raise FormatError(f"The dataset {path!r} declares the shape {dataset.shape}, but no data.")
    return dataset


def _bytes_to_read(dataset: Any) -> int:
    """A chunk is unpacked whole, however little of it is used."""
    return max(math.prod(dataset.shape), math.prod(dataset.chunks or ())) * dataset.dtype.itemsize


def _is_bfloat16(dataset: Any) -> bool:
    """HDF5 has no such type, so Keras stores it as opaque pairs of bytes."""
    return dataset.dtype.kind == "V" and not dataset.dtype.names and dataset.dtype.itemsize == 2


def _array(dataset: Any) -> Array:
    array = np.asarray(dataset[...])
    if _is_bfloat16(dataset):
        import ml_dtypes

        array = array.view(ml_dtypes.bfloat16).copy()
    elif array.dtype.kind in "SO":
        array = array.astype(object)
    else:
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    array.flags.writeable = False
    return array
