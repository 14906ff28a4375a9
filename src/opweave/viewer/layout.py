"""Placing the items of one scope in rows. The page stretches the rows around open scopes."""

from collections.abc import Collection
from typing import NamedTuple, TypeAlias, cast

from fast_sugiyama import from_edges

# The width of a box in the page and the gap beside it, and the share of that for a passing edge.
_SPACING, _EDGE_WIDTH = 250, 10

Edge: TypeAlias = tuple[int, int]


class Point(NamedTuple):
    x: int
    row: int


class Layout(NamedTuple):
    """`bends` has, for each edge, its point in every row that it passes."""

    positions: list[Point]
    bends: dict[Edge, list[Point]]


def lay_out(count: int, edges: Collection[Edge], upward: Collection[Edge] = ()) -> Layout:
    """Edges may form cycles, as they do between scopes, but none may end where it starts.

    Those that are `upward` close a loop, and are the ones to run against the flow.
    """
    down = {(b, a) if (a, b) in upward else (a, b) for a, b in edges}
    # The library numbers the bends that it adds from 0 up, so items go in as ~0, ~1 and so on.
    given = sorted((~a, ~b) for a, b in down if a < b or (b, a) not in down)
    indices: dict[int, Point] = {}
    routes: dict[Edge, list[Point]] = {}
    left = 0
    for part in _connected_parts(given):
        ((positions, _, _, links),) = from_edges(
            part, vertex_spacing=_SPACING, dummy_vertices=True, dummy_size=_EDGE_WIDTH
        )
        top = max(y for _, (_, y) in positions)
        least = min(x for _, (x, _) in positions)
        points = {
            int(key): Point(left + round(x - least), round((top - y) / _SPACING))
            for key, (x, y) in positions
        }
        indices |= {~key: point for key, point in points.items() if key < 0}
        routes |= _routes(cast(list[Edge], links), points)
        left = max(point.x for point in points.values()) + _SPACING
    for item in range(count):
        if item not in indices:
            indices[item] = Point(left, 0)
            left += _SPACING
    bends = {(a, b): routes.get((a, b)) or routes.get((b, a), [])[::-1] for a, b in sorted(edges)}
    return Layout([indices[item] for item in range(count)], bends)


def _connected_parts(edges: list[Edge]) -> list[list[Edge]]:
    """Given several parts at once, the library gives some bends the numbers of items."""
    groups = {item: {item} for edge in edges for item in edge}
    for start, end in edges:
        if groups[start] is not groups[end]:
            joined = groups[start] | groups[end]
            groups.update(dict.fromkeys(joined, joined))
    parts: dict[int, list[Edge]] = {}
    for edge in edges:
        parts.setdefault(id(groups[edge[0]]), []).append(edge)
    return list(parts.values())


def _routes(links: list[Edge], points: dict[int, Point]) -> dict[Edge, list[Point]]:
    """Join the links from an item through bends to another item."""
    after = {start: end for start, end in links if start >= 0}
    routes = {}
    for start, end in links:
        if start < 0:
            bends = []
            while end >= 0:
                bends.append(points[end])
                end = after[end]
            routes[~start, ~end] = bends
    return routes
