"""From a parsed query to a plan: names resolved, calls checked, and the needs of each column."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from opweave.errors import suggest
from opweave.models.model import Model
from opweave.sql import timestamps, values
from opweave.sql.evaluation import aggregates, like
from opweave.sql.evaluation.functions import FUNCTIONS
from opweave.sql.evaluation.models import Scorer
from opweave.sql.evaluation.numeric import is_short_number
from opweave.sql.request import SelectError
from opweave.sql.syntax import (
    Aggregate,
    Call,
    Item,
    Key,
    Literal,
    ModelCall,
    Node,
    Path,
    Pick,
    Query,
    Record,
    Steps,
    Wildcard,
    walk,
)

_TABLE = "S3Object"
_SYNONYMS = {"character_length": "char_length"}
_MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_PARTS: dict[str, tuple[str, ...]] = dict.fromkeys(("date_add", "date_diff"), timestamps.PARTS)
_PARTS["extract"] = timestamps.PARTS + timestamps.ZONE_PARTS
_COUNTS = {name: function.counts for name, function in FUNCTIONS.items() if function.counts}
_COUNTS |= dict.fromkeys(aggregates.NAMES, (1,)) | {"utcnow": (0,)}
_NUMERIC = {*values.ARITHMETIC, "unary -", "unary +", "cast as int", "cast as float"}
_NUMERIC |= {"cast as decimal"}
_BUILT_IN = {*_COUNTS, *_SYNONYMS, "coalesce"}


@dataclass
class Need:
    """What a query does with a column, which tells a reader how early it may convert it.

    A use is "int" or "float" for a CAST, "compared" beside a short number, "operand" in
    arithmetic, and otherwise "any". A column that `is_optional` may be an alias instead.
    """

    uses: set[str] = field(default_factory=set)
    tells_missing: bool = False
    is_optional: bool = True


@dataclass(frozen=True)
class QueryPlan:
    """`names` is None for `SELECT *`, whose one item is the row."""

    names: tuple[str, ...] | None
    items: tuple[Node, ...]
    aggregates: tuple[Aggregate, ...]
    expansion: Steps
    where: Node | None
    limit: int | None
    needs: Mapping[Steps, Need]
    size: int
    calls_models: bool


def analyse(
    query: Query, models: Mapping[str, Model], has_columns: bool, is_lenient: bool
) -> QueryPlan:
    """With `has_columns` a row is always a record, so that a lone name is a column, not the row.

    Amazon has neither `*` beside other items nor aliases in WHERE. They are allowed if the query
    `is_lenient`, and for the sake of a model.
    """
    resolver = _Resolver(query, models, has_columns)
    items = tuple(resolver.argument(item.value) for item in query.items)
    names = tuple((_name(item) or Key(f"_{at}")).name for at, item in enumerate(query.items, 1))
    stars = [resolver.is_star(item.value) for item in query.items]
    resolver.aliases = [
        (given.alias, item)
        for given, item in zip(query.items, items, strict=True)
        if given.alias and _may_stand_for(given.alias, item, is_lenient)
    ]
    if any(is_star and item.alias for is_star, item in zip(stars, query.items, strict=True)):
        raise SelectError("ParseAsteriskIsNotAloneInSelectList", "* cannot have an alias.")
    if any(stars) and len(items) > 1:
        if not is_lenient and not any(isinstance(node, ModelCall) for node in walk(items)):
            message = "* must stand alone in the select list."
            raise SelectError("ParseAsteriskIsNotAloneInSelectList", message)
        members = (None if is_star else name for is_star, name in zip(stars, names, strict=True))
        items = (Record(tuple(members), args=items),)
    where = resolver.resolve(query.where) if query.where else None
    conditions = [where] if where else []
    found = tuple(node for node in walk(items) if isinstance(node, Aggregate))
    inner = walk([*conditions, *(each.args[0] for each in found)])
    if any(isinstance(node, Aggregate) for node in inner):
        message = "An aggregate cannot be in WHERE or in another aggregate."
        raise SelectError("UnsupportedSqlStructure", message)
    if found and _reads_rows(items):
        message = (
            "The select list has an aggregate beside a value of one row; there is no GROUP BY."
        )
        raise SelectError("UnsupportedSqlStructure", message)
    nodes = list(walk([*items, *conditions]))
    return QueryPlan(
        names=None if any(stars) else names,
        items=items,
        aggregates=found,
        expansion=query.table[2:],
        where=where,
        limit=query.limit,
        needs=_needs(nodes, [*items, *conditions]),
        size=sum(isinstance(node, Call) for node in nodes),
        calls_models=any(isinstance(node, ModelCall) for node in nodes),
    )


def _name(item: Item) -> Key | None:
    if item.alias is None and isinstance(item.value, Path | Pick):
        last = item.value.steps[-1]
        return last if isinstance(last, Key) else None
    return item.alias


def _may_stand_for(alias: Key, item: Node, is_lenient: bool) -> bool:
    """In `CAST(n AS INT) AS n`, the name stays the column's, even in a row that lacks it."""
    nodes = list(walk([item]))
    if not is_lenient and not any(isinstance(node, ModelCall) for node in nodes):
        return False
    keys = [node.steps[0] for node in nodes if isinstance(node, Path) and node.steps]
    is_own = any(isinstance(key, Key) and key.name.lower() == alias.name.lower() for key in keys)
    return not is_own and not any(isinstance(node, Aggregate) for node in nodes)


