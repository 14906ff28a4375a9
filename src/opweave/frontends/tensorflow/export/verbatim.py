"""Keeping whole, in a trace that will be saved, the TensorFlow ops that call NumPy code."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import optree

from opweave.core.primitive import Primitive
from opweave.core.tensor import Tensor
from opweave.core.trace import context
from opweave.frontends.graph.registry import Op, Ref, interceptor
from opweave.frontends.graph.schemas import find_schema
from opweave.frontends.tensorflow.lowerings.tables import Table
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.primitives.host import Host, Result


@dataclass(frozen=True, eq=False)
class Verbatim(Primitive):
    """A TensorFlow op that can be saved but not run. A table's content stands for its handle."""

    # It may draw random numbers, and it must not be folded.
    has_effect: ClassVar[bool] = True
    can_speculate: ClassVar[bool] = False
    invents_sizes: ClassVar[bool] = True
    op: str
    attrs: Mapping[str, Any]
    results: tuple[Result, ...]
    indices: tuple[int, ...]  # Which of the op's outputs each result is.

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def name(self) -> str:
        return f"{self.op} (in a function that is being saved)"

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return tuple(
            TensorType(dtype, tuple(dims.fresh() if size is None else size for size in shape))
            for dtype, shape in self.results
        )


@contextmanager
def keeping_host_ops() -> Iterator[None]:
    token = interceptor.set(_lower_or_keep)
    try:
        yield
    finally:
        interceptor.reset(token)


def _lower_or_keep(op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], scope: Any) -> Any:
    trace, schema = context.trace, find_schema(op.name)
    if trace is None or schema is None or any("func" in kind for kind in schema.kinds.values()):
        return op.lower(inputs, attrs, scope)
    operands = [x.variable.read() if isinstance(x, Table | Ref) else x for x in inputs]
    if not all(isinstance(x, Tensor) for x in operands):
        return op.lower(inputs, attrs, scope)
    with trace.child().active() as draft:
        leaves, nesting = optree.tree_flatten(op.lower(inputs, attrs, scope), none_is_leaf=True)
    inner = (each for node in draft.nodes for g in node.operation.graphs for each in g.walk())
    nodes = [*draft.nodes, *inner]
    calls_host = any(isinstance(node.operation, Host | Verbatim) for node in nodes)
    # A lowering that several ops share may give more results than this one has.
    count = None if any(each.is_list for each in schema.outputs) else len(schema.outputs)
    made = {index: x for index, x in enumerate(leaves[:count]) if x is not None}
    if not (calls_host and made and all(isinstance(x, Tensor) for x in made.values())):
        return op.lower(inputs, attrs, scope)
    results = tuple(
        (x.dtype, tuple(n if all(map(trace.sees, dims.symbols(n))) else None for n in x.type.shape))
        for x in made.values()
    )
    known = {name: attrs[name] for name in schema.kinds if name in attrs}
    kept = iter(Verbatim(op.name, known, results, tuple(made)).apply(*operands))
    return nesting.unflatten([next(kept) if at in made else None for at in range(len(leaves))])
