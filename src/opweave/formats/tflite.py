"""TensorFlow Lite files to plain records, in which every index is in range."""

import io
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from opweave import config, dtypes
from opweave.dtypes import Array
from opweave.errors import FormatError, OpweaveError, UnsupportedError
from opweave.formats import tflite_schema as schema
from opweave.formats import tflite_weights as weights
from opweave.formats.files import identify, open_file
from opweave.formats.graph import ElementType, Handle
from opweave.formats.tflite_tables import Buffer, Table

T = TypeVar("T")

# Sparse weights and variable tensors take memory that the file's size does not bound.
MAX_EXPANDED_ELEMENTS = 1 << 28
_BLOCKWISE = 2  # Its number in the union QuantizationDetails.


@dataclass(frozen=True, eq=False)
class Quantization:
    """A real value is `scale * (stored - zero_point)`. Several scales go along `axis`."""

    scales: Array
    zero_points: Array
    axis: int


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """`shape` is None if the file does not say. `signature` has -1 for a size that may change.

    `value` holds a constant's elements, or a variable's first ones. A matrix that is quantised
    in blocks along its rows has `block_scales`, as [rows, blocks], in place of `quantization`.
    """

    name: str
    dtype: ElementType
    shape: tuple[int, ...] | None
    signature: tuple[int, ...] = ()
    quantization: Quantization | None = None
    value: Array | None = None
    is_variable: bool = False
    is_sparse: bool = False
    block_scales: Array | None = None


@dataclass(frozen=True, eq=False)
class Operator:
    """An optional input that is left out is None. A custom op's name starts with "CUSTOM:"."""

    op: str
    inputs: tuple[TensorInfo | None, ...]
    outputs: tuple[TensorInfo, ...]
    intermediates: tuple[TensorInfo, ...]
    options: Mapping[str, Any]
    custom_options: bytes


@dataclass(frozen=True)
class Subgraph:
    """The operators are in the order in which they run."""

    name: str
    tensors: tuple[TensorInfo, ...]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True)
class Signature:
    subgraph: int
    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]


@dataclass(frozen=True)
class LiteModel:
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature]
    metadata: Mapping[str, memoryview]


def read_tflite(path: Path, content: bytes | None = None) -> LiteModel:
    """With `content`, the path only names it in messages."""
    with open_file(path) if content is None else nullcontext((io.BytesIO(content), 0)) as (file, _):
        try:
            return _Reader(file.read()).model()
        except OpweaveError as error:
            raise type(error)(f"Cannot read '{path}' as a TFLite model. {error.message}") from None


