"""Packing rows into tf.Example records, for a signature that parses those."""

import base64
from collections.abc import Mapping
from typing import Any

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError
from opweave.models import features as records
from opweave.sql import values


def pack(features: Mapping[str, DType], given: Mapping[str, list[Any]], size: int) -> Array:
    """Return a record for each row. NULL, MISSING and an empty CSV field leave the feature out."""
    columns = {name: _elements(column, features[name]) for name, column in given.items()}
    return records.pack(features, columns, size)


def _elements(column: list[Any], dtype: DType) -> list[list[Any] | None]:
    convert = converter(dtype)
    return [
        list(map(convert, x if isinstance(x, list) else [x]))
        if not values.is_absent(x) and (x or type(x) is not values.Field)
        else None
        for x in column
    ]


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
    if isinstance(x, dict) and x.keys() == {"b64"}:  # As in TensorFlow Serving's requests.
        try:
            digits = "".join(x["b64"].split())
            return base64.b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True)
        except (ValueError, AttributeError):
            raise values.wrong_type(x, "base64", "CastFailed") from None
    return x if isinstance(x, bytes) else values.text(x).encode()


def _whole(x: Any) -> int:
    if not values.to_float(x).is_integer():
        raise values.wrong_type(x, "a whole number", "CastFailed")
    return values.to_int(x)
