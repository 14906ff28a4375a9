"""Tracing an expression's tree, and keeping the compiled programs."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from opweave import operations as ops
from opweave.core.primitive import context
from opweave.core.tensor import Tensor, data_of, is_concrete
from opweave.errors import OpweaveError, suggest
from opweave.execution.dispatch import Dispatcher
from opweave.execution.options import Options
from opweave.expression import calls, constants, operators
from opweave.expression.operators import Operand, typed
from opweave.expression.syntax import Call, Chain, Token, Tree, Unary, located, parse

MAX_CACHED = 128
_PREDECLARED = {"true": True, "false": False, "pi": math.pi, "inf": math.inf, "nan": math.nan}

# How a name enters a program: Python's integers and bools are built in, and the others are inputs.
# A bool is spelled out, since as a key True would equal 1.
_Role: TypeAlias = int | str
_TYPED, _UNTYPED = "typed", "untyped"

_parsed = functools.lru_cache(MAX_CACHED)(parse)


def evaluate(text: str, /, **operands: Any) -> Tensor:
    """Compile and run an expression with Go's grammar over arrays, which are given by name."""
    if not isinstance(text, str):
        raise OpweaveError(f"An expression must be a str, not {type(text).__name__}.")
    roles: list[_Role] = []
    inputs = []
    for name, start in _parsed(text).names.items():
        if name not in operands and name not in _PREDECLARED:
            message = f"There is no operand {name!r:.40}.{suggest(name, operands)}"
            raise OpweaveError(located(message, text, start))
        value: Any = operands[name] if name in operands else _PREDECLARED[name]
        if type(value) in (int, bool):
            roles.append(str(value) if isinstance(value, bool) else value)
            continue
        is_untyped = type(value) in (float, complex)
        roles.append(_UNTYPED if is_untyped else _TYPED)
        try:
            inputs.append(ops.asarray(ops.to_array(value) if is_untyped else value))
        except OpweaveError as error:
            raise type(error)(located(error.message, text, start)) from None
    if context.trace is not None:
        return _trace(text, roles, *inputs)
    return _compiled(text, tuple(roles))(*map(data_of, inputs))


@functools.lru_cache(MAX_CACHED)
def _compiled(text: str, roles: tuple[_Role, ...]) -> Dispatcher:
    return Dispatcher(functools.partial(_trace, text, roles), Options())


def _trace(text: str, roles: Sequence[_Role], *inputs: Tensor) -> Tensor:
    expression, given = _parsed(text), iter(inputs)
    values: dict[str, Operand] = {}
    for (name, start), role in zip(expression.names.items(), roles, strict=True):
        if isinstance(role, int):
            with _blaming(text, start):
                values[name] = constants.integer(role)
        elif role in (_TYPED, _UNTYPED):
            values[name] = operators.untyped(next(given)) if role == _UNTYPED else next(given)
        else:
            values[name] = ops.asarray(role == str(True))
    result = _Walker(text, values).value_of(expression.tree, None)
    with _blaming(text, 0):
        return typed(result)


@contextmanager
def _blaming(text: str, start: int) -> Iterator[None]:
    try:
        yield
    except OpweaveError as error:
        raise type(error)(located(error.message, text, start)) from None


class _Walker:
    """Both sides of && and || are computed for every element, so that the whole is one loop.

    `reached` marks the elements for which Go would have come to a part, and only they can fail.
    None stands for all.
    """

    def __init__(self, text: str, values: Mapping[str, Operand]) -> None:
        self._text, self._values = text, values

    def value_of(self, tree: Tree, reached: Tensor | None) -> Operand:
        match tree:
            case Unary(operator, operand):
                x = self.value_of(operand, reached)
                with _blaming(self._text, operator.start):
                    return operators.unary(operator.text, x)
            case Chain(first, rest):
                x = self.value_of(first, reached)
                for operator, right in rest:
                    x = self._binary(operator, x, right, reached)
                return x
            case Call():
                return self._call(tree, reached)
        if tree.kind == "name":
            return self._values[tree.text]
        with _blaming(self._text, tree.start):
            return constants.read_literal(tree.text)

    def _binary(self, operator: Token, x: Operand, right: Tree, reached: Tensor | None) -> Operand:
        symbol = operator.text
        if symbol in ("&&", "||"):
            with _blaming(self._text, operator.start):
                x = operators.expect_bool(symbol, x)
                undecided = x if symbol == "&&" else ~x
                reached = undecided if reached is None else reached & undecided
        y = self.value_of(right, reached)
        with _blaming(self._text, operator.start):
            if symbol in ("&&", "||"):
                y = operators.expect_bool(symbol, y)
            return operators.binary(symbol, x, y, functools.partial(self._check, operator, reached))

    def _check(self, operator: Token, reached: Tensor | None, passed: Tensor, message: str) -> None:
        passed = passed if reached is None else passed | ~reached
        if not is_concrete(passed):  # A failure now gets its location from `_blaming`.
            message = ops.literal(located(message, self._text, operator.start))
        ops.check(passed, message)

    def _call(self, call: Call, reached: Tensor | None) -> Operand:
        name, start = call.function.text, call.function.start
        with _blaming(self._text, start):
            callee = None if name in calls.CONVERSIONS else calls.find(name)
        if callee and not callee.is_elementwise and reached is not None:
            reached = ops.any(reached)  # An element of its result may need all of its arguments.
        arguments = [self.value_of(argument, reached) for argument in call.arguments]
        with _blaming(self._text, start):
            if callee is None:
                return calls.convert(name, arguments)
            return calls.call(callee, arguments, reached)
