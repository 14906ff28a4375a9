"""The instruction sets that a model can be compiled for."""

from collections.abc import Iterable
from typing import NamedTuple

from opweave.errors import OpweaveError, suggest
from opweave.runtime.machine import Machine, host_platform

_V3 = "sse3 ssse3 sse4.1 sse4.2 cx16 popcnt sahf avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
# The architecture, LLVM's name for the processor, and the features. The fastest come first.
_TARGETS = {
    "avx512-vnni": ("x86_64", "x86-64-v4", f"{_V4} avx512vnni"),
    "avx512": ("x86_64", "x86-64-v4", _V4),
    "avx2-vnni": ("x86_64", "x86-64-v3", f"{_V3} avxvnni"),
    "avx2": ("x86_64", "x86-64-v3", _V3),
    "portable": ("x86_64", "x86-64", ""),
    "neon-dot": ("aarch64", "generic", "neon dotprod"),
    "neon": ("aarch64", "generic", "neon"),
}
# These differ from the next only in products of bytes.
_FOR_BYTES = ("avx512-vnni", "avx2-vnni", "neon-dot")
_FAMILIES = dict.fromkeys(["x86-64", "x86_64", "amd64"], "x86_64")
_FAMILIES |= dict.fromkeys(["arm64", "aarch64", "arm"], "aarch64")
_SYSTEMS = {"linux": "unknown-linux-gnu", "macos": "apple-darwin"}


class CompileTarget(NamedTuple):
    name: str
    architecture: str
    system: str
    features: list[str]
    machine: Machine

    @property
    def platform(self) -> str:
        return f"{self.architecture}-{self.system}"


def choose(
    names: str | Iterable[str] | None, system: str | None, uses_bytes: bool
) -> list[CompileTarget]:
    """Return the targets that are named, singly or by their architecture: by default this one's."""
    architecture, _, own_system = host_platform().partition("-")
    if (system := system or own_system) not in _SYSTEMS:
        raise OpweaveError(f"There is no system {system!r}.{suggest(system, _SYSTEMS)}")
    given = [names] if isinstance(names, str) else names or [architecture]
    wanted = set()
    for name in (part.strip().lower() for text in given for part in str(text).split(",")):
        if name in _FAMILIES:
            family = {each for each, target in _TARGETS.items() if target[0] == _FAMILIES[name]}
            wanted |= family if uses_bytes else family - {*_FOR_BYTES}
        elif name in _TARGETS:
            wanted.add(name)
        else:
            choices = ", ".join(["x86-64", "arm64", *_TARGETS])
            raise OpweaveError(f"There is no target {name!r}. The choices are {choices}.")
    return [_target(name, system) for name in _TARGETS if name in wanted]


def _target(name: str, system: str) -> CompileTarget:
    architecture, cpu, features = _TARGETS[name]
    flags = ",".join(f"+{feature}" for feature in features.split())
    machine = Machine(f"{architecture}-{_SYSTEMS[system]}", cpu, flags)
    return CompileTarget(name, architecture, system, features.split(), machine)
