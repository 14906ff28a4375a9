"""Moving between encoded strings and code points."""

import codecs
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError, UnsupportedError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host.rows import counts_of, places_of, splits_of
from opweave.frontends.tensorflow.host.strings import (
    elementwise,
    expect_strings,
    lengths,
    objects,
    shown,
)

# For each encoding, the bytes in a unit and the code points from which a further unit is needed.
_ENCODINGS = {
    "utf-8": (1, [0x80, 0x800, 0x10000]),
    "utf-16-be": (2, [0x10000]),
    "utf-16-le": (2, [0x10000]),
    "utf-32-be": (4, []),
    "utf-32-le": (4, []),
    "ascii": (1, []),
    "iso8859-1": (1, []),
}
# No valid text decodes to a surrogate, so one can stand for a malformed run and tell its length.
_SURROGATES = 0xD800
_MARK = "opweave.mark"


def _mark(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(_SURROGATES + error.end - error.start), error.end


codecs.register_error(_MARK, _mark)


@dataclass(frozen=True)
class _Policy:
    """What becomes of malformed input."""

    errors: str
    replacement: int
    replaces_controls: bool = False

    def __post_init__(self) -> None:
        if self.errors not in ("strict", "replace", "ignore"):
            raise OpweaveError(f"There is no way to treat errors called {self.errors!r}.")
        if not 0 <= self.replacement <= 0x10FFFF:
            raise OpweaveError(f"The replacement {self.replacement} is not a code point.")

    def mend(self, codes: Array, splits: Array, is_bad: Array) -> tuple[Array, Array]:
        if self.errors == "ignore":
            return codes[~is_bad], splits_of(~is_bad)[splits]
        return np.where(is_bad, self.replacement, codes), splits


def _codec(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        name = encoding
    if name not in _ENCODINGS:
        raise UnsupportedError(f"The encoding {encoding!r} is not one of {', '.join(_ENCODINGS)}.")
    return name


@lowers(
    "UnicodeDecode",
    "UnicodeDecodeWithOffsets",
    outputs=("row_splits", "char_values", "char_to_byte_starts"),
)
def unicode_decode(
    input: Tensor,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    Tsplits: DType = dtypes.int64,
) -> tuple[Tensor, ...]:
    expect_strings(input)
    splits, codes, offsets = ops.host_call(
        _decode,
        [input],
        [(dtypes.int64, [input.type.size + 1]), (dtypes.int32, [None]), (dtypes.int64, [None])],
        encoding=_codec(input_encoding),
        policy=_Policy(errors, replacement_char, replace_control_characters),
    )
    return ops.astype(splits, Tsplits), codes, offsets


def _decode(x: Array, *, encoding: str, policy: _Policy) -> tuple[Array, Array, Array]:
    texts = [data.decode(encoding, _MARK) for data in x.flat]
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.int32)
    counts = lengths(texts)
    rows, splits = places_of(counts)[0], splits_of(counts)
    is_bad = _is_surrogate(codes)
    if policy.errors == "strict" and is_bad.any():
        row = rows[is_bad.argmax()]
        raise OpweaveError(f"String {row}, {shown(x.flat[row])}, is not valid {encoding}.")
    unit, steps = _ENCODINGS[encoding]
    sizes = unit * (1 + np.searchsorted(steps, codes, side="right"))
    starts = splits_of(np.where(is_bad, codes - _SURROGATES, sizes))
    offsets = starts[:-1] - starts[splits[rows]]
    if policy.replaces_controls:
        is_bad |= codes < 0x20
    codes, splits = policy.mend(codes, splits, is_bad)
    return splits, codes, offsets[~is_bad] if policy.errors == "ignore" else offsets


def _is_surrogate(codes: Array) -> Array:
    return codes & ~0x7FF == _SURROGATES


@lowers("UnicodeEncode")
def unicode_encode(
    input_values: Tensor,
    input_splits: Tensor,
    *,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
) -> Tensor:
    ops.require(input_splits.type.size - 1, "Row splits cannot be empty.")
    return ops.host_call(
        _encode,
        [ops.as_indices(input_values), ops.as_indices(input_splits)],
        [(dtypes.string, [input_splits.type.size - 1])],
        encoding=_codec(output_encoding),
        policy=_Policy(errors, replacement_char),
    )[0]


def _encode(codes: Array, splits: Array, *, encoding: str, policy: _Policy) -> Array:
    counts_of(splits, codes.size)
    is_bad = _is_surrogate(codes) | (codes < 0) | (codes > 0x10FFFF)
    if policy.errors == "strict" and is_bad.any():
        raise OpweaveError(f"{codes[is_bad][0]} is not a Unicode character.")
    return _write(*policy.mend(codes, splits, is_bad), encoding)


def _write(codes: Array, splits: Array, encoding: str) -> Array:
    text = codes.astype("<u4").tobytes().decode("utf-32-le", "replace")
    return objects(text[start:stop].encode(encoding) for start, stop in pairwise(splits.tolist()))


@lowers("UnicodeTranscode")
def unicode_transcode(
    input: Tensor,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> Tensor:
    policy = _Policy(errors, replacement_char, replace_control_characters)
    source, target = _codec(input_encoding), _codec(output_encoding)
    return elementwise(_transcode, input, source=source, target=target, policy=policy)


def _transcode(x: Array, *, source: str, target: str, policy: _Policy) -> Array:
    splits, codes, _ = _decode(x, encoding=source, policy=policy)
    return _write(codes, splits, target).reshape(x.shape)
