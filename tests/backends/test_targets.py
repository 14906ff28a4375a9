"""Every generator compiles for every target, with that target's vector instructions."""

import numpy as np
import pytest
from xxhash import xxh64_hexdigest

import opweave as ow
from opweave import dtypes
from opweave import operations as ops
from opweave.backends import cpu
from opweave.backends.cpu.assembly import Assembly
from opweave.backends.cpu.builder import Module
from opweave.backends.cpu.kernels import GENERATORS
from opweave.backends.cpu.kernels.frame import Frame
from opweave.backends.cpu.primitives import ToBytes
from opweave.backends.cpu.target import target_of
from opweave.execution.dispatch import trace_to_compile
from opweave.ir.types import TensorType
from opweave.ir.verify import verify
from opweave.passes.in_place import update_in_place
from opweave.passes.prepare import split_prepare
from opweave.primitives.ranking import TopK
from opweave.runtime.compiler import assembly
from opweave.runtime.machine import Machine

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX2 = "+avx2,+fma,+f16c"
AVX512 = f"{AVX2},+avx512f,+avx512vl,+avx512bw,+avx512dq"
MACHINES = {
    "sse2": (Machine(X86, "x86-64", ""), ["mulps"]),
    "avx2": (Machine(X86, "haswell", AVX2), ["vfmadd", "ymm", "vpmaddwd"]),
    "avx2-vnni": (Machine(X86, "alderlake", f"{AVX2},+avxvnni"), ["vpdpbusd"]),
    "avx512": (Machine(X86, "skylake-avx512", AVX512), ["vfmadd", "zmm", "vpmaddwd"]),
    "avx512-vnni": (Machine(X86, "cascadelake", f"{AVX512},+avx512vnni"), ["vpdpbusd"]),
    "neon": (Machine(ARM, "generic", "+neon"), ["fmla", ".4s"]),
    "neon-dot": (Machine(ARM, "generic", "+neon,+dotprod"), ["sdot"]),
}


def ones(*shape, dtype=np.float32):
    return ow.asarray(np.ones(shape, dtype))


def everything(x, indices, quantised):
    image = ops.relu(ops.conv(x, ones(3, 3, 32, 32), (1, 1), "SAME"))
    image = ops.conv(image, ones(3, 3, 1, 32), (1, 1), "SAME", groups=32)
    image = ops.max_pool(image @ ones(32, 16), (2, 2), (2, 2), "VALID")
    row = ops.softmax(ops.reshape(image, [-1, 16]))[0]
    keys = ops.sin(ops.gelu(image[0, 0]))
    return [
        ops.scatter(row, indices, ops.gather(ops.cumulative_sum(row, 0), indices), "add"),
        ops.argmax(ops.log(ops.erf(ops.tanh(row))), 0),
        ops.astype(ops.astype(row, dtypes.float16) + 1, dtypes.dtype_of("bfloat16")),
        image @ ones(16, 1),
        TopK(3)(row),
        *(ow.nn.attention(queries, keys, keys) for queries in (keys, keys[:1])),
        ops.astype(quantised, dtypes.int32) @ ones(16, 32, dtype=np.int32),
    ]


def assembly_of_everything(machine):
    types = [(dtypes.float32, (1, 96, 96, 32)), (dtypes.int32, (20,)), (dtypes.int8, (12, 16))]
    graph = trace_to_compile(everything, [TensorType(*type) for type in types]).graph
    graph = cpu.optimise(graph, False, target=target_of(machine))
    verify(graph)
    run = update_in_place(split_prepare(graph)[1])
    assert {type(node.operation) for node in run.nodes} >= set(GENERATORS) - {ToBytes}
    return Assembly(run, target_of(machine), False)


def kernel_text(region, kernel):
    module = Module()
    frame = Frame(module, region.plan, kernel.job)
    kernel.emit(frame, frame.b.parameter(), frame.b.parameter())
    frame.b.finish()
    return module.text()


@pytest.mark.parametrize("name", MACHINES)
def test_generated_code_is_unchanged(name, expect_text):
    """A refactor leaves these digests alone. OPWEAVE_DEBUG=FOLDER shows the code itself."""
    program = assembly_of_everything(MACHINES[name][0])
    lines = [
        f"{xxh64_hexdigest(kernel_text(region, kernel).encode())} {kernel.kind}"
        for region in program.regions
        for kernel in region.kernels.values()
    ]
    expect_text(name, kernels="\n".join(lines), module=xxh64_hexdigest(program.text().encode()))


@pytest.mark.parametrize("name", MACHINES)
def test_every_kernel_compiles(name):
    machine, instructions = MACHINES[name]
    code = assembly(assembly_of_everything(machine).text(), machine)
    assert [instruction for instruction in instructions if instruction not in code] == []


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("avx2", "vpmaddubsw"),
        ("avx512", "vpmaddubsw"),
        ("avx2-vnni", "vpdpbusd"),
        ("neon-dot", "sdot"),
    ],
)
def test_quantised_products_use_the_byte_instructions(name, instruction):
    machine, _ = MACHINES[name]
    tracing = trace_to_compile(lambda x: x @ ones(64, 64), [TensorType(dtypes.float32, (12, 64))])
    run = split_prepare(cpu.optimise(tracing.graph, False, "int8", target_of(machine)))[1]
    assert instruction in assembly(Assembly(run, target_of(machine), False).text(), machine)
