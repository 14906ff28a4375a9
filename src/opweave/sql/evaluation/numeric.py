"""Finding the part of an expression that is numeric for one batch, and running it as a graph.

Beside the kinds of `graphs.DTYPES`, two are held as floats until an operator settles them: a
"decimal" literal, and "mixed" CSV fields of which some may be INTs.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from opweave.dtypes import Array
from opweave.sql import columns
from opweave.sql.columns import Batch, Column
from opweave.sql.evaluation import graphs, kernels
from opweave.sql.evaluation.aggregates import Partial
from opweave.sql.evaluation.graphs import DTYPES, Term
from opweave.sql.request import SelectError
from opweave.sql.syntax import Aggregate, Call, Literal, Node, Path
from opweave.sql.values import ARITHMETIC, COMPARISONS, is_absent

_OPERATORS = {*ARITHMETIC, *COMPARISONS, "and", "or", "not", "case", "is null", "unary -"}
_OPERATORS |= {"cast as int", "cast as float", "in"}
# On a column and constants, these cost so little that computing unwanted rows beats picking rows.
_CHEAP = {*COMPARISONS, "cast as int", "cast as float", "in", "like", "is null", "char_length"}
_KINDS = {pa.bool_(): "bool", pa.int64(): "int", pa.float64(): "float"}
# The time to compile grows with the graph; a larger expression is run in parts.
_MAX_TERMS = 256

Evaluator = Callable[[Node, Batch], Column]


class _NotNumericError(Exception):
    pass


def is_short_number(x: Any) -> bool:
    """Tell whether a literal, as a float, keeps its order among all INTs and FLOATs."""
    if isinstance(x, Decimal):
        return len(x.as_tuple().digits) <= 15 and abs(x) < 10**15
    return type(x) is float or (type(x) is int and abs(x) < 2**53)


def column(node: Call, batch: Batch, evaluate: Evaluator) -> pa.Array | None:
    """Return an expression's values, or None if a graph cannot give them."""
    builder = _Builder(batch, evaluate)
    try:
        term = builder.operation(node, guarded=False)
    except _NotNumericError:
        return None
    if term.kind not in DTYPES or not builder.buffers:
        return None
    data, valid, fault = graphs.column_kernel(term)(builder.buffers, batch.is_large)
    if fault:
        return None
    return columns.from_numpy(data.numpy(), None if valid is None else valid.numpy())


def partials(
    where: Node | None, aggregates: Sequence[Aggregate], batch: Batch, evaluate: Evaluator
) -> list[Partial] | None:
    """Filter and aggregate in one graph, or return None if a graph cannot."""
    builder = _Builder(batch, evaluate)
    try:
        condition = builder.condition(where, guarded=False) if where else None
        terms = tuple(builder.aggregate(each, guarded=bool(where)) for each in aggregates)
    except _NotNumericError:
        return None
    if not builder.buffers:
        return None
    results, fault = graphs.aggregate_kernel(condition, terms)(builder.buffers, batch.is_large)
    if fault:
        return None
    found = []
    for term, (counted, totals) in zip(terms, results, strict=True):
        count = batch.size if counted is None else int(counted)
        parts = [total.numpy().item() for total in totals if count]
        value = parts[0] + (parts[1] << 32) if len(parts) == 2 else next(iter(parts), None)
        if term.kind == "mixed" and value is not None and value.is_integer():
            return None  # Only a fraction shows that a FLOAT took part.
        found.append(Partial(count, value))
    return found


