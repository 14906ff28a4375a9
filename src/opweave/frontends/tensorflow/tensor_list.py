"""The value behind TensorList and TensorArray ops.

A list whose length is fixed and whose elements are provably alike is one dense `buffer`, which
primitives read and write, so its loop can run as native code. Any other write goes to a `store` on
the host, which overrides the buffer's rows. A list therefore never has to change its form: each of
its three tensors starts as None, which loops and branches take for zeros once they see its type.

As in TensorFlow, an element that was never written reads as zeros.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core import known
from opweave.core.tensor import Tensor, is_concrete
from opweave.core.trace import Trace, context
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, NotStaticError, ShapeError, UnsupportedError
from opweave.formats.graph import ElementType, Handle
from opweave.frontends.tensorflow.host import lists as host
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape

# The shape that a graph declares for elements. A negative size or a rank of None is unknown.
Declared: TypeAlias = Shape | None
_BAD_INDEX = "The index {} is out of range for a list of {} elements."


@dataclass(frozen=True, eq=False)
class TensorList:
    """It has `size + grown` elements, and at most `limit` unless that is negative.

    `store` has one element, and as many axes as the list's elements, which is how their rank gets
    through loops. `home` is the trace that made the list; a buffer's sizes must be known there.
    """

    element_type: ElementType
    declared: Declared
    size: Dim
    buffer: Tensor | None = None
    store: Tensor | None = None
    grown: Tensor | None = None
    limit: Tensor | None = None
    home: Trace | None = field(default_factory=lambda: context.trace)

    @property
    def dtype(self) -> DType:
        return _held_as(self.element_type)

    @property
    def length(self) -> Tensor:
        size = ops.from_dims(self.size)
        return size if self.grown is None else size + self.grown

    @property
    def _is_dense(self) -> bool:
        if self.store is not None or self.grown is not None:
            return False
        return self.buffer is None or self.buffer.type.shape[0] == self.size

    def expecting(self, dtype: ElementType, declared: Declared = None) -> TensorList:
        """Check what an op says of the elements, and return the list with that knowledge."""
        if _held_as(dtype) != self.dtype:
            raise DTypeError(
                f"A list of {dtypes.name(self.dtype)} cannot hold elements of {dtype}."
            )
        return replace(self, declared=_merged(self.declared, declared))

    def read(self, index: Tensor) -> Tensor:
        index = as_scalar(index)
        if self._is_dense and self.buffer is not None:
            return self._gather_dense(self.buffer, index)
        rows = self.gather(ops.reshape(index, [1]))
        return ops.reshape(rows, rows.type.shape[1:])

    def gather(self, indices: Tensor) -> Tensor:
        indices = _as_vector(indices)
        if self._is_dense and self.buffer is not None:
            return self._gather_dense(self.buffer, indices)
        self._check(indices)
        if self.buffer is None and self.store is None:
            return self._unwritten(indices.type.shape[0])
        result = self.dtype, (indices.type.shape[0], *self._known_sizes())
        operands = [*self._on_host(), indices]
        return ops.host_call(
            host.read_items, operands, [result], shape=self.declared, dtype=self.dtype
        )[0]

    def stack(self) -> Tensor:
        if self._is_dense:
            return self._unwritten(self.size) if self.buffer is None else self._fitted(self.buffer)
        return self.gather(ops.iota(ops.to_dims(self.length)))

    def concat(self, leading: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Join the elements along their first axis, and return their lengths too."""
        sizes = self._known_sizes()
        if not sizes:
            raise ShapeError("A list of scalars cannot be concatenated.")
        if self._is_dense and self.buffer is not None:
            count, rows, *rest = self._fitted(self.buffer).type.shape
            lengths = ops.broadcast_to(ops.from_dims(rows), [count])
            return ops.reshape(self.buffer, [count * rows, *rest]), lengths
        leading = ops.zeros([0], dtype=dtypes.int64) if leading is None else _as_vector(leading)
        results = [(self.dtype, (None, *sizes[1:])), (dtypes.int64, (None,))]
        operands = [*self._on_host(), leading]
        joined, lengths = ops.host_call(
            host.join_items, operands, results, shape=self.declared, dtype=self.dtype
        )
        return joined, lengths

    def write(self, index: Tensor, item: Tensor, *, grow: bool = False) -> TensorList:
        indices = ops.reshape(as_scalar(index), [1])
        return self.scatter(indices, ops.expand_dims(item), grow=grow)

    def scatter(self, indices: Tensor, rows: Tensor, *, grow: bool = False) -> TensorList:
        indices, rows = _as_vector(indices), self._fitted(rows)
        message = "{} indices do not match {} elements.", indices.type.size, rows.type.shape[0]
        rows = ops.conform(rows, (indices.type.size, *rows.type.shape[1:]), *message)
        items = self._reaching(indices) if grow else self
        items._check(indices)
        if not items._takes_dense(rows.type.shape[1:]):
            operands = [items._store(rows.ndim - 1), indices, rows]
            return items._stored(host.write_items, operands)
        if _is_every_index(indices, items.size):
            return replace(items, buffer=rows)
        buffer = items.buffer
        if buffer is None:
            buffer = ops.zeros([items.size, *rows.type.shape[1:]], dtype=self.dtype)
        return replace(items, buffer=ops.scatter(buffer, indices, rows))

    def holding(self, rows: Tensor) -> TensorList:
        """Return a list like this one, of a tensor's rows."""
        rows = self._fitted(rows)
        return replace(self, size=rows.type.shape[0], buffer=rows, store=None, grown=None)

    def holding_parts(self, tensor: Tensor, lengths: Tensor) -> TensorList:
        """Return a list like this one, of a tensor's parts along its first axis."""
        if not tensor.ndim:
            raise ShapeError("A scalar cannot be split into a list.")
        lengths = _as_vector(lengths)
        items = replace(self, size=lengths.type.size, buffer=None, store=None, grown=None)
        items.expecting(tensor.dtype, (-1, *tensor.type.shape[1:]))
        return items._stored(host.write_parts, [items._store(tensor.ndim), tensor, lengths])

    def push(self, item: Tensor) -> TensorList:
        if self.limit is not None:
            has_room = (self.limit < 0) | (self.length < self.limit)
            ops.check(has_room, "The list is full, with {} elements.", self.length)
        return self._with_length(self.length + 1).write(self.length, item)

    def pop(self) -> tuple[TensorList, Tensor]:
        ops.check(self.length > 0, "The list is empty, so nothing can be popped.")
        return self.resize(self.length - 1), self.read(self.length - 1)

    def resize(self, length: Tensor) -> TensorList:
        length = as_scalar(length)
        ops.check(length >= 0, "A list cannot have {} elements.", length)
        resized = self._with_length(length)
        if self.buffer is None and self.store is None:
            return resized
        return resized._stored(host.clear_items, [self._store(self._rank()), length, self.length])

    def extend(self, other: TensorList) -> TensorList:
        items = self.expecting(other.element_type, other.declared)
        items = items._with_length(self.length + other.length)
        if other.buffer is None and other.store is None:
            return items
        operands = [items._store(other._rank()), self.length, *other._on_host()]
        return items._stored(host.append_items, operands)

    def allocated(self) -> TensorList:
        """Return it with a buffer of zeros, if nothing is written yet and the shape is known."""
        if self.buffer is not None or not self._is_dense:
            return self
        if self.declared is None or not all(map(ops.proves, self.declared)):
            return self
        return replace(self, buffer=self._unwritten(self.size))

    def _with_length(self, length: Tensor) -> TensorList:
        return replace(self, grown=length - self.size)

    def _reaching(self, indices: Tensor) -> TensorList:
        """Return the list grown far enough to have these indices."""
        length = ops.maximum(self.length, ops.max(ops.pad(indices + 1, [(0, 1)])))
        size = known.elements(length).item()
        if not self._is_dense or size is known.UNKNOWN:
            return self._with_length(length)
        if self.buffer is None:
            return replace(self, size=size)
        return self if size == self.size else self._with_length(length)

    def _check(self, indices: Tensor) -> None:
        ops.check((indices >= 0) & (indices < self.length), _BAD_INDEX, indices, self.length)

    def _gather_dense(self, buffer: Tensor, indices: Tensor) -> Tensor:
        self._check(indices)
        # Unclamped, a constant index would give a view, which rules out writing in place.
        rows = ops.gather(buffer, indices, clamp=True)
        return self._fitted(rows, leading=indices.ndim)

    def _takes_dense(self, shape: Shape) -> bool:
        # Run op by op, each write to a buffer would copy it.
        if self.home is None or not self._is_dense:
            return False
        if self.buffer is not None:
            return self.buffer.type.shape[1:] == shape
        return all(map(self.home.sees, dims.symbols(shape)))

    def _fitted(self, x: Tensor, leading: int = 1) -> Tensor:
        """Check that the axes after the `leading` ones are those of an element."""
        if x.ndim < leading:
            raise ShapeError("A scalar has no rows to put in a list.")
        shape = self.expecting(x.dtype, x.type.shape[leading:]).declared
        assert shape is not None
        return ops.conform(x, x.type.shape[:leading] + shape, "An element does not fit its list.")

    def _unwritten(self, count: Dim) -> Tensor:
        message = "No element of the list was written, and their shape is not known."
        if self.declared is None:
            raise ShapeError(message)
        for size in self.declared:
            ops.require(size, message)
        return ops.zeros([count, *self.declared], dtype=self.dtype)

    def _rank(self) -> int:
        if self.store is not None:
            return self.store.ndim
        if self.buffer is not None:
            return self.buffer.ndim - 1
        return self._unwritten(0).ndim - 1 if self.declared is None else len(self.declared)

    def _known_sizes(self) -> list[Dim | None]:
        rank = self._rank()
        if self.declared is not None and len(self.declared) != rank:
            raise ShapeError(f"A list's elements have {rank} axes, not {len(self.declared)}.")
        return [size if ops.proves(size) else None for size in self.declared or [-1] * rank]

    def _store(self, rank: int) -> Tensor:
        is_empty = self.store is None and self.buffer is None
        if not is_empty and self._rank() != rank and context.trace is not None:
            raise NotStaticError("The elements of a list differ in rank.")
        return ops.zeros([1] * rank, dtype=dtypes.opaque) if self.store is None else self.store

    def _stored(self, function: Callable[..., Array], operands: list[Tensor]) -> TensorList:
        (store,) = ops.host_call(function, operands, [(dtypes.opaque, operands[0].type.shape)])
        return replace(self, store=store)

    def _on_host(self) -> list[Tensor]:
        buffer = ops.zeros([0]) if self.buffer is None else self.buffer
        return [self._store(self._rank()), buffer, self.length]


