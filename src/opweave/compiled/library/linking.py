"""Building a shared library with the system's C toolchain, or with Zig's."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from opweave.compiled.targets import CompileTarget
from opweave.errors import OpweaveError, UnsupportedError
from opweave.runtime.machine import host_platform

# Zig links against this glibc, which manylinux2014 has, so the library runs on older systems too.
_ZIG_SYSTEMS = {"linux": "linux-gnu.2.17", "macos": "macos"}


def file_name(name: str, target: CompileTarget) -> str:
    return f"lib{name}.{'dylib' if target.system == 'macos' else 'so'}"


def find_toolchain(target: CompileTarget) -> list[str]:
    """Return the command that compiles and links C: $CC, the system's, or Zig's."""
    if chosen := os.environ.get("CC"):
        return shlex.split(chosen)
    is_own = target.platform == host_platform()
    name = "cc" if is_own else f"{target.architecture}-{target.system}-gnu-gcc"
    if shutil.which(name):
        return [name]
    if importlib.util.find_spec("ziglang"):
        triple = f"{target.architecture}-{_ZIG_SYSTEMS[target.system]}"
        return [sys.executable, "-m", "ziglang", "cc", "-target", triple]
    raise UnsupportedError(
        f"A library for {target.platform} needs a linker, and there is no {name!r}. "
        'Install opweave[library]: in a clone, pip install ".[library]"'
    )


def link(
    toolchain: Sequence[str], folder: Path, files: Sequence[str], name: str, target: CompileTarget
) -> Path:
    library = file_name(name, target)
    if target.system == "macos":
        flags = [f"-Wl,-install_name,@rpath/{library}"]
    else:  # The pool's threads live in the library, so dlclose must leave it loaded.
        flags = [f"-Wl,-soname,{library}", "-Wl,-z,nodelete", "-lpthread", "-ldl"]
    command = [*toolchain, "-shared", "-fPIC", "-O1", "-s", "-o", library, *files, "-lm", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OpweaveError(f"{shlex.join(toolchain)} could not link:\n{done.stderr[-2000:]}")
    return folder / library
