"""Moving between encoded strings and code points."""

import codecs
from collections.abc import Mapping
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import UnsupportedError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import unicode as host
from opweave.frontends.tensorflow.strings import elementwise, expect_strings


def _mark(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(host.SURROGATES + error.end - error.start), error.end


codecs.register_error(host.MARK, _mark)


def _codec_name(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        return encoding


def _unknown_encodings(attrs: Mapping[str, Any]) -> list[str]:
    given = [attrs.get(f"{side}_encoding", b"UTF-8") for side in ("input", "output")]
    names = [each.decode(errors="replace") for each in given if isinstance(each, bytes)]
    return [f"the encoding {name!r}" for name in names if _codec_name(name) not in host.ENCODINGS]


def _codec(encoding: str) -> str:
    if (name := _codec_name(encoding)) not in host.ENCODINGS:
        raise UnsupportedError(
            f"The encoding {encoding!r} is not one of {', '.join(host.ENCODINGS)}."
        )
    return name


@lowers(
    "UnicodeDecode",
    "UnicodeDecodeWithOffsets",
    outputs=("row_splits", "char_values", "char_to_byte_starts"),
    lacks=_unknown_encodings,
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
        host.decode,
        [input],
        [(dtypes.int64, [input.type.size + 1]), (dtypes.int32, [None]), (dtypes.int64, [None])],
        encoding=_codec(input_encoding),
        policy=host.Policy(errors, replacement_char, replace_control_characters),
    )
    return ops.astype(splits, Tsplits), codes, offsets


@lowers("UnicodeEncode", lacks=_unknown_encodings)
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
        host.encode,
        [ops.as_indices(input_values), ops.as_indices(input_splits)],
        [(dtypes.string, [input_splits.type.size - 1])],
        encoding=_codec(output_encoding),
        policy=host.Policy(errors, replacement_char),
    )[0]


@lowers("UnicodeTranscode", lacks=_unknown_encodings)
def unicode_transcode(
    input: Tensor,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> Tensor:
    policy = host.Policy(errors, replacement_char, replace_control_characters)
    source, target = _codec(input_encoding), _codec(output_encoding)
    return elementwise(host.transcode, input, source=source, target=target, policy=policy)
