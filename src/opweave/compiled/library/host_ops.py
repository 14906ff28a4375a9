"""Refusing a model whose ops need Python, with a cut of its graph that avoids them."""

import collections
import dataclasses
import shlex
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opweave.core.tensor import Traced
from opweave.errors import UnsupportedError
from opweave.execution.pattern import Arguments
from opweave.execution.tracing import trace_function
from opweave.ir.graph import Graph, Node, Value
from opweave.models.instance import Instance
from opweave.primitives.host import Host
from opweave.primitives.linalg import Conv, MatMul

_MOST_NAMED = 8
# Tells whether the file loads with these feeds and fetches.
CanCut: TypeAlias = Callable[[list[str], list[str]], bool]


def refusal(
    instance: Instance, arguments: Arguments, on_host: Sequence[Node], can_cut: CanCut
) -> UnsupportedError:
    nodes = {name for node in on_host for name in node.origins[-1:]}
    ops: dict[str | None, str] = {}
    tensors: dict[Value, str] = {}

    def watch(lower: Callable[..., Any], node: Any, inputs: list[Any]) -> Any:
        """Learn the file's own names for the ops and for their results."""
        result = lower(node, inputs)
        for index, tensor in enumerate(_flat(result)):
            if isinstance(tensor, Traced) and (producer := tensor.value.producer):
                ops.setdefault(producer.origin, node.op)
                if str(producer.origin).endswith(node.name):
                    suffix = f":{index}" if index else ""
                    tensors.setdefault(tensor.value, f"{producer.origin}{suffix}")
        return result

    watched = instance.copy()
    watched.resources["watcher"] = watch
    tracing = trace_function(watched.function, arguments)
    results = tracing.graph.outputs[: tracing.nesting.num_leaves]
    graph = dataclasses.replace(tracing.graph, outputs=results).pruned()
    # An op such as Reshape is there only for the strings that it is given, so it comes last.
    ordered = sorted(on_host, key=lambda node: not isinstance(node.operation, Host))
    names = list(dict.fromkeys(ops.get(n.origin) or n.operation.name for n in ordered))
    shown = ", ".join(names[:_MOST_NAMED]) + (" and more" if len(names) > _MOST_NAMED else "")
    advice = "Compile it without --library"
    feeds, fetches = _cut(graph, nodes, tensors, [*instance.inputs])
    # A result may also need the shape of a tensor outside the cut, which the trace does not show.
    if fetches := [name for name in fetches if can_cut(feeds, [name])]:
        cut = [word for name in feeds for word in ("--feed", name)]
        cut += [word for name in fetches for word in ("--fetch", name)]
        advice += f", or cut them out and do their work in your program: {shlex.join(cut)}"
    return UnsupportedError(f"A library cannot hold ops that run in Python: {shown}.\n{advice}")


def _flat(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return [leaf for part in value for leaf in _flat(part)]
    return [value]


def _cut(
    graph: Graph, host: set[str], names: dict[Value, str], inputs: list[str]
) -> tuple[list[str], list[str]]:
    """Return the ends of the stretch between host ops that has the most products."""
    depths: dict[Value, int] = {}
    stretches: dict[int, list[Node]] = collections.defaultdict(list)
    for node in graph.nodes:
        is_host = node.origin in host
        depth = max((depths.get(value, 0) for value in node.reads), default=0) + is_host
        depths.update(dict.fromkeys(node.outputs, depth))
        if node.outputs and not (is_host or node.outputs[0].is_weight_only):
            stretches[depth].append(node)
    names = {**names, **dict(zip(graph.inputs, inputs, strict=False))}
    kept: list[Node] = []
    available = set(names)
    for node in max(stretches.values(), key=_work, default=[]):
        # What reads a value that has no name in the file is left to the user too.
        if all(value in available or value.is_weight_only for value in node.reads):
            kept.append(node)
            available.update(node.outputs)
    users, inside = graph.users(), set(kept)
    ends = [v for n in kept for v in n.outputs if not inside.issuperset(users.get(v, ()))]
    needed = Graph((), tuple(kept), tuple(value for value in ends if value in names)).pruned()
    starts = [value for value in needed.captures if not value.is_weight_only]
    return [names[value] for value in starts], [names[value] for value in needed.outputs]


def _work(nodes: Sequence[Node]) -> tuple[int, int]:
    inner = Graph((), tuple(nodes), ()).walk()
    return sum(isinstance(node.operation, Conv | MatMul) for node in inner), len(nodes)
