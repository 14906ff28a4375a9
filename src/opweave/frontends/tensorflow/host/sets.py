"""Set operations on the last axis of sparse tensors."""

import math

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.tensorflow.host.row_splits import coordinates_of
from opweave.frontends.tensorflow.host.sparse import check_inside, groups_of

OPERATIONS = {
    "a-b": np.greater,
    "b-a": np.less,
    "intersection": np.logical_and,
    "union": np.logical_or,
}


def count_members(indices: Array, shape: Array) -> Array:
    sizes = np.zeros(shape[:-1], np.int32)
    np.add.at(sizes, tuple(indices.T[:-1]), 1)
    return sizes


def all_indices(*, shape: tuple[int, ...]) -> Array:
    return np.indices(shape).reshape(len(shape), math.prod(shape)).T.copy()


def set_operation(*parts: Array, operation: str, validate: bool) -> tuple[Array, ...]:
    indices, values, shapes = parts[0::3], parts[1::3], parts[2::3]
    if (shapes[0][:-1] != shapes[1][:-1]).any():
        raise ShapeError(f"The sets of {shapes[0].tolist()} and {shapes[1].tolist()} do not pair.")
    for own, shape in zip(indices, shapes, strict=True):
        check_inside(own, shape)
        if validate and (groups_of(own)[1] != np.arange(len(own))).any():
            raise OpweaveError("The indices of a set are out of order or repeated.")
    members, codes = np.unique(np.concatenate(values), return_inverse=True)
    entries = np.concatenate(indices)
    entries[:, -1] = codes
    entries, positions = groups_of(entries)
    is_in = np.zeros((2, len(entries)), bool)
    is_in[np.repeat([0, 1], [len(own) for own in indices]), positions] = True
    entries = entries[OPERATIONS[operation](*is_in)]
    found = members[entries[:, -1]]
    counts = np.bincount(groups_of(entries[:, :-1])[1])
    entries[:, -1] = coordinates_of(counts)[1]
    return entries, found, np.append(shapes[0][:-1], counts.max(initial=0))
