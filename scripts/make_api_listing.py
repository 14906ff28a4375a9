"""Write docs/api.txt, the listing of all that users may rely on, and the package's stub."""

import ast
import asyncio
import inspect
import itertools
import re
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import griffe
import numpy as np
import typer

import opweave as ow
from opweave.cli import make_app
from opweave.serve.models import rest, rpc, rpc_support
from opweave.serve.s3 import app as s3
from opweave.serve.s3 import download, listing
from opweave.serve.s3.store import Store

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.txt"
# The listing at the last release. Each of its lines is a promise.
RELEASED = PAGE.parents[1] / "tests" / "fixtures" / "released" / "api.txt"
STUB = Path(ow.__file__).with_suffix(".pyi")
HEAD = """\
# The public API of opweave. scripts/make_api_listing.py writes this file, and a test compares it
# with the code. What is not listed is internal. The ops of ow.raw are in ops.md.
# Where a name has two lines, the first is its released form, which the second extends.
"""

# Users get objects of these classes from calls, so the members are public but no constructor is.
HANDED_OUT = [
    "cluster.report.Outcome",
    "core.device.Device",
    "core.tensor.Tensor",
    "execution.function.Function",
    "lite.interpreter.SignatureRunner",
    "models.model.Model",
    "frontends.tensorflow.catalog.OpInfo",
    "frontends.tensorflow.export.named.GraphFunction",
    "frontends.tensorflow.export.named.GraphTensor",
    "models.specs.KernelProfile",
    "parallel.handle.Handle",
    "train.history.History",
]
# These have no underscore only because other modules of the package use them.
INTERNAL = {
    "GraphTensor.endpoint",
    "Model.flatten",
    "Model.instance",
    "Model.trace",
    "Tensor.type",
    "Variable.type",
}
# The special methods that give a caller nothing to rely on.
_MACHINERY = re.compile(
    "__(init|post_init|slots|repr|str|hash|del|get|[gs]etstate|setitem|array_priority)__"
)


class _UnpackedAttributes(griffe.Extension):
    """griffe overlooks the targets of `a, b = ...` in a class and `self.a, self.b = ...`."""

    def on_class_members(self, *, node: Any, cls: griffe.Class, **_: Any) -> None:
        constructors = [each for each in node.body if getattr(each, "name", "") == "__init__"]
        for body, prefix in [(node.body, ""), *((each.body, "self.") for each in constructors)]:
            for target in (each.targets[0] for each in body if isinstance(each, ast.Assign)):
                for text in map(ast.unparse, target.elts if isinstance(target, ast.Tuple) else ()):
                    if text.startswith(prefix) and (name := text[len(prefix) :]) not in cls.members:
                        cls.set_member(name, griffe.Attribute(name))


def _annotated(text: str, mark: str, annotation: object) -> str:
    return text if str(annotation) in ("None", "Any") else f"{text}{mark}{annotation}"


def _written_signature(function: griffe.Function, *, is_method: bool = False) -> str:
    """Spell it as the source does, which is the same in every version of Python."""
    kinds, parts = griffe.ParameterKind, []
    parameters = list(function.parameters)[is_method:]
    for kind, group in itertools.groupby(parameters, lambda parameter: parameter.kind):
        if kind is kinds.keyword_only and not (parts and parts[-1].startswith("*")):
            parts.append("*")
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(kind, "")
        for parameter in group:
            text = _annotated(stars + parameter.name, ": ", parameter.annotation)
            if parameter.default is not None and not stars:
                text += f"{' = ' if ':' in text else '='}{parameter.default}"
            parts.append(text)
        if kind is kinds.positional_only:
            parts.append("/")
    return _annotated(f"({', '.join(parts)})", " -> ", function.returns)


def _live_signature(function: Any) -> str:
    """For a function that is made or renamed by other code, and so has no `def` of its name."""
    bare = inspect.Parameter.empty
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=bare) for each in parameters]))


def _class_lines(name: str, found: griffe.Class) -> Iterator[str]:
    members = found.all_members
    bases = f"  # {', '.join(map(str, found.bases))}" if name.endswith("Error") else ""
    if found.path.removeprefix("opweave.") in HANDED_OUT:
        yield f"class {name}"
    elif "NamedTuple" in map(str, found.bases):
        fields = (f"{each.name}: {each.annotation}" for each in found.attributes.values())
        yield f"class {name}({', '.join(fields)})"
    elif "__init__" in members:
        yield f"class {name}{_written_signature(members['__init__'], is_method=True)}{bases}"
    else:
        yield f"class {name}()"
    for key, member in sorted(members.items()):
        is_private = key.startswith("_") and not (key.startswith("__") and key.endswith("__"))
        if is_private or _MACHINERY.fullmatch(key) or f"{found.name}.{key}" in INTERNAL:
            continue
        if member.is_function:
            is_method = "staticmethod" not in member.labels
            yield f"{name}.{key}{_written_signature(member, is_method=is_method)}"
        else:
            yield _annotated(f"{name}.{key}", ": ", member.annotation)


