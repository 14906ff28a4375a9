"""From SQL text to a tree, with BETWEEN, the NOT forms and the simple CASE spelled out."""

import functools
import re
from typing import Any

import lark
from lark import Token

from opweave.errors import suggest
from opweave.sql import timestamps, values
from opweave.sql.request import MAX_EXPRESSION_BYTES, SelectError
from opweave.sql.syntax import Call, Item, Key, Literal, Node, Path, Pick, Query, Step, Wildcard

_RESERVED = re.compile(
    "select|from|where|limit|as|and|or|not|in|is|between|like|null|missing|true|false|case|cast"
)
_CLAUSES = re.compile(r"(?:group|order)\s+by|having|join|union|offset|distinct|\(\s*select", re.I)
_CONSTANTS = {"TRUE": True, "FALSE": False, "NULL": None, "MISSING": values.MISSING}
_TYPE_SYNONYMS = {"integer": "int", "numeric": "decimal", "boolean": "bool"}


@functools.lru_cache(maxsize=16)
def parse(sql: str) -> Query:
    """A query is often run on many files. Analysis builds new nodes, so the tree can be shared."""
    try:
        size = len(sql.encode())
    except UnicodeEncodeError:
        raise SelectError("LexerInvalidChar", "The query is not valid Unicode text.") from None
    if size > MAX_EXPRESSION_BYTES:
        message = f"The query has {size} bytes; the limit is {MAX_EXPRESSION_BYTES}."
        raise SelectError("ExpressionTooLong", message)
    try:
        query: Any = _parser().parse(sql)
    except lark.UnexpectedCharacters as error:
        what = "a quote that is never closed" if error.char in "'\"`" else repr(error.char)
        raise SelectError("LexerInvalidChar", f"The query has {what} {_place(error)}.") from None
    except lark.UnexpectedToken as error:
        raise _unexpected(sql, error) from None
    return query


def _unexpected(sql: str, error: lark.UnexpectedToken) -> SelectError:
    if error.token.type == "$END":
        if not re.search(r"\bfrom\b", sql, re.I):
            return SelectError("ParseSelectMissingFrom", "The query lacks FROM S3Object.")
        return SelectError("ParseUnexpectedToken", "The query ends too soon.")
    message = f"The query has an unexpected {values.shown(str(error.token))} {_place(error)}."
    if _CLAUSES.search(sql):
        message += " There are no joins, subqueries, GROUP BY, ORDER BY, DISTINCT or OFFSET."
    return SelectError("ParseUnexpectedToken", message)


def _place(where: Any) -> str:
    return f"at line {where.line}, column {where.column}"


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark.open(
        "grammar.lark", __file__, parser="lalr", start="query", transformer=_Builder()
    )


def _call(name: str, *args: Node | None) -> Call:
    return Call(name, args=tuple(arg for arg in args if arg is not None))


def _negated(negation: Token | None, node: Node) -> Node:
    return _call("not", node) if negation else node


def _unquoted(token: Token) -> str:
    return token[1:-1].replace(2 * token[0], token[0])


