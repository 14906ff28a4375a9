"""JSON. Where each needed key has one plain type, lines become columns; Python parses the rest."""

import codecs
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.sql import columns, values
from opweave.sql.columns import Batch, Piece
from opweave.sql.evaluation.analysis import Need, QueryPlan
from opweave.sql.evaluation.graphs import Kernel
from opweave.sql.readers import blocks
from opweave.sql.readers.blocks import Blocks, ByteSource
from opweave.sql.readers.json_document import Document
from opweave.sql.readers.json_values import decode_value, skip_space
from opweave.sql.readers.scanning.fields import Fields, of_json
from opweave.sql.readers.scanning.function import NO_BYTE
from opweave.sql.request import MAX_RECORD_BYTES, JsonInput
from opweave.sql.syntax import Key

# The types of a block's keys are guessed from this many records; a wrong guess costs only time.
_SAMPLE = 4
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")
_PLAIN_KEY = re.compile(r"[\w -]{1,64}", re.ASCII)
_STARTS = dict.fromkeys((pa.int64(), pa.float64()), b"-0123456789")
_STARTS |= {pa.bool_(): b"tf", pa.string(): b'"'}
_PADDING = 66

# The number of rows, and an array for each key.
_Columns = tuple[int, list[pa.Array]]


def read(source: ByteSource, settings: JsonInput, plan: QueryPlan) -> Iterator[Piece]:
    text = Blocks(source)
    if settings.type == "DOCUMENT":
        return Document(text).pieces(plan.expansion)
    if not plan.calls_models:
        text.lengthen()
    found = text.in_range(b"\n", _whole_lines)
    return (functools.partial(_parse_lines, block, plan, source.is_large) for block in found)


def _whole_lines(block: bytearray) -> int:
    """Return the length of the lines before the first that is unfinished or too long."""
    end = 0
    while (last := block.rfind(b"\n", end, end + MAX_RECORD_BYTES + 1)) >= 0:
        end = last + 1
    return end


def _lines(block: bytearray) -> Iterator[Any]:
    for line in map(blocks.decode, block.split(b"\n")):
        offset = 0
        while (offset := skip_space(line, offset)) < len(line):
            value, offset = decode_value(line, offset)
            yield value


def _parse_lines(block: bytearray, plan: QueryPlan, is_large: bool) -> Batch:
    if not plan.expansion and (batch := _in_columns(block, plan, is_large)):
        return batch
    rows = (row for value in _lines(block) for row in values.expand(value, plan.expansion))
    return Batch.of_rows(*columns.until_fault(rows))


def _in_columns(block: bytearray, plan: QueryPlan, is_large: bool) -> Batch | None:
    keys = {steps[0]: need for steps, need in plan.needs.items() if len(steps) == 1}
    if len(keys) < len(plan.needs) or block.startswith(codecs.BOM_UTF8):
        return None
    sample, _ = columns.until_fault(itertools.islice(_lines(_first_lines(block)), _SAMPLE))
    fields = [_guess(key, need, sample) for key, need in keys.items()]
    if not sample or len({field.name for field in fields if field}) < len(fields):
        return None
    loose = [
        field.name for key, field in zip(keys, fields, strict=True) if key != (field.name, True)
    ]
    try:
        found = _by_scanner(block, dict(zip(keys, fields, strict=True))) if is_large else None
        found = found or _by_arrow(block, fields, tuple(loose), is_large)
    except pa.ArrowInvalid:
        return None
    if found is None:
        return None
    arrays = dict(zip(plan.needs, found[1], strict=True))
    if not all(_is_faithful(arrays[steps], need) for steps, need in plan.needs.items()):
        return None
    return Batch(found[0], arrays.__getitem__)


def _by_scanner(block: bytearray, fields: dict[Any, pa.Field]) -> _Columns | None:
    if not (found := of_json(block)):
        return None
    (scanned, keys), arrays = found, []
    for key, field in fields.items():
        if values.find_name(key, keys) != field.name:
            return None
        if (array := _typed(scanned, keys.index(field.name), field.type)) is None:
            return None
        arrays.append(array)
    return len(scanned.firsts), arrays


