"""From a TensorFlow graph to a model's definition: restoring it, initialising it, calling it."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from opweave.core.primitive import origin
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, UnsupportedError, quoted
from opweave.formats.checkpoint_entries import CheckpointEntry
from opweave.formats.graph import Endpoint
from opweave.formats.leftovers import Leftovers
from opweave.formats.saved_model import SavedModel
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.refusals import refusal
from opweave.frontends.graph.registry import Ref
from opweave.frontends.interface import Choice, ModelFile, Summary
from opweave.frontends.tensorflow.features import find_features
from opweave.frontends.tensorflow.inner_cuts import choose
from opweave.frontends.tensorflow.lowerings import variables
from opweave.frontends.tensorflow.plan import Stage, make_plan
from opweave.frontends.tensorflow.selection import (
    PLACEHOLDERS,
    GraphFile,
    Selection,
    read_source,
)
from opweave.frontends.tensorflow.setting_up import path_tensor, set_up
from opweave.frontends.tensorflow.summary import summarise
from opweave.models.definition import Definition, Resources, Run, Wiring


class Origin(NamedTuple):
    """What `ow.save` needs to write a loaded model back. A GraphDef has no `leftovers`."""

    source: GraphFile
    selection: Selection
    leftovers: Leftovers | None
    entries: Mapping[
        Hashable, CheckpointEntry
    ]  # Those of the variables that the restore op leaves out.


class File(ModelFile):
    """A SavedModel, a GraphDef, or a checkpoint with its .meta file."""

    def __init__(self, path: Path, tags: Sequence[str] | None) -> None:
        self.source = read_source(path, tags)
        self.format = "GraphDef"
        if saved := self.source.saved:
            self.format = "Checkpoint" if saved.message is None else "SavedModel"
            self.tags, self.signatures = sorted(saved.tags), list(saved.signatures)
            self.signature_defs = {name: each.message for name, each in saved.signatures.items()}

    def define(self, choice: Choice) -> Definition:
        return define(*choose(self.source, choice))

    def summarise(self, choice: Choice) -> Summary:
        return summarise(*choose(self.source, choice))


def define(source: GraphFile, selection: Selection) -> Definition:
    plan = make_plan(source, selection)
    if plan.unsupported:
        raise refusal(plan.unsupported)
    if unfed := [node.name for node in plan.call.needed if node.op in PLACEHOLDERS]:
        raise OpweaveError(f"The outputs also need {quoted(unfed)}. Add that to the inputs.")
    functions, nodes = source.graph.functions, plan.call.nodes
    assets = {endpoint: path_tensor(path) for endpoint, path in source.assets.items()}
    resources: Resources = {"assets": frozenset(map(str, source.assets.values()))}
    locations = set_up(source, plan, assets, resources)
    checkpoint, saved = resources.pop("checkpoint", None), source.saved
    # A graph that is not a whole file's, or that comes from a .meta file, is saved by tracing it.
    is_traced = source.is_inlined or bool(saved and saved.message is None)
    leftovers = Leftovers(saved, checkpoint) if saved and not is_traced else None
    fed = selection.fed

    def run(
        fetches: Sequence[Endpoint], resources: Resources, parts: Sequence[Tensor]
    ) -> list[Tensor]:
        feeds = assets | dict(zip(fed, parts, strict=True))
        results = Scope(functions, resources).run(nodes, feeds, fetches)
        return list(map(as_result, results, fetches))

    def run_only(names: Sequence[str]) -> Run:
        return partial(run, [at for name in names for at in selection.outputs[name].endpoints])

    return Definition(
        partial(run, selection.fetches),
        run_only=run_only,
        inputs={name: terminal.port for name, terminal in selection.inputs.items()},
        outputs={name: terminal.port for name, terminal in selection.outputs.items()},
        defaults=selection.defaults,
        resources=resources,
        variables=_name_variables(source.saved, plan.call, resources),
        origin=None if is_traced else Origin(source, selection, leftovers, locations),
        find_features=find_features,
        wiring=Wiring(
            functions,
            source.graph.nodes,
            {name: terminal.endpoints for name, terminal in selection.inputs.items()},
            {name: terminal.endpoints for name, terminal in selection.outputs.items()},
            assets=list(assets),
        ),
    )


def _name_variables(
    saved: SavedModel | None, call: Stage, resources: Resources
) -> dict[str, Hashable]:
    """Name each variable that has a value after its node, and mark whether it is trainable."""
    names: dict[Hashable, str] = {}
    taken = set()
    for node in call.needed:
        key = variables.key_of(node) if node.op in variables.VARIABLE_OPS else None
        if key in resources and key not in names and resources[key].has_value():
            name = node.name
            while name in taken:  # Nodes of different functions may share a name.
                name += "_"
            taken.add(name)
            names[key] = resources[key].name = name
            resources[key].trainable = saved is not None and node.name in saved.trainable
    return dict(sorted((name, key) for key, name in names.items()))


def as_result(value: Any, endpoint: Endpoint) -> Tensor:
    with origin(endpoint.node):
        if isinstance(value, Ref):
            return value.variable.read()
        if not isinstance(value, Tensor):
            raise UnsupportedError("An output must be a tensor, not a handle or a list of tensors.")
    return value
