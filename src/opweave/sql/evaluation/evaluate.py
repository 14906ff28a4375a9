"""The evaluator: an expression's column for a batch, whichever reader the batch came from.

An operator runs as a graph if it is numeric, else as an Arrow kernel, else value by value.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from opweave.dtypes import Array
from opweave.sql import columns, values
from opweave.sql.columns import Batch, Column
from opweave.sql.evaluation import aggregates, functions, kernels, numeric, records
from opweave.sql.evaluation.aggregates import Partial
from opweave.sql.syntax import Aggregate, Call, Literal, ModelCall, Node, Path, Pick, Record

_NO_NUMBER = "Strings that were compared with a number, but are none"


def evaluate(node: Node, batch: Batch) -> Column:
    if isinstance(node, Literal):
        return node
    if not batch.size:
        return []
    if (column := batch.recall(node)) is not None:
        return column
    batch.check_cancel()
    if isinstance(node, Path):
        column = batch.fetch(node.steps)
    elif isinstance(node, Pick):
        column = columns.pick(evaluate(node.args[0], batch), node.steps)
    elif isinstance(node, ModelCall):
        column = node.scorer([evaluate(arg, batch) for arg in node.args], batch.size, batch.notes)
    elif isinstance(node, Record):
        column = records.extended(node.names, [evaluate(x, batch) for x in node.args], batch.size)
    else:
        assert isinstance(node, Call)
        column = batch.test(node) if node.args else None
        if column is None:
            column = numeric.column(node, batch, evaluate)
        if column is None:
            column = _LAZY.get(node.name, _apply)(node, batch)
    batch.known[node] = column
    return column


def filtered(where: Node | None, batch: Batch) -> Batch:
    return batch.take(np.flatnonzero(_truth(where, batch)[0])) if where else batch


def partials(where: Node | None, wanted: Sequence[Aggregate], batch: Batch) -> list[Partial]:
    if batch.size and (found := numeric.partials(where, wanted, batch, evaluate)) is not None:
        return found
    if where:
        return partials(None, wanted, filtered(where, batch))
    if len(wanted) > 1:
        return [partials(None, [each], batch)[0] for each in wanted]
    name, column = wanted[0].name, evaluate(wanted[0].args[0], batch)
    if name == "count" and isinstance(column, Literal):
        return [Partial(0 if values.is_absent(column.value) else batch.size)]
    if name == "count" and isinstance(column, pa.Array):
        return [Partial(batch.size - column.null_count)]
    return [aggregates.of_values(name, columns.to_values(column, batch.size))]


def _apply(node: Call, batch: Batch) -> Column:
    function = functions.FUNCTIONS[node.name].apply
    args = [evaluate(arg, batch) for arg in node.args]
    if all(isinstance(arg, Literal) for arg in args):
        return Literal(function(*(arg.value for arg in args)))
    if (array := kernels.apply(node.name, args)) is not None:
        return array
    if batch.is_lenient and node.name in (*values.COMPARISONS, "in"):
        args = _with_quoted_numbers(node, args, batch)
    return list(map(function, *(columns.each_value(arg, batch.size) for arg in args)))


def _with_quoted_numbers(node: Call, args: list[Column], batch: Batch) -> list[Column]:
    """Where a file's STRING meets a number, read it as one, and count those that are none."""
    args = list(args)
    for index, arg in enumerate(node.args):
        is_field = getattr(args[index], "type", None) == columns.FIELD
        if not isinstance(arg, Path) or is_field or (index and node.name == "in"):
            continue
        cells = columns.to_values(args[index], batch.size)
        if str not in set(map(type, cells)):
            continue
        others = [each for at, each in enumerate(args) if at != index]
        args[index] = cells = list(cells)
        beside = zip(*(columns.each_value(each, batch.size) for each in others), strict=True)
        for row, operands in enumerate(beside):
            if type(cells[row]) is str and all(map(values.is_number, operands)):
                number = values.parsed_number(cells[row])
                cells[row] = cells[row] if number is None else number
                batch.notes[_NO_NUMBER] += number is None
    return args


def _truth(node: Node, batch: Batch) -> tuple[Array, Array]:
    """Return where a condition is TRUE, and where it is FALSE."""
    column = evaluate(node, batch)
    if not isinstance(column, pa.BooleanArray):
        column = pa.array(map(functions.truth, columns.to_values(column, batch.size)), pa.bool_())
    data, valid = columns.to_numpy(column)
    return (data, ~data) if valid is None else (data & valid, ~data & valid)


def _logical(node: Call, batch: Batch) -> Column:
    is_or = node.name == "or"
    decided, unknown = np.zeros((2, batch.size), bool)
    rows, rest = np.arange(batch.size), batch
    for arg in node.args:
        true, false = _truth(arg, rest)
        deciding = true if is_or else false
        unknown[rows[~(true | false)]] = True
        if deciding.any():
            decided[rows[deciding]] = True
            rows = rows[~deciding]
            rest = batch.take(rows)
    return columns.from_numpy(decided if is_or else ~decided, decided | ~unknown)


def _case(node: Call, batch: Batch) -> Column:
    result: list[Any] = [None] * batch.size
    rows = np.arange(batch.size)
    for condition, then in zip(node.args[::2], node.args[1::2], strict=False):
        taken = _truth(condition, batch.take(rows))[0]
        _fill(result, then, batch, rows[taken])
        rows = rows[~taken]
    _fill(result, node.args[-1], batch, rows)
    return result


def _coalesce(node: Call, batch: Batch) -> Column:
    result: list[Any] = [None] * batch.size
    rows = np.arange(batch.size)
    for arg in node.args:
        _fill(result, arg, batch, rows)
        rows = rows[[result[row] is None for row in rows.tolist()]]
    return result


def _or_alias(node: Call, batch: Batch) -> Column:
    """The arguments are a column, a path that starts at it, and what stands in if it is absent."""
    column, path, item = node.args
    found = evaluate(column, batch)
    if isinstance(found, pa.Array):
        return evaluate(path, batch)
    is_absent = np.array([x is values.MISSING for x in columns.each_value(found, batch.size)])
    if is_absent.all():
        return evaluate(item, batch)
    result: list[Any] = [None] * batch.size
    _fill(result, item, batch, np.flatnonzero(is_absent))
    _fill(result, path, batch, np.flatnonzero(~is_absent))
    return result


def _fill(result: list[Any], node: Node, batch: Batch, rows: Array) -> None:
    """Evaluate for these rows alone."""
    column = columns.to_values(evaluate(node, batch.take(rows)), len(rows))
    for row, value in zip(rows.tolist(), column, strict=True):
        result[row] = None if value is values.MISSING else value


_LAZY = {"and": _logical, "or": _logical, "case": _case, "coalesce": _coalesce}
_LAZY["or alias"] = _or_alias