def _typed(scanned: Fields, number: int, kind: pa.DataType) -> pa.Array | None:
    """Return None or raise `ArrowInvalid` if a value is neither null nor of this kind."""
    as_written = scanned._replace(trimmed=(NO_BYTE,) * 3)  # A number in quotes is no number.
    is_number = kind in (pa.int64(), pa.float64())
    if is_number and (numbers := as_written.numbers(number, kind)) is not None:
        return numbers
    starts = scanned.first_bytes(number)
    if starts.tobytes().translate(None, _STARTS[kind] + b"n"):
        return None
    valid = starts != ord("n")
    texts = scanned.texts(number, None if valid.all() else valid)
    texts.slice(0, 16).cast(kind)  # A failing cast is slow, since it goes on to the end.
    return texts.cast(kind)


def _by_arrow(
    block: bytearray, fields: list[pa.Field], loose: tuple[str, ...], is_large: bool
) -> _Columns | None:
    if _has_other_spellings(block, loose, is_large):
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    parsing = pyarrow.json.ParseOptions(pa.schema(fields), unexpected_field_behavior="ignore")
    table = pyarrow.json.read_json(pa.BufferReader(block), reading, parsing)
    return table.num_rows, list(map(columns.whole, table.columns))


def _first_lines(block: bytearray) -> bytearray:
    end = 0
    for _ in range(_SAMPLE):
        end = block.find(b"\n", end) + 1 or len(block)
    return block[:end]


def _guess(key: Any, need: Need, sample: list[Any]) -> Any:
    """Return the Arrow field for a key, or None if the sample shows no plain one."""
    if not isinstance(key, Key) or not _PLAIN_KEY.fullmatch(key.name):
        return None
    members = [member for row in sample if isinstance(row, dict) for member in row.items()]
    found = {(name, type(x)) for name, x in members if x is not None and key.matches(name)}
    names, kinds = {name for name, _ in found}, {kind for _, kind in found}
    if kinds == {int, float} or (kinds == {int} and need.uses <= {"float", "compared"}):
        kinds = {float}
    if len(names) != 1 or len(kinds) != 1 or not kinds <= columns.ARROW_TYPES.keys():
        return None
    return pa.field(names.pop(), columns.ARROW_TYPES[kinds.pop()])


def _is_faithful(array: pa.Array, need: Need) -> bool:
    """Arrow reads an absent key as null, and 2 as 2.0 among floats. Tell if neither can matter."""
    if array.null_count and need.tells_missing:
        return False
    if array.type != pa.float64() or need.uses == {"float"}:
        return True
    if need.uses.isdisjoint(["any", "operand"]):
        return columns.holds_integers_exactly(array)
    data = columns.to_numpy(array.drop_null())[0]
    return not (data == np.floor(data)).any()


def _has_other_spellings(block: bytearray, names: tuple[str, ...], is_large: bool) -> bool:
    """Tell whether a key may occur in another letter case, which Arrow would pass over."""
    if not names:
        return False
    if b"\\" in block and _ESCAPED_LETTER.search(block):
        return True
    data = np.zeros(len(block) + _PADDING, np.uint8)  # The longest name is tried at every offset.
    data[: len(block)] = block
    return bool(_spelling_kernel(names)([data], is_large))


@functools.lru_cache(maxsize=32)
def _spelling_kernel(names: tuple[str, ...]) -> Kernel:
    def scan(data: Tensor) -> Tensor:
        count = data.type.shape[0] - _PADDING
        found = []
        for name in names:
            quoted = enumerate(f'"{name}"'.encode())
            changes = [ops.narrow(data, 0, at, count) ^ byte for at, byte in quoted]
            # The two cases of an ASCII letter differ in this bit alone.
            found.append(functools.reduce(ops.bitwise_or, changes) == 0x20)
        return ops.any(functools.reduce(ops.bitwise_or, found))

    return Kernel(scan)
