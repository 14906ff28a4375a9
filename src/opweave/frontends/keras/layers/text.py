"""Looking words and numbers up in a vocabulary, and cutting text into words."""

import functools
import string
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import FormatError
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers.categories import encoded, hashed, is_token
from opweave.frontends.keras.registry import layer, tensorflow_op
from opweave.frontends.tensorflow.host.tables import holding
from opweave.frontends.tensorflow.lowerings.tables import Table
from opweave.ir import dims
from opweave.ir.types import TensorType

Mode: TypeAlias = Literal["int", "one_hot", "multi_hot", "binary", "count", "tf_idf", "tf-idf"]
Encoding: TypeAlias = Literal["utf-8", "utf8", "UTF-8", None]
_PUNCTUATION = "[{}]".format("".join(f"\\{mark}" for mark in string.punctuation)).encode()


@dataclass(frozen=True)
class _Vocabulary:
    """Ids go: the mask if the output is ids, then the unknown, then the tokens."""

    given: Any
    dtype: DType
    mode: str
    mask: Any
    unknown: Any
    unknown_count: int

    @property
    def first_unknown(self) -> int:
        return int(self.mask is not None and self.mode == "int")

    @property
    def first_token(self) -> int:
        return self.first_unknown + self.unknown_count

    @functools.cached_property
    def tokens(self) -> Array:
        """The file's list may begin with the mask and the unknown token."""
        if not isinstance(self.given, list | np.ndarray):
            raise FormatError("The layer's vocabulary is not in the file.")
        listed = [self._converted(token) for token in self.given]
        special = [self.mask] * self.first_unknown + [self.unknown] * self.unknown_count
        has_special = listed[: len(special)] == [self._converted(token) for token in special]
        return np.array(listed[len(special) * has_special :], self.dtype)

    def expect_size(self, size: int | None) -> None:
        """A word with a line break in it makes two in the file, and would shift all after it."""
        if size not in (None, found := self.first_token + len(self.tokens)):
            raise FormatError(f"The vocabulary has {found} entries, but the config says {size}.")

    def _converted(self, token: Any) -> Any:
        if self.dtype != dtypes.string:
            return int(token)
        return token if isinstance(token, bytes) else str(token).encode()

    def ids(self, call: Call, x: Tensor, salt: Any = None, by_hash: bool = False) -> Tensor:
        """A masked token has the id 0, or in a vector none."""
        x = x if self.dtype == dtypes.string else ops.astype(x, self.dtype)
        numbers = np.arange(len(self.tokens)) + self.first_token
        content = call.state("table", holding(self.tokens[:, None], numbers[:, None]))
        table = Table(content, TensorType(self.dtype, ()), TensorType(dtypes.int64, ()), False)
        ids = tensorflow_op("LookupTableFindV2", table, x, ops.asarray(-1, dtype=dtypes.int64))
        is_mask = ops.asarray(False) if self.mask is None else is_token(x, self.mask)
        if self.unknown_count == 0:
            ops.check((ids >= 0) | is_mask, "An input is not in the vocabulary.")
        else:
            bucket: Any = 0
            if self.unknown_count > 1:
                count, by_hash = self.unknown_count, by_hash or self.dtype == dtypes.string
                bucket = hashed(x, count, salt) if by_hash else ops.astype(x, ids.dtype) % count
            ids = ops.where(ids < 0, bucket + self.first_unknown, ids)
        return ops.where(is_mask, self.first_unknown - 1, ids)

    def words(self, ids: Tensor) -> Tensor:
        special = [self.mask] * self.first_unknown + [self.unknown] * self.unknown_count
        known = [*map(self._converted, special), *self.tokens, self._converted(self.unknown)]
        ids = ops.astype(ids, dtypes.int64)
        indices = ops.where((ids >= 0) & (ids < len(known)), ids, len(known) - 1)
        return ops.gather(Tensor(np.array(known, self.dtype)), indices, clamp=True)

    def output(self, ids: Tensor, padded_size: int | None, idf: Any, dtype: DType) -> Tensor:
        size = self.first_token + len(self.tokens)
        depth = padded_size or size
        if not self.mode.startswith("tf"):
            return encoded(ids, self.mode, depth, dtypes.int64 if self.mode == "int" else dtype)
        if idf is None:
            raise FormatError("The layer's idf weights are not in the file.")
        idf = np.asarray(idf, np.float32)
        if len(idf) == len(self.tokens):  # An unknown word weighs as much as the average one.
            idf = np.pad(idf, (self.first_token, 0), constant_values=idf.mean())
        return encoded(ids, "count", depth, idf.dtype) * Tensor(np.pad(idf, (0, depth - len(idf))))


def _vector_type(call: Call, counts_in_floats: bool) -> DType:
    return call.dtype if counts_in_floats else dtypes.int64


