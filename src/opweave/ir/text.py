"""The text form of a graph, which is the same in every run."""

from collections.abc import Iterator, Sequence

import numpy as np

from opweave import dtypes
from opweave.ir import dims
from opweave.ir.dims import Expr, Symbol
from opweave.ir.graph import Graph, Node, Operation, Value

_SHOWN_ELEMENTS = 8


def to_text(graph: Graph) -> str:
    return "\n".join(_Printer().graph(graph, ""))


class _Printer:
    def __init__(self) -> None:
        self._values: dict[Value, str] = {}
        self._symbols: dict[Symbol, str] = {}

    def graph(self, graph: Graph, indent: str) -> Iterator[str]:
        yield f"{indent}graph({self._declare(graph.inputs)}):"
        for node in graph.nodes:
            yield f"{indent}  {self._node(node)}"
            for inner in node.operation.graphs:
                yield from self.graph(inner, indent + "    ")
        yield f"{indent}  return {', '.join(map(self._value, graph.outputs))}".rstrip()

    def _node(self, node: Node) -> str:
        arguments = [self._value(value) for value in node.inputs]
        for name, parameter in node.operation.parameters().items():
            if (text := self._parameter(parameter)) is not None:
                arguments.append(f"{name}={text}")
        results = f"{self._declare(node.outputs)} = " if node.outputs else ""
        comment = f"  # {ascii(node.origin)[1:-1]}" if node.origin else ""
        return f"{results}{node.operation.name}({', '.join(arguments)}){comment}"

    def _declare(self, values: Sequence[Value]) -> str:
        return ", ".join(
            f"{self._value(v)}: {dtypes.name(v.type.dtype)}{self._parameter(v.type.shape)}"
            for v in values
        )

    def _value(self, value: Value) -> str:
        return self._values.setdefault(value, f"%{len(self._values)}")

    def _symbol(self, symbol: Symbol) -> str:
        return self._symbols.setdefault(symbol, f"s{len(self._symbols)}")

    def _parameter(self, parameter: object) -> str | None:
        """Return a parameter's text, or None for graphs and functions, which have none inline."""
        match parameter:
            case Expr():
                return dims.render(parameter, self._symbol)
            case tuple():
                parts = [self._parameter(part) for part in parameter]
                return None if None in parts else f"[{', '.join(map(str, parts))}]"
            case np.dtype():
                return dtypes.name(parameter)
            case np.ndarray():
                return repr(parameter.tolist()) if parameter.size <= _SHOWN_ELEMENTS else "..."
            case Operation():
                fields = tuple(parameter.parameters().values())
                return f"{parameter.name}{self._parameter(fields) if fields else ''}"
            case Graph():
                return None
        return None if callable(parameter) else repr(parameter)
