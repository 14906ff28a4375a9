"""The native back end: generated, vectorised and threaded code for the processor at hand."""

import functools
from collections.abc import Sequence

from opweave import config, dtypes
from opweave.backends.cpu.assembly import Assembly
from opweave.backends.cpu.composites import fuse_attention, gelu_by_erf
from opweave.backends.cpu.packing import packing_rules
from opweave.backends.cpu.script import CpuScriptWriter
from opweave.backends.cpu.splitting import split_long_reduction
from opweave.backends.cpu.target import Target, host_target, target_of
from opweave.backends.executable import Executable
from opweave.ir.graph import Graph
from opweave.passes.rewrite import expand_composites
from opweave.passes.simplify import VIEW_RULES, simplify
from opweave.runtime.compiler import host_machine
from opweave.runtime.machine import Machine


def optimise(
    graph: Graph, strict: bool, quantize: str | None = None, target: Target | None = None
) -> Graph:
    target = target or host_target()
    storage = dtypes.dtype_of(quantize) if quantize else None
    rules = [*packing_rules(target, strict, storage), split_long_reduction, *VIEW_RULES]
    graph = fuse_attention(simplify(graph, strict), target)
    return expand_composites(graph, rules if strict else [*rules, gelu_by_erf])


def compile(
    run: Graph, profile: bool, donated: Sequence[int], machine: Machine | None = None
) -> Executable:
    assembly = Assembly(run, target_of(machine) if machine else host_target(), profile)
    native = assembly.native_code(machine or host_machine(), not (profile or donated))
    users = assembly.graph.users()
    spare = {run.inputs[n] for n in donated if len(users.get(run.inputs[n], ())) == 1}
    writer = CpuScriptWriter(profile, spare)
    script = writer.script(assembly.graph, run.captures)
    listing = assembly.text() if config.debugging()[1] else ""
    return Executable(script, native, writer.kernels, writer.counters, listing)


class CrossBackend:
    """This back end, for another processor than the one at hand."""

    def __init__(self, machine: Machine) -> None:
        self.optimise = functools.partial(optimise, target=target_of(machine))
        self.compile = functools.partial(compile, machine=machine)