def _reads_rows(items: tuple[Node, ...]) -> bool:
    level = set(items)
    while level and not any(isinstance(node, Path) for node in level):
        level = {arg for node in level if not isinstance(node, Aggregate) for arg in node.args}
    return bool(level)


def _needs(nodes: list[Node], roots: list[Node]) -> dict[Steps, Need]:
    needs = {node.steps: Need() for node in nodes if isinstance(node, Path)}
    # The output takes a column as an array literal does: whole, and telling MISSING from NULL.
    output = Call("[]", args=tuple(root for root in roots if isinstance(root, Path)))
    for parent in [*nodes, output]:
        name, use = parent.name if isinstance(parent, Call | Aggregate) else "", "any"
        if name in ("cast as int", "cast as float"):
            use = name.removeprefix("cast as ")
        elif name in (*values.ARITHMETIC, "sum", "avg", "min", "max"):
            use = "operand"
        elif name in (*_MIRRORED, "in") and all(
            isinstance(arg, Literal) and is_short_number(arg.value) for arg in parent.args[1:]
        ):
            use = "compared"
        for arg in parent.args:
            if isinstance(arg, Path):
                needs[arg.steps].uses.add(use)
                is_whole = isinstance(parent, Record) or name in ("[]", "is missing", "or alias")
                needs[arg.steps].tells_missing |= is_whole
                needs[arg.steps].is_optional &= name == "or alias"
    return needs