@layer("StringLookup", "IntegerLookup", autocast=False)
def lookup(
    x: Tensor,
    *,
    call: Call,
    vocabulary: Any = None,
    idf_weights: Any = None,
    max_tokens: int | None = None,
    num_oov_indices: int = 1,
    mask_token: Any = None,
    oov_token: Any = None,
    invert: bool = False,
    output_mode: Mode = "int",
    pad_to_max_tokens: bool = False,
    oov_method: Literal["floormod", "farmhash"] = "floormod",
    salt: Any = None,
    vocabulary_size: int | None = None,
    vocabulary_dtype: Literal["int64", "string"] = "int64",
    encoding: Encoding = None,
    sparse: Literal[False] = False,
    counts_in_floats: bool = False,
) -> Tensor:
    dtype = dtypes.string if call.layer.kind == "StringLookup" else dtypes.int64
    known = _Vocabulary(vocabulary, dtype, output_mode, mask_token, oov_token, num_oov_indices)
    known.expect_size(vocabulary_size)
    if invert:
        return known.words(x)
    ids = known.ids(call, x, salt, oov_method == "farmhash")
    size = max_tokens if pad_to_max_tokens else None
    return known.output(ids, size, idf_weights, _vector_type(call, counts_in_floats))


@layer("TextVectorization", autocast=False)
def text_vectorization(
    x: Tensor,
    *,
    call: Call,
    vocabulary: Any = None,
    idf_weights: Any = None,
    max_tokens: int | None = None,
    standardize: Literal["lower_and_strip_punctuation", "lower", "strip_punctuation", None] = None,
    split: Literal["whitespace", "character", None] = "whitespace",
    ngrams: Any = None,
    output_mode: Mode = "int",
    output_sequence_length: int | None = None,
    pad_to_max_tokens: bool = False,
    vocabulary_size: int | None = None,
    encoding: Encoding = None,
    sparse: Literal[False] = False,
    ragged: Literal[False] = False,
    counts_in_floats: bool = False,
) -> Tensor:
    if "lower" in (standardize or ""):
        x = tensorflow_op("StringLower", x)
    if "punctuation" in (standardize or ""):
        x = tensorflow_op("StaticRegexReplace", x, pattern=_PUNCTUATION, rewrite=b"")
    known = _Vocabulary(vocabulary, dtypes.string, output_mode, "", "[UNK]", 1)
    known.expect_size(vocabulary_size)
    if split is None and ngrams is None:
        ids = known.ids(call, x)
    else:
        words, splits = _words(x, split)
        if ngrams is not None:
            words, splits = _ngrams(words, splits, ngrams)
        ids = _as_rows(known.ids(call, words), splits, 0 if output_mode == "int" else -1)
    if output_sequence_length is not None:
        margins = [(0, 0)] * (ids.ndim - 1) + [(0, output_sequence_length)]
        ids = ops.narrow(ops.pad(ids, margins), ids.ndim - 1, 0, output_sequence_length)
    size = max_tokens if pad_to_max_tokens else None
    return known.output(ids, size, idf_weights, _vector_type(call, counts_in_floats))


def _words(x: Tensor, split: str | None) -> tuple[Tensor, Tensor]:
    """Return all words in one vector, and the indices at which the examples start and end."""
    batch = x.type.shape[0]
    if split is None:
        return ops.reshape(x, [-1]), ops.iota(batch + 1) * x.type.shape[-1]
    texts = ops.reshape(x, [batch])
    if split == "character":
        splits, codes = tensorflow_op("UnicodeDecode", texts, input_encoding="UTF-8")[:2]
        each = ops.iota(codes.type.shape[0] + 1)
        return tensorflow_op("UnicodeEncode", codes, each, output_encoding="UTF-8"), splits
    indices, words, _ = tensorflow_op("StringSplitV2", texts, ops.asarray(b""))
    ones = ops.full(words.type.shape, 1, dtype=dtypes.int64)
    lengths = ops.scatter(
        ops.zeros([batch + 1], dtype=dtypes.int64), indices[:, 0] + 1, ones, "add"
    )
    return words, ops.cumulative_sum(lengths, axis=0)


def _ngrams(words: Tensor, splits: Tensor, ngrams: Any) -> tuple[Tensor, Tensor]:
    widths = tuple(range(1, ngrams + 1) if isinstance(ngrams, int) else ngrams)
    options = {"left_pad": b"", "right_pad": b"", "pad_width": 0, "preserve_short_sequences": False}
    joined, ends = tensorflow_op(
        "StringNGrams", words, splits, separator=b" ", ngram_widths=widths, **options
    )
    return joined, ends


def _as_rows(ids: Tensor, splits: Tensor, fill: int) -> Tensor:
    starts, stops = splits[:-1, None], splits[1:, None]
    longest = ops.to_dims(ops.max(ops.pad(stops - starts, [(0, 1), (0, 0)])))
    indices = starts + ops.iota(dims.maximum(longest, 0))
    return ops.where(indices < stops, ops.gather(ops.pad(ids, [(0, 1)]), indices, clamp=True), fill)
