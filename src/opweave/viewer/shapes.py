"""The types that go into and come out of each node, seen while the model is traced."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.formats.graph import Handle, Node
from opweave.frontends.graph.frames import is_rebuilt
from opweave.frontends.graph.regions import role
from opweave.frontends.graph.registry import REGISTRY, Ref
from opweave.frontends.graph.schemas import find_schema
from opweave.frontends.tensorflow.tensor_list import TensorList
from opweave.models.definition import Wiring
from opweave.models.model import Model
from opweave.viewer.nodes import Entry


class Types(NamedTuple):
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()


def find_types(
    model: Model, wiring: Wiring, entries: Sequence[Entry], arrays: Sequence[Array] | None
) -> list[Types]:
    """Sizes that the inputs leave open stay unknown, unless only `arrays` allow a trace."""
    watcher, watched = _Watcher(wiring), model.instance.copy()
    watched.resources["watcher"] = watcher
    if not watched.trace_declared() and arrays is not None:
        with suppress(OpweaveError):  # The nodes before the fault keep their types.
            watched.trace(arrays)
    found = [watcher.seen.get(entry.calls, Types()) for entry in entries]
    # TensorFlow 1's dataflow ops do not run as they stand. Each passes on what it is given.
    passing = [(index, entry) for index, entry in enumerate(entries) if role(entry.node)]
    read_as = {
        source: [type]
        for entry, types in zip(entries, found, strict=True)
        if role(entry.node) != "Merge"
        for source, type in zip(entry.inputs, types.inputs, strict=False)
    }
    for index, entry in passing:
        given = (found[source].outputs for source in entry.sources)
        value = (found[index].outputs or read_as.get(index) or next(given, ()))[:1]
        found[index] = Types(() if role(entry.node) == "Merge" else value, value)
    return found


class _Watcher:
    def __init__(self, wiring: Wiring) -> None:
        self.seen: dict[tuple[Hashable, ...], Types] = {}
        self._calls: list[Hashable] = []
        graphs = [wiring.nodes, *(function.nodes for function in wiring.functions.values())]
        self._originals = {id(node) for nodes in graphs for node in nodes.values()}
        # Strings and variants are both objects. Holding a variant keeps its `id` its own.
        self._variants: dict[int, Any] = {}

    def __call__(self, lower: Callable[..., Any], node: Node, inputs: list[Any]) -> Any:
        if is_rebuilt(node):  # The nodes in it belong to the graph around it.
            return lower(node, inputs)
        self._calls.append(id(node) if id(node) in self._originals else node.name)
        try:
            result = lower(node, inputs)
            has_several = node.op in REGISTRY and REGISTRY[node.op].outputs
            outputs = list(_flat(result if has_several else [result]))
            for value, type in zip(outputs, _declared_types(node), strict=False):
                if type is Handle.VARIANT:
                    self._variants[id(value)] = value
            texts = ([*map(self._text, values)] for values in (inputs, outputs))
            self.seen[tuple(self._calls)] = Types(*texts)
            return result
        finally:
            self._calls.pop()

    def _text(self, value: Any) -> str:
        if isinstance(value, Ref):
            value = value.variable
        if isinstance(value, TensorList):
            return "list of tensors"
        if not isinstance(value, Tensor | Variable):
            return "handle"
        sizes = ", ".join(str(size) if isinstance(size, int) else "?" for size in value.type.shape)
        return f"{'variant' if id(value) in self._variants else dtypes.name(value.dtype)}[{sizes}]"


def _declared_types(node: Node) -> list[Any]:
    """Return the element types of its outputs, as far as TensorFlow's schema and the file say."""
    with suppress(KeyError, OpweaveError):
        if schema := find_schema(node.op):
            return [type for *_, type in schema.results(node.attrs)]
    return []


def _flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if type(value) in (list, tuple):
            yield from _flat(value)
        elif value is not None:
            yield value
