"""What the kernel generators need to know of a processor."""

import functools
from dataclasses import dataclass, replace

from opweave import dtypes
from opweave.dtypes import DType
from opweave.runtime.compiler import host_machine
from opweave.runtime.machine import Machine

CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    """`cache_bytes` is the private second-level cache of the family's smaller members.

    `pair_dot` and `byte_dot` name the intrinsics, if any, that multiply and sum the int16 pairs or
    the bytes in each int32 lane. `byte_type` is the type of the latter's left operand.
    `byte_pairs` multiplies uint8 by int8, and sums each pair into an int16 that saturates.
    """

    name: str
    vector_bytes: int
    registers: int
    cache_bytes: int
    pair_dot: str | None = None
    byte_dot: str | None = None
    byte_type: DType | None = None
    byte_pairs: str | None = None

    def lanes(self, dtype: DType) -> int:
        """Elements in a vector. Narrow types count as 32 bits, which they are often widened to."""
        return self.vector_bytes // max(dtype.itemsize, 4)


AVX2 = Target("avx2", 32, 16, 512 << 10, "x86.avx2.pmadd.wd", byte_pairs="x86.avx2.pmadd.ub.sw")
AVX2_VNNI = replace(AVX2, byte_dot="x86.avx512.vpdpbusd.256", byte_type=dtypes.uint8)
AVX512 = Target(
    "avx512", 64, 32, 1 << 20, "x86.avx512.pmaddw.d.512", byte_pairs="x86.avx512.pmaddubs.w.512"
)
AVX512_VNNI = replace(AVX512, byte_dot="x86.avx512.vpdpbusd.512", byte_type=dtypes.uint8)
NEON = Target("neon", 16, 32, 512 << 10)
NEON_DOT = replace(NEON, byte_dot="aarch64.neon.sdot.v4i32.v16i8", byte_type=dtypes.int8)
PORTABLE = Target("portable", 16, 16, 256 << 10)


def target_of(machine: Machine) -> Target:
    features = set(machine.features.split(","))
    if machine.triple.startswith(("aarch64", "arm64")):
        return NEON_DOT if "+dotprod" in features else NEON
    if {"+avx512f", "+avx512vl", "+avx512bw", "+avx512dq"} <= features:
        return AVX512_VNNI if "+avx512vnni" in features else AVX512
    if {"+avx2", "+fma"} <= features:
        return AVX2_VNNI if "+avxvnni" in features else AVX2
    return PORTABLE


@functools.cache
def host_target() -> Target:
    return target_of(host_machine())