@lark.v_args(inline=True)
class _Builder(lark.Transformer):
    """A method for each rule of the grammar. They run as it is parsed, so nothing recurses."""

    def query(
        self, items: Any, table: Path, alias: Key | None, where: Node | None, limit: Node | None
    ) -> Query:
        count = limit.value if isinstance(limit, Literal) else None
        if limit and (type(count) is not int or count < 0):
            code = "EvaluatorNegativeLimit" if type(count) is int else "ParseExpectedNumber"
            raise SelectError(code, "LIMIT takes a whole number that is not negative.")
        return Query(items, table.steps, alias, where, count)

    def items(self, *items: Item) -> tuple[Item, ...]:
        return items

    arguments = items

    def item(self, value: Node, alias: Key | None) -> Item:
        return Item(value, alias)

    def star(self) -> Item:
        return Item(Path((Wildcard.MEMBERS,)), None)

    def alias(self, name: Key) -> Key:
        return name

    def any_of(self, *args: Node) -> Node:
        return _call("or", *args)

    def all_of(self, *args: Node) -> Node:
        return _call("and", *args)

    def inverted(self, x: Node) -> Node:
        return _call("not", x)

    def binary(self, x: Node, operator: Token, y: Node) -> Node:
        return _call("!=" if operator == "<>" else str(operator), x, y)

    def absent(self, x: Node, negation: Token | None, what: Token) -> Node:
        return _negated(negation, _call(f"is {what.lower()}", x))

    def like(self, x: Node, negation: Token | None, pattern: Node, escape: Node | None) -> Node:
        return _negated(negation, _call("like", x, pattern, escape))

    def between(self, x: Node, negation: Token | None, low: Node, high: Node) -> Node:
        return _negated(negation, _call("and", _call(">=", x, low), _call("<=", x, high)))

    def among(self, x: Node, negation: Token | None, *choices: Node) -> Node:
        match choices:
            case [Call("[]") as array]:
                choices = array.args
        return _negated(negation, _call("in", x, *choices))

    def signed(self, sign: Token, x: Node) -> Node:
        if sign == "-" and isinstance(x, Literal) and values.is_number(x.value):
            # The least INT is written as the negative of a number that is too large for one.
            is_least = x.value == 2**63 and not isinstance(x.value, float)
            return Literal(-(2**63) if is_least else values.negative(x.value))
        return _call(f"unary {sign}", x)

    def number(self, token: Token) -> Node:
        return Literal(_number(token))

    def text(self, string: Key) -> Node:
        return Literal(string.name)

    def timestamp(self, token: Token) -> Node:
        return Literal(timestamps.parse(token[1:-1]))

    def constant(self, token: Token) -> Node:
        return Literal(_CONSTANTS[token.type])

    def call(self, name: Token, arguments: tuple[Item, ...] | None, *steps: Step) -> Node:
        labels = tuple(item.alias for item in arguments or ())
        args = tuple(item.value for item in arguments or ())
        call = Call(str(name), is_named=True, labels=labels, args=args)
        return Pick(steps, args=(call,)) if steps else call

    def cast(self, x: Node, name: Token, precision: Token | None, scale: Token | None) -> Node:
        """Amazon documents that it ignores a DECIMAL's precision and scale."""
        kind = _TYPE_SYNONYMS.get(name.lower(), name.lower())
        if kind not in values.CASTS:
            hint = suggest(name.upper(), map(str.upper, values.CASTS))
            raise SelectError("ParseExpectedTypeName", f"There is no type {name}.{hint}")
        if precision and not (kind == "decimal" and f"{precision}{scale}".isdecimal()):
            message = "Only DECIMAL takes a precision and a scale, which are whole numbers."
            raise SelectError("ParseInvalidTypeParam", message)
        return _call(f"cast as {kind}", x)

    def extract(self, part: Token, x: Node) -> Node:
        return _call("extract", Path((Key(str(part)),)), x)

    def substring(self, *args: Node | None) -> Node:
        return _call("substring", *args)

    def trim_spaces(self, x: Node) -> Node:
        return self.trim(None, None, x)

    def trim(self, side: Token | None, characters: Node | None, x: Node) -> Node:
        return _call(f"trim {(side or 'both').lower()}", x, characters or Literal(" "))

    def case(self, subject: Node | None, *parts: Any) -> Node:
        *branches, otherwise = parts
        if subject:
            branches[::2] = [_call("=", subject, value) for value in branches[::2]]
        return _call("case", *branches, otherwise or Literal(None))

    def array(self, *elements: Node) -> Node:
        return _call("[]", *elements)

    def path(self, *steps: Step) -> Path:
        return Path(steps)

    def index(self, token: Token) -> int:
        if type(index := _number(token)) is not int:
            raise SelectError("InvalidKeyPath", f"The index {_place(token)} is not a whole number.")
        return index

    def elements(self) -> Wildcard:
        return Wildcard.ELEMENTS

    def members(self) -> Wildcard:
        return Wildcard.MEMBERS

    def name(self, token: Token) -> Key:
        if token.type == "QUOTED_NAME":
            return Key(_unquoted(token), exact=True)
        if _RESERVED.fullmatch(token.lower()):
            raise SelectError(
                "ParseUnexpectedKeyword",
                f"The query has an unexpected {token.upper()} {_place(token)}. "
                f'As a name, a reserved word needs double quotes: "{token}".',
            )
        return Key(str(token))

    def string(self, token: Token) -> Key:
        return Key(_unquoted(token), exact=True)


def _number(text: str) -> Any:
    if "e" in text.lower():
        return float(text)
    return values.to_decimal(str(text)) if "." in text else values.whole_number(text)
