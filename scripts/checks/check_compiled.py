"""Check compiled models against a zoo's recorded outputs, where they are meant to run.

    python scripts/checks/check_compiled.py ZOO [NAME ...] [--target avx2] [--library]

Each model is compiled, and then run by the zoo's own check in a process that can import only NumPy
and the packages that the file names. With --library, those without host ops are also run as shared
libraries.
"""

import argparse
import importlib.metadata
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import opweave as ow

_CHOICES = "signature", "tags", "inputs", "outputs"


class OnlyDeclared:
    """Hides every installed package but these."""

    def __init__(self, allowed):
        self.hidden = set(importlib.metadata.packages_distributions()) - {*allowed}

    def find_spec(self, name, path=None, target=None):
        if name in self.hidden:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def run_check(folder, load):
    sys.path.insert(0, str(folder.parents[1] / "zoo"))
    ow.load = lambda *args, **kwargs: load()
    meta = json.loads((folder / "meta.json").read_text())
    return importlib.import_module("check").check(folder, meta, "native")


def run_compiled(folder, path):
    named = ow.load_compiled(path, verify=True).instance.file.container.root["packages"]
    allowed = {"numpy", "opweave", *(name.partition(".")[0] for name in named)}
    sys.meta_path.insert(0, OnlyDeclared(allowed))
    return run_check(folder, lambda: ow.load_compiled(path))


def run_library(folder, model, scratch, target):
    from opweave.compiled.library.source import write_library
    from opweave.compiled.writing import Signature

    sys.path.insert(0, str(Path(__file__).parents[2] / "tests/compiled"))
    try:
        write_library(Signature.of(model, []), scratch, "model", target, None)
    except ow.UnsupportedError as error:
        return print(f"     no library: {error.message}"[:400])
    instance = importlib.import_module("c_library").Instance(scratch)

    def call(inputs):
        return instance(*(np.array(part, order="C") for part in model.flatten(inputs)))

    return run_check(folder, lambda: call)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--target")
    parser.add_argument("--library", action="store_true")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return run_compiled(args.zoo.absolute(), args.child)
    failed, load = 0, ow.load
    for name in args.names or sorted(path.parent.name for path in args.zoo.glob("*/meta.json")):
        folder = (args.zoo / name).absolute()
        meta = json.loads((folder / "meta.json").read_text())
        model = load(folder / meta["path"], **{key: meta[key] for key in _CHOICES if meta.get(key)})
        with tempfile.TemporaryDirectory() as scratch:
            ow.compile(model, path := Path(scratch, "model.opweave"), target=args.target)
            child = [sys.executable, __file__, folder, "--child", path]
            done = subprocess.run(child, capture_output=True, text=True)
            problem = (done.stderr.strip() or "crashed")[-300:] if done.returncode else None
            if args.library and not problem:
                problem = run_library(folder, model, Path(scratch), args.target)
        print(f"FAIL {name}: {problem}" if problem else f"ok   {name}", flush=True)
        failed += bool(problem)
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