def _module_lines(prefix: str, module: ModuleType, package: griffe.Module) -> Iterator[str]:
    for key in sorted(module.__all__):
        name, value = f"{prefix}.{key}", getattr(module, key)
        if isinstance(value, ModuleType):
            yield f"module {name}"
            if value is not ow.raw:
                yield from _module_lines(name, value, package)
        elif isinstance(value, type):
            yield from _class_lines(name, _definition(value, package))
        elif isinstance(value, np.dtype):
            yield f"{name}: dtype"
        elif not callable(value):
            yield f"{name} = {value!r}"
        elif value.__code__.co_qualname != key:
            yield name + _live_signature(value)
        else:
            yield name + _written_signature(_definition(value, package))


def _definition(value: Any, package: griffe.Module) -> Any:
    return package.modules_collection[f"{value.__module__}.{value.__qualname__}"]


def python_names() -> Iterator[str]:
    package = griffe.load(
        "opweave",
        search_paths=[Path(ow.__file__).parents[1]],
        extensions=griffe.load_extensions(_UnpackedAttributes),
    )
    yield "ow.__version__: str"
    yield from _module_lines("ow", ow, package)
    for found in (package[path] for path in HANDED_OUT):
        if found.name not in ow.__all__:
            yield from _class_lines(found.name, found)


def commands() -> Iterator[str]:
    yield from (f"opweave {_option(each)}" for each in typer.main.get_command(make_app()).params)
    for name, command in sorted(typer.main.get_command(make_app()).commands.items()):
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield " ".join(["opweave", name, *map(_argument, arguments)])
        options = (each for each in command.params if each.param_type_name == "option")
        yield from sorted(f"opweave {name} {_option(each)}" for each in options)


def _argument(argument: Any) -> str:
    text = (argument.metavar or argument.name.upper()).removesuffix("...")
    text += "..." * (argument.nargs == -1)
    return text if argument.required or re.fullmatch(r"\[\w+\]", text) else f"[{text}]"


def _option(option: Any) -> str:
    text = ", ".join([*option.opts, *option.secondary_opts])
    if not option.is_flag:
        text += f" {option.metavar or 'VALUE'}{'...' * option.multiple}"
    if option.required:
        text += " (required)"
    elif option.default is not None and option.default is not False and option.default != "":
        text += f" (default: {option.default})"
    return text + (f" (or ${option.envvar})" if option.envvar else "")


def rest_routes() -> Iterator[str]:
    """The application has no table of routes, so read what its conditions compare `path` with."""
    routes = set()
    for branch in ast.walk(ast.parse(inspect.getsource(rest.RestApp))):
        if isinstance(branch, ast.If | ast.IfExp):
            words = list(_words(branch.test))
            method = next((word for word in words if word.isalpha() and word.isupper()), "GET")
            routes |= {(word, method) for word in words if word.startswith("/")}
    return (f"{method} {path}" for path, method in sorted(routes))


def _words(node: ast.AST) -> Iterator[str]:
    """Yield the strings and patterns in a condition, but for those that are a call's arguments."""
    value = vars(rest).get(node.id) if isinstance(node, ast.Name) else None
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(value, tuple):
        yield from value
    elif isinstance(value, re.Pattern):
        text = re.sub(
            r"\((?:\?P<(\w+)>)?\[[^()]*\)", lambda m: f"{{{m[1] or 'name'}}}", value.pattern
        )
        yield re.sub(r"\(\?i\)|\?P<\w+>", "", text)
    for child in [node.func] if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
        yield from _words(child)


def grpc_methods() -> Iterator[str]:
    with mock.patch("grpc.method_handlers_generic_handler", lambda *service: service):
        service = mock.Mock(**{"settings.max_request_bytes": 1})
        services = [
            *rpc.RpcMethods(service).handlers(),
            *rpc_support.StandardServices(service).handlers(),
        ]
    yield from sorted(f"/{service}/{method}" for service, methods in services for method in methods)


