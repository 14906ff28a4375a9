"""A loaded graph's message, cut at the tensors that the model feeds and fetches."""

from collections.abc import Mapping
from typing import Any

from opweave.errors import OpweaveError
from opweave.formats import protos
from opweave.formats.graph import ElementType, Endpoint, Graph, parse_endpoint
from opweave.formats.tensors import encode_shape, encode_type
from opweave.frontends.graph.schemas import find_schema
from opweave.frontends.tensorflow.export import encoding
from opweave.frontends.tensorflow.export.builder import Output
from opweave.frontends.tensorflow.selection import Selection, Terminals
from opweave.models.specs import TensorSpec


class Cut:
    """A graph in which each of the selection's inputs is a placeholder, and its signature."""

    def __init__(self, graph: Graph, selection: Selection) -> None:
        self._graph, self._selection = graph, selection
        self._placeholders: dict[Endpoint, Any] = {}
        needed = self._needed()
        taken = set(graph.nodes)
        for _, at, spec in _parts(selection.inputs):
            if graph.nodes[at.node].op.startswith("Placeholder"):
                continue
            name = at.node
            while (at.index or at.node in needed) and name in taken:
                name += f"_{at.index}"
            taken.add(name)
            self._placeholders[at] = node = protos.NodeDef(name=name, op="Placeholder")
            node.attr["dtype"].type = encode_type(self._type(at, spec))
            node.attr["shape"].shape.CopyFrom(encode_shape(spec.shape))
        self._kept = needed

    def graph_def(self) -> Any:
        """Return the graph without all that the outputs do not need."""
        source = self._graph.message
        proto = protos.GraphDef(library=source.library, versions=source.versions)
        proto.node.extend(self._placeholders.values())
        proto.node.extend(node for node in source.node if node.name in self._kept)
        names = {node.name for node in proto.node}
        for node in proto.node:
            node.input[:] = [
                text if text.startswith("^") else self._renamed(text)
                for text in node.input
                if not text.startswith("^") or text[1:] in names
            ]
            # These name nodes that may be gone, and shapes that followed from them.
            for hint in ("_class", "_output_shapes"):
                node.attr.pop(hint, None)
        return proto

    def signature(self, *, in_whole_graph: bool = False) -> Any:
        """In the whole graph, inner tensors are fed directly."""

        def infos(terminals: Terminals) -> Mapping[str, Any]:
            found = {}
            for key, at, spec in _parts(terminals):
                is_moved = at in self._placeholders and not in_whole_graph
                endpoint = Endpoint(self._placeholders[at].name) if is_moved else at
                found[key] = encoding.tensor_info(
                    Output(endpoint, self._type(at, spec)), spec.shape
                )
            return found

        return encoding.encode_signature(
            infos(self._selection.inputs), infos(self._selection.outputs)
        )

    def _renamed(self, text: str) -> str:
        at = parse_endpoint(text)
        return self._placeholders[at].name if at in self._placeholders else text

    def _needed(self) -> set[str]:
        """Unlike a schedule, this allows the cycles of TensorFlow 1's loops."""
        nodes, fed = self._graph.nodes, self._selection.fed
        inner = {at for at in fed if not nodes[at.node].op.startswith("Placeholder")}
        replaced = {at.node for at in inner}
        pending = [at.node for at in (*fed, *self._selection.fetches) if at not in inner]
        needed = set()
        while pending:
            if (name := pending.pop()) not in needed:
                needed.add(name)
                pending += [at.node for at in nodes[name].inputs if at not in inner]
                pending += [control for control in nodes[name].controls if control not in replaced]
        return needed

    def _type(self, at: Endpoint, spec: TensorSpec) -> ElementType:
        if spec.dtype is not None:
            return spec.dtype
        node = self._graph.nodes[at.node]
        try:
            return find_schema(node.op).results(node.attrs)[at.index][2]  # type: ignore[union-attr]
        except (AttributeError, LookupError):
            raise OpweaveError(
                f"The graph does not tell the type of '{at.node}:{at.index}', which a file must."
            ) from None


def _parts(terminals: Terminals) -> list[tuple[str, Endpoint, TensorSpec]]:
    return [
        part
        for key, (port, endpoints) in terminals.items()
        for part in zip(port.part_names(key), endpoints, port.parts, strict=True)
    ]
