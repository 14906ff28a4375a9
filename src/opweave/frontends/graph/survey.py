"""Finding every op that a model needs, through its functions, before any of it runs."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opweave import config
from opweave.core.primitive import origin
from opweave.errors import UnsupportedError
from opweave.formats.graph import Endpoint, Function, FunctionRef, Node
from opweave.frontends.graph.frames import functionalize_body
from opweave.frontends.graph.interpreter import find_function, schedule, used_outputs
from opweave.frontends.graph.refusals import RESTORE_OPS, lacks_extra
from opweave.frontends.graph.registry import REGISTRY

# Calls are inlined, so a small file could ask for any amount of tracing.
MAX_INLINED_NODES = 2_000_000
# The outputs of ops whose names end so are their functions' results, one for one.
_PRUNED_CALLS = ("PartitionedCall", "If", "Case")


@dataclass(frozen=True, eq=False)
class _Body:
    """The needed nodes of a graph or function. `size` counts those of every call in it too."""

    nodes: Sequence[Node]
    callees: Sequence["_Body"]
    size: int


class Survey:
    """Follows nodes into the functions that they call. Each function is visited once."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions
        # By the function's `id` and the results wanted. Holding the function keeps the id its own.
        self._bodies: dict[Hashable, tuple[Function, _Body]] = {}

    def reachable(self, nodes: Sequence[Node], fetches: Sequence[Endpoint] | None) -> list[Node]:
        """Return these nodes and those of the functions that they lead to.

        As when they run, a call needs only the results that are read; without `fetches`, all.
        """
        bodies = [self._body(nodes, fetches, ())]
        seen = set(bodies)
        for body in bodies:  # The list grows as it is read.
            for callee in body.callees:
                if callee not in seen:
                    seen.add(callee)
                    bodies.append(callee)
        return list({id(node): node for body in bodies for node in body.nodes}.values())

    def unsupported(self, nodes: Iterable[Node], *, restoring: bool = False) -> list[Node]:
        """What is lacking inside a node is returned as a node of the same name."""
        found = []
        for node in nodes:
            if (op := REGISTRY.get(node.op)) is None:
                found += [node] * (node.op not in self._functions)
            elif lacks_extra(node.op) or (node.op in RESTORE_OPS and not restoring):
                found.append(node)
            else:
                with origin(node.name):
                    found += [Node(node.name, part) for part in op.missing_parts(node.attrs)]
                    op.check_form(len(node.inputs), node.attrs)
        return found

    def _body(
        self, nodes: Sequence[Node], fetches: Sequence[Endpoint] | None, callers: tuple[int, ...]
    ) -> _Body:
        used = used_outputs(nodes, fetches or ())
        callees = []
        for node in nodes:
            is_pruned = fetches is not None and node.op.endswith(_PRUNED_CALLS)
            wanted = frozenset(used.get(node.name, ())) if is_pruned else None
            callees += [self._called(each, wanted, callers) for each in self._callees(node)]
        size = len(nodes) + sum(callee.size for callee in callees)
        if size > MAX_INLINED_NODES:
            raise UnsupportedError(
                f"With its calls written out, the model has over {MAX_INLINED_NODES:,} nodes."
            )
        return _Body(nodes, callees, size)

    def _called(
        self, function: Function, wanted: frozenset[int] | None, callers: tuple[int, ...]
    ) -> _Body:
        if id(function) in callers:
            raise UnsupportedError(f"The function {function.name!r} calls itself.")
        if len(callers) >= config.MAX_NESTING:
            raise UnsupportedError(
                f"Calls nest more than {config.MAX_NESTING} deep in the function {function.name!r}."
            )
        key = id(function), wanted
        if key not in self._bodies:
            plain = functionalize_body(function)
            fetches = [x for at, x in enumerate(plain.results) if wanted is None or at in wanted]
            arguments = set(map(Endpoint, plain.args))
            nodes = schedule(plain.nodes, arguments, fetches, plain.control_results)
            self._bodies[key] = function, self._body(nodes, fetches, (*callers, id(function)))
        return self._bodies[key][1]

    def _callees(self, node: Node) -> Iterator[Function]:
        op = REGISTRY.get(node.op)
        if op is None and node.op in self._functions:
            yield self._functions[node.op]
        elif op is None or op.takes_scope:  # Looking at an attribute decodes it, so spare the rest.
            for name in node.attrs if op is None else op.attribute_names:
                value = None if name.startswith("_") else node.attrs.get(name)
                for item in value if isinstance(value, tuple) else (value,):
                    if isinstance(item, FunctionRef | Function):
                        yield find_function(self._functions, item)