def as_scalar(index: Tensor) -> Tensor:
    message = "A list's index or size must be a scalar, not {}."
    return ops.conform(ops.as_indices(index), (), message, index.type)


def _held_as(element_type: ElementType) -> DType:
    """`tf.map_fn` keeps the rows of a ragged tensor in a list of variants."""
    if element_type is Handle.VARIANT:
        return dtypes.opaque
    if isinstance(element_type, Handle):
        raise UnsupportedError(f"Lists of {element_type.value}s are not supported.")
    return element_type


def _as_vector(indices: Tensor) -> Tensor:
    return ops.reshape(ops.as_indices(indices), [indices.type.size])


def _is_every_index(indices: Tensor, size: Dim) -> bool:
    if not is_concrete(indices) or indices.type.size != size:
        return False
    return np.array_equal(indices.numpy(), np.arange(int(size)))


def _merged(first: Declared, second: Declared) -> Declared:
    """Return what two declarations say together, requiring that they agree."""
    if first is None or second is None:
        return second if first is None else first
    message = "The element shapes {} and {} do not agree.", first, second
    ops.require(0 if len(first) == len(second) else -1, *message)
    merged = []
    for a, b in zip(first, second, strict=True):
        if ops.proves(a) and ops.proves(b):
            merged.append(ops.require_equal(a, b, *message))
        else:
            merged.append(b if a == -1 or ops.proves(b) else a)
    return tuple(merged)
