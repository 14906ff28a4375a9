"""Parsing tf.Example and tf.SequenceExample records. Each op takes one record or a vector."""

import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from typing import Annotated, Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import DTypeError, OpweaveError, ShapeError
from opweave.frontends.graph.registry import Static, lowers
from opweave.frontends.tensorflow.host import examples
from opweave.frontends.tensorflow.host.strings import shown
from opweave.frontends.tensorflow.sparse import sparse_results, with_known
from opweave.frontends.tensorflow.strings import expect_strings, scalar
from opweave.primitives.host import Result

Keys = Sequence[bytes]
Types = Sequence[DType]
Shapes = Sequence[Any]
# For each of several outputs of an op, a tensor for each feature.
Outputs = tuple[list[Tensor], ...]

_FEATURES = ("sparse_indices", "sparse_values", "sparse_shapes", "dense_values")
_RAGGED = ("ragged_values", "ragged_row_splits")
_RAGGED_LISTS = ("ragged_values", "ragged_outer_splits", "ragged_inner_splits")


def _names(context: Sequence[str], lists: Sequence[str]) -> list[str]:
    return [f"context_{name}" for name in context] + [f"feature_list_{name}" for name in lists]


class _Cells:
    """The serialised features that a batch of records has for some keys."""

    def __init__(self, serialized: Tensor, field: str, *key_lists: Keys) -> None:
        expect_strings(serialized)
        if serialized.ndim > 1:
            raise ShapeError(f"Examples must come alone or in a vector, not as {serialized.type}.")
        if not all(isinstance(keys, list | tuple) for keys in key_lists):
            raise ShapeError("The keys of features must come in a vector.")
        self._batch, self._rows = serialized.type.shape, serialized.type.size
        self._splits: Result = dtypes.int64, (self._rows + 1,)
        self._keys = tuple(key for keys in key_lists for key in keys)
        result = dtypes.string, (len(self._keys), self._rows)
        (self._cells,) = ops.host_call(
            examples.find_cells, [serialized], [result], keys=self._keys, field=field
        )

    def _of(self, key: bytes) -> Tensor:
        return self._cells[self._keys.index(key)]

    def _of_all(self, keys: Keys) -> Tensor:
        indices = ops.asarray([self._keys.index(key) for key in keys])
        return self._cells if keys == self._keys else ops.gather(self._cells, indices)

    def _dense(self, x: Tensor) -> Tensor:
        return x if self._batch else x[0]

    def _sparse(self, indices: Tensor, values: Tensor, shape: Tensor) -> tuple[Tensor, ...]:
        if not self._batch:
            return indices[:, 1:], values, shape[1:]
        return (
            indices,
            values,
            with_known(shape, [self._rows, *[None] * (int(shape.type.size) - 1)]),
        )

    def sparse(self, keys: Keys, types: Types) -> Outputs:
        _check(keys, types)
        features = {}
        for dtype, indices in _grouped(types).items():
            group = tuple(keys[index] for index in indices)
            results = sparse_results(dtype, 2) * len(group)
            parts = ops.host_call(
                examples.sparse_features, [self._of_all(group)], results, keys=group, dtype=dtype
            )
            for number, index in enumerate(indices):
                features[index] = self._sparse(*parts[3 * number : 3 * number + 3])
        return _by_output([features[index] for index in range(len(keys))], 3)

    def dense(self, keys: Keys, defaults: list[Tensor], shapes: Shapes) -> list[Tensor]:
        _check(keys, [default.dtype for default in defaults], shapes)
        features = {}
        kinds = [(x.dtype, shape) for x, shape in zip(defaults, shapes, strict=True)]
        for (dtype, shape), indices in _grouped(kinds).items():
            if shape and shape[0] is None:
                for index in indices:
                    features[index] = self._padded(keys[index], defaults[index], shape[1:])
                continue
            group, size = tuple(keys[index] for index in indices), math.prod(_known(shape))
            for default in (defaults[index] for index in indices):
                message = "The default {} does not fit the shape {}.", default.type, shape
                ops.require_equal(default.type.size * (default.type.size - size), 0, *message)
            operands = [self._of_all(group), *(defaults[index] for index in indices)]
            result = dtype, (len(group), self._rows, size)
            (stacked,) = ops.host_call(
                examples.fixed_features, operands, [result], keys=group, size=size
            )
            for number, index in enumerate(indices):
                features[index] = ops.reshape(stacked[number], self._batch + shape)
        return [features[index] for index in range(len(keys))]

    def _padded(self, key: bytes, default: Tensor, shape: Any) -> Tensor:
        operands = [self._of(key), scalar(default, "padding of a feature")]
        result = default.dtype, (self._rows, None, *_known(shape))
        (x,) = ops.host_call(examples.padded_feature, operands, [result], key=key, shape=shape)
        return self._dense(x)

    def ragged(self, keys: Keys, types: Types, split_types: Types) -> Outputs:
        _check(keys, types, split_types)
        features = []
        for key, dtype, split_type in zip(keys, types, split_types, strict=True):
            results = [(dtype, (None,)), self._splits]
            values, splits = ops.host_call(
                examples.ragged_feature, [self._of(key)], results, key=key, dtype=dtype
            )
            features.append((values, ops.astype(splits, split_type)))
        return _by_output(features, 2)

    def sparse_lists(self, keys: Keys, types: Types) -> Outputs:
        _check(keys, types)
        features = []
        for key, dtype in zip(keys, types, strict=True):
            parts = ops.host_call(
                examples.sparse_list,
                [self._of(key)],
                sparse_results(dtype, 3),
                key=key,
                dtype=dtype,
            )
            features.append(self._sparse(*parts))
        return _by_output(features, 3)

    def dense_lists(self, keys: Keys, types: Types, shapes: Shapes) -> Outputs:
        _check(keys, types, shapes)
        features = []
        for key, dtype, shape in zip(keys, types, shapes, strict=True):
            operands = [self._of(key), ops.zeros((), dtype=dtype)]
            results = [(dtype, (self._rows, None, *_known(shape))), (dtypes.int64, (self._rows,))]
            parts = ops.host_call(examples.dense_list, operands, results, key=key, shape=shape)
            features.append([*map(self._dense, parts)])
        return _by_output(features, 2)

    def ragged_lists(self, keys: Keys, types: Types, split_types: Types) -> Outputs:
        _check(keys, types, split_types)
        features = []
        for key, dtype, split_type in zip(keys, types, split_types, strict=True):
            results = [(dtype, (None,)), self._splits, (dtypes.int64, (None,))]
            values, *splits = ops.host_call(
                examples.ragged_list, [self._of(key)], results, key=key, dtype=dtype
            )
            features.append([values, *(ops.astype(each, split_type) for each in splits)])
        return _by_output(features, 3)


