"""Cutting a TensorFlow 2 export, whose layers all lie inside one call of a function."""

from collections.abc import Mapping
from dataclasses import replace

from opweave.formats.graph import Endpoint, Node, parse_endpoint
from opweave.frontends.interface import Choice
from opweave.frontends.tensorflow.selection import (
    PLACEHOLDERS,
    GraphFile,
    Selection,
    ancestors,
    choose_signature,
    descendants,
    select,
)


def choose(source: GraphFile, choice: Choice) -> tuple[GraphFile, Selection]:
    """Select in the graph, with the signature's calls written out if a name lies inside them."""
    graph, ends = source.graph, (choice.signature, choice.inputs, choice.outputs)
    signature = choose_signature(source, choice.signature, choice.outputs is None)
    names = {*(choice.inputs or ()), *(choice.outputs or ())} - {
        *signature.inputs,
        *signature.outputs,
    }
    if not graph.functions or all(parse_endpoint(name).node in graph.nodes for name in names):
        return source, select(source, *ends)
    from opweave.frontends.tensorflow.inlining import inline_calls

    whole = select(source, choice.signature, None, None)
    calls = ancestors(graph.nodes, [at.node for at in whole.fetches], set())
    nodes = inline_calls(graph, [name for name in graph.nodes if name in calls])
    source = replace(source, graph=replace(graph, nodes=nodes), is_inlined=True)
    selection = select(
        source, choice.signature, choice.inputs, choice.outputs or list(whole.outputs)
    )

    def result(at: Endpoint) -> Endpoint:
        """One result of a call may need fewer inputs than all of them do."""
        node = nodes[at.node]
        is_call = at.node in graph.nodes and node.op != graph.nodes[at.node].op
        return node.inputs[at.index] if is_call and at.index < len(node.inputs) else at

    outputs = {
        name: terminal._replace(endpoints=tuple(map(result, terminal.endpoints)))
        for name, terminal in selection.outputs.items()
    }
    kept = _without_cut_effects(nodes, {*selection.fed, *source.assets})
    return replace(source, graph=replace(graph, nodes=kept)), replace(selection, outputs=outputs)


def _without_cut_effects(nodes: Mapping[str, Node], fed: set[Endpoint]) -> dict[str, Node]:
    """A function's results wait for all its assertions and reads, even those that are cut off."""
    readers: dict[str, list[str]] = {}
    for node in nodes.values():
        for at in set(node.inputs) - fed:
            readers.setdefault(at.node, []).append(node.name)
    cut_off = descendants(readers, (name for name in nodes if nodes[name].op in PLACEHOLDERS))
    cut_off |= {
        name
        for name, node in nodes.items()
        if node.op == "ReadVariableOp" and cut_off.issuperset(readers.get(name, ()))
    }
    return {
        name: replace(node, controls=tuple(each for each in node.controls if each not in cut_off))
        for name, node in nodes.items()
    }
