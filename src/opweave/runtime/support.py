"""The hand-written IR in native/, which generated code calls."""

from pathlib import Path

from opweave.runtime import pool
from opweave.runtime.gate import MAX_FAST_ARRAYS

_CORE = ("imports", "clock", "cancel", "scratch", "narrow_floats")
_PYTHON = ("objects", "signals", "trampoline", "fast_call", "fast_path", "routines", "farmhash")


def core_source(triple: str) -> str:
    """Return the part that needs only the C library, as one module."""
    return "\n".join([*map(_read, _CORE), pool.source(triple)])


def source(triple: str) -> str:
    """Return that part and the gate to CPython, as one module."""
    gate = "\n".join(_read(f"python/{name}") for name in _PYTHON)
    return core_source(triple) + gate.replace("$FAST_CALL_WORDS", str(2 + MAX_FAST_ARRAYS))


def _read(name: str) -> str:
    return (Path(__file__).with_name("native") / f"{name}.ll").read_text(encoding="utf-8")
