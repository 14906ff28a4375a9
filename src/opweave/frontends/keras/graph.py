"""A Keras model as a named graph, with a node for each call of a layer, and running it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import FormatError
from opweave.formats.graph import Endpoint, Node
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.keras.call import Call, Run
from opweave.frontends.keras.lost_masks import lost_masks
from opweave.frontends.keras.records import Arguments, Layer, Reference, leaves, mapped, references
from opweave.frontends.keras.registry import Masked, entry_of
from opweave.frontends.keras.wiring import as_dtype
from opweave.models.definition import Resources

# The inputs of a node, and for each whether its mask comes with it.
_Feed: TypeAlias = list[tuple[Endpoint, bool]]


class Use(NamedTuple):
    """One call of a layer. `arguments` has a `Reference` for each input of its node, in order."""

    layer: Layer
    arguments: Arguments
    training: bool | None = None
    masked: tuple[bool, ...] = ()

    @property
    def only_passes_on(self) -> bool:
        """The two ends of a nested model are nodes, so that they can be seen and cut at."""
        return bool(self.layer.body) or self.layer.kind == "InputLayer"

    def problems(self) -> Iterator[str]:
        for layer in [self.layer] if self.only_passes_on else self.layer.walk():
            inside = "" if layer is self.layer or not layer.name else f"in {layer.class_name}, "
            yield from (inside + problem for problem in layer.problems)
        if not self.only_passes_on and (entry := entry_of(self.layer)):
            general = ("name",) if self.layer.is_op else ("mask", "training")
            kwargs = self.arguments.kwargs
            yield from entry.problems({key: kwargs[key] for key in kwargs if key not in general})


class Graph:
    """Nodes are named "outer/inner" after their layers. A layer's second call ends in "#2"."""

    def __init__(self, model: Layer, prefix: str = "") -> None:
        assert model.body is not None
        self.nodes: dict[str, Node] = {}
        self._add_model(model, prefix, None, None)
        self.inputs, self.outputs = (
            {name: _endpoint(model, prefix, reference) for name, reference in ports.items()}
            for ports in (model.body.inputs, model.body.outputs)
        )

    def _add_model(
        self, model: Layer, prefix: str, feeds: Sequence[_Feed] | None, training: bool | None
    ) -> None:
        assert model.body is not None
        starts = [reference.layer for reference in model.body.inputs.values()]
        if feeds is not None and len(feeds) != len(starts):
            counts = f"{len(starts)} inputs, but is called with {len(feeds)}"
            raise FormatError(f"The model {model.name!r} has {counts}.")
        fed, lost = dict(zip(starts, feeds or (), strict=False)), lost_masks(model)

        def feed(call: Reference, nest: Any) -> _Feed:
            read = references(nest)
            return [(_endpoint(model, prefix, each), each not in lost[call]) for each in read]

        for key, layer in model.children.items():
            for number, arguments in enumerate(model.body.calls[key]):
                call, mode = Reference(key, number), arguments.kwargs.get("training")
                name = _endpoint(model, prefix, call).node
                use = Use(layer, arguments, mode if isinstance(mode, bool) else training)
                if layer.kind == "InputLayer":
                    self._add(name, use, fed.get(key, []))
                elif layer.body:
                    # Each input goes in with the mask that the call names for it, if any.
                    masks = leaves(arguments.kwargs.get("mask"))
                    pairs = enumerate(references(arguments.args[:1]))
                    inputs = [feed(call, [tensor, masks[at : at + 1]]) for at, tensor in pairs]
                    self._add_model(layer, f"{name}/", inputs, use.training)
                    ends = layer.body.outputs.values()
                    self._add(name, use, [(_endpoint(layer, f"{name}/", e), True) for e in ends])
                else:
                    self._add(name, use, feed(call, [arguments.args, arguments.kwargs]))

    def _add(self, name: str, use: Use, feed: _Feed) -> None:
        if name in self.nodes:
            raise FormatError(f"Two layers are named {name!r}.")
        layer = use.layer
        cell = layer.children.get("cell")
        shown = {**(cell.options if cell and not cell.name else {}), **layer.options}
        shown.pop("vocabulary", None)
        op = layer.kind if layer.is_op or not layer.class_name else layer.class_name
        use = use._replace(masked=tuple(has_mask for _, has_mask in feed))
        self.nodes[name] = Node(name, op, tuple(end for end, _ in feed), (), shown | {"_use": use})


