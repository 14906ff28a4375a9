"""Shapes of a named graph's tensors, found by running the lowerings on abstract values."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opweave.core.tensor import Tensor
from opweave.core.trace import Trace
from opweave.errors import DTypeError, NotStaticError, OpweaveError, UnsupportedError
from opweave.formats.graph import ElementType, Endpoint, Function, Handle, Node, Shape
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import Ref
from opweave.frontends.tensorflow.export.builder import outputs_of
from opweave.frontends.tensorflow.lowerings.variables import VARIABLE_OPS
from opweave.ir import dims
from opweave.ir.types import TensorType

# No op asks for a fixed rank above Conv3D's.
_HIGHEST_FIXED_RANK = 5
# Every combination of ranks is tried, so the work grows as a power of this.
_MAX_UNRANKED_INPUTS = 3


@dataclass(frozen=True)
class _Unranked:
    dtype: ElementType


class Inference:
    """Holds an abstract value for each tensor of a graph. A node comes after its inputs."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._trace = Trace()
        self._scope = Scope(functions)
        self._values: dict[Endpoint, Any] = {}

    def shape(self, endpoint: Endpoint) -> Shape:
        return self._shape_of(self._values[endpoint])

    def add(self, node: Node) -> None:
        """Infer a node's outputs, or raise if no run could get past it."""
        if node.op == "Assert":  # To fail is its job, even on a constant.
            return
        outputs = outputs_of(node)
        inputs = [self._values[endpoint] for endpoint in node.inputs]
        if node.op.startswith("Placeholder"):
            values = [self._abstract(outputs[0].dtype, node.attrs.get("shape"))]
        elif any(isinstance(value, _Unranked) for value in inputs):
            shapes = self._probe(node, inputs) or [None] * len(outputs)
            values = [self._abstract(x.dtype, s) for x, s in zip(outputs, shapes, strict=True)]
        else:
            try:
                values = self._lower(self._trace, node, inputs)
            except NotStaticError:
                values = [_Unranked(output.dtype) for output in outputs]
        if node.op in VARIABLE_OPS:
            values = [self._with_content(values[0], node)]
        self._values.update(zip((output.endpoint for output in outputs), values, strict=True))

    def _with_content(self, handle: Any, node: Node) -> Any:
        content = self._abstract(node.attrs["dtype"], node.attrs["shape"])
        if isinstance(content, _Unranked):
            return _Unranked(Handle.RESOURCE)
        self._trace.written[handle.variable if isinstance(handle, Ref) else handle] = content
        return handle

    def _abstract(self, dtype: ElementType, shape: Shape) -> Any:
        if shape is None or isinstance(dtype, Handle):
            return _Unranked(dtype)
        sizes = tuple(dims.fresh() if size is None else size for size in shape)
        return self._trace.input(TensorType(dtype, sizes))

    def _lower(self, trace: Trace, node: Node, inputs: Sequence[Any]) -> list[Any]:
        feeds = dict(zip(node.inputs, inputs, strict=True))
        alone = {node.name: Node(node.name, node.op, node.inputs, (), node.attrs)}
        fetches = [output.endpoint for output in outputs_of(node)]
        # The node may never run, or run in another order, so what it assigns is forgotten.
        written = dict(trace.written)
        try:
            with trace.active():
                return self._scope.run(alone, feeds, fetches, [node.name])
        finally:
            trace.written = written

    def _probe(self, node: Node, inputs: Sequence[Any]) -> list[Shape] | None:
        """Try each rank for the inputs that lack one, and keep what all valid choices agree on."""
        unranked = list({id(x): x for x in inputs if isinstance(x, _Unranked)}.values())
        if len(unranked) > _MAX_UNRANKED_INPUTS or any(
            isinstance(x.dtype, Handle) for x in unranked
        ):
            return None
        # Two ranks beyond all that are known show whether a result's rank follows the input's.
        top = max(_HIGHEST_FIXED_RANK, *(len(self._shape_of(x) or ()) for x in inputs)) + 2
        shapes: list[Shape] | None = None
        errors = []
        for ranks in itertools.product(range(top + 1), repeat=len(unranked)):
            trace = self._trace.child()
            tried = {
                id(x): trace.input(TensorType(x.dtype, tuple(dims.fresh() for _ in range(rank))))  # type: ignore[arg-type]
                for x, rank in zip(unranked, ranks, strict=True)
            }
            try:
                results = self._lower(trace, node, [tried.get(id(x), x) for x in inputs])
            except (NotStaticError, UnsupportedError):
                return None
            except OpweaveError as error:
                errors.append(error)
                continue
            if shapes is None and top in ranks:  # Higher ranks may be valid too.
                return None
            found = list(map(self._shape_of, results))
            shapes = list(map(_common, shapes or found, found))
            if all(shape is None for shape in shapes):
                break
        if shapes is None and all(isinstance(error, DTypeError) for error in errors):
            raise errors[0]
        return shapes

    def _shape_of(self, value: Any) -> Shape:
        if isinstance(value, Ref):
            value = self._trace.read(value.variable)
        if isinstance(value, Tensor):
            return tuple(size if isinstance(size, int) else None for size in value.type.shape)
        return None if isinstance(value, _Unranked) else ()  # A handle is a scalar.


def _common(first: Shape, second: Shape) -> Shape:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))
