"""A loaded SavedModel as it is now: its own graphs, with a new checkpoint."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.core.variable import Variable, current_array
from opweave.dtypes import Array
from opweave.errors import UnsupportedError
from opweave.formats import protos
from opweave.formats.checkpoint_entries import OBJECT_GRAPH_KEY, CheckpointEntry
from opweave.formats.files import parse_binary
from opweave.frontends.tensorflow.export.cutting import Cut
from opweave.frontends.tensorflow.export.encoding import SERVING_DEFAULT
from opweave.frontends.tensorflow.export.restoring import Restored, restored_entries
from opweave.frontends.tensorflow.host.tables import Content
from opweave.frontends.tensorflow.loader import Origin
from opweave.frontends.tensorflow.lowerings.restoring import part_index
from opweave.frontends.tensorflow.lowerings.variables import GraphVariable
from opweave.frontends.tensorflow.selection import select


def updated_model(
    origin: Origin, loaded: Mapping[Any, Any], current: Mapping[Any, Any]
) -> tuple[Any, dict[str, Array]]:
    """Return the SavedModel message and its checkpoint, given the resources then and now."""
    saved = origin.source.saved
    assert saved is not None
    others = {key: Restored([location], ()) for key, location in origin.entries.items()}
    locations = restored_entries(saved) | others
    tensors = _checkpoint(origin, _current_values(locations, loaded, current))
    model = protos.SavedModel()
    model.CopyFrom(saved.message)
    meta = model.meta_graphs[saved.meta_index]
    whole = (select(origin.source, name, None, None) for name in saved.signatures)
    ends = origin.selection.inputs, origin.selection.outputs
    is_cut = all((each.inputs, each.outputs) != ends for each in whole)
    if is_cut:
        signature = Cut(saved.graph, origin.selection).signature(in_whole_graph=True)
        meta.signature_def[SERVING_DEFAULT].CopyFrom(signature)
    # An object graph has its own signatures, and from a text file only a part of it is parsed.
    if meta.HasField("object_graph_def") and (is_cut or saved.path.suffix == ".pbtxt"):
        meta.ClearField("object_graph_def")
        meta.collection_def["trainable_variables"].node_list.value.extend(sorted(saved.trainable))
    if _adopt_slots(meta.object_graph_def) and OBJECT_GRAPH_KEY in tensors:
        objects = parse_binary(tensors[OBJECT_GRAPH_KEY].item(), protos.TrackableObjectGraph)
        _adopt_slots(objects)
        tensors[OBJECT_GRAPH_KEY] = np.array(objects.SerializeToString(), object)
    return model, tensors


def _adopt_slots(objects: Any) -> bool:
    """Make the slot variables of optimizers their ordinary children, and tell if there were any.

    Since Keras 3, TensorFlow cannot revive the optimizers that own slots, and fails to load.
    """
    owners = [node for node in objects.nodes if node.slot_variables]
    for node in owners:
        for slot in node.slot_variables:
            name = f"slot_{slot.slot_name}_{slot.original_variable_node_id}"
            node.children.add(node_id=slot.slot_variable_node_id, local_name=name)
        node.ClearField("slot_variables")
    return bool(owners)


def _current_values(
    locations: Mapping[Hashable, Restored],
    loaded: Mapping[Any, Any],
    current: Mapping[Hashable, Any],
) -> dict[CheckpointEntry, Array]:
    """Return the values of the model's variables and tables, by their checkpoint entries."""
    values = {}
    for key, variable in current.items():
        if not isinstance(variable, Variable) or key not in loaded:
            continue
        array = current_array(variable)
        if key in locations and isinstance(variable, GraphVariable):
            values[locations[key].entries[0]] = array
        elif key in locations and isinstance(array.item(), Content):
            values |= _table_entries(array.item(), *locations[key])
        elif array is not current_array(loaded[key]) and not np.array_equal(
            array, current_array(loaded[key])
        ):
            raise UnsupportedError(
                f"{variable.name!r} has changed, but opweave cannot write it to this model's "
                "checkpoint: it is a dense hash table, or the model does not restore it from there."
            )
    return values


def _table_entries(
    content: Content, locations: Sequence[CheckpointEntry], value_shape: Any
) -> dict[CheckpointEntry, Array]:
    values = content.values.reshape(len(content.keys), *value_shape)
    return dict(zip(locations, (content.keys.ravel(), values), strict=True))


def _checkpoint(origin: Origin, values: Mapping[CheckpointEntry, Array]) -> dict[str, Array]:
    leftovers = origin.leftovers
    assert leftovers is not None
    tensors: dict[str, Array] = {}
    covered: dict[str, Array] = {}
    for (key, part), array in values.items():
        if not part:
            tensors[key] = array
            continue
        shape, index = part_index(part)
        if key not in tensors:
            tensors[key], covered[key] = np.zeros(shape, array.dtype), np.zeros(shape, bool)
        tensors[key][index], covered[key][index] = array, True
    partial = {key: mask for key, mask in covered.items() if not mask.all()}
    old = leftovers.tensors([key for key in leftovers.keys if key in partial or key not in tensors])
    return old | tensors | {k: np.where(mask, tensors[k], old[k]) for k, mask in partial.items()}
