"""LLVM IR text to object code, for this machine or another."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

from opweave.runtime.machine import ARM_FEATURES, Machine, host_features, is_arm

# Part of every cache key: change it whenever this file would emit other code for the same text.
PIPELINE = f"LLVM {llvm.llvm_version_info}, sroa, O2, pic, small"

# The re-entrant lock that llvmlite takes around each call, finalisers included. A lock of our own
# would miss those. A fork waits for it, so the child never inherits LLVM in the middle of a change.
LLVM_LOCK = llvm.ffi.lib._lock
os.register_at_fork(
    before=LLVM_LOCK.__enter__,
    after_in_parent=LLVM_LOCK.__exit__,
    after_in_child=LLVM_LOCK.__exit__,
)

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


@functools.cache
def host_machine() -> Machine:
    """Describe the processor that this process runs on."""
    if is_arm():
        # LLVM's own list leaves out the dot products.
        present = host_features()
        features = ",".join(("+" if name in present else "-") + name for name in ARM_FEATURES)
    else:
        features = llvm.get_host_cpu_features().flatten()
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def compile_object(text: str, machine: Machine) -> bytes:
    """Compile a module. Invalid IR is a fault of its generator, and raises RuntimeError."""
    with _prepared_module(text, machine) as module:
        return _target_machine(machine).emit_object(module)


def assembly(text: str, machine: Machine) -> str:
    """Return the code of `compile_object` in readable form."""
    with _prepared_module(text, machine) as module:
        return _target_machine(machine).emit_assembly(module)


@contextmanager
def _prepared_module(text: str, machine: Machine) -> Iterator[llvm.ModuleRef]:
    # A context keeps every constant and type that it has seen, so each module gets its own.
    with LLVM_LOCK, llvm.create_context() as context:
        target = _target_machine(machine)
        # The parser takes default alignments from the layout, so that cannot be set afterwards.
        # With no line break here, errors give the line numbers of `text`.
        header = f'target triple = "{machine.triple}" target datalayout = "{target.target_data}" '
        with llvm.parse_assembly(header + text, context) as module:
            module.verify()
            # A run leaves callbacks to its own locals in the builder, which cannot be used again.
            with (
                llvm.PipelineTuningOptions() as tuning,
                llvm.PassBuilder(target, tuning) as builder,
            ):
                _passes().run(module, builder)
            yield module


@functools.cache
def _target_machine(machine: Machine) -> llvm.TargetMachine:
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _passes() -> llvm.ModulePassManager:
    """Return the one pass manager, since llvmlite never frees any."""
    passes = llvm.ModulePassManager()
    passes.add_sroa_pass()
    return passes
