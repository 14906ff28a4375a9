"""Letting an object's calls go straight to a native fast call.

For a program under 10 µs, a `__call__` written in Python would take most of the time.
"""

import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from opweave.backends.executable import FastCall
from opweave.core.context import context
from opweave.runtime.gate import any_gate

Method = TypeVar("Method", bound=Callable[..., Any])


class _Call(property):
    """Gives the object's `_entry_point`: the method itself, until `take_fast_call` sets one."""

    def __init__(self, method: Callable[..., Any]) -> None:
        super().__init__(operator.attrgetter("_entry_point"))
        self.__wrapped__, self.__doc__ = method, method.__doc__

    def __set_name__(self, owner: Any, name: str) -> None:
        owner._entry_point = self.__wrapped__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


def with_fast_path(call: Method) -> Method:
    """Decorate a `__call__`."""
    return cast(Method, _Call(call))


def take_fast_call(target: Any, fast_call: FastCall, keywords: Iterable[str] | None = None) -> None:
    """Outside a trace, try it first on calls by position, or else on those by these keywords."""
    general = type(target)._entry_point.__get__(target)
    names = None if keywords is None else tuple(map(sys.intern, keywords))
    target._entry_point = any_gate().builtin(
        "fast_path", fast_call, general, context, "trace", names
    )


def drop_fast_call(target: Any) -> None:
    vars(target).pop("_entry_point", None)


def named(fast_call: FastCall, key: Any) -> FastCall:
    """Return a fast call that gives the only result in a dict."""
    return any_gate().builtin("named", fast_call, key)


def no_fast_path(*arguments: Any) -> None:
    """The fast call of a program that has none."""
