"""What importing the package costs, and what editors learn of it. See typing_example.py too."""

import graphlib
import inspect
import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import grimp
import pytest

import opweave as ow
from opweave.cli import main

ROOT = Path(__file__).parent.parent


def imported_by(code, before="pass"):
    script = f"import sys; {before}; old = set(sys.modules); {code}; print(*set(sys.modules) - old)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def test_importing_the_package_imports_nothing_else():
    assert imported_by("import opweave") == {"opweave"}


def test_a_result_needs_only_numpy():
    code = "import opweave as ow; x = ow.Tensor(numpy.ones(1)); x.shape, x.tolist(), x.item()"
    modules = imported_by(code, before="import numpy")
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {"opweave"}
    assert not modules & {"opweave.core.primitive", "opweave.ir.graph", "opweave.operations"}


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"opweave {ow.__version__}\n"
    assert re.fullmatch(r"\d+\.\d+\.\d+", ow.__version__)


def public_callables(name, value, internal):
    if isinstance(value, ModuleType):
        for key in getattr(value, "__all__", ()):
            yield from public_callables(f"{name}.{key}", getattr(value, key), internal)
    elif callable(value):
        yield name, value
        if isinstance(value, type) and not issubclass(value, Exception | tuple | str):
            for key, member in inspect.getmembers(value):
                is_public = not key.startswith("_") and f"{value.__name__}.{key}" not in internal
                if is_public and (callable(member) or isinstance(member, property)):
                    yield f"{name}.{key}", member


def test_every_public_callable_has_a_docstring():
    script = runpy.run_path(str(ROOT / "scripts" / "make_api_listing.py"))
    roots = {"ow": ow}
    for module, _, name in (path.rpartition(".") for path in script["HANDED_OUT"]):
        roots[name] = getattr(import_module(f"opweave.{module}"), name)
    found = dict(x for root in roots.items() for x in public_callables(*root, script["INTERNAL"]))
    assert len(found) > 200
    # A dataclass or named tuple that has none is given its signature as one.
    texts = {name: inspect.getdoc(value) or "" for name, value in found.items()}
    missing = [name for name, text in texts.items() if re.match(r"$|\w+\(.*\)$", text)]
    assert not missing, " ".join(missing)


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions count, and so do those for type checkers alone."""
    graph = grimp.build_graph("opweave", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(imports) > 300
    graphlib.TopologicalSorter(imports).prepare()  # Its error names the cycle.
