"""Applying a named graph's lowerings in order, eagerly or under a trace."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opweave import config
from opweave.core.primitive import origin
from opweave.errors import FormatError, OpweaveError, UnsupportedError
from opweave.formats.graph import Endpoint, Function, FunctionRef, Node
from opweave.frontends.graph.frames import functionalize_body
from opweave.frontends.graph.registry import REGISTRY

# What a lowering raises when a node's attributes or ranks are not as its op defines them.
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)


@dataclass(frozen=True)
class Scope:
    """What a lowering may know beyond its inputs and attributes.

    `resources` holds the model's variables and tables, by whatever key their ops choose. `used`
    holds the indices of the outputs of `node` that anything reads; None stands for all.
    `caller` is the name scope of the node that called the function being run.
    """

    functions: Mapping[str, Function]
    resources: dict[Any, Any] = field(default_factory=dict)
    node: Node | None = None
    used: Collection[int] | None = None
    depth: int = 0
    caller: str = ""

    def function(self, function: FunctionRef | Function) -> Function:
        """Return a function in the form in which it runs."""
        return functionalize_body(find_function(self.functions, function))

    def call(
        self,
        function: FunctionRef | Function,
        arguments: Sequence[Any],
        wanted: Collection[int] | None = None,
    ) -> list[Any]:
        """Return a function's results. Only those `wanted` are computed, in that order."""
        function = self.function(function)
        if self.depth >= config.MAX_NESTING:
            raise UnsupportedError(
                f"Calls nest more than {config.MAX_NESTING} deep in the function {function.name!r}."
            )
        if len(arguments) != len(function.args):
            counts = len(function.args), len(arguments)
            raise FormatError("{!r} takes {} arguments, not {}.".format(function.name, *counts))
        feeds = dict(zip(map(Endpoint, function.args), arguments, strict=True))
        every = range(len(function.results))
        indices = [index for index in (every if wanted is None else wanted) if index in every]
        fetches = [function.results[index] for index in indices]
        values = self.inside(function).run(function.nodes, feeds, fetches, function.control_results)
        return [*map(dict(zip(indices, values, strict=True)).get, every)]

    def inside(self, function: Function) -> Scope:
        """Return the scope of a function that `node` calls."""
        # The nodes of a rebuilt TensorFlow 1 loop or branch have their full names already.
        caller = self._name_scope() if function.name in self.functions else self.caller
        return replace(self, depth=self.depth + 1, caller=caller)

    def run(
        self,
        nodes: Mapping[str, Node],
        feeds: Mapping[Endpoint, Any],
        fetches: Sequence[Endpoint],
        targets: Sequence[str] = (),
    ) -> list[Any]:
        """Return the values of `fetches`, having run the nodes `targets` too."""
        results: dict[str, Any] = {}

        def value_of(endpoint: Endpoint) -> Any:
            if endpoint in feeds:
                return feeds[endpoint]
            return _select(nodes[endpoint.node], results[endpoint.node], endpoint)

        order = schedule(nodes, feeds, fetches, targets)
        used = used_outputs(order, fetches)
        apply = self.resources.get("watcher", operator.call)  # The viewer notes each node's types.
        for node in order:
            with origin(self._full_name(node)):
                # Old functions have no control results: their effects hang on their outputs.
                outputs = sorted(used.get(node.name, ())) or None
                scope = replace(self, node=node, used=outputs)
                try:
                    results[node.name] = apply(scope._lower, node, [*map(value_of, node.inputs)])
                except OpweaveError:
                    raise
                except _MALFORMED as error:
                    raise OpweaveError(
                        f"{node.op} cannot take these inputs and attributes "
                        f"({type(error).__name__}: {error})."
                    ) from error
                except MemoryError as error:
                    raise OpweaveError(f"There is not enough memory: {error}") from None
        return [*map(value_of, fetches)]

    def _full_name(self, node: Node) -> str:
        """Place a node of a function under its caller, unless its own name does that."""
        if not self.caller or node.name.startswith(f"{self.caller}/"):
            return node.name
        innermost = self.caller.rpartition("/")[2]
        return f"{self.caller}/{node.name.removeprefix(f'{innermost}/')}"

    def _name_scope(self) -> str:
        name = self._full_name(self.node) if self.node else self.caller
        outer, _, last = name.rpartition("/")
        return outer if "PartitionedCall" in last else name  # That name says nothing.

    def _lower(self, node: Node, inputs: list[Any]) -> Any:
        if node.op in REGISTRY:
            return REGISTRY[node.op](inputs, node.attrs, self)
        if node.op in self.functions:
            return self.call(FunctionRef(node.op), inputs)
        raise UnsupportedError(f"The op {node.op!r} is not supported.")


def find_function(functions: Mapping[str, Function], function: FunctionRef | Function) -> Function:
    if isinstance(function, Function):
        return function
    if function.name not in functions:
        raise FormatError(f"The graph has no function {function.name!r}.")
    return functions[function.name]


def used_outputs(nodes: Iterable[Node], fetches: Iterable[Endpoint]) -> dict[str, set[int]]:
    """Return, by the name of a node, the indices of its outputs that are read or fetched."""
    used: dict[str, set[int]] = {}
    for endpoint in (*fetches, *(each for node in nodes for each in node.inputs)):
        used.setdefault(endpoint.node, set()).add(endpoint.index)
    return used


def schedule(
    nodes: Mapping[str, Node],
    fed: Collection[Endpoint],
    fetches: Iterable[Endpoint],
    targets: Iterable[str] = (),
) -> list[Node]:
    """Return the nodes that the fetches and targets need, each after those that it waits for."""
    fed_nodes = {endpoint.node for endpoint in fed}

    def waits_for(inputs: Iterable[Endpoint], controls: Iterable[str]) -> Iterator[str]:
        yield from (name for name in controls if name not in fed_nodes)
        yield from (endpoint.node for endpoint in inputs if endpoint not in fed)

    order: dict[str, Node] = {}
    path: dict[str | None, Iterator[str]] = {None: waits_for(fetches, targets)}
    while path:
        current = next(reversed(path))
        name = next(path[current], None)
        if name is None:
            path.popitem()
            if current is not None:
                order[current] = nodes[current]
        elif name in path:
            raise FormatError("The graph has a cycle.", node=name)
        elif name not in nodes:
            raise FormatError(f"The graph has no node {name!r}.", node=current)
        elif name not in order:
            path[name] = waits_for(nodes[name].inputs, nodes[name].controls)
    return list(order.values())


def _select(node: Node, result: Any, endpoint: Endpoint) -> Any:
    """Pick one value from what a lowering returned."""
    names = REGISTRY[node.op].outputs if node.op in REGISTRY else ()
    groups = result if names else [result]
    if names and endpoint.arg is not None:
        groups = [group for name, group in zip(names, groups, strict=True) if name == endpoint.arg]
    index = endpoint.index
    for group in groups:
        values = group if isinstance(group, list) else [group]
        if index < len(values) and values[index] is not None:
            return values[index]
        index -= len(values)
    raise FormatError(
        f"The {node.op} node {node.name!r} has no output {endpoint.arg or endpoint.index}."
    )
