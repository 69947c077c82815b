"""The cores and memory that this process may really use, in a container too, and the signs of too little memory."""

import contextlib
import math
import os
import re
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
OUT_OF_MEMORY = (
    "out of memory",
    "allocate memory",
    "OUT_OF_MEMORY",
    "ALLOC_FAILED",
    "bad_alloc",
    "the device's memory",
    "the device's free memory",
)
"""How libraries, and the judge itself, say it."""


def core_numbers() -> list[int]:
    """One logical core of each physical one first, then their siblings."""

    def is_sibling(number: int) -> bool:
        with contextlib.suppress(OSError):
            siblings = Path(f"/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list").read_text()
            return re.split(r"\D", siblings)[0] != str(number)
        return False

    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return sorted(sorted(allowed), key=is_sibling)


def cores() -> int:
    count = len(core_numbers())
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


def lacked_memory(*messages: str) -> bool:
    return any(sign in message for message in messages for sign in OUT_OF_MEMORY)
