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
_BUILT_IN = {*_COUNTS, *_SYNONYMS, "coalesce"}


@dataclass
class Need:
    """What a query does with a column, which tells a reader how early it may convert it.

    A use is "int" or "float" for a CAST, "compared" beside a short number, and otherwise "any".
    """

    uses: set[str] = field(default_factory=set)
    tells_missing: bool = False


@dataclass(frozen=True)
class Plan:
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


def analyse(query: Query, models: Mapping[str, Model], has_columns: bool) -> Plan:
    """With `has_columns` a row is always a record, so that a lone name is a column, not the row."""
    resolver = _Resolver(query, models, has_columns)
    is_star = any(resolver.is_star(item.value) for item in query.items)
    if is_star and (len(query.items) > 1 or query.items[0].alias):
        raise SelectError(
            "ParseAsteriskIsNotAloneInSelectList", "* must stand alone in the select list."
        )
    items = tuple(resolver.argument(item.value) for item in query.items)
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
    names = (_name(item) or Key(f"_{at}") for at, item in enumerate(query.items, 1))
    return Plan(
        names=None if is_star else tuple(key.name for key in names),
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
        name, use = parent.name if isinstance(parent, Call) else "", "any"
        if name in ("cast as int", "cast as float"):
            use = name.removeprefix("cast as ")
        elif name in (*_MIRRORED, "in") and all(
            isinstance(arg, Literal) and is_short_number(arg.value) for arg in parent.args[1:]
        ):
            use = "compared"
        for arg in parent.args:
            if isinstance(arg, Path):
                needs[arg.steps].uses.add(use)
                needs[arg.steps].tells_missing |= name in ("[]", "is missing")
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
                    found = self._share(Path(self._from_row(steps)), self._from_row(steps))
                case Pick(steps):
                    found = self._pick(self.resolve(node.args[0]), steps)
                case Call():
                    found = self._call(node)
            self._resolved[node] = found
        return self._resolved[node]

    def _share(self, node: Node, detail: object) -> Node:
        return self._shared.setdefault((type(node), detail, node.args), node)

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
        args = tuple(map(self.argument, node.args))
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