class _Reader:
    def __init__(self, data: bytes) -> None:
        if data[4:8] != b"TFL3":
            kind = identify(data) if data else "empty"
            raise FormatError(f"It seems to be {kind}." if kind else "It lacks the mark TFL3.")
        self._buffer = Buffer(data)
        self._root = Table(self._buffer, self._buffer.follow(0))
        self._contents = [self._content(table, 0, 1) for table in self._root.tables(4)]
        self._ops = list(map(_op_name, self._root.tables(1)))
        self._expanded = 0

    def model(self) -> LiteModel:
        if (version := self._root.scalar(0, "I")) != 3:
            raise FormatError(f"Its schema has the version {version}, not 3.")
        subgraphs = tuple(map(self._subgraph, self._root.tables(2)))
        _pick(subgraphs, 0, "subgraph")
        signatures = {table.text(2): _signature(table, subgraphs) for table in self._root.tables(7)}
        numbers = {table.text(0): table.scalar(1, "I") for table in self._root.tables(6)}
        metadata = {k: self._contents[n] for k, n in numbers.items() if n < len(self._contents)}
        return LiteModel(subgraphs, signatures, metadata)

    def _content(self, table: Table, inline_slot: int, offset_slot: int) -> memoryview:
        """Large models keep their bytes past the flatbuffer. The offset 1 is a placeholder."""
        if (offset := table.scalar(offset_slot, "Q")) > 1:
            return self._buffer.view(offset, table.scalar(offset_slot + 1, "Q"))
        return table.view(inline_slot)

    def _subgraph(self, table: Table) -> Subgraph:
        stored = table.tables(0)
        plain = tuple(map(self._named_tensor, stored))
        tensors = tuple(_with_blocks(*pair, plain) for pair in zip(plain, stored, strict=True))
        operators = tuple(self._operator(each, tensors) for each in table.tables(3))
        inputs, outputs = _tensors(table, 1, tensors), _tensors(table, 2, tensors)
        return Subgraph(table.text(4), tensors, inputs, outputs, operators)

    def _operator(self, table: Table, tensors: Sequence[TensorInfo]) -> Operator:
        op = _pick(self._ops, table.scalar(0, "I"), "op code")
        options_slot, fields = schema.OPTIONS.get(op, (4, []))
        options, custom_options = table.table(options_slot), self._content(table, 5, 9)
        self._buffer.spend(len(custom_options))
        return Operator(
            op,
            inputs=tuple(None if n == -1 else _pick(tensors, n, "tensor") for n in table.ints(1)),
            outputs=_tensors(table, 2, tensors),
            intermediates=_tensors(table, 8, tensors),
            options=dict(_option(op, options, slot, field) for slot, field in enumerate(fields)),
            custom_options=bytes(custom_options),
        )

    def _named_tensor(self, table: Table) -> TensorInfo:
        name = table.text(3)
        try:
            return self._tensor(table, name)
        except OpweaveError as error:
            raise type(error)(f"At the tensor {name!r:.200}: {error.message}") from None

    def _tensor(self, table: Table, name: str) -> TensorInfo:
        code, shape, is_variable = table.scalar(1, "b"), table.ints(0), table.scalar(5, "?", False)
        dtype = schema.element_type(schema.member("TensorType", code))
        if table.scalar(10, "I"):
            raise UnsupportedError("Weights in a separate file are not supported.")
        if len(shape) > config.MAX_RANK or min(shape, default=0) < 0:
            raise FormatError(f"Its shape {list(shape)!s:.200} is not valid.")
        quantization = _quantization(table.table(4), shape)
        value = None
        if not isinstance(dtype, Handle):
            value = self._value(table, shape, dtype)
            if is_variable and value is None:
                self._expand(shape)
                zero = quantization.zero_points[0] if quantization and dtype.kind in "iu" else 0
                value = np.full(shape, zero).astype(dtype)
        if value is not None:
            value.flags.writeable = False
        has_shape = shape or table.scalar(8, "?") or value is not None
        signature = table.ints(7)
        return TensorInfo(
            name,
            dtype,
            shape if has_shape else None,
            signature if len(signature) == len(shape) else (),
            quantization,
            value,
            is_variable=is_variable and value is not None,
            is_sparse=table.has(6),
        )

    def _value(self, table: Table, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array | None:
        number, size = table.scalar(2, "I"), math.prod(shape)
        content = _pick(self._contents, number, "buffer") if number else memoryview(b"")
        if not size:
            self._expand(shape)
            return np.zeros(shape, dtype)
        if not content and not table.has(6):
            return None
        bits = schema.PACKED_BITS.get(schema.member("TensorType", table.scalar(1, "b")))
        if bits or dtype in (dtypes.string, dtypes.bool_):
            self._buffer.spend(len(content))
        if bits:
            values = weights.decode_packed(content, bits, dtype)
        elif dtype == dtypes.string:
            values = weights.decode_strings(content)
        else:
            values = weights.decode_numbers(content, dtype)
        if table.has(6):
            self._expand(shape)
            values = weights.densify(values, shape, table.table(6))
        if values.size < size:
            raise FormatError(f"Its buffer holds {values.size} of its {size} elements.")
        values.flags.writeable = False
        return values[:size].reshape(shape)

    def _expand(self, shape: tuple[int, ...]) -> None:
        self._expanded += math.prod(size or 1 for size in shape)
        if self._expanded > MAX_EXPANDED_ELEMENTS:
            raise FormatError(
                f"Sparse and variable tensors come to over {MAX_EXPANDED_ELEMENTS:,} elements."
            )


def _pick(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise FormatError(f"It refers to {what} {index}, but there are {len(items)}.")
    return items[index]


def _tensors(table: Table, slot: int, tensors: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
    return tuple(_pick(tensors, index, "tensor") for index in table.ints(slot))


def _op_name(table: Table) -> str:
    """Old files have only the one-byte code, and new ones cap it at 127."""
    code = max(table.scalar(0, "b"), table.scalar(3, "i"))
    name = schema.OP_NAMES.get(code, f"BUILTIN_{code}")
    return f"CUSTOM:{table.text(1)}" if name == "CUSTOM" else name


def _option(op: str, table: Table, slot: int, field: str) -> tuple[str, Any]:
    field, _, default = field.partition("=")
    name, _, kind = field.partition(":")
    if kind in schema.ENUMS:
        choice = schema.member(kind, table.scalar(slot, schema.ENUMS[kind][0], int(default or 0)))
        if choice == "SIGN_BIT":
            raise UnsupportedError(f"The activation {choice} of {op} is not supported.")
        return name, schema.element_type(choice) if kind == "TensorType" else choice
    if kind == "text":
        return name, table.text(slot)
    if kind.startswith("*"):
        return name, tuple(table.array(slot, kind[1]).tolist())
    return name, table.scalar(slot, kind, int(default or 0))


def _quantization(table: Table, shape: tuple[int, ...]) -> Quantization | None:
    if (details := table.scalar(4, "B")) == _BLOCKWISE:
        return None
    if details:
        raise UnsupportedError(
            "Custom quantisation, and that along several axes, is not supported."
        )
    scales, zero_points, axis = table.array(2, "f"), table.array(3, "q"), table.scalar(6, "i")
    if not scales.any():
        return None
    if scales.size == 1 or len(shape) == 1:  # Old converters gave a bias its filter's axis.
        axis = 0
    if zero_points.size not in (1, scales.size) or (
        scales.size > 1 and (axis < 0 or shape[axis : axis + 1] != (scales.size,))
    ):
        raise FormatError("Its scales and zero points do not fit its shape.")
    if not (np.isfinite(scales) & (scales >= 0)).all():
        raise FormatError("It has a scale that is negative or not finite.")
    return Quantization(scales, np.broadcast_to(zero_points, scales.shape), axis)


def _with_blocks(info: TensorInfo, table: Table, tensors: Sequence[TensorInfo]) -> TensorInfo:
    if table.table(4).scalar(4, "B") != _BLOCKWISE:
        return info
    details = table.table(4).table(5)
    scales, size = _pick(tensors, details.scalar(0, "i"), "tensor").value, details.scalar(2, "i")
    if info.dtype != dtypes.int8 or info.value is None or info.value.ndim != 2:
        raise UnsupportedError(f"{info.name!r:.200} has blocks, but is no signed constant matrix.")
    rows, columns = info.value.shape
    if (
        scales is None
        or scales.dtype.kind != "f"
        or size < 1
        or columns % size
        or scales.size * size != rows * columns
    ):
        raise FormatError(f"The scales of {info.name!r:.200} do not fit its blocks of {size}.")
    return replace(info, block_scales=scales.reshape(rows, columns // size))


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    index = table.scalar(4, "I")
    tensors = _pick(subgraphs, index, "subgraph").tensors

    def entries(slot: int) -> dict[str, TensorInfo]:
        return {e.text(0): _pick(tensors, e.scalar(1, "I"), "tensor") for e in table.tables(slot)}

    return Signature(index, entries(0), entries(1))
