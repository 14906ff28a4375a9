"""The tree of a query. Nodes compare by identity, and one may be shared by several parents."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from opweave.sql.request import SelectError

# Operators inside one another, where `a + b + c` counts two and a run of ANDs or ORs counts one.
# Evaluation takes up to four Python frames a level, of the 1,000 that there are.
MAX_DEPTH = 150


class Key(NamedTuple):
    """A column or member. Unless it is `exact`, it matches in any letter case."""

    name: str
    exact: bool = False

    def matches(self, name: str) -> bool:
        return name == self.name if self.exact else name.lower() == self.name.lower()


class Wildcard(Enum):
    ELEMENTS = "[*]"
    MEMBERS = ".*"


Step = Key | int | Wildcard
Steps = tuple[Step, ...]


@dataclass(eq=False)
class Node:
    args: tuple["Node", ...] = field(default=(), kw_only=True)
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        self.depth = 1 + max((arg.depth for arg in self.args), default=0)
        if self.depth > MAX_DEPTH:
            message = f"The query nests more than {MAX_DEPTH} operators inside one another."
            raise SelectError("UnsupportedSqlStructure", message)


@dataclass(eq=False)
class Literal(Node):
    value: Any


@dataclass(eq=False)
class Path(Node):
    """After analysis the steps start at the row, so that none at all means the row itself."""

    steps: Steps


@dataclass(eq=False)
class Call(Node):
    """An operator or function.

    One that `is_named` by the query is yet to be looked up. AS gives its arguments `labels`.
    """

    name: str
    is_named: bool = False
    labels: tuple[Key | None, ...] = ()


@dataclass(eq=False)
class Pick(Node):
    """Steps into the value of its one argument."""

    steps: Steps


@dataclass(eq=False)
class Aggregate(Node):
    name: str


@dataclass(eq=False)
class ModelCall(Node):
    """`scorer` is the model, with its inputs bound to the arguments."""

    scorer: Any


@dataclass(eq=False)
class Record(Node):
    """An output row with a member for each argument. One without a name gives all of its own."""

    names: tuple[str | None, ...]


class Item(NamedTuple):
    value: Node
    alias: Key | None


class Query(NamedTuple):
    items: tuple[Item, ...]
    table: Steps
    alias: Key | None
    where: Node | None
    limit: int | None


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """Yield each node once."""
    waiting = list(dict.fromkeys(roots))
    seen = set(waiting)
    for node in waiting:
        yield node
        fresh = [arg for arg in dict.fromkeys(node.args) if arg not in seen]
        seen.update(fresh)
        waiting += fresh