class _Resolver:
    """Rebuilds expressions. Equal ones become one node, so that each is evaluated once."""

    def __init__(self, query: Query, models: Mapping[str, Model], has_columns: bool) -> None:
        table, *steps = query.table
        assert isinstance(table, Key)
        if table.name.lower() != _TABLE.lower():
            message = f"There is no table {table.name!r}: the input is always called {_TABLE}."
            raise SelectError("UnsupportedSqlStructure", message)
        if steps and steps[0] is not Wildcard.ELEMENTS:
            raise SelectError("InvalidKeyPath", f"A path in FROM must start with {_TABLE}[*].")
        implied = steps[-1].name if steps and isinstance(steps[-1], Key) else "_1"
        self._row_names = [query.alias.name] if query.alias else [implied, _TABLE]
        self._models, self._has_columns = models, has_columns and len(steps) < 2
        self._now = timestamps.from_epoch(time.time_ns() // 1000, 10**6)
        self._resolved: dict[Node, Node] = {}
        self._shared: dict[object, Node] = {}
        self._without_blanks: dict[Node, Node] = {}
        # The items that WHERE may name, by their aliases.
        self.aliases: list[tuple[Key, Node]] = []

    def is_star(self, node: Node) -> bool:
        return isinstance(node, Path) and self._from_row(node.steps) == (Wildcard.MEMBERS,)

    def argument(self, node: Node) -> Node:
        """Resolve a node that may be `*`, which becomes the row."""
        return self._share(Path(()), ()) if self.is_star(node) else self.resolve(node)

    def resolve(self, node: Node) -> Node:
        if node not in self._resolved:
            match node:
                case Literal(value):
                    found = self._share(node, (type(value), values.text(value)))
                case Path(steps):
                    found = self._aliased(steps) or self._path(self._from_row(steps))
                case Pick(steps):
                    found = self._pick(self.resolve(node.args[0]), steps)
                case Call():
                    found = self._call(node)
            self._resolved[node] = found
        return self._resolved[node]

    def _share(self, node: Node, detail: object) -> Node:
        return self._shared.setdefault((type(node), detail, node.args), node)

    def _path(self, steps: Steps) -> Node:
        return self._share(Path(steps), steps)

    def _aliased(self, steps: Steps) -> Node | None:
        """As in other SQL, a column comes before an alias. The input tells which is meant."""
        first = steps[0]
        if not isinstance(first, Key) or self._from_row(steps) != steps:
            return None
        for alias, item in self.aliases:
            if first.matches(alias.name):
                value = self._pick(item, steps[1:]) if steps[1:] else item
                args = self._path(steps[:1]), self._path(steps), value
                return self._share(Call("or alias", args=args), "or alias")
        return None

    def _blank_as_null(self, node: Node) -> Node:
        """Let empty fields pass through the arithmetic in a model's argument, as NULL."""
        if isinstance(node, Call) and node.name in _NUMERIC and node not in self._without_blanks:
            args = tuple(
                self._share(Call("blank as null", args=(arg,)), "blank as null")
                if isinstance(arg, Path)
                else self._blank_as_null(arg)
                for arg in node.args
            )
            self._without_blanks[node] = self._share(Call(node.name, args=args), node.name)
        return self._without_blanks.get(node, node)

    def _from_row(self, steps: Steps) -> Steps:
        first = steps[0]
        names_row = isinstance(first, Key) and any(map(first.matches, self._row_names))
        return steps[1:] if names_row and (len(steps) > 1 or not self._has_columns) else steps

    def _pick(self, base: Node, steps: Steps) -> Node:
        if isinstance(base, ModelCall):
            steps = base.scorer.steps_into_result(steps)
        return self._share(Pick(steps, args=(base,)), steps)

    def _call(self, node: Call) -> Node:
        name, args = node.name, node.args
        if node.is_named:
            if name.lower() not in _BUILT_IN:
                return self._model_call(node)
            name = _SYNONYMS.get(name.lower(), name.lower())
            self._check_arguments(name, node)
        if name == "utcnow":
            return Literal(self._now)
        if name == "count" and self.is_star(args[0]):
            args = (Literal(True),)
        if name in _PARTS:
            args = (_date_part(name, args[0]), *args[1:])
        args = tuple(map(self.resolve, args))
        if name in aggregates.NAMES:
            return self._share(Aggregate(name, args=args), name)
        if name in _MIRRORED and isinstance(args[0], Literal):
            name, args = _MIRRORED[name], args[::-1]
        constants = [arg.value if isinstance(arg, Literal) else None for arg in args]
        if name == "like" and all(isinstance(each, str) for each in constants[1:]):
            like.pattern(*constants[1:])
        return self._share(Call(name, args=args), name)

    def _check_arguments(self, name: str, node: Call) -> None:
        count = len(node.args)
        if count not in _COUNTS.get(name, [max(count, 1)]):
            wanted = _COUNTS[name][0] if name in _COUNTS else "at least 1"
            message = f"{name.upper()} got {count} arguments, but takes {wanted}."
            raise SelectError("EvaluatorInvalidArguments", message)
        if any(node.labels) or (name != "count" and any(map(self.is_star, node.args))):
            message = f"The arguments of {name.upper()} can have neither * nor AS."
            raise SelectError("EvaluatorInvalidArguments", message)

    def _model_call(self, node: Call) -> Node:
        name = node.name if node.name in self._models else None
        if not (name := name or values.find_name(Key(node.name), self._models)):
            hint = suggest(node.name.lower(), [*self._models, *sorted(_BUILT_IN)])
            message = f"There is no function or model {node.name!r}.{hint}"
            raise SelectError("UnsupportedFunction", message)
        args = tuple(self._blank_as_null(self.argument(arg)) for arg in node.args)
        is_row = [self.is_star(arg) for arg in node.args] == [True]
        names = tuple(map(_name, map(Item, node.args, node.labels)))
        scorer = Scorer(name, self._models[name], None if is_row else names, any(node.labels))
        return self._share(ModelCall(scorer, args=args), (name, names, node.labels))


def _date_part(function: str, node: Node) -> Literal:
    match node:
        case Path([Key(part)]) | Literal(str(part)) if part.lower() in _PARTS[function]:
            return Literal(part.lower())
    parts = ", ".join(_PARTS[function]).upper()
    raise SelectError("ParseExpectedDatePart", f"{function.upper()} starts with one of {parts}.")
