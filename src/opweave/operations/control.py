"""Branches and loops over flat sequences of tensors.

A value may be None for "no tensor yet", as for a list that is first written inside a loop or in
one branch. It takes the type that the other side gives it, and stands for zeros of that type.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TypeAlias

from opweave import dtypes
from opweave.core.primitive import origin
from opweave.core.tensor import Tensor, is_concrete
from opweave.core.trace import Trace, context
from opweave.core.variable import Variable
from opweave.errors import DTypeError, NotStaticError, OpweaveError, UnsupportedError
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.operations.elementwise import astype
from opweave.operations.shape import conform, zeros
from opweave.primitives.checks import Require
from opweave.primitives.control import Cond, While
from opweave.runtime import cancel

Values: TypeAlias = Sequence[Tensor | None]

# The innermost loop whose body is being traced.
_enclosing: ContextVar["_Loop | None"] = ContextVar("enclosing", default=None)


def cond(
    predicate: Tensor, if_true: Callable[[], Values], if_false: Callable[[], Values]
) -> Values:
    return switch(astype(_as_flag(predicate), dtypes.int32), [if_false, if_true])


def switch(index: Tensor, branches: Sequence[Callable[[], Values]]) -> Values:
    """Run the branch that `index` picks, or the last one if it is out of range.

    A branch that returns fewer values than another lacks the last ones.
    """
    index = conform(index, (), "A branch's index must be a scalar, not {}.", index.type)
    if is_concrete(index):
        return branches[int(index) if 0 <= int(index) < len(branches) else -1]()
    outer = context.trace
    assert outer is not None
    traces = [outer.child() for _ in branches]
    outcomes = [_attempt(trace, branch) for trace, branch in zip(traces, branches, strict=True)]
    finished = [outcome for outcome in outcomes if not isinstance(outcome, OpweaveError)]
    if not finished:
        raise NotStaticError(f"Every branch fails; the first with: {outcomes[0]}")
    variables = list(dict.fromkeys(variable for trace in traces for variable in trace.written))
    count = max(map(len, finished))
    given = [() if isinstance(outcome, OpweaveError) else outcome for outcome in outcomes]
    rows = [
        [*got, *[None] * (count - len(got)), *map(trace.read, variables)]
        for trace, got in zip(traces, given, strict=True)
    ]
    types = [_branch_type(column, outer) for column in zip(*rows, strict=True)]
    graphs = []
    for trace, row in zip(traces, rows, strict=True):
        with trace.active():
            pairs = zip(row, types, strict=True)
            graphs.append(trace.finish([_or_zeros(x, t) for x, t in pairs if t is not None]))
    made = iter(Cond(tuple(graphs)).apply(astype(index, dtypes.int32)))
    results = [None if type is None else next(made) for type in types]
    _write_all(outer, variables, results[count:])
    return results[:count]


def while_loop(
    test: Callable[[Values], Tensor], body: Callable[[Values], Values], initial: Values
) -> Values:
    """Replace the values by `body(values)` while `test(values)` holds. Their sizes may change."""
    outer = context.trace
    if outer is None:
        while _as_flag(test(initial)):
            initial = body(initial)
            cancel.check()
        return initial
    loop = _Loop(outer, list(initial), _enclosing.get())
    token = _enclosing.set(loop)
    try:
        while not loop.trace_body(body):
            pass
    finally:
        _enclosing.reset(token)
    return loop.finish(test)


class _Loop:
    """Finds the types of a loop's values, by tracing its body until they no longer widen.

    The first tracing is a draft. In it an inner loop that would need a second one gives results of
    the right types only, and has the draft thrown away. Otherwise each level would double the work.
    """

    def __init__(self, outer: Trace, initial: list[Tensor | None], around: "_Loop | None") -> None:
        self._outer, self._count, self._around = outer, len(initial), around
        self._is_draft, self._has_stand_in = True, False
        self._values = initial  # The caller's, then those of `_variables`.
        self._variables: list[Variable] = []
        self._changing: set[int] = set()
        self._types = {index: x.type for index, x in enumerate(initial) if x is not None}

    def _enter(self) -> tuple[Trace, list[Tensor | None]]:
        trace = self._outer.child(repeats=True)
        values = list(self._values)
        for index in sorted(self._types):
            values[index] = trace.input(self._types[index])
        _write_all(trace, self._variables, values[self._count :])
        return trace, values

    def trace_body(self, body: Callable[[Values], Values]) -> bool:
        """Trace it once, and tell whether the types have settled."""
        trace, before = self._enter()
        self._has_stand_in = False
        outcome = _attempt(trace, lambda: body(before[: self._count]))
        self._is_draft = False
        after, assumed = before, dict(self._types)
        if not isinstance(outcome, OpweaveError):
            for variable in trace.written:
                if variable not in set(self._variables):
                    self._variables.append(variable)
                    self._values.append(self._outer.read(variable))
                    before.append(None)
            after = [*outcome, *map(trace.read, self._variables)]
            for index, (old, new) in enumerate(zip(before, after, strict=True)):
                if new is not None:
                    self._widen(index, old, new)
        if self._types != assumed or self._has_stand_in:
            if self._around is None or not self._around._is_draft:
                return False
            self._around._has_stand_in = True
            trace, after = self._enter()
        with trace.active():
            kept = sorted(self._types.items())
            self._body = trace.finish([_or_zeros(after[index], type) for index, type in kept])
        return True

    def _widen(self, index: int, old: Tensor | None, new: Tensor) -> None:
        start = self._values[index]
        if new is old:
            if index not in self._changing:
                self._types.pop(index, None)  # The body can see the initial value directly.
            return
        self._changing.add(index)
        if start is None:
            if not all(map(self._outer.sees, dims.symbols(new.type.shape))):
                raise NotStaticError("A loop makes values whose sizes change between iterations.")
            self._values[index], self._types[index] = _or_zeros(None, new.type), new.type
        else:
            type = self._types.get(index, start.type)
            _expect_alike(type, new.type, "A loop's value")
            shape = [
                size
                if size == got or not self._is_outer(size)
                else dims.fresh(hint=dims.estimate(got))
                for size, got in zip(type.shape, new.type.shape, strict=True)
            ]
            self._types[index] = type.with_shape(*shape)

    def _is_outer(self, size: dims.Dim) -> bool:
        return all(map(self._outer.sees, dims.symbols(size)))

    def finish(self, test: Callable[[Values], Tensor]) -> Values:
        trace, values = self._enter()
        before = dict(trace.written)
        with trace.active():
            flag = _as_flag(test(values[: self._count]))
        if any(before.get(variable) is not value for variable, value in trace.written.items()):
            raise NotStaticError("A loop's condition assigns to a variable.")
        indices = sorted(self._types)
        starts = [_or_zeros(self._values[index], self._types[index]) for index in indices]
        results = list(self._values)
        made = While(trace.finish([flag]), self._body).apply(*starts)
        for index, result in zip(indices, made, strict=True):
            results[index] = result
        _write_all(self._outer, self._variables, results[self._count :])
        return results[: self._count]


def _as_flag(predicate: Tensor) -> Tensor:
    if predicate.dtype != dtypes.bool_:
        raise DTypeError(f"A condition must be a bool scalar, not {predicate.type}.")
    return conform(predicate, (), "A condition must be a scalar, not {}.", predicate.type)


def _attempt(trace: Trace, function: Callable[[], Values]) -> Values | OpweaveError:
    """Trace code that may never run: a fault found now becomes one that happens if it does."""
    with trace.active():
        try:
            return function()
        except (NotStaticError, UnsupportedError):
            raise
        except OpweaveError as error:
            with origin(*([error.node] if error.node else context.origins)):
                Require(-1, "{}", (error.message,), type(error)).apply()
            return error


def _branch_type(column: Sequence[Tensor | None], outer: Trace) -> TensorType | None:
    """Return the type of the zeros that stand in for a result that a branch lacks."""
    types = [value.type for value in column if value is not None]
    if not types:
        return None
    for type in types[1:]:
        _expect_alike(types[0], type, "A branch's result")
    return types[0].with_shape(
        *(size if all(map(outer.sees, dims.symbols(size))) else 0 for size in types[0].shape)
    )


def _expect_alike(first: TensorType, second: TensorType, what: str) -> None:
    if first.dtype != second.dtype:
        raise DTypeError(f"{what} must keep its type, but is both {first} and {second}.")
    if first.ndim != second.ndim:
        raise NotStaticError(f"{what} is both {first} and {second}, so its rank is not known.")


def _or_zeros(value: Tensor | None, type: TensorType) -> Tensor:
    return zeros(type.shape, dtype=type.dtype) if value is None else value


def _write_all(trace: Trace, variables: Sequence[Variable], values: Values) -> None:
    for variable, value in zip(variables, values, strict=True):
        assert value is not None
        trace.written[variable] = value
