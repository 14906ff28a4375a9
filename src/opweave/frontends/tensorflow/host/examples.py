"""Reading batches of tf.Example and tf.SequenceExample records.

Walking parsed messages from Python costs several objects for each feature. Here protobuf does the
walking: merging messages joins their repeated fields, so with a schema that has no maps, all the
keys of a batch end up in one list, and later all the values of one type in another.

A *cell* is the serialised Feature or FeatureList that a record has for a key, or b"" for none.
"""

import functools
import math
from collections.abc import Callable
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host.row_splits import (
    coordinates_of,
    indices_of,
    padded,
    splits_of,
)
from opweave.frontends.tensorflow.host.strings import objects, shown
from opweave.runtime.routines import Routines

LISTS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}
# Fields are numbered from 1. Those of a plain type repeat, and messages do not.
_SCHEMA = {
    "Record": {"features": "Map", "feature_lists": "Map"},
    "Map": {"entries": "Entries"},
    "Entries": {"key": "bytes", "value": "bytes"},
    "Feature": {"bytes_list": "Strings", "float_list": "Floats", "int64_list": "Integers"},
    "Strings": {"value": "bytes"},
    "Floats": {"value": "float"},
    "Integers": {"value": "int64"},
}
Keys = tuple[bytes, ...]
# Gives the words for the location of a cell, from its number.
Namer = Callable[[int], str]


@functools.cache
def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="merged.proto", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields.items(), 1):
            field = message.field.add(name=field_name, number=number)
            if kind in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type, field.label = (
                    getattr(field, f"TYPE_{kind.upper()}"),
                    field.LABEL_REPEATED,
                )
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def _merge(message: Any, field: Any, parts: list[bytes], name: Namer) -> Array:
    """Merge the parts into a message, and return the splits of what they add to a field."""
    splits, merge = [0], message.MergeFromString
    try:
        for part in parts:
            merge(part)
            splits.append(len(field))
    except DecodeError:
        raise OpweaveError(f"{name(len(splits) - 1)} is cut short or damaged.") from None
    return np.array(splits)


def find_cells(
    records: Array, *, keys: Keys, field: str, routines: Routines | None = None
) -> Array:
    """Return a matrix with a row of cells for each key. Of equal keys, the last counts."""
    number = 1 if field == "features" else 2
    if routines and (found := routines.find_cells(records, number, keys)) is not None:
        return found
    message = _classes()["Record"]()
    entries = getattr(message, field).entries
    entries.SetInParent()
    splits = _merge(message, entries.key, records.ravel().tolist(), "The example in row {}".format)
    if len(entries.key) != len(entries.value):
        for row, record in enumerate(records.flat):
            own = getattr(message.FromString(record), field).entries
            if len(own.key) != len(own.value):
                raise OpweaveError(f"The example in row {row} has a feature with no key or value.")
    indices = {key: index for index, key in enumerate(keys)}
    # Features that nobody asks for go to a spare last row.
    wanted = np.fromiter(map(indices.get, entries.key[:], repeat(-1)), np.int64)
    cells = np.full((len(keys) + 1, records.size), b"", object)
    cells[wanted, np.arange(records.size).repeat(np.diff(splits))] = objects(entries.value[:])
    return cells[:-1] if len(indices) == len(keys) else cells[[indices[key] for key in keys]]


def _decode(
    cells: Array, dtype: DType, name: Namer, routines: Routines | None
) -> tuple[Array, Array]:
    """Return the values of all the cells, and the splits between the cells."""
    if routines and (decoded := routines.read_cells(cells, dtype)):
        return decoded
    message, parts, kind = _classes()["Feature"](), cells.ravel().tolist(), LISTS[dtype]
    own = getattr(message, kind)
    own.SetInParent()
    splits = _merge(message, own.value, parts, name)
    if len(message.ListFields()) > 1:
        for index, part in enumerate(parts):
            for field, _ in message.FromString(part).ListFields():
                if field.name != kind:
                    raise OpweaveError(f"{name(index)} has the kind {field.name}, not {kind}.")
    return np.fromiter(own.value[:], dtype), splits


def _namer(keys: Keys, rows: int) -> Namer:
    return lambda index: f"The feature {shown(keys[index // rows])} in row {index % rows}"


def sparse_features(
    cells: Array, *, keys: Keys, dtype: DType, routines: Routines | None = None
) -> tuple[Array, ...]:
    """Return the indices, the values and the shape of each key's feature, one key after another."""
    rows = cells.shape[1]
    values, splits = _decode(cells, dtype, _namer(keys, rows), routines)
    counts = splits[1:] - splits[:-1]
    indices = indices_of(counts)
    indices[:, 0] %= max(rows, 1)
    shapes = np.full((len(keys), 2), rows)
    shapes[:, 1] = counts.reshape(cells.shape).max(axis=1, initial=0)
    bounds = pairwise(splits[np.arange(len(keys) + 1) * rows].tolist())
    results: list[Array] = []
    for shape, (start, stop) in zip(shapes, bounds, strict=True):
        results += indices[start:stop], values[start:stop], shape
    return tuple(results)


