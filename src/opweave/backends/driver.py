"""The host side of a program: a graph written out as one Python function.

Each node is a call of its primitive's NumPy reference, unless a back end has put a `Step` of its
own there.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from opweave import dtypes
from opweave.backends.executable import Script
from opweave.backends.profile import KernelTime
from opweave.ir import dims
from opweave.ir.dims import Expr, Symbol
from opweave.ir.graph import Graph, Node, Operation, Value
from opweave.ir.types import TensorType
from opweave.primitives.checks import Require, ToDim
from opweave.primitives.control import Cond, While
from opweave.primitives.host import Host
from opweave.primitives.shape import Reshape, Slice, View

# Smaller arrays are not worth a statement to free them early.
_FREED_BYTES = 1 << 16


@dataclass(frozen=True, eq=False)
class Step(Operation):
    """A node whose call the back end writes. Its results are new arrays."""


class ScriptWriter:
    """A back end with steps of its own overrides `step`. `link_lines` run once for each link."""

    def __init__(self, profile: bool) -> None:
        self.profile = profile
        self.lines: list[str] = []
        self.link_lines: list[str] = []
        self.kernels: list[KernelTime] = []
        self._origins: dict[int, str] = {}
        self._constants: dict[str, Any] = {}
        self._names: dict[Value | Symbol, str] = {}
        self._depth = 0
        self._origin: str | None = None

    def script(self, graph: Graph, weights: Sequence[Value]) -> Script:
        names = [self.name(value) for value in weights]
        self._program(graph)
        text = "\n".join(self.lines + self.link_lines)
        return Script(text, self._constants, names, self._origins)

    def step(self, node: Node) -> None:
        """Write the lines that give a step's results."""
        raise NotImplementedError

    def name(self, item: Value | Symbol) -> str:
        prefix = "v" if isinstance(item, Value) else "s"
        return self._names.setdefault(item, f"{prefix}{len(self._names)}")

    def names(self, values: Iterable[Value | Symbol]) -> str:
        return "".join(f"{self.name(value)}, " for value in values)

    def on_host(self, values: Iterable[Value]) -> str:
        """Return expressions for the values as NumPy arrays."""
        return self.names(values)

    def keywords(self, host: Host) -> str:
        """Return the keyword arguments of a host function."""
        options = [f"{self.constant(key)}: {self.literal(value)}" for key, value in host.options]
        return f"**{{{', '.join(options)}}}, " if options else ""

    def copied(self, value: Value) -> str:
        """Return an expression for a value that shares no memory with an input or a weight."""
        return f"array({self.name(value)}, order='C')"

    def constant(self, item: object) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = item
        return name

    def literal(self, item: object) -> str:
        """Return an expression for a parameter, in which dimensions become integers."""
        if isinstance(item, Expr):
            return dims.render(item, self.name)
        if isinstance(item, tuple) and dims.symbols(item):
            return f"({''.join(f'{self.literal(part)}, ' for part in item)})"
        return str(item) if type(item) is int else self.constant(item)

    def details(self, item: object) -> str:
        """Return an expression for what the message of a failed `Require` shows for an item."""
        if isinstance(item, TensorType):
            return f"{self.constant(dtypes.name(item.dtype))} + str({self.details(item.shape)})"
        if isinstance(item, tuple):
            return f"[{', '.join(map(self.details, item))}]"
        return self.literal(item)

    def line(self, text: str) -> None:
        self.lines.append(" " * self._depth + text)
        if self._origin is not None:
            self._origins[len(self.lines)] = self._origin

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def _program(self, graph: Graph) -> None:
        uses_numpy = any(not isinstance(n.operation, Step | View | Require) for n in graph.nodes)
        if uses_numpy:
            self.line("@errstate(all='ignore')")
        with self.block(f"def run({self.names(graph.inputs)})"):
            with self.block("try"):
                self._body(graph)
                new = {v for n in graph.nodes if isinstance(n.operation, Step) for v in n.outputs}
                results = ""
                for value in graph.outputs:
                    results += f"{self.name(value) if value in new else self.copied(value)}, "
                    new.discard(value)
                self.line(f"return ({results})")
            with self.block("except Exception as error"):
                self.line("explain(error)")

    def _body(self, graph: Graph) -> None:
        self._bind(graph.symbols, graph.inputs)
        last_use = {value: node for node in graph.nodes for value in node.reads}
        own = {value for node in graph.nodes for value in node.outputs} - set(graph.outputs)
        for node in graph.nodes:
            self._origin = node.origin
            self._node(node)
            self._bind(node.binds, node.outputs)
            dead = [v for v in dict.fromkeys(node.reads) if last_use[v] is node and v in own]
            if large := [value for value in dead if _may_be_large(value.type)]:
                self.line(f"del {self.names(large)}")

    def _bind(self, symbols: Iterable[Symbol], values: Sequence[Value]) -> None:
        unbound = set(symbols)
        for value in values if unbound else ():
            for axis, size in enumerate(value.type.shape):
                if (symbol := dims.as_symbol(size)) in unbound:
                    unbound.remove(symbol)
                    self.line(f"{self.name(symbol)} = {self.name(value)}.shape[{axis}]")

    def _function(self, graph: Graph) -> str:
        name, origin = f"f{len(self.lines)}", self._origin
        with self.block(f"def {name}({self.names(graph.inputs)})"):
            self._body(graph)
            self.line(f"return ({self.names(graph.outputs)})")
        self._origin = origin
        return name

    def _node(self, node: Node) -> None:
        operands, results = self.names(node.inputs), f"({self.names(node.outputs)})"
        match node.operation:
            case Step():
                self.step(node)
            case Require(slack=slack) as require:
                text = f"{self.constant(require.message)}.format(*{self.details(require.details)})"
                error = f"{self.constant(require.kind)}({text})"
                self.line(f"if {self.literal(slack)} < 0: raise {error}")
            case ToDim(dim=dim):
                self.line(f"{self.literal(dim)} = int({operands})")
            case Cond(branches=branches):
                functions = ", ".join(map(self._function, branches))
                self.line(f"index = int({operands})")
                pick = f"index if 0 <= index < {len(branches)} else -1"
                self.line(f"{results} = [{functions}][{pick}]()")
            case While() as loop:
                test, body = map(self._function, loop.graphs)
                self.line(f"{results} = ({operands})")
                for index in set(loop.in_place) - set(loop.donated):
                    self.line("{0} = {0}.copy()".format(self.name(node.outputs[index])))
                with self.block(f"while {test}{results}[0]"):
                    self.line(f"{results} = {body}{results}")
                    self.line("check_cancelled()")
            case _:
                self._reference(node)

    def _reference(self, node: Node) -> None:
        operation: Any = node.operation
        operands = self.on_host(node.inputs)
        if isinstance(operation, Host):
            call = f"{self.constant(operation.function)}({operands}{self.keywords(operation)})"
        elif operation.symbols and isinstance(operation, Reshape):
            call = f"asarray({operands}).reshape({self.literal(operation.shape)})"
        elif operation.symbols and isinstance(operation, Slice) and set(operation.steps) == {1}:
            starts = ", ".join(f"{self.literal(start)}:" for start in operation.starts)
            sizes = ", ".join(f":{self.literal(size)}" for size in operation.sizes)
            call = f"asarray({operands})[{starts}][{sizes}]"
        elif operation.symbols:
            parameters = ", ".join(map(self.literal, operation.parameters().values()))
            call = f"{self.constant(type(operation))}({parameters}).reference({operands})"
        else:
            call = f"{self.constant(operation.reference)}({operands})"
        with self._timed(node):
            targets = ", ".join(map(self.name, node.outputs))
            self.line(f"{targets} = {call}" if targets else call)
        if isinstance(operation, Host):
            for value, (_, declared) in zip(node.outputs, operation.results, strict=True):
                self._check_result(value, declared)

    def _check_result(self, value: Value, declared: Sequence[object]) -> None:
        """Native code trusts types, and a host function may be the user's."""
        name, dtype = self.name(value), self.constant(value.type.dtype)
        wrong = [f"{name}.dtype != {dtype}", f"{name}.ndim != {len(declared)}"]
        for axis, size in enumerate(declared):
            if size is not None:
                wrong.append(f"{name}.shape[{axis}] != {self.literal(size)}")
        self.line(f"{name} = asarray({name})")
        error = f"wrong_result({name}, {self.constant(str(value.type))})"
        self.line(f"if {' or '.join(wrong)}: raise {error}")

    @contextmanager
    def _timed(self, node: Node) -> Iterator[None]:
        if not self.profile:
            yield
            return
        result = ", ".join(str(value.type) for value in node.outputs)
        self.kernels.append(KernelTime(node.operation.name, result, node.origins, native=False))
        clock, entry = self.constant(time.perf_counter), self.constant(self.kernels[-1])
        self.line(f"start = {clock}()")
        yield
        self.line(f"{entry}.seconds += {clock}() - start; {entry}.calls += 1")


def _may_be_large(type: TensorType) -> bool:
    return not type.is_static or type.size * type.dtype.itemsize >= _FREED_BYTES
