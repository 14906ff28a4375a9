"""Settings that come from the environment, and the limits that every layer shares."""

import math
import os

from opweave.errors import OpweaveError

MAX_THREADS = 256
MAX_RANK = 32
# Function calls, branches and loops inside one another. Real exports stay below 20.
MAX_NESTING = 64


def thread_count() -> int:
    """Return `OPWEAVE_THREADS`, or else the cores that affinity and the cgroup quota allow."""
    if text := os.environ.get("OPWEAVE_THREADS"):
        if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
            raise OpweaveError(
                f"OPWEAVE_THREADS is {text!r}; it must be a whole number from 1 to {MAX_THREADS}."
            )
        return int(text)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _cgroup_cores(), MAX_THREADS)


def _cgroup_cores(groups: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> int:
    """Return the tightest quota of this process's control groups and their ancestors.

    A container may see its own group at the root of the mount, which is the last ancestor.
    """
    cores = MAX_THREADS
    for line in _read(groups).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 has a tree for each controller; version 2 has one, and names no controller.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        names = group.rstrip("/").split("/")
        for depth in range(len(names)):
            folder = os.path.join(mount, "cpu" if controllers else "", *names[: depth + 1])
            match " ".join(_read(os.path.join(folder, file)) for file in files).split():
                case quota, period if quota.isdecimal():  # No limit reads "max" or "-1".
                    cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def cache_dir() -> str:
    """Return the folder of the compile cache."""
    if chosen := os.environ.get("OPWEAVE_CACHE_DIR"):
        return chosen
    import platformdirs  # A compiled model runs without it.

    return platformdirs.user_cache_dir("opweave")


def debugging() -> tuple[bool, str | None]:
    """Return whether to verify each stage of compiling, and a folder to write each to, if any.

    `OPWEAVE_DEBUG` is "verify" or that folder.
    """
    setting = os.environ.get("OPWEAVE_DEBUG") or None
    return setting is not None, None if setting == "verify" else setting
