"""Which instructions a processor has. Finding them needs no compiler, so it is quick to import."""

import ctypes
import functools
import mmap
import os
import struct
import sys
from collections.abc import Callable
from typing import NamedTuple

# Feature: CPUID leaf, subleaf, register (0 to 3 for EAX to EDX) and bit, from Intel's manual.
_X86_SCALAR = {
    "sse2": (1, 0, 3, 26),
    "sse3": (1, 0, 2, 0),
    "ssse3": (1, 0, 2, 9),
    "cx16": (1, 0, 2, 13),
    "sse4.1": (1, 0, 2, 19),
    "sse4.2": (1, 0, 2, 20),
    "crc32": (1, 0, 2, 20),
    "movbe": (1, 0, 2, 22),
    "popcnt": (1, 0, 2, 23),
    "bmi": (7, 0, 1, 3),
    "bmi2": (7, 0, 1, 8),
    "sahf": (0x8000_0001, 0, 2, 0),
    "lzcnt": (0x8000_0001, 0, 2, 5),
}
_X86_AVX = {
    "fma": (1, 0, 2, 12),
    "xsave": (1, 0, 2, 26),
    "avx": (1, 0, 2, 28),
    "f16c": (1, 0, 2, 29),
    "avx2": (7, 0, 1, 5),
    "avxvnni": (7, 1, 0, 4),
}
_X86_AVX512 = {
    "avx512f": (7, 0, 1, 16),
    "avx512dq": (7, 0, 1, 17),
    "avx512cd": (7, 0, 1, 28),
    "avx512bw": (7, 0, 1, 30),
    "avx512vl": (7, 0, 1, 31),
    "avx512vbmi": (7, 0, 2, 1),
    "avx512vnni": (7, 0, 2, 11),
    "avx512fp16": (7, 0, 3, 23),
    "avx512bf16": (7, 1, 0, 5),
}
# The bits of XCR0 that say the operating system saves the YMM, and the ZMM and mask, registers.
_SAVES_AVX, _SAVES_AVX512 = 0x06, 0xE6
_X86_GROUPS = (0, _X86_SCALAR), (_SAVES_AVX, _X86_AVX), (_SAVES_AVX512, _X86_AVX512)
_OSXSAVE_BIT = 27
# void cpuid(u32 leaf, u32 subleaf, u32 out[4]) and u32 xgetbv(), for the System V convention.
_CPUID = bytes.fromhex(
    "53"  # push rbx
    "89f8 89f1 4989d0"  # mov eax, edi; mov ecx, esi; mov r8, rdx
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    "5b c3"  # pop rbx; ret
)
_XGETBV = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret

_AT_HWCAP, _AT_HWCAP2 = 16, 26
# Feature: its entry and bit in Linux's auxiliary vector, and its sysctl on macOS.
ARM_FEATURES = {
    "fp-armv8": (_AT_HWCAP, 0, "floatingpoint"),
    "neon": (_AT_HWCAP, 1, "neon"),
    "crc": (_AT_HWCAP, 7, "armv8_crc32"),
    "lse": (_AT_HWCAP, 8, "armv8_1_atomics"),
    "fullfp16": (_AT_HWCAP, 10, "neon_fp16"),
    "rdm": (_AT_HWCAP, 12, "arm.FEAT_RDM"),
    "dotprod": (_AT_HWCAP, 20, "arm.FEAT_DotProd"),
    "sve": (_AT_HWCAP, 22, "arm.FEAT_SVE"),
    "i8mm": (_AT_HWCAP2, 13, "arm.FEAT_I8MM"),
    "bf16": (_AT_HWCAP2, 14, "arm.FEAT_BF16"),
}


class Machine(NamedTuple):
    """A processor in LLVM's words. `features` reads like "+avx2,+fma,-avx512f"."""

    triple: str
    cpu: str
    features: str


def is_arm() -> bool:
    """Say whether this process runs 64-bit Arm code."""
    return os.uname().machine in ("aarch64", "arm64")


def host_platform() -> str:
    """Return the architecture and the system, such as "x86_64-linux" or "aarch64-macos"."""
    architecture = "aarch64" if is_arm() else os.uname().machine
    return f"{architecture}-{'macos' if sys.platform == 'darwin' else sys.platform}"


@functools.cache
def host_identity() -> str:
    """Return a text that differs between any two processors whose instructions may differ."""
    if os.uname().machine == "x86_64":
        cpuid, _ = _x86_instructions()
        model, _, *first = cpuid(1, 0)  # The word that is left out numbers the core.
        words = [model, *first, *cpuid(7, 0), *cpuid(7, 1), *cpuid(0x8000_0001, 0)]
    else:
        words = [*map(_getauxval, (_AT_HWCAP, _AT_HWCAP2))] if sys.platform == "linux" else []
    return f"{host_platform()} {sorted(host_features())} {words}"


@functools.cache
def host_features() -> frozenset[str]:
    """Return LLVM's names for the extensions that this process may use, such as "avx2".

    It covers the x86-64 levels v2 to v4 and the dot-product extensions. The processor or the
    kernel is asked, not /proc/cpuinfo, which is slow and describes the host of an emulator.
    """
    if is_arm():
        return _macos_arm_features() if sys.platform == "darwin" else _linux_arm_features()
    return _x86_features() if os.uname().machine == "x86_64" else frozenset()


@functools.cache
def _x86_instructions() -> tuple[Callable[[int, int], tuple[int, ...]], Callable[[], int]]:
    protection = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE, prot=protection)
    page.write(_CPUID + _XGETBV)
    start = ctypes.addressof(ctypes.c_char.from_buffer(page))
    run_cpuid = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_char_p)(start)
    xgetbv = ctypes.CFUNCTYPE(ctypes.c_uint32)(start + len(_CPUID))

    @functools.cache  # In a virtual machine each CPUID is a trap.
    def cpuid(leaf: int, subleaf: int) -> tuple[int, ...]:
        first_leaf = leaf & 0x8000_0000
        if leaf != first_leaf and leaf > cpuid(first_leaf, 0)[0]:
            return 0, 0, 0, 0
        registers = ctypes.create_string_buffer(16)
        run_cpuid(leaf, subleaf, registers)
        return struct.unpack("4I", registers.raw)

    run_cpuid.page = page  # type: ignore[attr-defined]
    return cpuid, xgetbv


def x86_feature(name: str) -> tuple[int, tuple[int, int, int, int]]:
    """Return the bits of XCR0 that a feature needs, and where CPUID reports it."""
    return next((mask, features[name]) for mask, features in _X86_GROUPS if name in features)


def _x86_features() -> frozenset[str]:
    cpuid, xgetbv = _x86_instructions()
    saved = xgetbv() if cpuid(1, 0)[2] >> _OSXSAVE_BIT & 1 else 0
    return frozenset(
        name
        for mask, features in _X86_GROUPS
        for name, (leaf, subleaf, register, bit) in features.items()
        if saved & mask == mask and cpuid(leaf, subleaf)[register] >> bit & 1
    )


def _getauxval(entry: int) -> int:
    function = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(function(entry))


def _linux_arm_features() -> frozenset[str]:
    return frozenset(
        name for name, (entry, bit, _) in ARM_FEATURES.items() if _getauxval(entry) >> bit & 1
    )


def _macos_arm_features() -> frozenset[str]:
    sysctl = ctypes.CDLL(None).sysctlbyname

    def is_set(key: str) -> bool:
        value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
        name = f"hw.optional.{key}".encode()
        sysctl(name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
        return value.value != 0

    return frozenset(name for name, (_, _, key) in ARM_FEATURES.items() if is_set(key))
