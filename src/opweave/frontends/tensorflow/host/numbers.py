"""Reading numbers from text by TensorFlow's rules."""

import contextlib

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, OpweaveError
from opweave.frontends.tensorflow.host.strings import objects, shown


def parse(strings: list[bytes], dtype: DType, what: str) -> Array:
    """Convert strings to a type. A message calls the one at fault `what`, with its number."""
    if dtype == dtypes.string:
        return objects(strings)
    if dtypes.kind(dtype) not in "iuf":
        raise DTypeError(f"Text cannot be converted to {dtypes.name(dtype)}.")
    with contextlib.suppress(ValueError, OverflowError):
        return _convert(strings, dtype)
    numbers = np.empty(len(strings), dtype)
    for index, text in enumerate(strings):
        try:
            is_hex = dtype.kind == "f" and b"0x" in text.lower()
            numbers[index] = float.fromhex(text.decode()) if is_hex else _convert([text], dtype)[0]
        except (ValueError, OverflowError):
            name = dtypes.name(dtype)
            raise OpweaveError(f"{what} {index} is {shown(text)}, not a valid {name}.") from None
    return numbers


def _convert(strings: list[bytes], dtype: DType) -> Array:
    if b"_" in b"".join(strings):
        raise ValueError("Only Python allows underscores between digits.")
    return np.array([*map(int if dtype.kind in "iu" else float, strings)], dtype)
