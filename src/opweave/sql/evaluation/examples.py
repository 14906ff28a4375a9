"""Packing rows into tf.Example records, for a signature that parses those."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError
from opweave.execution.tracing import trace_function
from opweave.formats import protos
from opweave.frontends.tensorflow.host import examples
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.models.model import Model
from opweave.primitives.host import Host
from opweave.sql import values

_READERS = (
    examples.fixed_features,
    examples.padded_feature,
    examples.ragged_feature,
    examples.sparse_features,
)
_FOUND: weakref.WeakKeyDictionary[Model, dict[str, DType]] = weakref.WeakKeyDictionary()


def features_of(model: Model) -> dict[str, DType]:
    """Return the features that a model parses from its one input, or nothing if it does not."""
    if model not in _FOUND:
        _FOUND[model] = _traced_features(model)
    return _FOUND[model]


def _traced_features(model: Model) -> dict[str, DType]:
    if [spec.dtype for spec in model.inputs.values()] != [dtypes.string]:
        return {}
    (name,), own = model.inputs, model.copy()
    records = TensorType(dtypes.string, (dims.fresh(least=1),))
    try:
        graph = trace_function(lambda x: own({name: x}), [records]).graph
    except OpweaveError:
        return {}
    features = {}
    for node in graph.walk():
        if isinstance(node.operation, Host) and node.operation.function in _READERS:
            options: dict[str, Any] = dict(node.operation.options)
            for key in options.get("keys") or [options["key"]]:
                features[key.decode()] = options.get("dtype", node.outputs[0].type.dtype)
    return features


def pack(features: Mapping[str, DType], given: Mapping[str, list[Any]], size: int) -> Array:
    """Return a record for each row. NULL, MISSING and an empty CSV field leave the feature out."""
    records = [protos.Example() for _ in range(size)]
    for name, column in given.items():
        kind, convert = examples.LISTS[features[name]], converter(features[name])
        for record, x in zip(records, column, strict=True):
            if not values.is_absent(x) and (x or type(x) is not values.Field):
                elements = map(convert, x if isinstance(x, list) else [x])
                getattr(record.features.feature[name], kind).value.extend(list(elements))
    return np.array([record.SerializeToString() for record in records], object)


def converter(dtype: DType) -> Any:
    """Return what turns one value into an element of a tensor."""
    kinds = {"O": _bytes, "b": values.to_bool, "i": _whole, "u": _whole}
    convert = kinds.get(dtypes.kind(dtype), values.to_float)

    def element(x: Any) -> Any:
        if values.is_absent(x):
            raise OpweaveError("An array for the model holds a NULL.")
        return convert(x)

    return element


def _bytes(x: Any) -> bytes:
    return x if isinstance(x, bytes) else values.text(x).encode()


def _whole(x: Any) -> int:
    if not values.to_float(x).is_integer():
        raise values.wrong_type(x, "a whole number", "CastFailed")
    return values.to_int(x)
