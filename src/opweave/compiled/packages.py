"""Finding the packages that a compiled model's host steps need."""

import ast
import functools
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_PRESENT = {*sys.stdlib_module_names, "numpy", "__main__"}


def needed_by(modules: Iterable[str]) -> dict[str, str]:
    """Return the name to install for each package that these modules import, by its import name."""
    seen, waiting = set(modules), list(modules)
    own = set(seen)
    while waiting:
        if (module := waiting.pop()).partition(".")[0] == "opweave":
            # A host function may import on first use. What other functions import is not needed.
            new = set(_imports(module, inside_functions=module in own)) - seen
            seen |= new
            waiting += new
    roots = {module.partition(".")[0] for module in seen} - _PRESENT - {"opweave"}
    if "google" in roots:  # A namespace that many packages share.
        roots.remove("google")
        return {**_distributions(roots), "google.protobuf": "protobuf"}
    return _distributions(roots)


def _distributions(roots: set[str]) -> dict[str, str]:
    known = importlib.metadata.packages_distributions() if roots else {}
    return {root: known[root][0] for root in sorted(roots) if root in known}


def _imports(module: str, inside_functions: bool) -> Iterator[str]:
    if (tree := _tree(module)) is None:
        return
    for node in ast.walk(tree) if inside_functions else tree.body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        match node:
            case ast.Call(ast.Attribute(attr="import_module"), [ast.Constant(str(name))]):
                yield name


@functools.cache
def _tree(module: str) -> ast.Module | None:
    base = Path(__file__).parents[2].joinpath(*module.split("."))
    paths = (path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file())
    return next((ast.parse(path.read_bytes()) for path in paths), None)
