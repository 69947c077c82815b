"""The cores and memory that this process may really use, in a container too."""

import contextlib
import math
import os
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = (CGROUP / "cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return count


def threads() -> int:
    """One for each physical core: the same for baselines and kernels."""
    return min(cores(), psutil.cpu_count(logical=False) or cores())


def free_memory() -> int:
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):
        used = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        free = min(
            free, int((CGROUP / "memory.max").read_text()) - int(used.get("anon", 0)) - int(used.get("shmem", 0))
        )
    return free