def _check(keys: Keys, types: Types, *others: Sequence[Any]) -> None:
    if any(len(each) != len(keys) for each in (types, *others)):
        raise OpweaveError(f"The {len(keys)} keys of features need as many types and shapes.")
    for key, dtype in zip(keys, types, strict=True):
        if dtype not in examples.LISTS:
            raise DTypeError(f"The feature {shown(key)} must be float32, int64 or string.")


def _known(shape: Any) -> tuple[int, ...]:
    if shape is None or None in shape:
        raise ShapeError("Only the first size in the shape of a dense feature may be unknown.")
    return shape


def _grouped(kinds: Iterable[Hashable]) -> dict[Any, list[int]]:
    """Return the indices at which each kind occurs. Features of a kind are decoded together."""
    groups: dict[Hashable, list[int]] = {}
    for index, kind in enumerate(kinds):
        groups.setdefault(kind, []).append(index)
    return groups


def _by_output(features: Sequence[Sequence[Tensor]], count: int) -> Outputs:
    return tuple([feature[output] for feature in features] for output in range(count))


@lowers("ParseExampleV2", outputs=_FEATURES + _RAGGED)
def parse_example_v2(
    serialized: Tensor,
    names: Tensor,
    sparse_keys: Static,
    dense_keys: Static,
    ragged_keys: Static,
    dense_defaults: list[Tensor],
    *,
    sparse_types: Types = (),
    ragged_value_types: Types = (),
    ragged_split_types: Types = (),
    dense_shapes: Shapes = (),
) -> Outputs:
    cells = _Cells(serialized, "features", sparse_keys, dense_keys, ragged_keys)
    return (
        *cells.sparse(sparse_keys, sparse_types),
        cells.dense(dense_keys, dense_defaults, dense_shapes),
        *cells.ragged(ragged_keys, ragged_value_types, ragged_split_types),
    )


@lowers("ParseSingleExample", outputs=_FEATURES)
def parse_single_example(
    serialized: Tensor,
    dense_defaults: list[Tensor],
    *,
    sparse_keys: Keys = (),
    dense_keys: Keys = (),
    sparse_types: Types = (),
    dense_shapes: Shapes = (),
) -> Outputs:
    cells = _Cells(serialized, "features", sparse_keys, dense_keys)
    dense = cells.dense(dense_keys, dense_defaults, dense_shapes)
    return *cells.sparse(sparse_keys, sparse_types), dense


@lowers("ParseExample", outputs=_FEATURES)
def parse_example(
    serialized: Tensor,
    names: Tensor,
    sparse_keys: Annotated[list[Static], "Nsparse"],
    dense_keys: Annotated[list[Static], "Ndense"],
    dense_defaults: list[Tensor],
    *,
    sparse_types: Types = (),
    dense_shapes: Shapes = (),
) -> Outputs:
    return parse_single_example(
        serialized,
        dense_defaults,
        sparse_keys=sparse_keys,
        dense_keys=dense_keys,
        sparse_types=sparse_types,
        dense_shapes=dense_shapes,
    )


def _list_cells(serialized: Tensor, optional: Keys, dense_keys: Keys, *others: Keys) -> _Cells:
    expect_strings(serialized)
    if keys := tuple(key for key in dense_keys if key not in optional):
        results = [serialized.type]
        (serialized,) = ops.host_call(examples.require_lists, [serialized], results, keys=keys)
    return _Cells(serialized, "feature_lists", dense_keys, *others)


