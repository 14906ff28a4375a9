"""The host side of one program as a C function: what a script is to Python."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from opweave import dtypes
from opweave.backends.cpu.assembly import RegionCall
from opweave.backends.cpu.region import Region
from opweave.dtypes import DType
from opweave.ir import dims
from opweave.ir.dims import Atom, Dim, Expr, Symbol
from opweave.ir.graph import Graph, Node, Value
from opweave.ir.types import TensorType
from opweave.primitives.checks import Check, Require, ToDim

# What a C function can do between regions.
HOST_STEPS = (RegionCall, Require, ToDim)
_DLPACK_CODES = {"i": "kDLInt", "u": "kDLUInt", "f": "kDLFloat", "b": "kDLBool"}


def text_literal(text: str) -> str:
    """Escape all that could end a string or a comment, so that a model's names stay text."""
    data = re.sub(
        rb"[^\w ,.:%'\[\]()-]", lambda m: b"\\%03o" % m[0][0], text.encode(errors="replace")
    )
    return f'"{data.decode()}"'


def dlpack_type(dtype: DType) -> str:
    code = "kDLBfloat" if dtypes.is_bfloat16(dtype) else _DLPACK_CODES[dtype.kind]
    return f"{{{code}, {8 * dtype.itemsize}, 1}}"


