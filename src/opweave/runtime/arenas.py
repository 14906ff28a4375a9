"""The working memory of native calls, which all programs share: an arena for each call at once."""

import math
import threading
import time

import numpy as np

from opweave.runtime.memory import aligned_empty

_LEAST_GROWN = 1 << 20
# A larger arena is kept only while calls that need one follow each other within `_IDLE_SECONDS`.
_ALWAYS_KEPT = 64 << 20
_IDLE_SECONDS = 10.0

_small: list[np.ndarray] = []
_large: list[np.ndarray] = []
_last_large_call = -math.inf
# The seconds from the end of one large call to the start of the next, as last seen.
_pause = math.inf
_sweeper: threading.Thread | None = None


def take(size: int) -> np.ndarray:
    global _pause
    if size <= _ALWAYS_KEPT:
        idle, most = _small, _ALWAYS_KEPT
    else:
        idle, most = _large, 2 * size
        _pause = time.monotonic() - _last_large_call
    try:
        arena = idle.pop()
    except IndexError:
        return aligned_empty(size, np.uint8)
    if size <= len(arena) <= most:
        return arena
    # Spare room keeps a sweep over rising sizes from faulting in new pages each time, and it
    # takes no memory until it is written.
    return aligned_empty(min(max(size, len(arena) * 3 // 2, _LEAST_GROWN), most), np.uint8)


def give_back(arena: np.ndarray) -> None:
    global _last_large_call, _sweeper
    if len(arena) <= _ALWAYS_KEPT:
        _small.append(arena)
        return
    _last_large_call = time.monotonic()
    if _pause < _IDLE_SECONDS:
        _large.append(arena)
        if _sweeper is None or not _sweeper.is_alive():
            _sweeper = threading.Thread(target=_sweep, name="opweave-arenas", daemon=True)
            _sweeper.start()


def _sweep() -> None:
    while (left := _last_large_call + _IDLE_SECONDS - time.monotonic()) > 0:
        time.sleep(left)
    _large.clear()
