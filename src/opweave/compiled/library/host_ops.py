"""Refusing a model whose ops need Python, with a cut of its graph that avoids them."""

import collections
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from opweave.core.tensor import Traced
from opweave.errors import UnsupportedError
from opweave.execution.pattern import Arguments
from opweave.execution.tracing import trace_function
from opweave.ir.graph import Graph, Node, Value
from opweave.models.instance import Instance
from opweave.primitives.linalg import Conv, MatMul

_MOST_NAMED = 8


def refusal(instance: Instance, arguments: Arguments, on_host: Sequence[Node]) -> UnsupportedError:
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
                    tensors.setdefault(tensor.value, f"{producer.origin}:{index}")
        return result

    watched = instance.copy()
    watched.resources["watcher"] = watch
    graph = trace_function(watched.function, arguments).graph
    names = sorted({ops.get(node.origin) or node.operation.name for node in on_host})
    shown = ", ".join(names[:_MOST_NAMED]) + (" and more" if len(names) > _MOST_NAMED else "")
    advice = "Compile it without --library"
    if cut := _cut(graph, nodes, tensors, [*instance.inputs]):
        advice += f", or cut them out and do their work in your program: {shlex.join(cut)}"
    return UnsupportedError(f"A library cannot hold ops that run in Python: {shown}.\n{advice}")


def _flat(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return [leaf for part in value for leaf in _flat(part)]
    return [value]


def _cut(graph: Graph, host: set[str], names: dict[Value, str], inputs: list[str]) -> list[str]:
    """Return the options that keep the stretch between host ops that has the most products."""
    depths: dict[Value, int] = {}
    stretches: dict[int, list[Node]] = collections.defaultdict(list)
    for node in graph.nodes:
        is_host = node.origin in host
        depth = max((depths.get(value, 0) for value in node.reads), default=0) + is_host
        depths.update(dict.fromkeys(node.outputs, depth))
        if node.outputs and not (is_host or node.outputs[0].is_weight_only):
            stretches[depth].append(node)
    kept = max(stretches.values(), key=_work, default=[])
    made = {value for node in kept for value in node.outputs}
    users, inside = graph.users(), set(kept)
    ends = [v for n in kept for v in n.outputs if not inside.issuperset(users.get(v, ()))]
    needed = Graph((), tuple(kept), tuple(v for v in ends if v in names)).pruned()
    starts = [v for v in needed.captures if not v.is_weight_only and v not in made]
    names = {**names, **dict(zip(graph.inputs, inputs, strict=False))}
    if not needed.outputs or not names.keys() >= set(starts):
        return []
    feeds = [word for value in starts for word in ("--feed", names[value])]
    return feeds + [word for value in needed.outputs for word in ("--fetch", names[value])]


def _work(nodes: Sequence[Node]) -> tuple[int, int]:
    inner = Graph((), tuple(nodes), ()).walk()
    return sum(isinstance(node.operation, Conv | MatMul) for node in inner), len(nodes)