class _Builder:
    """Makes terms, and collects the buffers of their inputs.

    A `guarded` expression is wanted for some rows only, so it must neither fail nor cost much.
    """

    def __init__(self, batch: Batch, evaluate: Evaluator) -> None:
        self._batch, self._evaluate = batch, evaluate
        self._inputs: dict[Node, Term] = {}
        self._count = 0
        self.buffers: list[Array] = []

    def aggregate(self, node: Aggregate, guarded: bool) -> Term:
        x = self._term(node.args[0], guarded)
        _require(x.kind in DTYPES if node.name == "count" else x.kind in ("int", "float", "mixed"))
        return Term(node.name, x.kind, (_exact(x) if x.kind == "mixed" else x,))

    def condition(self, node: Node, guarded: bool) -> Term:
        term = self._term(node, guarded)
        _require(term.kind == "bool")
        return term

    def operation(self, node: Call, guarded: bool) -> Term:
        name = node.name
        _require(name in _OPERATORS and len(node.args) < _MAX_TERMS)
        if name in ("and", "or", "not"):
            args = [self.condition(arg, guarded or at > 0) for at, arg in enumerate(node.args)]
            return Term(name, "bool", tuple(args))
        if name == "case":
            return self._case(node.args, guarded)
        _require(not any(isinstance(a, Literal) and isinstance(a.value, str) for a in node.args))
        if isinstance(node.args[0], Path) and name in ("cast as int", "cast as float", "is null"):
            _require(getattr(self._column(node.args[0], guarded), "type", None) in _KINDS)
        x, *others = (self._term(arg, guarded) for arg in node.args)
        if name == "in":
            _require(bool(others))
            return Term("or", "bool", tuple(_comparison("=", x, other) for other in others))
        if name in COMPARISONS:
            return _comparison(name, x, *others)
        if name in ARITHMETIC:
            return _arithmetic(name, x, *others)
        if name == "is null":
            _require(x.kind in DTYPES)
            return Term(name, "bool", (x,))
        if name == "unary -":
            _require(x.kind in ("int", "float"))
            return Term(name, x.kind, (x,))
        kind = name.removeprefix("cast as ")
        _require(x.kind in DTYPES)
        return x if x.kind == kind else Term(name, kind, (x,))

    def _case(self, args: Sequence[Node], guarded: bool) -> Term:
        terms: list[Term | None] = []
        for at, arg in enumerate(args):
            if at % 2 == 0 and at < len(args) - 1:
                terms.append(self.condition(arg, guarded or at > 0))
            elif isinstance(arg, Literal) and is_absent(arg.value):
                terms.append(None)
            else:
                terms.append(self._term(arg, guarded=True))
        kinds = {term.kind for term in (*terms[1::2], terms[-1]) if term}
        _require(len(kinds) == 1 and kinds <= DTYPES.keys())
        null = Term("constant", kinds.pop())
        return Term("case", null.kind, tuple(term or null for term in terms))

    def _term(self, node: Node, guarded: bool) -> Term:
        self._count += 1
        _require(self._count <= _MAX_TERMS)
        if node in self._inputs:
            return self._inputs[node]
        if isinstance(node, Call) and node not in self._batch.known:
            try:
                return self.operation(node, guarded)
            except _NotNumericError:
                _require(self._count <= _MAX_TERMS)
        self._inputs[node] = self._input(self._column(node, guarded))
        return self._inputs[node]

    def _column(self, node: Node, guarded: bool) -> Column:
        if guarded:
            parts = node.args if isinstance(node, Call) and node.name in _CHEAP else [node]
            _require(all(isinstance(part, Path | Literal) for part in parts))
        try:
            return columns.packed(self._evaluate(node, self._batch))
        except SelectError:
            if guarded:
                raise _NotNumericError from None
            raise

    def _input(self, column: Column) -> Term:
        if isinstance(column, Literal):
            return _constant(column.value)
        _require(isinstance(column, pa.Array))
        kind = _KINDS.get(column.type)
        if column.type == columns.FIELD:
            whole = kernels.parse(pa.int64(), column)
            kind = "mixed" if whole is None else "int"
            column = kernels.parse(pa.float64(), column) if whole is None else whole
        if kind is None or column is None:
            raise _NotNumericError
        start = len(self.buffers)
        self.buffers += [buffer for buffer in columns.to_numpy(column) if buffer is not None]
        return Term("input", kind, detail=tuple(range(start, len(self.buffers))))


def _require(condition: bool) -> None:
    if not condition:
        raise _NotNumericError


def _constant(value: Any) -> Term:
    if isinstance(value, Decimal) and is_short_number(value):
        return Term("constant", "decimal", detail=float(value))
    # The two zeros are equal as keys of the kernels' cache, so only one may be a constant.
    _require(type(value) in (bool, int, float) and repr(value) != "-0.0")
    return Term("constant", type(value).__name__, detail=value)


def _float(x: Term) -> Term:
    return Term("cast as float", "float", (x,)) if x.kind == "int" else x._replace(kind="float")


def _exact(x: Term) -> Term:
    """Return it as a float, with a fault wherever that may have rounded an INT."""
    return Term("exact float", "float", (x,)) if x.kind in ("int", "mixed") else _float(x)


def _comparison(name: str, x: Term, y: Term) -> Term:
    if "bool" in (x.kind, y.kind):
        _require(x.kind == y.kind and name in ("=", "!="))
    elif (x.kind, y.kind) != ("int", "int"):
        x, y = _exact(x), _exact(y)
    return Term(name, "bool", (x, y))


def _arithmetic(name: str, x: Term, y: Term) -> Term:
    kinds = {x.kind, y.kind}
    if kinds == {"int"}:
        return Term(name, "int", (x, y))
    _require("float" in kinds and "bool" not in kinds)
    return Term(name, "float", (_float(x), _float(y)))
