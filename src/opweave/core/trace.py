"""Recording primitives into a graph.

A trace does the work that is cheapest at this point: it folds small constants and shapes, merges
equal nodes, and moves a node out of a loop or a branch when it does not depend on it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import numpy as np

from opweave import config, dtypes
from opweave.core import known
from opweave.core.context import Context
from opweave.core.context import context as _context
from opweave.core.device import Device
from opweave.core.primitive import Const, FromDims, Primitive
from opweave.core.tensor import DeviceTensor, Tensor, Traced, frozen, is_concrete, is_weight_only
from opweave.core.variable import Variable, state_variable
from opweave.dtypes import Array
from opweave.errors import OpweaveError, ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr, Symbol
from opweave.ir.graph import Graph, Node, Value
from opweave.ir.types import TensorType

# Larger results of constants are left to the prepare stage, which shares them between shapes.
_MAX_FOLDED = 4096
# A weight-only value may be this much larger than its operands; beyond that, recompute it.
_MAX_PREPARED_GROWTH, _ALWAYS_PREPARED = 16, 1 << 16
_MAX_ELEMENTS = 1 << 40
# The same object, with the type that only this layer and those above can name.
context = cast("Context[Trace]", _context)


class Trace:
    """A graph under construction. One with a `parent` is a branch, or a loop if it `repeats`."""

    def __init__(self, parent: Trace | None = None, *, repeats: bool = False) -> None:
        self.parent, self.repeats = parent, repeats
        self.root: Trace = parent.root if parent else self
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_differentiated: bool = parent.is_differentiated if parent else False
        # Whether a `Composite` becomes one node. Otherwise its body is traced.
        self.keeps_composites: bool = parent.keeps_composites if parent else False
        if self.depth > config.MAX_NESTING:
            raise OpweaveError(f"Branches and loops nest more than {config.MAX_NESTING} deep.")
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.variables: dict[Variable, Traced] = {}  # Those read before any write; in the root.
        self.written: dict[Variable, Tensor] = {}
        # Those of the models that were called in it.
        self.devices: set[Device] = parent.devices if parent else set()
        self._input_symbols: set[Symbol] = set()
        self._symbols: set[Symbol] = set()
        self._facts: set[Dim] = set()
        self._guarded = False
        self._memo: dict[Hashable, tuple[Tensor, ...]] = {}
        self._tensors: dict[Value, Tensor] = parent._tensors if parent else {}
        self._constants: dict[Hashable, Value] = parent._constants if parent else {}
        self._originals: list[Array] = []  # Kept alive, so that no other array gets their `id`.

    @contextmanager
    def active(self) -> Iterator[Trace]:
        outer, context.trace = context.trace, self
        try:
            yield self
        finally:
            context.trace = outer

    def child(self, *, repeats: bool = False) -> Trace:
        return Trace(self, repeats=repeats)

    def input(self, type: TensorType, *, is_weight_only: bool = False) -> Traced:
        """Add an input. It gives values to the symbols in its shape that are not yet in scope."""
        new = [symbol for symbol in dims.symbols(type.shape) if not self.sees(symbol)]
        self._input_symbols.update(new)
        self._symbols.update(new)
        self.inputs.append(Value(type, is_weight_only=is_weight_only))
        return self._wrap(self.inputs[-1])

    def finish(self, outputs: Sequence[Tensor]) -> Graph:
        values = tuple(map(self.value_of, outputs))
        symbols = frozenset(self._input_symbols)
        return Graph(tuple(self.inputs), tuple(self.nodes), values, symbols).pruned()

    def sees(self, symbol: Symbol) -> bool:
        return any(symbol in trace._symbols for trace in self._chain())

    def assume(self, nonnegative: Dim) -> None:
        """Note that a check has just shown a dimension not to be negative."""
        self._facts.add(nonnegative)
        self._guarded = True

    @property
    def hoists_invariants(self) -> bool:
        """A check of sizes in a loop may be all that makes a later node safe to run."""
        return self.repeats and not self._guarded

    def proves(self, nonnegative: Dim) -> bool:
        return dims.at_least(nonnegative, 0) or any(nonnegative in t._facts for t in self._chain())

    def read(self, variable: Variable) -> Tensor:
        for trace in self._chain():
            if variable in trace.written:
                return trace.written[variable]
        if variable not in self.root.variables:
            type = TensorType(variable.dtype, variable.shape)
            self.root.variables[variable] = self.root.input(type, is_weight_only=True)
        return self.root.variables[variable]

    def peek(self, tensor: Traced) -> Array | None:
        """Return the elements of one of its tensors, if it can tell them before a run."""
        return None

    def tensor_of(self, value: Value) -> Tensor:
        return self._tensors[value]

    def value_of(self, tensor: Tensor) -> Value:
        """Return a tensor's value in the graph. Constants belong to the outermost graph."""
        if isinstance(tensor, Traced):
            if tensor.trace is not self and all(tensor.trace is not t for t in self._chain()):
                raise OpweaveError(
                    "A traced tensor was used outside the function, branch or loop that made it."
                )
            return tensor.value
        if isinstance(tensor, DeviceTensor):
            return self._captured(tensor)
        array = tensor.numpy()
        key = _constant_key(array)
        known_value = self._constants.get(key)
        if known_value is not None and (
            key != id(array) or _is_same(self._tensors[known_value].numpy(), array)
        ):
            return known_value
        self.root._originals.append(array)
        snapshot = frozen(array)
        node = Node(Const(snapshot), (), [tensor.type], is_weight_only=True)
        self.root.nodes.append(node)
        (value,) = node.outputs
        self._constants[key] = self._constants[_constant_key(snapshot)] = value
        self._tensors[value] = Tensor(snapshot)
        return value

    def _captured(self, tensor: DeviceTensor) -> Value:
        """As a constant it would pass through the host, so it is read as a variable is."""
        key = DeviceTensor, id(tensor)  # The variable keeps it alive.
        if key not in self._constants:
            holder = state_variable(tensor, "captured")
            self._constants[key] = self.value_of(self.read(holder))
        return self._constants[key]

    def remembered(self, key: Hashable) -> tuple[Tensor, ...] | None:
        return next((trace._memo[key] for trace in self._chain() if key in trace._memo), None)

    def remember(self, key: Hashable, results: tuple[Tensor, ...]) -> None:
        self._memo[key] = results

    def apply(
        self,
        primitive: Primitive,
        operands: Sequence[Tensor],
        types: tuple[TensorType, ...] | None = None,
    ) -> tuple[Tensor, ...]:
        """Record a primitive. A pass gives the `types` that it had, to keep invented symbols."""
        keeps_symbols = types is not None and primitive.invents_sizes
        if types is None:
            types = primitive.result_types(operand.type for operand in operands)
            check_limits(types)
        if not keeps_symbols and _is_foldable(primitive, operands, types):
            return primitive.evaluate(*operands)
        elements = _known_elements(primitive, operands, types)
        if elements is not None and not any(e is known.UNKNOWN for e in elements.flat):
            if not any(isinstance(e, Expr) for e in elements.flat):
                return (Tensor(elements.astype(np.int64).astype(types[0].dtype)),)
            primitive, operands = FromDims(tuple(elements.flat), elements.shape, types[0].dtype), ()

        values = tuple(map(self.value_of, operands))
        results = self.remembered((primitive, values))
        if results is not None and not (primitive.has_effect or keeps_symbols):
            return results
        is_weight_only = _is_weight_only(primitive, operands, types)
        node = Node(primitive, values, types, context.origins, is_weight_only)
        home = self._home_of(node, operands)
        home.nodes.append(node)
        home._symbols.update(node.binds)
        results = tuple(home._wrap(value, elements) for value in node.outputs)
        home.remember((primitive, values), results)
        return results

    def _home_of(self, node: Node, operands: Sequence[Tensor]) -> Trace:
        """Return the outermost trace to which the node may move."""
        home = self
        while home.parent is not None and node.operation.can_speculate:
            if any(isinstance(x, Traced) and x.trace is home for x in operands):
                break
            invariant = home.hoists_invariants and home._symbols.isdisjoint(node.needs)
            if not (invariant or node.outputs[0].is_weight_only):
                break
            home = home.parent
        return home

    def _wrap(self, value: Value, elements: Array | None = None) -> Traced:
        self._facts.update(value.type.shape)
        self._tensors[value] = tensor = Traced(self, value, elements)
        return tensor

    def _chain(self) -> Iterator[Trace]:
        trace: Trace | None = self
        while trace is not None:
            yield trace
            trace = trace.parent


