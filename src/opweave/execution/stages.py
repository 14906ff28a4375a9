"""The stages that turn a traced graph into a program."""

import importlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opweave import config
from opweave.backends.base import Backend
from opweave.core.device import HOST
from opweave.core.variable import Variable
from opweave.execution.lock import Lock
from opweave.execution.options import BACKENDS, Options
from opweave.execution.program import Program, Roles
from opweave.execution.scatters import defer_scatters
from opweave.execution.tracing import Tracing
from opweave.execution.weights import Preparation
from opweave.ir.graph import Graph
from opweave.ir.text import to_text
from opweave.ir.verify import verify
from opweave.passes.in_place import update_in_place
from opweave.passes.prepare import split_prepare
from opweave.passes.rewrite import rewrite

_serials = itertools.count()


class Lowered(NamedTuple):
    """A graph that is ready for its back end: `run` captures the outputs of `prepare`."""

    prepare: Graph
    run: Graph
    roles: Roles
    variables: Sequence[Variable]


def compile_program(
    tracing: Tracing,
    options: Options,
    state_lock: Lock,
    backend: Backend | None = None,
    changing: Sequence[Variable] = (),
) -> Program:
    """`changing` variables are passed with each call, as those are that the function writes."""
    device = options.choose_device(tracing.device)
    if backend is None:
        module = importlib.import_module(BACKENDS[options.backend if device == HOST else "pjrt"])
        backend = module if device == HOST else module.DeviceBackend(device)
    stage = Stages()
    prepare, run, roles, variables = lower(tracing, options, backend, changing, stage)
    executable = backend.compile(run, options.profile, options.donated)
    stage.dump("script.py", executable.script.text)
    stage.dump("regions.ll", executable.listing)
    parts = executable, tracing.nesting, roles, variables, Preparation(prepare), state_lock
    return Program(*parts, on_device=device != HOST)


def lower(
    tracing: Tracing,
    options: Options,
    backend: Backend,
    changing: Sequence[Variable],
    stage: "Stages",
    *,
    may_defer: bool = True,
) -> Lowered:
    graph = stage("traced", tracing.graph)
    variables = list(dict.fromkeys((*tracing.read, *tracing.written)))
    inputs = graph.inputs[len(graph.inputs) - len(tracing.read) :]
    index_of = {variable: index for index, variable in enumerate(variables)}
    written = [index_of[variable] for variable in tracing.written]
    # Weights are prepared on the host, so a variable on a device is passed with each call.
    passed = {*tracing.written, *changing, *(v for v in variables if v.device != HOST)}
    state = [index for index, variable in enumerate(tracing.read) if variable in passed]
    weights = [index for index, variable in enumerate(tracing.read) if variable not in passed]
    deferrable = {n: inputs[n] for n in state if may_defer and variables[n].device == HOST}

    graph, scatters = defer_scatters(graph, [deferrable.get(index) for index in written])
    if state:
        graph = stage("state", rewrite(graph, [], changing={inputs[index] for index in state}))
    graph = stage("optimised", backend.optimise(graph, options.strict, options.quantize))
    prepare, run = split_prepare(graph)
    run = stage("run", update_in_place(run))  # It moves nodes, and so reorders the captures.
    prepare = stage("prepare", replace(prepare, outputs=run.captures))

    types = [(value.type.dtype, tuple(map(int, value.type.shape))) for value in inputs]
    return Lowered(prepare, run, Roles(types, weights, state, written, scatters), variables)


class Stages:
    """With `OPWEAVE_DEBUG` set, it verifies the result of each stage, and may write it out."""

    def __init__(self) -> None:
        self._verifies, folder = config.debugging()
        self._folder = folder and Path(folder, f"program-{os.getpid()}-{next(_serials)}")
        self._numbers = itertools.count(1)

    def __call__(self, name: str, graph: Graph) -> Graph:
        if self._folder:
            self.dump(f"{name}.txt", to_text(graph))
        if self._verifies:
            verify(graph, {*graph.captures} if name == "run" else set())
        return graph

    def dump(self, name: str, text: str) -> None:
        if self._folder and text:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{next(self._numbers)}-{name}").write_text(text, encoding="utf-8")
