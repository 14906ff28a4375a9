"""Restoring a model's variables and filling its tables, and making sure that none was missed."""

import functools
import os
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

import numpy as np

from opweave import dtypes
from opweave.core.primitive import origin
from opweave.core.tensor import Tensor
from opweave.core.trace import context
from opweave.core.variable import current_array, write
from opweave.errors import FormatError, OpweaveError
from opweave.formats.checkpoint import Checkpoint
from opweave.formats.checkpoint_entries import CheckpointEntry, Tensors, variable_entries
from opweave.formats.graph import Endpoint, FunctionRef, Node, parse_endpoint
from opweave.formats.saved_model import SavedModel
from opweave.formats.sliced_checkpoint import SlicedCheckpoint, has_checkpoint, sliced_files
from opweave.frontends.graph.interpreter import Scope, find_function
from opweave.frontends.tensorflow.lowerings import restoring, tables, variables
from opweave.frontends.tensorflow.plan import LoadPlan, Stage
from opweave.frontends.tensorflow.selection import GraphFile
from opweave.models.definition import Resources

_READS = ("ReadVariableOp", "ResourceGather", "LookupTableFind", "LookupTableFindV2")


def path_tensor(path: Path) -> Tensor:
    return Tensor(np.array(os.fsencode(path), dtypes.string))


def set_up(
    source: GraphFile, plan: LoadPlan, assets: Mapping[Endpoint, Tensor], resources: Resources
) -> dict[Hashable, CheckpointEntry]:
    """Restore and then initialise, at once even if a function is being traced.

    Returns where the variables are that the restore op left out. If the checkpoint was opened,
    it is among the resources.
    """
    scope, saved, locations = Scope(source.graph.functions, resources), source.saved, {}
    outer, context.trace = context.trace, None
    try:
        # As in TensorFlow, a model may have no checkpoint if its init op sets the variables.
        assigns = any(node.op in variables.INITIALISING_OPS for node in plan.init.needed)
        restores = saved and (has_checkpoint(saved.checkpoint) or not assigns)
        if saved and saved.saver and plan.restore.targets and restores:
            resources["checkpoint"] = _open_checkpoint(saved.checkpoint)
            prefix = {parse_endpoint(saved.saver.filename_tensor): path_tensor(saved.checkpoint)}
            scope.run(plan.restore.nodes, {**assets, **prefix}, (), plan.restore.targets)
        if saved:
            locations = _restore_others(saved, [*plan.call.needed, *plan.init.needed], resources)
        scope.run(plan.init.nodes, assets, (), plan.init.targets)
    finally:
        context.trace = outer
    _require_values(source, plan.call, resources)
    return locations


def _open_checkpoint(prefix: Path) -> Tensors:
    is_sliced = not os.path.lexists(f"{prefix}.index") and sliced_files(prefix)
    return SlicedCheckpoint(prefix) if is_sliced else Checkpoint(prefix)


def _is_unset(node: Node, resources: Resources) -> bool:
    if node.op in variables.VARIABLE_OPS:
        variable = resources.get(variables.key_of(node))
        return variable is None or not variable.has_value()
    if node.op in ("HashTable", "HashTableV2"):
        table = resources.get(tables.key_of(node))
        return table is None or current_array(table).item() is None
    return False


def _restore_others(
    saved: SavedModel, needed: list[Node], resources: Resources
) -> dict[Hashable, CheckpointEntry]:
    """Keras 3's restore op sets only copies of its variables, and a TF Hub module has none."""
    unset = [x for x in needed if x.op in variables.VARIABLE_OPS and _is_unset(x, resources)]
    if not unset or not has_checkpoint(saved.checkpoint):
        return {}
    if "checkpoint" not in resources:
        resources["checkpoint"] = _open_checkpoint(saved.checkpoint)
    found, used = variable_entries(saved, resources["checkpoint"]), {}
    read = functools.cache(resources["checkpoint"].read)
    for node in unset:
        if location := found.get(node.name):
            key = variables.key_of(node)
            with origin(node.name):
                array = restoring.restored(read, *location, node.attrs.get("dtype"))
            write(resources.setdefault(key, variables.GraphVariable(node.name)), Tensor(array))
            used[key] = location
    return used


def _require_values(source: GraphFile, call: Stage, resources: Resources) -> None:
    """Refuse a variable or table without content that each call reads, and none could fill."""
    unset = [node for node in call.needed if _is_unset(node, resources)]
    if not unset:
        return
    ops, needed = {node.op for node in call.needed}, set(map(id, call.needed))
    fills_variables = not ops.isdisjoint(variables.INITIALISING_OPS)
    fills_tables = any(op.startswith(("InitializeTable", "LookupTableImport")) for op in ops)
    for node in unset:
        is_variable = node.op in variables.VARIABLE_OPS
        if fills_variables if is_variable else fills_tables:
            continue
        if is_variable and source.saved is None:
            raise variables.no_value(node.name)
        readers = _readers(source, call.nodes, node.name, needed)
        if node.op in ("Variable", "VariableV2") or any(op in _READS for op in readers):
            raise _no_content(node, source.saved if is_variable else None)


def _no_content(node: Node, saved: SavedModel | None) -> OpweaveError:
    """`saved` is what should have had a variable's value, or None for a table."""
    if saved is None:
        return OpweaveError(
            "The table has not been initialised: the model names no op that fills it. Export it "
            "as a SavedModel with main_op=tf.compat.v1.tables_initializer().",
            node=node.name,
        )
    if not has_checkpoint(saved.checkpoint):
        return FormatError(
            f"The model's variables are missing: there is no '{saved.checkpoint}.index'."
        )
    return OpweaveError(
        f"The variable {node.name!r} has no value in the checkpoint '{saved.checkpoint}', "
        "and no init op gives it one."
    )


def _readers(
    source: GraphFile, nodes: Mapping[str, Node], name: str, needed: set[int]
) -> Iterator[str]:
    """Yield the needed ops that take a handle, also inside calls, but not in branches or loops."""
    for node in nodes.values():
        for index, at in enumerate(node.inputs):
            if at.node != name or id(node) not in needed:
                continue
            yield node.op
            if node.op.endswith("PartitionedCall") and isinstance(node.attrs.get("f"), FunctionRef):
                callee = find_function(source.graph.functions, node.attrs["f"])
                for argument in callee.args[index : index + 1]:
                    yield from _readers(source, callee.nodes, argument, needed)
