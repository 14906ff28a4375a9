"""What a profiled program measures."""

from dataclasses import dataclass


@dataclass
class KernelTime:
    """What one kernel or host op cost over the profiled calls."""

    kind: str
    result: str
    nodes: tuple[str, ...]
    native: bool
    calls: int = 0
    seconds: float = 0.0
    flops: float = 0.0
    parts: tuple[tuple[tuple[str, ...], float], ...] = ()  # As in `KernelProfile`.
    max_threads: int = 1
