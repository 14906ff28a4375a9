"""Running a plan: pieces of input are parsed and evaluated on threads, and joined in order."""

import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent import futures
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from opweave.models.model import Model
from opweave.runtime import pool
from opweave.sql import columns
from opweave.sql.columns import Batch, Column, Piece
from opweave.sql.evaluation import aggregates
from opweave.sql.evaluation.aggregates import Partial
from opweave.sql.evaluation.analysis import QueryPlan, analyse
from opweave.sql.evaluation.evaluate import evaluate, filtered, partials
from opweave.sql.parsing.parser import parse
from opweave.sql.readers import csv_input, json_input, parquet_input
from opweave.sql.readers.blocks import ByteSource
from opweave.sql.request import CsvInput, InputFormat, JsonInput, SelectError

# A query with more operators than this could need a compile for each, so it stays in NumPy.
_MAX_COMPILED_CALLS = 200


class Rows(NamedTuple):
    """Output records. For `SELECT *` there are no names, and the one column holds whole rows."""

    names: tuple[str, ...] | None
    columns: list[Column]
    size: int

    def part(self, start: int, stop: int) -> "Rows":
        stop = min(stop, self.size)
        return Rows(self.names, [columns.part(c, start, stop) for c in self.columns], stop - start)


class _Outcome(NamedTuple):
    """What a piece gave, from its `records` before any fault."""

    results: list[Any]
    records: int
    fault: SelectError | None
    notes: Mapping[str, int] = {}


def run(
    sql: str,
    source: ByteSource,
    settings: InputFormat,
    models: Mapping[str, Model],
    *,
    is_share: bool = False,
) -> Generator[Rows, None, None]:
    """Check the query against the input's header now. The generator yields for every piece.

    If the input `is_share` of several, a query that aggregates gives a row of `Partial`s.
    """
    has_columns = not isinstance(settings, JsonInput)
    plan = analyse(parse(sql), models, has_columns, is_lenient=source.person is not None)
    if isinstance(settings, CsvInput):
        pieces = csv_input.read(source, settings, plan)
    elif isinstance(settings, JsonInput):
        pieces = json_input.read(source, settings, plan)
    else:
        pieces = parquet_input.read(source, plan)
    return _Run(plan, source).rows(pieces, is_share)


def summary(plan: QueryPlan, totals: list[Partial]) -> Rows:
    """Return the one row of a query, from the totals of its aggregates."""
    batch = Batch.of_rows([None])
    for node, total in zip(plan.aggregates, totals, strict=True):
        batch.known[node] = [aggregates.result(node.name, total)]
    return Rows(plan.names, [evaluate(item, batch) for item in plan.items], 1)


def merged(plan: QueryPlan, totals: list[Partial], more: list[Partial]) -> list[Partial]:
    return list(map(aggregates.merge, (each.name for each in plan.aggregates), totals, more))


@functools.cache
def _workers() -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(pool.size(), "opweave-select", pool.work_alone)


os.register_at_fork(after_in_child=_workers.cache_clear)


class _Run:
    def __init__(self, plan: QueryPlan, source: ByteSource) -> None:
        self._plan, self._source = plan, source
        self._nothing = Rows(plan.names, [[] for _ in plan.items], 0)
        # Workers read this while it falls, so to them it is an upper bound.
        self._wanted = None if plan.aggregates else plan.limit

    def rows(self, pieces: Iterator[Piece], is_share: bool) -> Generator[Rows, None, None]:
        plan, records = self._plan, 0
        if plan.limit == 0:
            yield self._nothing
            return
        totals = [Partial()] * len(plan.aggregates)
        with closing(self._outcomes(pieces)) as outcomes:
            for outcome in outcomes:
                self._source.check_cancel()
                self._source.state.check()
                self._source.notes.update(outcome.notes)
                for result in outcome.results:
                    if plan.aggregates:
                        totals = merged(plan, totals, result)
                        result = self._nothing
                    elif self._wanted is not None:
                        result = result.part(0, self._wanted)
                        self._wanted -= result.size
                    yield result
                    if self._wanted == 0:
                        return
                records += outcome.records
                if fault := outcome.fault:
                    raise SelectError(fault.code, f"{fault.message}\n  at record {records + 1}")
        self._source.state.check()
        if not plan.aggregates:
            yield self._nothing
        elif is_share:
            yield Rows((), [[total] for total in totals], 1)
        else:
            yield summary(plan, totals)

    def _outcomes(self, pieces: Iterator[Piece]) -> Generator[_Outcome, None, None]:
        """Yield in order, with at most two pieces for each thread read ahead."""
        # A model has threads of its own, and may have state that the order of its calls changes.
        most = 0 if self._plan.calls_models or pool.size() == 1 else 2 * pool.size()
        ahead = most if self._wanted is None else 0
        running: deque[futures.Future[_Outcome]] = deque()
        try:
            for piece in _ending_in_fault(pieces):
                if not ahead:
                    yield self._process(piece, self._source.is_large)
                else:
                    running.append(_workers().submit(self._process, piece, self._source.is_large))
                    if len(running) > ahead:
                        yield running.popleft().result()
                ahead = min(ahead + 1, most)
            while running:
                yield running.popleft().result()
        finally:
            # The caller may close the file next.
            futures.wait([future for future in running if not future.cancel()])

    def _process(self, piece: Piece, is_large: bool) -> _Outcome:
        try:
            batch = piece()
        except SelectError as error:
            return _Outcome([], 0, error)
        batch.is_large = is_large and self._plan.size <= _MAX_COMPILED_CALLS
        batch.check_cancel = self._source.check_cancel
        batch.is_lenient = self._source.person is not None
        outcome = _bisect(self._evaluate, batch)
        return outcome._replace(fault=outcome.fault or batch.fault, notes=batch.notes)

    def _evaluate(self, batch: Batch) -> Any:
        plan = self._plan
        if plan.aggregates:
            return partials(plan.where, plan.aggregates, batch)
        kept = filtered(plan.where, batch)
        if self._wanted is not None:
            kept = kept.take(np.arange(min(kept.size, self._wanted)))
        return Rows(plan.names, [evaluate(item, kept) for item in plan.items], kept.size)


def _bisect(function: Callable[[Batch], Any], batch: Batch) -> _Outcome:
    """Apply a function to a batch, or if it fails to all the rows before the first that does."""
    try:
        return _Outcome([function(batch)], batch.size, None)
    except SelectError as error:
        if batch.size <= 1 or error.code == "Cancelled":
            return _Outcome([], 0, error)
    first, second = np.array_split(np.arange(batch.size), 2)
    before = _bisect(function, batch.take(first))
    if before.fault:
        return before
    after = _bisect(function, batch.take(second))
    return _Outcome(before.results + after.results, before.records + after.records, after.fault)


def _ending_in_fault(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Put a reader's fault in its place in the order, where a LIMIT may stop short of it."""
    try:
        yield from pieces
    except SelectError as error:
        yield functools.partial(Batch.of_rows, [], error)