def s3_routes() -> Iterator[str]:
    """Ask the application, with no socket, which requests it takes for an operation."""
    methods = ("GET", "HEAD", "POST", "PUT", "DELETE")
    targets = ("/", "/{bucket}", "/{bucket}?location", "/{bucket}/{key}", "/{bucket}/{key}?select")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bucket").mkdir()
        Path(folder, "bucket", "key").touch()
        application = s3.Application(Store(Path(folder)), {}, None)
        for target, method in itertools.product(targets, methods):
            if asyncio.run(_status(application, method, re.sub("[{}]", "", target))) not in (
                404,
                405,
            ):
                yield f"{method} {target}"
    for module, target in ((listing, "/{bucket}"), (download, "/{bucket}/{key}")):
        for name in sorted(_query_parameters(module)):
            yield f"GET {target}?{name}=VALUE"


async def _status(application: s3.Application, method: str, target: str) -> int:
    path, _, query = target.partition("?")
    scope = {"type": "http", "method": method, "headers": [], "path": path}
    scope |= {"raw_path": path.encode(), "query_string": query.encode()}
    incoming, sent = asyncio.Queue(), asyncio.Queue()
    incoming.put_nowait({"type": "http.request"})
    await application(scope, incoming.get, sent.put)
    return sent.get_nowait()["status"]


def _query_parameters(module: ModuleType) -> Iterator[str]:
    for call in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(call, ast.Call) and ast.unparse(call.func) == "query.get":
            name = call.args[0]
            for choice in [name.body, name.orelse] if isinstance(name, ast.IfExp) else [name]:
                yield ast.unparse(choice).removeprefix("f").strip("'")


def page() -> str:
    sections = {
        "Python, after `import opweave as ow`": python_names(),
        "Commands": commands(),
        "opweave serve: HTTP": rest_routes(),
        "opweave serve: gRPC": grpc_methods(),
        "opweave serve-s3": s3_routes(),
    }
    released = {_subject(line): line for line in RELEASED.read_text().splitlines()}
    text = HEAD
    for title, lines in sections.items():
        text += f"\n# {title}\n"
        for line in lines:
            old = released.get(_subject(line), line)
            text += f"{old}\n{line}\n" if old != line and extends(line, old) else f"{line}\n"
    return text


_LIMIT = re.compile(r"(opweave \S+ --max_\w+) VALUE \(default: (\d+)\)")


def _subject(line: str) -> str:
    """Return the Python name or the limit that a line is about, or else the line."""
    if limit := _LIMIT.fullmatch(line):
        return limit[1]
    found = re.match(r"(?:class )?(\w+\.[\w.]+|[A-Z][a-z]\w+)(?=[(:]|$)", line)
    return found[1] if found else line


def _signature(line: str) -> inspect.Signature:
    """Read a line's parameters, with each default as its text."""
    parameters = line[line.index("(") :].partition("  # ")[0]
    arguments = ast.parse(f"def f{parameters}: ...").body[0].args
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    for defaults in (arguments.defaults, arguments.kw_defaults):
        defaults[:] = [each and ast.Constant(ast.unparse(each)) for each in defaults]
    return inspect.signature(eval(f"lambda {ast.unparse(arguments)}: None"))


def extends(line: str, old: str) -> bool:
    """Tell whether every use that the old line allowed still fits, with the same defaults."""
    if (raised := _LIMIT.fullmatch(line)) and (limit := _LIMIT.fullmatch(old)):
        return int(raised[2]) > int(limit[2])
    if "(" not in old or "(" not in line:
        return "(" not in old and ("(" not in line or old.endswith("__"))
    now, before = _signature(line).parameters, _signature(old).parameters
    for place, each in enumerate(before.values()):
        if (kept := now.get(each.name)) is None or kept.kind != each.kind:
            return False
        if each.kind <= each.POSITIONAL_OR_KEYWORD and list(now).index(each.name) != place:
            return False
        if each.default not in (each.empty, kept.default):
            return False
    added = [each for name, each in now.items() if name not in before]
    return all(
        each.default is not each.empty or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        for each in added
    )


def stub() -> str:
    text = "# scripts/make_api_listing.py writes this from the tables in __init__.py.\n# fmt: off\n"
    homes = {"opweave": " ".join(ow._MODULES)} | {f"opweave.{m}": n for m, n in ow._NAMES.items()}
    for module, names in homes.items():
        # A stub exports only what it imports under a name.
        listed = ", ".join(f"{name}~as~{name}" for name in names.split())
        if len(f"from {module} import {listed}") > 100:
            listed = f"(\n{textwrap.indent(textwrap.fill(listed, 96), '    ')}\n)"
        text += f"from {module} import {listed.replace('~', ' ')}\n"
    return text + "\n__version__: str\n"


if __name__ == "__main__":
    STUB.write_text(stub())
    PAGE.write_text(page())
