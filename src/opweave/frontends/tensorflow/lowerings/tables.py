"""Lookup tables. The content of each is a variable, so it is undone, reset and copied as one."""

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.primitive import context
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable, state_variable, write
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError, ShapeError, UnsupportedError
from opweave.formats.files import open_file
from opweave.formats.graph import Node
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import tables
from opweave.frontends.tensorflow.host.strings import shown
from opweave.frontends.tensorflow.sparse import expect_type
from opweave.frontends.tensorflow.strings import expect_strings, scalar
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.types import TensorType


@dataclass(frozen=True, eq=False)
class Table:
    """A handle. `reserved` holds the keys that mark a dense table's empty and deleted buckets."""

    variable: Variable
    key: TensorType
    value: TensorType
    is_mutable: bool
    reserved: tuple[Hashable, ...] = ()

    def batch_shape(self, keys: Tensor) -> Shape:
        return keys.type.shape[: keys.ndim - self.key.ndim]

    def key_rows(self, keys: Tensor) -> Tensor:
        rows = _rows(keys, self.batch_shape(keys), self.key)
        if not self.reserved:
            return rows
        return ops.host_call(tables.refuse_reserved, [rows, self.reserved_rows()], [rows.type])[0]

    def reserved_rows(self) -> Tensor:
        return Tensor(np.array(self.reserved, self.key.dtype))

    def entries(self, keys: Tensor, values: Tensor) -> list[Tensor]:
        return [self.key_rows(keys), _rows(values, self.batch_shape(keys), self.value)]

    def update(self, function: Callable[..., Array], *operands: Tensor, **options: Any) -> None:
        inputs = [self.variable.read(), *operands]
        write(self.variable, ops.host_call(function, inputs, [(dtypes.opaque, ())], **options)[0])

    def expect(self, *, is_mutable: bool) -> None:
        if is_mutable != self.is_mutable:
            raise OpweaveError(f"The op needs a table that is {'' if is_mutable else 'im'}mutable.")


def _rows(x: Tensor, batch: Shape, element: TensorType) -> Tensor:
    expect_type(element.dtype, x)
    shape = batch + element.shape
    x = ops.conform(x, shape, "The table needs the shape {} here, not {}.", shape, x.type.shape)
    return ops.reshape(x, [dims.product(batch), element.size])


def key_of(node: Node) -> tuple[str, str]:
    """Return a table's key among the resources."""
    return "table", node.attrs.get("shared_name", b"").decode(errors="replace") or node.name


def _variable(scope: Scope, shared_name: str, content: Array) -> Variable:
    assert scope.node is not None
    name = shared_name or scope.node.name
    key, variable = ("table", name), state_variable(Tensor(content), name)
    # An anonymous table is new in each call, unless it is one of the objects that loading makes.
    is_loaded = not scope.depth and (key in scope.resources or context.trace is None)
    if scope.node.op.startswith("Anonymous") and not is_loaded:
        write(variable, Tensor(content))
        return variable
    return scope.resources.setdefault(key, variable)


def _element(dtype: Any, shape: Any = ()) -> TensorType:
    if not isinstance(dtype, np.dtype):
        raise UnsupportedError("Tables of variants or resources are not supported.")
    if shape is None or None in shape:
        raise ShapeError("The shape of a table's values must be fully known.")
    return TensorType(dtype, tuple(shape))


def _empty(key: TensorType, value: TensorType) -> Array:
    return tables.holding(*(np.empty((0, int(part.size)), part.dtype) for part in (key, value)))


@lowers("HashTable", "HashTableV2", "AnonymousHashTable")
def hash_table(
    *, key_dtype: DType, value_dtype: DType, shared_name: str = "", scope: Scope
) -> Table:
    variable = _variable(scope, shared_name, np.array(None))
    return Table(variable, _element(key_dtype), _element(value_dtype), is_mutable=False)


@lowers(
    "MutableHashTable",
    "MutableHashTableV2",
    "MutableHashTableOfTensors",
    "MutableHashTableOfTensorsV2",
    "AnonymousMutableHashTable",
    "AnonymousMutableHashTableOfTensors",
)
def mutable_hash_table(
    *,
    key_dtype: DType,
    value_dtype: DType,
    value_shape: Shape = (),
    shared_name: str = "",
    scope: Scope,
) -> Table:
    key, value = _element(key_dtype), _element(value_dtype, value_shape)
    return Table(_variable(scope, shared_name, _empty(key, value)), key, value, is_mutable=True)