@lowers(
    "ParseSequenceExampleV2",
    outputs=_names(_FEATURES + _RAGGED, (*_FEATURES, "dense_lengths", *_RAGGED_LISTS)),
)
def parse_sequence_example_v2(
    serialized: Tensor,
    debug_name: Tensor,
    context_sparse_keys: Static,
    context_dense_keys: Static,
    context_ragged_keys: Static,
    feature_list_sparse_keys: Static,
    feature_list_dense_keys: Static,
    feature_list_ragged_keys: Static,
    feature_list_dense_missing_assumed_empty: Static,
    context_dense_defaults: list[Tensor],
    *,
    context_sparse_types: Types = (),
    context_ragged_value_types: Types = (),
    context_ragged_split_types: Types = (),
    context_dense_shapes: Shapes = (),
    feature_list_dense_types: Types = (),
    feature_list_sparse_types: Types = (),
    feature_list_ragged_value_types: Types = (),
    feature_list_ragged_split_types: Types = (),
    feature_list_dense_shapes: Shapes = (),
) -> Outputs:
    context = parse_example_v2(
        serialized,
        debug_name,
        context_sparse_keys,
        context_dense_keys,
        context_ragged_keys,
        context_dense_defaults,
        sparse_types=context_sparse_types,
        ragged_value_types=context_ragged_value_types,
        ragged_split_types=context_ragged_split_types,
        dense_shapes=context_dense_shapes,
    )
    dense_keys, ragged_keys = feature_list_dense_keys, feature_list_ragged_keys
    optional = [*compress(dense_keys, feature_list_dense_missing_assumed_empty)]
    cells = _list_cells(serialized, optional, dense_keys, feature_list_sparse_keys, ragged_keys)
    ragged_types = feature_list_ragged_value_types, feature_list_ragged_split_types
    return (
        *context,
        *cells.sparse_lists(feature_list_sparse_keys, feature_list_sparse_types),
        *cells.dense_lists(dense_keys, feature_list_dense_types, feature_list_dense_shapes),
        *cells.ragged_lists(ragged_keys, *ragged_types),
    )


@lowers("ParseSequenceExample", outputs=_names(_FEATURES, (*_FEATURES, "dense_lengths")))
def parse_sequence_example(
    serialized: Tensor,
    debug_name: Tensor,
    context_dense_defaults: list[Tensor],
    *,
    feature_list_dense_missing_assumed_empty: Keys = (),
    context_sparse_keys: Keys = (),
    context_dense_keys: Keys = (),
    feature_list_sparse_keys: Keys = (),
    feature_list_dense_keys: Keys = (),
    context_sparse_types: Types = (),
    feature_list_dense_types: Types = (),
    context_dense_shapes: Shapes = (),
    feature_list_sparse_types: Types = (),
    feature_list_dense_shapes: Shapes = (),
) -> Outputs:
    context = _Cells(serialized, "features", context_sparse_keys, context_dense_keys)
    optional, dense_keys = feature_list_dense_missing_assumed_empty, feature_list_dense_keys
    cells = _list_cells(serialized, optional, dense_keys, feature_list_sparse_keys)
    return (
        *context.sparse(context_sparse_keys, context_sparse_types),
        context.dense(context_dense_keys, context_dense_defaults, context_dense_shapes),
        *cells.sparse_lists(feature_list_sparse_keys, feature_list_sparse_types),
        *cells.dense_lists(dense_keys, feature_list_dense_types, feature_list_dense_shapes),
    )


@lowers("ParseSingleSequenceExample", outputs=_names(_FEATURES, _FEATURES))
def parse_single_sequence_example(
    serialized: Tensor,
    feature_list_dense_missing_assumed_empty: Static,
    context_sparse_keys: Annotated[list[Static], "Ncontext_sparse"],
    context_dense_keys: Annotated[list[Static], "Ncontext_dense"],
    feature_list_sparse_keys: Annotated[list[Static], "Nfeature_list_sparse"],
    feature_list_dense_keys: Annotated[list[Static], "Nfeature_list_dense"],
    context_dense_defaults: list[Tensor],
    debug_name: Tensor,
    *,
    context_sparse_types: Types = (),
    feature_list_dense_types: Types = (),
    context_dense_shapes: Shapes = (),
    feature_list_sparse_types: Types = (),
    feature_list_dense_shapes: Shapes = (),
) -> Outputs:
    return parse_sequence_example(
        serialized,
        debug_name,
        context_dense_defaults,
        feature_list_dense_missing_assumed_empty=feature_list_dense_missing_assumed_empty,
        context_sparse_keys=context_sparse_keys,
        context_dense_keys=context_dense_keys,
        feature_list_sparse_keys=feature_list_sparse_keys,
        feature_list_dense_keys=feature_list_dense_keys,
        context_sparse_types=context_sparse_types,
        feature_list_dense_types=feature_list_dense_types,
        context_dense_shapes=context_dense_shapes,
        feature_list_sparse_types=feature_list_sparse_types,
        feature_list_dense_shapes=feature_list_dense_shapes,
    )[:-1]