class ProgramWriter:
    """`graph` takes the model's inputs and then `state`, and gives its outputs and then `written`.

    Those two hold indices of the instance's state. `offsets` locates the weights in `ow_weights`.
    """

    def __init__(
        self, graph: Graph, offsets: dict[Value, int], state: Sequence[int], written: Sequence[int]
    ) -> None:
        self._graph, self._state, self._written = graph, state, written
        self._lines: list[str] = []
        self._declarations: list[str] = []
        self._names: dict[Value | Atom, str] = {
            value: f"(void *)(ow_weights + {offset})" for value, offset in offsets.items()
        }
        self._own: set[Value] = set()
        self.buffer_count = 0

    def function(self, name: str) -> str:
        graph = self._graph
        count = len(graph.inputs) - len(self._state)
        for index, value in enumerate(graph.inputs[:count]):
            self._take_input(f"inputs[{index}]", value)
        for index, value in zip(self._state, graph.inputs[count:], strict=True):
            self._names[value] = f"self->state[{index}].data"
        for node in graph.nodes:
            self._node(node)
        self._give_results()
        parameters = "Instance *self, Results *results, const DLTensor *inputs, DLTensor *outputs"
        body = "\n  ".join([*self._lines, "return OK;"])
        return "\n".join([*self._declarations, f"static int {name}({parameters}) {{\n  {body}\n}}"])

    def _take_input(self, tensor: str, value: Value) -> None:
        self._lines.append(f"if ({tensor}.ndim != {value.type.ndim}) return OTHER_SHAPES;")
        for axis, size in enumerate(value.type.shape):
            given = f"{tensor}.shape[{axis}]"
            if (symbol := dims.as_symbol(size)) is None or symbol in self._names:
                self._lines.append(f"if ({given} != {self._size(size)}) return OTHER_SHAPES;")
            else:
                self._define(symbol, "int64_t", given)
                self._lines.append(f"if ({given} < {symbol.bounds[0]}) return OTHER_SHAPES;")
        self._define(value, "void *", f"data_of(&{tensor})")

    def _node(self, node: Node) -> None:
        match node.operation:
            case Require(slack=slack):
                self._lines.append(f"if ({self._size(slack)} < 0) {self._failure(node)}")
            case ToDim(dim=dim):
                (source,), (symbol,) = node.inputs, dim.symbols
                element = _element(self._names[source], source.type.dtype)
                self._define(symbol, "int64_t", f"bounded({element})")
            case RegionCall(region=region):
                self._call(node, region)

    def _call(self, node: Node, region: Region) -> None:
        table = ", ".join([*(self._names[value] for value in region.weights), "NULL"])
        self._declarations.append(f"int64_t {region.name}(void **);")
        self._declarations.append(f"static void *const {region.name}_table[] = {{{table}}};")
        for value in node.outputs:
            self._names[value] = self._allocate(value.type)
        self._own.update(node.outputs)
        total = "0"
        for sizes in region.arena if region.stack_bytes is None else ():
            largest = _folded("max", ["0", *map(self._size, sizes)])
            total = self._define(Symbol(), "int64_t", f"add({total}, {largest})")
        self._lines.append(f"if (!reserve(&self->arena, {total})) return NO_MEMORY;")
        words = [f"(void *){region.name}_table", "self->arena.data"]
        words += [self._names[value] for value in (*node.inputs, *node.outputs)]
        words += [f"(void *){self._names[symbol]}" for symbol in region.symbols]
        failures = [f"  case {n}: {self._failure(f)}" for n, f in enumerate(region.faults, 1)]
        call = f"{region.name}((void *[]){{{', '.join(words)}}})"
        self._lines += [f"switch ({call}) {{", *failures, "}"]

    def _give_results(self) -> None:
        """Nothing fails once the first output or variable is written."""
        results = []
        for value in self._graph.outputs:
            name = self._names[value]
            if value not in self._own:
                name, source = self._allocate(value.type), name
                self._lines.append(f"memcpy({name}, {source}, {self._bytes(value.type)});")
            results.append((name, value.type))
        count = len(results) - len(self._written)
        for index, (name, type) in enumerate(results[:count]):
            shape = f"results->shapes[{index}]"
            for axis, size in enumerate(type.shape):
                self._lines.append(f"{shape}[{axis}] = {self._size(size)};")
            fields = f"{name}, {{kDLCPU, 0}}, {type.ndim}, {dlpack_type(type.dtype)}, {shape}"
            self._lines.append(f"outputs[{index}] = (DLTensor){{{fields}, NULL, 0}};")
        for index, (name, type) in zip(self._written, results[count:], strict=True):
            self._lines.append(f"memcpy(self->state[{index}].data, {name}, {self._bytes(type)});")

    def _allocate(self, type: TensorType) -> str:
        buffer = f"reserve(&results->values[{self.buffer_count}], {self._bytes(type)})"
        self.buffer_count += 1
        name = self._define(Symbol(), "void *", buffer)
        self._lines.append(f"if (!{name}) return NO_MEMORY;")
        return name

    def _define(self, item: Value | Atom, type: str, expression: str) -> str:
        self._names[item] = name = f"v{len(self._names)}"
        self._lines.append(f"{type} {name} = {expression};")
        return name

    def _bytes(self, type: TensorType) -> str:
        return self._size(type.size * type.dtype.itemsize)

    def _size(self, dim: Dim) -> str:
        for atom in dims.compounds(dim):
            if atom not in self._names:
                left, right = self._size(atom.left), self._size(atom.right)
                text = left if atom.kind == "named" else f"{atom.kind}({left}, {right})"
                self._define(atom, "int64_t", text)
        terms = [
            _folded(
                "mul", [*[str(factor)] * (factor != 1 or not term), *map(self._names.get, term)]
            )
            for term, factor in dims.sorted_terms(dim)
        ]
        return _folded("add", terms)

    def _failure(self, node: Node) -> str:
        """Return the statement that reports a failed check, with its details filled in."""
        check, numbers = node.operation, []

        def number(expression: str, is_float: bool = False) -> _Field:
            numbers.append(f", ({'double' if is_float else 'long long'}){expression}")
            return _Field(len(numbers) - 1, "%g" if is_float else "%lld")

        if isinstance(check, Check):
            types = [value.type.dtype for value in node.inputs[1:]]
            words = (f"(int64_t *)self->arena.data + {index}" for index in range(len(types)))
            details = [
                number(_element(word, dtype), dtypes.kind(dtype) == "f")
                for word, dtype in zip(words, types, strict=True)
            ]
        else:
            assert isinstance(check, Require)
            details = [_shown(item, lambda dim: number(self._size(dim))) for item in check.details]
        message = check.message.format(*details) + (
            f" At node '{node.origin}'." * bool(node.origin)
        )
        used = [numbers[int(index)] for index in re.findall(_Field.PATTERN, message)]
        parts = re.split(r"\uf8ff\d+(%g|%lld)", message)
        format = "".join(part if n % 2 else part.replace("%", "%%") for n, part in enumerate(parts))
        return f"return fail(self, BAD_INPUT, {text_literal(format)}{''.join(used)});"


class _Field:
    """Stands in a message for a number that only a run gives."""

    PATTERN = r"\uf8ff(\d+)(?:%g|%lld)"

    def __init__(self, index: int, conversion: str) -> None:
        self._text = f"\uf8ff{index}{conversion}"

    def __repr__(self) -> str:
        return self._text

    def __format__(self, spec: str) -> str:
        return self._text


def _shown(item: Any, field: Callable[[Dim], _Field]) -> Any:
    if isinstance(item, TensorType):
        return f"{dtypes.name(item.dtype)}{_shown(item.shape, field)}"
    if isinstance(item, tuple):
        return [_shown(part, field) for part in item]
    return field(item) if isinstance(item, Expr) else item


def _element(address: str, dtype: DType) -> str:
    if dtypes.is_half(dtype):
        return f"from_{dtype.name}(*(uint16_t *)({address}))"
    name = {"float32": "float", "float64": "double", "bool": "uint8_t"}.get(dtype.name)
    return f"*({name or f'{dtype.name}_t'} *)({address})"


def _folded(function: str, operands: Sequence[Any]) -> str:
    first, *rest = operands
    for operand in rest:
        first = f"{function}({first}, {operand})"
    return str(first)
