"""Writing LLVM functions as loops over vectors.

Indices and addresses are dimensions (`ir.dims`) over loop counters and lane numbers, so a load can
tell from its offset whether it is contiguous, uniform or scattered. Pure instructions are numbered
and go to the outermost scope that has their operands; LLVM's slow optimiser is not needed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opweave import dtypes
from opweave.backends.cpu.target import CACHE_LINE
from opweave.backends.cpu.vectors import Vec, joined, literal_text, mangled, type_text
from opweave.dtypes import DType
from opweave.ir import dims
from opweave.ir.dims import Atom, Dim, Expr, Symbol

# No target divides vectors of 64-bit integers, so each lane is taken out, divided and put back.
_DIVISION_COST = 5
# The size of each thread's working memory. It holds a chain's windows and one stage's blocks.
SCRATCH_BYTES = 2 << 20


class Pointer(NamedTuple):
    text: str
    dtype: DType
    depth: int = 0

    def __str__(self) -> str:
        return f"ptr {self.text}"


class Module:
    """A set of functions. Internal ones with the same text are one function."""

    def __init__(self) -> None:
        self._declarations: dict[str, None] = {}
        self._names: dict[str, str] = {}
        self._definitions: list[str] = []

    def declare(self, signature: str) -> None:
        self._declarations[f"declare {signature}"] = None

    def define(self, text: str, exported_as: str | None) -> str:
        if exported_as is not None:
            self._definitions.append(f"define i64 @{exported_as}{text}")
            return exported_as
        if text not in self._names:
            self._names[text] = f"f{len(self._names)}"
            self._definitions.append(f"define internal i64 @{self._names[text]}{text}")
        return self._names[text]

    def text(self) -> str:
        # Without this, LLVM splits 512-bit vectors on processors that prefer narrower ones.
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
        return "\n".join([*self._declarations, *self._definitions, attributes, ""])


@dataclass
class _Scope:
    is_conditional: bool = False
    lines: list[str] = field(default_factory=list)


class Mutable:
    """A local variable, which LLVM keeps in a register."""

    def __init__(self, builder: Builder, initial: Vec) -> None:
        self._builder, self._model = builder, initial
        self._slot = builder.name()
        builder.allocations[self._slot] = initial.type
        self.set(initial)

    def get(self) -> Vec:
        model = self._model
        return self._builder.pinned(
            f"load {model.type}, ptr {self._slot}", model.dtype, model.lanes
        )

    def set(self, value: Vec) -> None:
        self._builder.emit(f"store {value.spread(self._model.lanes)}, ptr {self._slot}")


class Builder:
    """One function, of a pointer to 64-bit words and some integers.

    `outer_symbol` supplies the symbols that the function does not define itself. `cost` counts its
    instructions, with scattered accesses at their worth, for comparing ways to vectorise.
    """

    def __init__(self, module: Module, outer_symbol: Callable[[Symbol], Vec]) -> None:
        self.module, self._outer_symbol = module, outer_symbol
        self.arguments = Pointer("%arguments", dtypes.int64)
        self.allocations: dict[str, str] = {}
        self.cost = 0
        self.scratch_used = 0  # A function that another calls starts where its caller's ends.
        self._parameters = [str(self.arguments)]
        self._scopes = [_Scope()]
        self._numbered: dict[str, tuple[str, _Scope]] = {}
        self._symbols: dict[Symbol, Vec] = {}
        self._indices: dict[Dim | Atom, tuple[Vec, _Scope]] = {}
        self._lanes: dict[int, Dim] = {1: 0}
        self._serials = itertools.count()

    def parameter(self, below: Dim | None = None) -> Dim:
        """Add a non-negative integer parameter."""
        value = Vec(self, self.name(), dtypes.int64, 1, 0)
        self._parameters.append(str(value))
        return self.as_dim(value, below)

    def finish(self, exported_as: str | None = None) -> str:
        """Add the function to the module, and return its name. It returns the status 0."""
        allocations = [f"{name} = alloca {type}" for name, type in self.allocations.items()]
        body = "\n  ".join([*allocations, *self._scopes[0].lines, "ret i64 0"])
        text = f"({', '.join(self._parameters)}) #0 {{\n  {body}\n}}"
        return self.module.define(text, exported_as)

    # Instructions

    def name(self) -> str:
        return f"%v{next(self._serials)}"

    def emit(self, text: str) -> None:
        self.cost += 1
        self._scopes[-1].lines.append(text)

    def pinned(self, text: str, dtype: DType, lanes: int = 1) -> Vec:
        """Return the result of an instruction that must run just here."""
        name = self.name()
        self.emit(f"{name} = {text}")
        return Vec(self, name, dtype, lanes, len(self._scopes) - 1)

    def pure(self, text: str, dtype: DType, lanes: int, depth: int) -> Vec:
        return Vec(self, self._number(text, depth), dtype, lanes, depth)

    def _number(self, text: str, depth: int) -> str:
        name, scope = self._numbered.get(text, (None, None))
        if name is None or scope is not self._scopes[depth]:
            name, scope = self._numbered[text] = self.name(), self._scopes[depth]
            scope.lines.append(f"{name} = {text}")
            self.cost += depth == len(self._scopes) - 1
        return name

    def constant(self, value: Any, dtype: DType) -> Vec:
        return Vec(self, literal_text(value, dtype), dtype, 1, 0, value)

    def call(
        self, name: str | Pointer, *operands: Pointer | Dim, result: DType | None = dtypes.int64
    ) -> Vec:
        """Call a function of this module, or of the runtime ("ow_...")."""
        texts = [str(x if isinstance(x, Pointer) else self.index(x)) for x in operands]
        returns = "void" if result is None else type_text(result)
        if isinstance(name, str) and name.startswith("ow_"):
            self.module.declare(f"{returns} @{name}({', '.join(x.split()[0] for x in texts)})")
        callee = name.text if isinstance(name, Pointer) else f"@{name}"
        call = f"call {returns} {callee}({', '.join(texts)})"
        if result is None:
            self.emit(call)
            return self.constant(0, dtypes.int64)
        return self.pinned(call, result)

    # Control

    @contextmanager
    def _scope(self, head: Sequence[str], tail: Sequence[str], conditional: bool) -> Iterator[None]:
        self._scopes.append(_Scope(conditional))
        yield
        lines = self._scopes.pop().lines
        self._scopes[-1].lines += [*head, *lines, *tail]

    def range(self, begin: Dim, end: Dim, below: Dim | None = None) -> Iterator[Dim]:
        """Generate a loop: `for i in b.range(...)` runs its Python body once, or not at all.

        The counter is never negative. `below` bounds it for the algebra, if `end` does not.
        """
        if dims.at_least(begin, end):
            return
        if end - begin == 1:
            yield begin
            return
        first, last = self.index(begin), self.index(end)
        enters = first < last
        counter, label = self.name(), self.name()[1:]
        head = [
            f"br label %{label}.before\n{label}.before:",
            f"br {enters}, label %{label}.body, label %{label}.after\n{label}.body:",
            f"{counter} = phi i64 [{first.text}, %{label}.before],",
            f"  [{counter}.next, %{label}.again]",
        ]
        tail = [
            f"br label %{label}.again\n{label}.again:",
            f"{counter}.next = add nuw nsw i64 {counter}, 1",
            f"{counter}.more = icmp slt i64 {counter}.next, {last.text}",
            f"br i1 {counter}.more, label %{label}.body, label %{label}.after\n{label}.after:",
        ]
        with self._scope(head, tail, conditional=False):
            value = Vec(self, counter, dtypes.int64, 1, len(self._scopes) - 1)
            yield self.as_dim(value, end if below is None else below)

    @contextmanager
    def when(self, flag: Vec) -> Iterator[None]:
        label = self.name()[1:]
        head = [f"br {flag}, label %{label}.then, label %{label}.after\n{label}.then:"]
        with self._scope(head, [f"br label %{label}.after\n{label}.after:"], conditional=True):
            yield

    @contextmanager
    def forever(self) -> Iterator[Callable[[Vec], None]]:
        """Generate an endless loop, and yield a function that leaves it unless a flag is true."""
        label = self.name()[1:]

        def leave_unless(flag: Vec) -> None:
            self.emit(f"br {flag}, label %{label}.on, label %{label}.after\n{label}.on:")

        head = [f"br label %{label}.top\n{label}.top:"]
        with self._scope(head, [f"br label %{label}.top\n{label}.after:"], conditional=True):
            yield leave_unless

    def leave(self, status: Vec) -> None:
        """Return from the function."""
        self.emit(f"ret {status}\n{self.name()[1:]}:")

    # Indices

    def as_dim(self, value: Vec, below: Dim | None = None) -> Expr:
        """Return a symbol for a non-negative int64, which may differ from lane to lane."""
        symbol = Symbol(below=below)
        self._symbols[symbol] = value
        return symbol.dim

    def named(self, dim: Dim, below: Dim) -> Dim:
        """Return a symbol for a dimension that is known to lie from 0 to `below` less one."""
        return self.as_dim(self.index(dim), below) if isinstance(dim, Expr) else dim

    def lanes_of(self, index: Sequence[Dim]) -> int:
        return max([self._atom(symbol).lanes for symbol in dims.symbols(tuple(index))] or [1])

    def lanes(self, count: int) -> Dim:
        """Return the lane number in vectors of this many lanes."""
        if count not in self._lanes:
            text = f"<{', '.join(f'i64 {lane}' for lane in range(count))}>"
            self._lanes[count] = self.as_dim(Vec(self, text, dtypes.int64, count, 0), count)
        return self._lanes[count]

    def index(self, dim: Dim) -> Vec:
        if not isinstance(dim, Expr):
            return self.constant(dim, dtypes.int64)
        if (cached := self._cached(dim)) is not None:
            return cached
        total, *rest = sorted(self._terms(dim), key=lambda term: (term.lanes > 1, term.depth))
        for term in rest:
            total = total + term
        return self._cache(dim, total)

    def _terms(self, dim: Dim) -> Iterator[Vec]:
        for term, factor in dims.sorted_terms(dim):
            factors = sorted(map(self._atom, term), key=lambda atom: atom.depth)
            if factor != 1 or not term:
                factors.insert(0, self.constant(factor, dtypes.int64))
            product = factors[0]
            for each in factors[1:]:
                product = each * product
            yield product

    def _atom(self, atom: Atom) -> Vec:
        if isinstance(atom, Symbol):
            if atom not in self._symbols:
                self._symbols[atom] = self._outer_symbol(atom)
            return self._symbols[atom]
        if (cached := self._cached(atom)) is not None:
            return cached
        if atom.kind == "named":
            return self.index(atom.left)
        left, right = self.index(atom.left), self.index(atom.right)
        if atom.kind == "max":
            return self._cache(atom, left.maximum(right))
        self.cost += _DIVISION_COST * left.lanes * (left.lanes > 1)
        divisor = (right if isinstance(atom.right, int) else right.maximum(1)).bitcast(
            dtypes.uint64
        )
        if dims.at_least(atom.left, 0):
            quotient = (left.bitcast(dtypes.uint64) / divisor).bitcast(dtypes.int64)
        else:  # The floor of a negative quotient is the complement of the complement's.
            sign = left >> 63
            quotient = ((left ^ sign).bitcast(dtypes.uint64) / divisor).bitcast(dtypes.int64) ^ sign
        return self._cache(atom, quotient)

    def _cached(self, key: Dim | Atom) -> Vec | None:
        value, scope = self._indices.get(key, (None, None))
        is_open = value and value.depth < len(self._scopes) and self._scopes[value.depth] is scope
        return value if is_open else None

    def _cache(self, key: Dim | Atom, value: Vec) -> Vec:
        self._indices[key] = value, self._scopes[value.depth]
        return value

    # Memory

    def scratch(self, dtype: DType, count: int) -> Pointer:
        """Return some of the thread's working memory, for what is too large for a small stack."""
        self.module.declare("ptr @ow_scratch(i64)")
        block = Pointer(self._number(f"call ptr @ow_scratch(i64 {SCRATCH_BYTES})", 0), dtypes.uint8)
        start = self.scratch_used
        self.scratch_used += dims.ceil_divide(count * dtype.itemsize, CACHE_LINE) * CACHE_LINE
        assert self.scratch_used <= SCRATCH_BYTES
        return self.advance(block, start)._replace(dtype=dtype)

    def stack(self, dtype: DType, count: int) -> Pointer:
        pointer = Pointer(self.name(), dtype)
        self.resize(pointer, count)
        return pointer

    def resize(self, stack: Pointer, count: int) -> None:
        """Set the size of some memory on the stack, for the whole function."""
        self.allocations[stack.text] = f"[{count * stack.dtype.itemsize} x i8], align {CACHE_LINE}"

    def word(self, words: Pointer, position: int) -> Vec:
        """Return an integer that stays as it is while the function runs."""
        return self.pure(f"load i64, {self.advance(words, position)}", dtypes.int64, 1, 0)

    def pointer(self, words: Pointer, position: int, dtype: DType) -> Pointer:
        return Pointer(self._number(f"load ptr, {self.advance(words, position)}", 0), dtype)

    def address(self, pointer: Pointer) -> Vec:
        return self.pure(f"ptrtoint {pointer} to i64", dtypes.int64, 1, pointer.depth)

    def at(self, address: Vec, dtype: DType) -> Pointer:
        return Pointer(
            self._number(f"inttoptr {address} to ptr", address.depth), dtype, address.depth
        )

    def advance(self, pointer: Pointer, offset: Dim) -> Pointer:
        """Add one scope's terms at a time, so that each sum is made as seldom as can be."""
        constant = dims.terms(offset).get((), 0)
        steps: dict[int, Vec] = {}
        for term in self._terms(offset - constant) if isinstance(offset, Expr) else ():
            steps[term.depth] = steps[term.depth] + term if term.depth in steps else term
        element = f"[{pointer.dtype.itemsize} x i8]"
        for step in [steps[depth] for depth in sorted(steps)] + [self.index(constant)] * bool(
            constant
        ):
            depth = max(pointer.depth, step.depth)
            name = self._number(f"getelementptr {element}, {pointer}, {step}", depth)
            pointer = Pointer(name, pointer.dtype, depth)
        return pointer

    def load(self, pointer: Pointer, offset: Dim, *, changes: bool = False) -> Vec:
        """Read an element for each lane. Say if the memory `changes` while the function runs."""
        if pointer.dtype.kind == "b":
            return self.load(pointer._replace(dtype=dtypes.uint8), offset, changes=changes).differs(
                0
            )
        uniform, stride, lanes = self._split(offset)

        def contiguous(start: Dim, count: int) -> Vec:
            source, dtype = self.advance(pointer, start), pointer.dtype
            operands = f"{type_text(dtype, count)}, {source}, align {dtype.itemsize}"
            if not changes:
                depth = max(source.depth, self._guard_depth())
                return self.pure(f"load {operands}", dtype, count, depth)
            # LLVM would keep a scalar that is loaded twice in a register that a tile cannot spare.
            return self.pinned(f"load {'volatile ' * (count == 1)}{operands}", dtype, count)

        if stride is None:
            return self._gather(self.advance(pointer, uniform), self.index(offset - uniform))
        if isinstance(stride, int) and (lanes == 1 or -1 <= stride <= 2):
            positions = [lane * stride for lane in range(lanes)]
            span = contiguous(uniform + min(positions), max(positions) - min(positions) + 1)
            return span.pick([position - min(positions) for position in positions])
        return joined([contiguous(uniform + lane * stride, 1) for lane in range(lanes)])

    def store(self, pointer: Pointer, offset: Dim, value: Vec) -> None:
        if pointer.dtype.kind == "b":
            pointer, value = pointer._replace(dtype=dtypes.uint8), value.cast(dtypes.uint8)
        uniform, stride, lanes = self._split(offset)
        align = f"align {pointer.dtype.itemsize}"
        if lanes == 1 or stride == 1:
            self.emit(f"store {value.spread(lanes)}, {self.advance(pointer, uniform)}, {align}")
            return
        for lane in range(lanes):
            if stride is None:
                position: Dim = self.as_dim(self.index(offset).pick([lane]))
            else:
                position = uniform + lane * stride
            self.emit(f"store {value.pick([lane])}, {self.advance(pointer, position)}, {align}")

    def move(self, to: Pointer, source: Pointer, count: int) -> None:
        """Copy elements between places that may overlap."""
        self.module.declare("void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)")
        size = count * to.dtype.itemsize
        self.emit(f"call void @llvm.memmove.p0.p0.i64({to}, {source}, i64 {size}, i1 false)")

    def prefetch(self, pointer: Pointer, offset: Dim) -> None:
        """Start to bring a line into the second-level cache. Any address will do."""
        self.module.declare("void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.emit(
            f"call void @llvm.prefetch.p0({self.advance(pointer, offset)}, i32 0, i32 2, i32 1)"
        )

    def _split(self, offset: Dim) -> tuple[Dim, Dim | None, int]:
        """Return the part that all lanes share, the step between lanes if it is even, and lanes."""
        varying = {s for s in dims.symbols(offset) if self._atom(s).lanes > 1}
        if not varying:
            return offset, 0, 1
        lanes = self._atom(next(iter(varying))).lanes
        items = dims.terms(offset).items()
        uniform = dims.from_terms(
            {t: f for t, f in items if all(varying.isdisjoint(a.symbols) for a in t)}
        )
        lane = dims.as_symbol(self.lanes(lanes))
        stride = dims.from_terms(
            {tuple(a for a in t if a is not lane): f for t, f in items if lane in t}
        )
        even = (
            varying.isdisjoint(dims.symbols(stride))
            and uniform + stride * self.lanes(lanes) == offset
        )
        return uniform, stride if even else None, lanes

    def _gather(self, base: Pointer, offsets: Vec) -> Vec:
        dtype, lanes = base.dtype, offsets.lanes
        vector, pointers, mask = type_text(dtype, lanes), f"<{lanes} x ptr>", f"<{lanes} x i1>"
        name = f"llvm.masked.gather.{mangled(dtype, lanes)}.v{lanes}p0"
        self.module.declare(f"{vector} @{name}({pointers}, i32, {mask}, {vector})")
        positions = self.name()
        self.emit(f"{positions} = getelementptr [{dtype.itemsize} x i8], {base}, {offsets}")
        self.cost += 5 * lanes
        operands = (
            f"{pointers} {positions}, i32 {dtype.itemsize}, {mask} splat (i1 true), {vector} poison"
        )
        return self.pinned(f"call {vector} @{name}({operands})", dtype, lanes)

    def _guard_depth(self) -> int:
        """A load must stay under the conditions that may be what makes it safe."""
        return max(
            [depth for depth, scope in enumerate(self._scopes) if scope.is_conditional] or [0]
        )
