"""From text to a tree, by the lexical rules and the expression grammar of Go."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from opweave import config
from opweave.errors import OpweaveError

MAX_LENGTH = 10_000
_LEVELS = ("||", "&&", "== != < <= > >=", "+ - | ^", "* / % << >> & &^")
_PRECEDENCE = {operator: rank for rank, level in enumerate(_LEVELS) for operator in level.split()}
_UNARY = ("+", "-", "!", "^")
_SHOWN = 40  # Characters on each side of a fault.

# A number runs on through letters, so that "0b12" and "3x" are bad numbers and not two tokens.
_TOKEN = re.compile(
    r"""
      (?P<space>  \s+ | /\*.*?\*/ )
    | (?P<number> 0[xX] (?:[pP][+-]|[\w.])* | \.?[0-9] (?:[eE][+-]|[\w.])* )
    | (?P<name>   [^\W\d]\w* (?:\.[^\W\d]\w*)* )
    | (?P<symbol> && | \|\| | << | >> | &\^ | <- | \+\+ | -- | [<>=!]= | // | /\* | . )
    """,
    re.VERBOSE | re.DOTALL,
)
_REFUSED = {
    "<-": "'<-' is Go's channel operator, and there are no channels. To compare, write '< -'.",
    "++": "'++' is a statement in Go, not an operator. For two signs, write '+ +'.",
    "--": "'--' is a statement in Go, not an operator. For two signs, write '- -'.",
    "//": "'//' would start a comment in Go. To divide integers, write '/'.",
    "/*": "This comment is never closed.",
    "=": "There is no assignment, and arguments go by position. To compare, write '=='.",
    "~": "To invert bits, write '^x'.",
    "[": "Subscripts are not supported. Pass the part that you need, or call take.",
    **dict.fromkeys("\"'`", "String and rune literals are not supported."),
}
_POINTERS = {
    "*": "Unary '*' follows a pointer in Go, and there are no pointers. A power is pow(x, y).",
    "&": "Unary '&' takes an address in Go, and there are no pointers.",
}


class Token(NamedTuple):
    """A number or a name is a tree by itself."""

    kind: str
    text: str
    start: int


@dataclass(frozen=True)
class Unary:
    operator: Token
    operand: Tree


@dataclass(frozen=True)
class Chain:
    """Binary operators that apply from left to right. Being flat, a long sum is not deep."""

    first: Tree
    rest: tuple[tuple[Token, Tree], ...]


@dataclass(frozen=True)
class Call:
    function: Token
    arguments: tuple[Tree, ...]


Tree: TypeAlias = Token | Unary | Chain | Call


@dataclass(frozen=True)
class Expression:
    """`names` gives the position where each operand's name first appears."""

    tree: Tree
    names: dict[str, int]


def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise OpweaveError(f"The expression has {len(text)} characters; the limit is {MAX_LENGTH}.")
    parser = _Parser(text)
    tree = parser.binary()
    parser.expect("", "an operator")
    return Expression(tree, parser.names)


def located(message: str, text: str, start: int) -> str:
    """Return the message with the column of `start`, and that part of the text above a caret."""
    *earlier, before = text[:start].split("\n")
    after = text[start:].partition("\n")[0]
    line = f"line {len(earlier) + 1}, " if "\n" in text else ""
    left, right = before[-_SHOWN:], after[:_SHOWN]
    shown = "".join(each if each.isprintable() else " " for each in left + right)
    return f"{message}\n  at {line}column {len(before) + 1}:\n    {shown}\n    {' ' * len(left)}^"


def _tokens(text: str) -> Iterator[Token]:
    for match in _TOKEN.finditer(text):
        if match[0] in _REFUSED:
            raise OpweaveError(located(_REFUSED[match[0]], text, match.start()))
        if match.lastgroup != "space":
            yield Token(str(match.lastgroup), match[0], match.start())
    yield Token("end", "", len(text))


class _Parser:
    def __init__(self, text: str) -> None:
        self.names: dict[str, int] = {}
        self._text, self._tokens = text, _tokens(text)
        self._next = next(self._tokens)
        self._depth = 0

    def binary(self, least: int = 0) -> Tree:
        """Read operands joined by operators that bind at least as tightly as `least`."""
        first, rest = self._operand(), []
        while (rank := _PRECEDENCE.get(self._next.text, -1)) >= least:
            rest.append((self._take(), self.binary(rank + 1)))
        return Chain(first, tuple(rest)) if rest else first

    def expect(self, text: str, wanted: str) -> None:
        if self._next.text != text:
            raise self._unexpected(wanted)
        self._take()

    def _operand(self) -> Tree:
        if self._depth > config.MAX_NESTING:
            raise self._error(f"The expression nests more than {config.MAX_NESTING} deep.")
        self._depth += 1
        tree = (
            Unary(self._take(), self._operand()) if self._next.text in _UNARY else self._primary()
        )
        self._depth -= 1
        return tree

    def _primary(self) -> Tree:
        if self._next.text in _POINTERS:
            raise self._error(_POINTERS[self._next.text])
        if self._next.kind == "number":
            return self._take()
        if self._next.kind == "name":
            name = self._take()
            if self._next.text == "(":
                return Call(name, self._arguments())
            self.names.setdefault(name.text, name.start)
            return name
        self.expect("(", "an operand")
        tree = self.binary()
        self.expect(")", "an operator or ')'")
        return tree

    def _arguments(self) -> tuple[Tree, ...]:
        self._take()
        arguments = []
        while self._next.text != ")":
            arguments.append(self.binary())
            if self._next.text != ")":
                self.expect(",", "an operator, ',' or ')'")
        self._take()
        return tuple(arguments)

    def _take(self) -> Token:
        token, self._next = self._next, next(self._tokens, self._next)
        return token

    def _unexpected(self, wanted: str) -> OpweaveError:
        found = f"{self._next.text!r:.40}" if self._next.text else "the end"
        return self._error(f"Expected {wanted}, but found {found}.")

    def _error(self, message: str) -> OpweaveError:
        return OpweaveError(located(message, self._text, self._next.start))
