"""Where in a checkpoint a variable is, if no restore op says so."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from opweave.dtypes import Array
from opweave.errors import FormatError
from opweave.formats import protos
from opweave.formats.files import parse_binary
from opweave.formats.graph import parse_endpoint
from opweave.formats.saved_model import SavedModel, captured_objects, collected_variables

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


class CheckpointEntry(NamedTuple):
    """A checkpoint's key, and which part of its tensor is meant, as RestoreV2 spells that."""

    key: str
    part: bytes


class Tensors(Protocol):
    """A checkpoint of either format."""

    def keys(self) -> list[str]: ...
    def read(self, key: str) -> Array: ...


def variable_entries(saved: SavedModel, checkpoint: Tensors) -> dict[str, CheckpointEntry]:
    """Return the locations that the checkpoint has, by the name of each variable's node.

    TensorFlow 2 matches the model's objects with the checkpoint's. TensorFlow 1 goes by names.
    """
    keys, locations = set(checkpoint.keys()), dict(_named_entries(saved))
    if OBJECT_GRAPH_KEY in keys:
        data = checkpoint.read(OBJECT_GRAPH_KEY)
        if data.shape or not isinstance(data.item(), bytes):
            raise FormatError("The checkpoint's graph of objects is not one string.")
        stored = parse_binary(data.item(), protos.TrackableObjectGraph).nodes
        matches = _matches(saved.meta.object_graph_def.nodes, stored)
        for name, number in captured_objects(saved.meta, saved.graph):
            for attribute in stored[matches[number]].attributes if number in matches else ():
                if attribute.name == "VARIABLE_VALUE":
                    locations[name] = CheckpointEntry(attribute.checkpoint_key, b"")
    return {name: location for name, location in locations.items() if location.key in keys}


def _named_entries(saved: SavedModel) -> Iterator[tuple[str, CheckpointEntry]]:
    for variable in collected_variables(saved.meta, "variables"):
        name, part = parse_endpoint(variable.variable_name).node, variable.save_slice_info_def
        extents = ":".join(map("{},{}".format, part.var_offset, part.var_shape))
        text = " ".join([*map(str, part.full_shape), extents])
        yield name, CheckpointEntry(part.full_name or name, text.encode())


def _matches(objects: Any, stored: Any) -> dict[int, int]:
    """Pair the objects that the same names lead to from the two roots, and then their slots."""
    matches: dict[int, int] = {}
    pending = [(0, 0)]
    for own, other in pending:  # The list grows as it is read.
        if own not in matches and 0 <= own < len(objects) and 0 <= other < len(stored):
            matches[own] = other
            named = {child.local_name: child.node_id for child in stored[other].children}
            pending += [(c.node_id, named.get(c.local_name, -1)) for c in objects[own].children]
    for own, other in list(matches.items()):
        slots = {
            (slot.original_variable_node_id, slot.slot_name): slot.slot_variable_node_id
            for slot in stored[other].slot_variables
        }
        for slot in objects[own].slot_variables:
            found = slots.get((matches.get(slot.original_variable_node_id), slot.slot_name), -1)
            if 0 <= found < len(stored):
                matches[slot.slot_variable_node_id] = found
    return matches