def check_limits(types: Sequence[TensorType]) -> None:
    for type in types:
        if type.ndim > config.MAX_RANK:
            raise ShapeError(f"A tensor has {type.ndim} axes; the limit is {config.MAX_RANK}.")
        if type.is_static and dims.product(size or 1 for size in type.shape) > _MAX_ELEMENTS:
            raise ShapeError(f"The tensor {type} is too large; the limit is 2**40 elements.")


def _constant_key(array: Array) -> Hashable:
    """Small constants are one if their elements are the same, so that their readers can merge."""
    if array.size > 8:
        return id(array)
    if array.dtype != dtypes.string:
        return array.dtype, array.shape, array.tobytes()
    is_text = all(type(element) is bytes for element in array.flat)
    return (array.shape, *array.flat) if is_text else id(array)


def _is_same(snapshot: Array, array: Array) -> bool:
    """A NumPy array may be rewritten between its uses."""
    return snapshot is array or (
        (snapshot.dtype, snapshot.shape) == (array.dtype, array.shape)
        and snapshot.tobytes() == array.tobytes()
    )


def _is_pure(primitive: Primitive) -> bool:
    return not (primitive.has_effect or primitive.graphs or primitive.symbols or primitive.binds)


def _is_foldable(
    primitive: Primitive, operands: Sequence[Tensor], types: Sequence[TensorType]
) -> bool:
    if not all(map(is_concrete, operands)) or not _is_pure(primitive):
        return False
    sizes = [type.size for type in types if type.is_static] + [x.type.size for x in operands]
    return all(size <= _MAX_FOLDED for size in sizes)


def _is_weight_only(
    primitive: Primitive, operands: Sequence[Tensor], types: Sequence[TensorType]
) -> bool:
    if not (primitive.can_speculate and all(map(is_weight_only, operands)) and _is_pure(primitive)):
        return False
    operand_size = sum(x.type.size for x in operands)
    return types[0].size <= _ALWAYS_PREPARED + _MAX_PREPARED_GROWTH * operand_size


def _known_elements(
    primitive: Primitive, operands: Sequence[Tensor], types: Sequence[TensorType]
) -> Array | None:
    if len(types) != 1 or not known.is_tracked(types[0]):
        return None
    if not all(known.is_tracked(operand.type) for operand in operands):
        return None
    return primitive.fold(*map(known.elements, operands))
