"""The types that go into and come out of each node, seen while the model is traced."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.formats.graph import Node
from opweave.frontends.graph.registry import Ref
from opweave.frontends.tensorflow.tensor_list import TensorList
from opweave.models.model import Model


class Types(NamedTuple):
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()


class Shapes:
    """Sizes that the inputs leave open stay unknown, unless only `arrays` allow a trace."""

    def __init__(self, model: Model, arrays: Sequence[Array] | None) -> None:
        self._calls: list[Node] = []
        # By the `id` of each node in a chain of calls. Holding the node keeps the id its own.
        self._seen: dict[tuple[int, ...], tuple[Node, Types]] = {}
        watched = model.instance.copy()
        watched.resources["watcher"] = self._watch
        if not watched.trace_declared() and arrays is not None:
            with suppress(OpweaveError):  # The nodes before the fault keep their types.
                watched.trace(arrays)

    def of(self, calls: Sequence[Node]) -> Types:
        return self._seen.get(tuple(map(id, calls)), (None, Types()))[1]

    def _watch(self, lower: Callable[..., Any], node: Node, inputs: list[Any]) -> Any:
        self._calls.append(node)
        try:
            result = lower(node, inputs)
            types = Types(list(map(_type_text, inputs)), list(map(_type_text, _flat([result]))))
            self._seen[tuple(map(id, self._calls))] = node, types
            return result
        finally:
            self._calls.pop()


def _flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if type(value) in (list, tuple):
            yield from _flat(value)
        elif value is not None:
            yield value


def _type_text(value: Any) -> str:
    if isinstance(value, Ref):
        value = value.variable
    if isinstance(value, TensorList):
        return "list of tensors"
    if not isinstance(value, Tensor | Variable) or value.dtype == dtypes.opaque:
        return "handle"
    shape = value.shape if isinstance(value, Variable) else value.type.shape
    sizes = ", ".join(str(size) if isinstance(size, int) else "?" for size in shape)
    return f"{dtypes.name(value.dtype)}[{sizes}]"