def ragged_feature(
    cells: Array, *, key: bytes, dtype: DType, routines: Routines | None = None
) -> tuple[Array, Array]:
    return _decode(cells, dtype, _namer((key,), len(cells)), routines)


def fixed_features(
    cells: Array, *defaults: Array, keys: Keys, size: int, routines: Routines | None = None
) -> Array:
    """Return `size` values for each cell. A feature whose default is empty is required."""
    name = _namer(keys, cells.shape[1])
    values, splits = _decode(cells, defaults[0].dtype, name, routines)
    counts = (splits[1:] - splits[:-1]).reshape(cells.shape)
    if not np.count_nonzero(counts != size):
        return values.reshape(*cells.shape, size)
    present = cells != b""
    required = np.array([[not default.size] for default in defaults])
    if (wrong := (counts != size) & (present | required)).any():
        index = int(wrong.argmax())
        if not present.flat[index]:
            raise OpweaveError(f"{name(index)} is required, but missing.")
        raise OpweaveError(f"{name(index)} has {counts.flat[index]} values, not {size}.")
    result = np.empty((*cells.shape, size), values.dtype)
    result[present] = values.reshape(-1, size)
    for index in np.flatnonzero(~present.all(axis=1)).tolist():
        result[index, ~present[index]] = defaults[index].ravel()
    return result


def padded_feature(
    cells: Array,
    fill: Array,
    *,
    key: bytes,
    shape: tuple[int, ...],
    routines: Routines | None = None,
) -> Array:
    """Return any number of blocks of this shape for each cell."""
    name, size = _namer((key,), len(cells)), math.prod(shape)
    values, splits = _decode(cells, fill.dtype, name, routines)
    counts, extra = np.divmod(np.diff(splits), max(size, 1))
    if extra.any():
        index = int(extra.argmax())
        raise OpweaveError(f"{name(index)} has a count of values that is no multiple of {size}.")
    return padded(values.reshape(counts.sum(), *shape), counts, fill)


def _steps(
    cells: Array, key: bytes, dtype: DType, routines: Routines | None
) -> tuple[Array, Array, Array, Namer]:
    """Return the values in FeatureList cells, their count in each step, and each row's steps."""
    lists = _classes()["Strings"]()
    lists.value.extend(())
    steps = np.diff(_merge(lists, lists.value, cells.tolist(), _namer((key,), len(cells))))

    def name(index: int) -> str:
        row, step = indices_of(steps)[index]
        return f"Step {step} of the feature list {shown(key)} in row {row}"

    values, splits = _decode(objects(lists.value[:]), dtype, name, routines)
    return values, np.diff(splits), steps, name


def ragged_list(
    cells: Array, *, key: bytes, dtype: DType, routines: Routines | None = None
) -> tuple[Array, ...]:
    values, counts, steps, _ = _steps(cells, key, dtype, routines)
    return values, splits_of(steps), splits_of(counts)


def sparse_list(
    cells: Array, *, key: bytes, dtype: DType, routines: Routines | None = None
) -> tuple[Array, ...]:
    values, counts, steps, _ = _steps(cells, key, dtype, routines)
    step, index = coordinates_of(counts)
    shape = np.array([len(cells), steps.max(initial=0), counts.max(initial=0)])
    return np.column_stack([indices_of(steps)[step], index]), values, shape


def dense_list(
    cells: Array,
    fill: Array,
    *,
    key: bytes,
    shape: tuple[int, ...],
    routines: Routines | None = None,
) -> tuple[Array, Array]:
    values, counts, steps, name = _steps(cells, key, fill.dtype, routines)
    size = math.prod(shape)
    if (wrong := counts != size).any():
        index = int(wrong.argmax())
        raise OpweaveError(f"{name(index)} has {counts[index]} values, not {size}.")
    return padded(values.reshape(len(counts), *shape), steps, fill), steps


def require_lists(records: Array, *, keys: Keys) -> Array:
    """Return the records, unless one lacks a feature list. An empty list is not lacking."""
    for row, record in enumerate(records.flat):
        try:
            present = set(_classes()["Record"].FromString(record).feature_lists.entries.key)
        except DecodeError:
            break  # `find_cells` reports it.
        for key in keys:
            if key not in present:
                raise OpweaveError(f"The feature list {shown(key)} in row {row} is missing.")
    return records
