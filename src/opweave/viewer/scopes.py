"""The tree of name scopes, with each scope's level laid out by itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from opweave.viewer.layout import Edge, lay_out
from opweave.viewer.nodes import INPUT, OUTPUT, Entry, is_back_edge

_MAX_DEPTH = 32
# The cost of a layout grows faster than its size, so a larger level is split into parts.
MAX_LEVEL = 300


@dataclass(eq=False)
class _Item:
    """A node, or a scope with `children`."""

    label: str
    node: int | None = None
    children: list[_Item] = field(default_factory=list)
    scopes: dict[str, _Item] = field(default_factory=dict)
    edges: set[Edge] = field(default_factory=set)
    upward: set[Edge] = field(default_factory=set)

    def scope(self, label: str) -> _Item:
        if label not in self.scopes:
            self.scopes[label] = _Item(label)
            self.children.append(self.scopes[label])
        return self.scopes[label]


def scope_tree(entries: Sequence[Entry]) -> dict[str, Any]:
    """Return the outermost scope as JSON data."""
    root = _Item("")
    for index, entry in enumerate(entries):
        if not entry.is_stored:
            *outer, last = _path(entry)
            scope = root
            for label in outer:
                scope = scope.scope(label)
            # A loop or a branch goes in the scope of its own name, with its functions' nodes.
            scope = scope.scopes.get(last, scope) if entry.bodies else scope
            scope.children.append(_Item(last, index))
    _tidy(root)
    paths = _paths(root, ())
    for index, path in paths.items():
        for source in entries[index].sources:
            for (scope, start), (_, end) in zip(paths.get(source, ()), path, strict=False):
                if start != end:
                    scope.edges.add((start, end))
                    if is_back_edge(entries[source].node):
                        scope.upward.add((start, end))
                    break
    return _to_json(root)


def _path(entry: Entry) -> list[str]:
    if entry.node.op in (INPUT, OUTPUT):
        return [entry.name]
    # TFLite's converter joins the names of the ops that it fuses with semicolons.
    return entry.name.partition(";")[0].split("/", _MAX_DEPTH)


def _tidy(scope: _Item) -> None:
    """Put the only item of a scope in that scope's place, and split long levels."""
    for index, child in enumerate(scope.children):
        _tidy(child)
        if len(child.children) == 1:
            scope.children[index] = only = child.children[0]
            only.label = f"{child.label}/{only.label}"
    if len(items := scope.children) > MAX_LEVEL:
        scope.children = [
            _Item(f"part {start // MAX_LEVEL + 1}", children=items[start : start + MAX_LEVEL])
            for start in range(0, len(items), MAX_LEVEL)
        ]


def _paths(
    item: _Item, path: tuple[tuple[_Item, int], ...]
) -> dict[int, tuple[tuple[_Item, int], ...]]:
    """Return, for each node, every scope around it and its item's index in that scope."""
    if item.node is not None:
        return {item.node: path}
    found = {}
    for index, child in enumerate(item.children):
        found.update(_paths(child, (*path, (item, index))))
    return found


def _to_json(item: _Item) -> dict[str, Any]:
    if item.node is not None:
        return {"label": item.label, "node": item.node}
    indices, bends = lay_out(len(item.children), item.edges, item.upward)
    children = zip(item.children, indices, strict=True)
    return {
        "label": item.label,
        "children": [_to_json(child) | index._asdict() for child, index in children],
        "edges": [
            {"from": start, "to": end, "bends": [point._asdict() for point in points]}
            for (start, end), points in bends.items()
        ],
    }