@lowers("MutableDenseHashTable", "MutableDenseHashTableV2", "AnonymousMutableDenseHashTable")
def mutable_dense_hash_table(
    empty_key: Tensor,
    deleted_key: list[Tensor],
    *,
    value_dtype: DType,
    value_shape: Shape = (),
    shared_name: str = "",
    scope: Scope,
) -> Table:
    key, value = empty_key.type, _element(value_dtype, value_shape)
    marks = [ops.static(_rows(mark, (), key)) for mark in (empty_key, *deleted_key)]
    reserved = tuple(tuple(mark.flat) for mark in marks)
    return Table(_variable(scope, shared_name, _empty(key, value)), key, value, True, reserved)


@lowers("LookupTableFind", "LookupTableFindV2")
def lookup_table_find(table_handle: Table, keys: Tensor, default_value: Tensor) -> Tensor:
    batch, value = table_handle.batch_shape(keys), table_handle.value
    rows = table_handle.key_rows(keys)
    defaults = _rows(default_value, batch if default_value.ndim > value.ndim else (), value)
    operands = [table_handle.variable.read(), rows, defaults]
    (found,) = ops.host_call(
        tables.find, operands, [(value.dtype, (rows.type.shape[0], value.size))]
    )
    return ops.reshape(found, batch + value.shape)


@lowers("LookupTableSize", "LookupTableSizeV2")
def lookup_table_size(table_handle: Table) -> Tensor:
    return ops.host_call(tables.size, [table_handle.variable.read()], [(dtypes.int64, ())])[0]


@lowers("LookupTableExport", "LookupTableExportV2", outputs=("keys", "values"))
def lookup_table_export(table_handle: Table) -> tuple[Tensor, ...]:
    parts = table_handle.key, table_handle.value
    results = [(part.dtype, (None, part.size)) for part in parts]
    matrices = ops.host_call(tables.export, [table_handle.variable.read()], results)
    if table_handle.reserved:
        return matrices
    pairs = zip(matrices, parts, strict=True)
    return tuple(ops.reshape(x, (x.type.shape[0], *part.shape)) for x, part in pairs)


@lowers("LookupTableImport", "LookupTableImportV2")
def lookup_table_import(table_handle: Table, keys: Tensor, values: Tensor) -> None:
    table = table_handle
    if not table.is_mutable:
        initialize_table(table, keys, values)
        return
    if table.reserved:  # A dense table is stored as its buckets, a row for each, used or not.
        keys = ops.reshape(keys, (-1, *table.key.shape))
        values = ops.reshape(values, (-1, *table.value.shape))
    batch = table.batch_shape(keys)
    entries = [_rows(keys, batch, table.key), _rows(values, batch, table.value)]
    write(table.variable, ops.host_call(tables.holding, entries, [(dtypes.opaque, ())])[0])
    if table.reserved:
        table.update(tables.remove, table.reserved_rows())


@lowers("LookupTableInsert", "LookupTableInsertV2")
def lookup_table_insert(table_handle: Table, keys: Tensor, values: Tensor) -> None:
    table_handle.expect(is_mutable=True)
    table_handle.update(tables.insert, *table_handle.entries(keys, values))


@lowers("LookupTableRemoveV2")
def lookup_table_remove(table_handle: Table, keys: Tensor) -> None:
    table_handle.expect(is_mutable=True)
    table_handle.update(tables.remove, table_handle.key_rows(keys))


@lowers("InitializeTable", "InitializeTableV2")
def initialize_table(table_handle: Table, keys: Tensor, values: Tensor) -> None:
    table_handle.expect(is_mutable=False)
    table_handle.update(tables.initialise, *table_handle.entries(keys, values))


@lowers("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
def initialize_table_from_text_file(
    table_handle: Table,
    filename: Tensor,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: bytes = b"\t",
    offset: int = 0,
    scope: Scope,
) -> None:
    table_handle.expect(is_mutable=False)
    expect_strings(filename)
    path = os.fsdecode(ops.static(scalar(filename, "file name")).item())
    if path not in scope.resources.get("assets", ()):
        raise OpweaveError(f"A table may be read only from the model's assets, not from {path!r}.")
    if len(delimiter) != 1:
        raise OpweaveError(f"The delimiter must be one byte, not {shown(delimiter)}.")
    if min(key_index, value_index) < tables.WHOLE_LINE:
        raise OpweaveError(f"A text file has no column {min(key_index, value_index)}.")
    # It is read now, so that a compiled model holds the text and needs no such file.
    with open_file(Path(path)) as (file, _):
        text = Tensor(np.array(file.read(), dtypes.string))
    table_handle.update(
        tables.initialise_from_file,
        text,
        path=path,
        columns=((key_index, table_handle.key.dtype), (value_index, table_handle.value.dtype)),
        count=vocab_size,
        delimiter=delimiter,
        offset=offset,
    )
