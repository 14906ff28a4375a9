"""Changing, measuring, cutting, joining and hashing strings."""

import math
import operator
from itertools import pairwise

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.tensorflow.host import hashes
from opweave.frontends.tensorflow.host.row_splits import count_rows, splits_of
from opweave.frontends.tensorflow.host.strings import each, lengths, objects, shown
from opweave.runtime.routines import Routines

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def change_case(x: Array, *, case: str, is_utf8: bool) -> Array:
    change = getattr(str if is_utf8 else bytes, case)
    if is_utf8:
        # TensorFlow hands ICU a C string, which ends at the first NUL.
        return each(lambda text: change(text.split(b"\0")[0].decode(errors="replace")).encode(), x)
    return each(change, x)


def strip(x: Array) -> Array:
    return each(bytes.strip, x)


def length(x: Array, *, in_bytes: bool) -> Array:
    if not in_bytes:
        x = each(operator.methodcaller("translate", None, _CONTINUATION_BYTES), x)
    return each(len, x, dtypes.int32)


def substr(x: Array, positions: Array, counts: Array, *, in_bytes: bool) -> Array:
    strings, positions, counts = x.ravel().tolist(), positions.ravel(), counts.ravel()
    joined, splits = b"".join(strings), splits_of(lengths(strings))
    if not in_bytes:
        is_start = np.frombuffer(joined + b"\0", np.uint8) & 0xC0 != 0x80
        is_start[splits] = True
        offsets = np.flatnonzero(is_start)
        splits = offsets.searchsorted(splits)
    sizes = np.diff(splits)
    if (outside := (positions > sizes) | (positions < -sizes)).any():
        index = outside.argmax()
        raise OpweaveError(f"The position {positions[index]} lies outside {shown(strings[index])}.")
    starts = np.where(positions < 0, splits[1:], splits[:-1]) + positions
    left = splits[1:] - starts
    # A negative length means the rest in bytes, but nothing in characters.
    stops = starts + np.where(counts < 0, left if in_bytes else 0, np.minimum(counts, left))
    if not in_bytes:
        starts, stops = offsets[starts], offsets[stops]
    cuts = map(slice, starts.tolist(), stops.tolist())
    return objects(map(joined.__getitem__, cuts)).reshape(x.shape)


def join(x: Array, *, separator: bytes) -> Array:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).tolist()
    return objects(map(separator.join, rows)).reshape(x.shape[:-1])


def join_segments(rows: Array, ids: Array, *, count: int, separator: bytes) -> Array:
    splits = splits_of(count_rows(ids.ravel(), count)).tolist()
    columns = rows[ids.argsort(axis=None, kind="stable")].T.tolist()
    joined = (separator.join(column[a:b]) for a, b in pairwise(splits) for column in columns)
    return objects(joined).reshape(count, len(columns))


def fingerprint_rows(rows: Array, *, routines: Routines | None = None) -> Array:
    # Several strings in a row are hashed as the numbers that their own hashes are.
    is_done = rows.dtype == dtypes.string and rows.shape[1] == 1
    if rows.dtype == dtypes.string:
        rows = hashes.fingerprint(rows, routines=routines)
    if not is_done:
        rows = hashes.fingerprint(objects(map(np.ndarray.tobytes, rows)), routines=routines)
    return rows.reshape(-1, 1).view(np.uint8)
