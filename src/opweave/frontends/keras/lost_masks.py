"""Since Keras 3.8, MultiHeadAttention strips the masks from the very tensors that it is given.

So a layer that reads one of those tensors later sees no mask, and the order of the calls matters.
"""

from collections import defaultdict

from opweave.formats.graph import Endpoint, Node
from opweave.frontends.graph.interpreter import schedule
from opweave.frontends.keras.records import Layer, Reference, references


def lost_masks(model: Layer) -> dict[Reference, set[Reference]]:
    """Return, for each call, the inputs that have lost their masks by the time that it runs."""
    assert model.body is not None
    lost: dict[Reference, set[Reference]] = defaultdict(set)
    takers = {key for key, each in model.children.items() if each.options.get("takes_masks_away")}
    stripped: set[Reference] = set()
    for call in _in_order_of_running(model) if takers else ():
        arguments = model.body.calls[call.layer][call.call]
        lost[call] = stripped.intersection(references([arguments.args, arguments.kwargs]))
        if call.layer in takers:
            named = [arguments.kwargs.get(key) for key in ("query", "value", "key")]
            stripped.update(references([arguments.args[:3], named]))
    return lost


def _in_order_of_running(model: Layer) -> list[Reference]:
    """The calls farthest from the outputs go first. Ties go by when a walk back meets them."""
    assert model.body is not None
    calls = {
        f"{key}#{number}": (Reference(key, number), arguments)
        for key, listed in model.body.calls.items()
        for number, arguments in enumerate(listed)
    }

    def ends(nest: object) -> tuple[Endpoint, ...]:
        return tuple(Endpoint(f"{each.layer}#{each.call}") for each in references(nest))

    nodes = {name: Node(name, "", ends([a.args, a.kwargs])) for name, (_, a) in calls.items()}
    depths: dict[str, int] = {}
    layer_depths: dict[str, int] = defaultdict(int)
    for node in reversed(schedule(nodes, (), ends([*model.body.outputs.values()]))):
        layer = calls[node.name][0].layer
        depth = max(depths.get(node.name, 0), layer_depths[layer])
        depths[node.name] = layer_depths[layer] = depth
        for end in node.inputs:
            depths[end.node] = max(depths.get(end.node, 0), depth + 1)
    return [calls[name][0] for name in sorted(depths, key=lambda name: -depths[name])]
