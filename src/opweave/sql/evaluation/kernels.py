"""Functions on whole Arrow arrays. Each gives None unless it can match `functions` exactly."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opweave.sql import columns
from opweave.sql.columns import FIELD, TEXTS, Column
from opweave.sql.evaluation import functions, like
from opweave.sql.syntax import Literal

_COMPARISONS = {"=": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal"}
_COMPARISONS |= {">": "greater", ">=": "greater_equal"}
_STRING = pa.string()


def apply(name: str, args: Sequence[Column]) -> pa.Array | None:
    """Apply a function to one array, and perhaps constants after it."""
    if name not in _KERNELS or not all(isinstance(arg, Literal) for arg in args[1:]):
        return None
    array, constants = columns.packed(args[0]), [arg.value for arg in args[1:]]
    return _KERNELS[name](array, *constants) if isinstance(array, pa.Array) else None


def parse(kind: pa.DataType, array: pa.Array) -> pa.Array | None:
    """Read text as int64 or float64."""
    if array.type not in TEXTS:
        return array if array.type == kind else None
    if kind == pa.int64() and ((columns.text_buffers(array)[1] | 0x20) == ord("x")).any():
        return None  # Arrow would read hexadecimal.
    try:
        # A failing cast is slow, since it goes on to the end, so a few rows go first.
        array.slice(0, 16).cast(kind)
        return array.cast(kind)
    except pa.ArrowInvalid:
        return None


def blank_as_null(array: pa.Array) -> pa.Array:
    if array.type not in TEXTS:
        return array
    offsets, data = columns.text_buffers(array)
    if np.diff(offsets).all() and data.min(initial=0xFF) > ord(" "):
        return array
    is_blank = pc.equal(pc.binary_length(pc.ascii_trim(array, " \t")), 0)
    return pc.if_else(is_blank, pa.scalar(None, array.type), array)


def _on_text(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Restrict a kernel to an array of text, and constants that are STRINGs."""

    def restricted(array: pa.Array, *constants: Any) -> Any:
        if array.type not in TEXTS or not all(type(each) is str for each in constants):
            return None
        result = kernel(array, *constants)
        return result.cast(_STRING) if result is not None and result.type == FIELD else result

    return restricted


def _compare(name: str, array: pa.Array, other: str) -> pa.Array:
    return pc.call_function(name, [array, pa.scalar(other, array.type)])


def _among(array: pa.Array, *choices: Any) -> pa.Array | None:
    kinds = set(map(type, choices))
    if kinds == {int} and array.type != _STRING:
        array = parse(pa.int64(), array)
    elif kinds != {str} or array.type not in TEXTS:
        return None
    if array is None:
        return None
    found = pc.is_in(array, pa.array(choices, array.type))
    return pc.if_else(array.is_valid(), found, None) if array.null_count else found


def _change_case(kernel: Callable[[pa.Array], pa.Array], array: pa.Array) -> pa.Array | None:
    # Arrow maps one character to one, whereas "ß" in capitals is "SS".
    return kernel(array) if columns.text_buffers(array)[1].max(initial=0) < 0x80 else None


def _substring(array: pa.Array, *bounds: Any) -> pa.Array | None:
    if array.type not in TEXTS or not all(type(n) is int and 0 <= n < 2**30 for n in bounds):
        return None
    start, stop = functions.span(*bounds)
    return pc.utf8_slice_codeunits(array, start, stop).cast(_STRING)


_KERNELS: dict[str, Callable[..., Any]] = {
    **{op: _on_text(functools.partial(_compare, name)) for op, name in _COMPARISONS.items()},
    "cast as int": functools.partial(parse, pa.int64()),
    "cast as float": functools.partial(parse, pa.float64()),
    "cast as string": _on_text(lambda array: array),
    "is null": lambda array: array.is_null(),
    "blank as null": blank_as_null,
    "in": _among,
    "like": _on_text(lambda array, *pattern: like.pattern(*pattern).matches_each(array)),
    "char_length": _on_text(lambda array: pc.utf8_length(array).cast(pa.int64())),
    "lower": _on_text(functools.partial(_change_case, pc.ascii_lower)),
    "upper": _on_text(functools.partial(_change_case, pc.ascii_upper)),
    "substring": _substring,
    "trim both": _on_text(pc.utf8_trim),
    "trim leading": _on_text(pc.utf8_ltrim),
    "trim trailing": _on_text(pc.utf8_rtrim),
}
