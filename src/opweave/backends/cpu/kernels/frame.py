"""A kernel's view of its job: the elements of any value, at any index."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from opweave import dtypes
from opweave.backends.cpu import arithmetic
from opweave.backends.cpu.builder import Builder, Module, Pointer
from opweave.backends.cpu.plan import Buffer, Job, Location, Plan
from opweave.backends.cpu.primitives import Stored
from opweave.backends.cpu.vectors import Vec
from opweave.core.primitive import Const, FromDims
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr, Shape, Symbol
from opweave.ir.graph import Node, Value
from opweave.primitives.elementwise import Bitcast, Cast, Elementwise
from opweave.primitives.indexing import Gather
from opweave.primitives.shape import Broadcast, Iota, Reshape, Slice, Transpose, View

Index: TypeAlias = Sequence[Dim]
# Elements already computed, by flat index. None stands for the only index that can be asked for.
_Known: TypeAlias = dict[tuple[Value, Dim | None], Vec]


class Frame:
    """One kernel function in the making. `arguments` lists what its caller must pass, in order."""

    def __init__(self, module: Module, plan: Plan, job: Job) -> None:
        self.b = Builder(module, self._symbol)
        self.arguments: dict[Location | Symbol, int] = {}
        self.touched: list[tuple[Buffer, Dim]] = []
        self._plan, self._job = plan, job

    def pointer(self, location: Location) -> Pointer:
        number = self.arguments.setdefault(location, len(self.arguments))
        return self.b.pointer(self.b.arguments, number, location.buffer.type.dtype)

    def _locate(self, location: Location, index: Index) -> tuple[Pointer, Dim]:
        offset = location.offset_of(index)
        self.touched.append((location.buffer, location.offset + offset))
        return self.pointer(location), offset

    def _symbol(self, symbol: Symbol) -> Vec:
        number = self.arguments.setdefault(symbol, len(self.arguments))
        return self.b.word(self.b.arguments, number)

    def read(self, value: Value, index: Index) -> Vec:
        """Return an operand's elements, computing whatever was fused into it."""
        return self._element(value, index, {})

    def fetch(self, value: Value, index: Index) -> Vec:
        """Load from a view of a stored value just here, where `read` might hoist the load."""
        if not self._plan.is_stored(value) and _is_made_by(value, Iota, FromDims):
            return self.read(value, index)
        if not self._plan.is_stored(value):
            assert value.producer is not None
            return self.fetch(value.producer.inputs[0], source_index(value.producer, index))
        if (constant := scalar_constant(value)) is not None:
            return self.b.constant(constant, value.type.dtype)
        location = self._plan.location_of(value)
        return self.b.load(*self._locate(location, index), changes=True)

    def prefetch(self, value: Value, offset: Dim) -> None:
        self.b.prefetch(self.pointer(self._plan.location_of(value)), offset)

    def result(self, index: Index, anchored: Vec | None = None) -> None:
        """Store the root, given the anchor's elements at an index of its own if there is one."""
        job = self._job
        known: _Known = {}
        if anchored is not None:
            assert job.anchor is not None
            known[job.anchor.outputs[0], None] = anchored
            index = self._root_index(job.anchor.outputs[0].type.shape, index)
        if job.location is None and (job.root, None) not in known:
            assert job.root.producer is not None
            self.write(index, self._compute(job.root.producer, index, known))
        else:
            self.write(index, self._element(job.root, index, known))

    def write(self, index: Index, elements: Vec) -> None:
        location = self._plan.destination(self._job)
        self.b.store(*self._locate(location, index), elements)

    def read_back(self, index: Index) -> Vec:
        location = self._plan.destination(self._job)
        return self.b.load(*self._locate(location, index), changes=True)

    def _root_index(self, shape: Shape, index: Index) -> Index:
        for node in reversed(self._job.transposes):
            assert isinstance(node.operation, Transpose)
            index = reshaped(index, shape, node.inputs[0].type.shape)
            index, shape = (
                [index[axis] for axis in node.operation.order],
                node.outputs[0].type.shape,
            )
        return reshaped(index, shape, self._job.root.type.shape)

    def _element(self, value: Value, index: Index, known: _Known) -> Vec:
        if (value, None) in known:
            return known[value, None]
        if (constant := scalar_constant(value)) is not None:
            return self.b.constant(constant, value.type.dtype)
        if self._plan.is_stored(value):
            location = self._plan.location_of(value)
            return self.b.load(*self._locate(location, index))
        key = value, flatten(index, value.type.shape)
        if key not in known:
            assert value.producer is not None
            known[key] = self._compute(value.producer, index, known)
        return known[key]

    def _compute(self, node: Node, index: Index, known: _Known) -> Vec:
        b = self.b
        match node.operation:
            case View():
                return self._element(node.inputs[0], source_index(node, index), known)
            case Gather(axis=axis):
                table, indices = node.inputs
                size, end = table.type.shape[axis], axis + indices.type.ndim
                at = self._element(indices, index[axis:end], known)
                at = at.minimum(b.index(size - 1)).maximum(0)
                return self._element(
                    table, [*index[:axis], b.as_dim(at, size), *index[end:]], known
                )
            case Iota(dtype=dtype):
                return b.index(index[0]).cast(dtype)
            case FromDims(values=values, shape=shape, dtype=dtype):
                flat, chosen = b.index(flatten(index, shape)), b.index(values[0])
                for number, each in enumerate(values[1:], 1):
                    chosen = flat.equals(number).select(b.index(each), chosen)
                return chosen.cast(dtype)
        operands = [
            self._element(x, broadcast_index(index, x.type.shape), known) for x in node.inputs
        ]
        match node.operation:
            case Cast(dtype=dtype):
                return operands[0].cast(dtype)
            case Bitcast(dtype=dtype):
                return operands[0].bitcast(dtype)
            case Stored():
                return operands[0]
        assert isinstance(node.operation, Elementwise)
        return arithmetic.compute(node.operation, *operands)


