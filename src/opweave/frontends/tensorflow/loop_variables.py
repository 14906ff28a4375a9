"""Telling from a loop's functions which of its variables it has to carry."""

from collections.abc import Collection, Mapping

from opweave.formats.graph import Endpoint, Function, Node


def carried_indices(cond: Function, body: Function, used: Collection[int]) -> list[int]:
    """Return the variables that change, and that the test, an effect or a `used` result needs."""
    roots = [result.node for result in cond.results] + list(cond.control_results)
    tested = _reached(cond.nodes, roots, {})
    needed = [
        name for index, name in enumerate(body.args) if index in used or cond.args[index] in tested
    ]
    steps = {name: result.node for name, result in zip(body.args, body.results, strict=True)}
    live = _reached(body.nodes, [*needed, *body.control_results], steps)
    return [
        index
        for index, name in enumerate(body.args)
        if name in live and not _passes_on(body, index)
    ]


def _reached(nodes: Mapping[str, Node], roots: list[str], steps: Mapping[str, str]) -> set[str]:
    reached, pending = set(), list(roots)
    while pending:
        if (name := pending.pop()) in reached:
            continue
        reached.add(name)
        if name in steps:
            pending.append(steps[name])
        elif name in nodes:
            pending += [*(endpoint.node for endpoint in nodes[name].inputs), *nodes[name].controls]
    return reached


def _runs_anyway(body: Function, name: str) -> bool:
    node = body.nodes.get(name)
    names = node.controls if node is not None and node.op == "NoOp" else [name]
    return set(names) <= set(body.control_results)


def _passes_on(body: Function, index: int) -> bool:
    endpoint, seen = body.results[index], set()
    while (node := body.nodes.get(endpoint.node)) and node.name not in seen:
        if node.op not in ("Identity", "RefIdentity") or not node.inputs:
            return False
        if not all(_runs_anyway(body, name) for name in node.controls):
            return False
        seen.add(node.name)
        endpoint = node.inputs[0]
    return endpoint == Endpoint(body.args[index])
