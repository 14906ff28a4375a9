"""Finding where in the checkpoint each variable and table is restored from."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opweave.formats.checkpoint_entries import CheckpointEntry
from opweave.formats.graph import Endpoint, Function, Node, Shape, parse_endpoint
from opweave.formats.saved_model import SavedModel
from opweave.frontends.graph.interpreter import find_function, schedule
from opweave.frontends.tensorflow.lowerings import tables
from opweave.frontends.tensorflow.lowerings.variables import INITIALISING_OPS, VARIABLE_OPS, key_of

_TABLES = ("MutableHashTable", "AnonymousMutableHashTable")


class Restored(NamedTuple):
    """A variable's one entry, or those of a table's keys and of its values of `value_shape`."""

    entries: Sequence[CheckpointEntry]
    value_shape: Shape


def restored_entries(saved: SavedModel) -> dict[Hashable, Restored]:
    """Return where each resource comes from, by its key among the model's resources."""
    locations: dict[Hashable, Restored] = {}

    def follow(
        nodes: Mapping[str, Node], given: Mapping[Endpoint, Any], roots: Iterable[str]
    ) -> None:
        made: dict[str, Sequence[Any]] = {}

        def value_of(at: Endpoint) -> Any:
            values = made.get(at.node, ())
            return given.get(at, values[at.index] if at.index < len(values) else None)

        for node in schedule(nodes, given, (), roots):
            inputs = list(map(value_of, node.inputs))
            if node.op in INITIALISING_OPS or node.op.startswith("LookupTableImport"):
                target, *sources = inputs
                if isinstance(target, Node) and all(
                    isinstance(x, CheckpointEntry) for x in sources
                ):
                    locations[_key(target)] = Restored(sources, target.attrs.get("value_shape", ()))
            elif node.op.endswith("PartitionedCall"):
                callee = find_function(saved.graph.functions, node.attrs["f"])
                arguments = dict(zip(map(Endpoint, callee.args), inputs, strict=False))
                follow(callee.nodes, arguments, _roots(callee))
            else:
                made[node.name] = _outputs(node, inputs)

    if saved.saver:
        prefix = parse_endpoint(saved.saver.filename_tensor)
        follow(saved.graph.nodes, {prefix: None}, [saved.saver.restore_op])
    return locations


def _roots(function: Function) -> list[str]:
    return [*function.control_results, *(result.node for result in function.results)]


def _key(node: Node) -> Hashable:
    if node.op in VARIABLE_OPS:
        return key_of(node)
    return tables.key_of(node)


def _outputs(node: Node, inputs: Sequence[Any]) -> Sequence[Any]:
    if node.op in VARIABLE_OPS or node.op.startswith(_TABLES):
        return [node]
    if node.op == "Const":
        return [node.attrs["value"]]
    if node.op == "RestoreV2" and inputs[1] is not None and inputs[2] is not None:
        pairs = zip(inputs[1].flat, inputs[2].flat, strict=False)
        return [CheckpointEntry(key.decode(errors="surrogateescape"), part) for key, part in pairs]
    return inputs if node.op in ("Identity", "IdentityN") else ()