def _is_made_by(value: Value, *kinds: type) -> bool:
    return value.producer is not None and isinstance(value.producer.operation, kinds)


def scalar_constant(value: Value) -> Any:
    """Return the value of a constant that goes into the code itself, or None."""
    match value.producer:
        case Node(operation=Const(array=array)) if array.size == 1 and array.dtype != dtypes.string:
            return array.flat[0]
    return None


def source_index(view: Node, index: Index) -> Index:
    """Return where in a view's operand the element at `index` lies."""
    source, shape = view.inputs[0].type.shape, view.outputs[0].type.shape
    match view.operation:
        case Reshape():
            return reshaped(index, shape, source)
        case Transpose(order=order):
            return [index[order.index(axis)] for axis in range(len(order))]
        case Slice(starts=starts, steps=steps):
            return [start + at * step for start, at, step in zip(starts, index, steps, strict=True)]
    assert isinstance(view.operation, Broadcast)
    # A symbolic size that is not the result's may turn out to be 1.
    axes = zip(
        broadcast_index(index, source), source, shape[len(shape) - len(source) :], strict=True
    )
    return [
        at * dims.clamp(size - 1, 0, 1) if isinstance(size, Expr) and size != full else at
        for at, size, full in axes
    ]


def broadcast_index(index: Index, shape: Shape) -> Index:
    trailing = index[len(index) - len(shape) :]
    return [0 if size == 1 else at for at, size in zip(trailing, shape, strict=True)]


def flatten(index: Index, shape: Shape) -> Dim:
    flat: Dim = 0
    for at, size in zip(index, shape, strict=True):
        flat = flat * size + at
    return flat


def unflatten(flat: Dim, shape: Shape) -> list[Dim]:
    index: list[Dim] = [0] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size not in (0, 1)]
    for axis in reversed(axes[1:]):
        outer = flat // shape[axis]
        index[axis], flat = flat - outer * shape[axis], outer
    if axes:
        index[axes[0]] = flat
    return index


def reshaped(index: Index, shape: Shape, target: Shape) -> Index:
    """Return the index of the same element in a tensor of another shape."""
    kept = [(at, size) for at, size in zip(index, shape, strict=True) if size != 1]
    if [size for _, size in kept] == [size for size in target if size != 1]:
        locations = iter(kept)
        return [0 if size == 1 else next(locations)[0] for size in target]
    return unflatten(flatten(index, shape), target)