def use_of(node: Node) -> Use:
    use: Use = node.attrs["_use"]
    return use


def _endpoint(model: Layer, prefix: str, reference: Reference) -> Endpoint:
    assert model.body is not None
    if reference.call >= len(model.body.calls.get(reference.layer, ())):
        raise FormatError(
            f"The config reads call {reference.call} of a layer {reference.layer!r}, which the "
            f"model {model.name!r} does not have."
        )
    again = f"#{reference.call + 1}" if reference.call else ""
    return Endpoint(f"{prefix}{reference.layer}{again}", reference.output)


@dataclass(frozen=True, kw_only=True)
class KerasScope(Scope):
    """Runs layers, and carries the mask of each tensor beside it."""

    pass_: Run
    training: bool
    masks: dict[Endpoint, Tensor | None] = field(default_factory=dict)

    def _lower(self, node: Node, inputs: list[Any]) -> Any:
        use = use_of(node)
        pairs = zip(node.inputs, use.masked, strict=True)
        masks = [self.masks.get(endpoint) if has_mask else None for endpoint, has_mask in pairs]
        if use.layer.kind == "InputLayer":
            results = [_entering(use.layer, inputs[0], inputs[1] if inputs[1:] else masks[0])]
        elif use.layer.body:
            results = [*map(Masked, inputs, masks)]
        else:
            values = iter(inputs)
            args, kwargs = mapped(
                lambda leaf: next(values) if isinstance(leaf, Reference) else leaf,
                [use.arguments.args, use.arguments.kwargs],
            )
            training = self.training if use.training is None else use.training
            by_id = {id(x): mask for x, mask in zip(inputs, masks, strict=True) if mask is not None}
            results = Call(use.layer, self.pass_, training, masks={**by_id}).apply(*args, **kwargs)
        self.masks.update({Endpoint(node.name, at): x.mask for at, x in enumerate(results)})
        return [result.tensor for result in results]


def run_graph(
    nodes: Mapping[str, Node],
    fed: Sequence[Endpoint],
    fetches: Sequence[Endpoint],
    resources: Resources,
    inputs: Sequence[Tensor],
    *,
    training: bool = False,
) -> list[Tensor]:
    scope = KerasScope({}, resources, pass_=Run(resources, training, _wrapped), training=training)
    return scope.run(nodes, dict(zip(fed, inputs, strict=True)), fetches)


def _wrapped(call: Call, inputs: list[Tensor], masks: list[Tensor | None]) -> list[Masked]:
    graph = Graph(call.layer, call.layer.prefix)
    fed, fetches = list(graph.inputs.values()), list(graph.outputs.values())
    given = dict(zip(fed, masks, strict=False))
    scope = KerasScope({}, pass_=call.run, training=call.training, masks=given)
    results = scope.run(graph.nodes, dict(zip(fed, inputs, strict=True)), fetches)
    return [Masked(x, scope.masks.get(end)) for x, end in zip(results, fetches, strict=True)]


def _entering(layer: Layer, x: Tensor, mask: Tensor | None) -> Masked:
    """A nested model converts its inputs to the types that it declares."""
    if layer.class_name and dtypes.string not in (x.dtype, dtype := input_dtype(layer)):
        x = ops.astype(x, dtype)
    return Masked(x, mask)


def input_dtype(layer: Layer) -> DType:
    return as_dtype(layer.declared_dtype or "float32")
