"""Confines a freshly forked process, layer by layer. docs/sandbox.md says what is promised."""

import contextlib
import os
import resource
import tempfile
from collections.abc import Collection
from pathlib import Path

from workers.sandbox import landlock, libc, namespaces, seccomp
from workers.sandbox.policy import Policy

LAYERS = {
    "namespaces": "allow unprivileged user namespaces (in Docker: seccomp, apparmor and systempaths unconfined)",
    "landlock": "use Linux 5.13 or later with Landlock among its security modules",
    "seccomp": "use Linux on x86-64 or AArch64 with seccomp filters",
}
"""Each layer, and what to do where it is missing."""
MAX_TASKS = 1024
MAX_FILE_BYTES = 2 << 30


def confine(policy: Policy, layers: Collection[str]) -> None:
    """Call straight after a fork, before a second thread exists. May return in a further child."""
    libc.die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if "namespaces" in layers:
        namespaces.enter(policy)
        # Only in its own user namespace does this count the runner's tasks rather than all of the user's.
        _limit(resource.RLIMIT_NPROC, MAX_TASKS)
    if libc.LINUX:
        _limit(resource.RLIMIT_DATA, policy.memory_bytes)
    if "landlock" in layers:
        landlock.restrict(policy, own_root="namespaces" in layers)
    if "seccomp" in layers:
        seccomp.restrict(allow_sockets=policy.local_sockets and "namespaces" in layers)
    os.chdir(policy.folder)
    os.environ.update(HOME=str(policy.folder), TMPDIR=str(policy.folder))
    tempfile.tempdir = None


def limit_file_size() -> None:
    """For runners only: the limit also applies to the shared memory that a judge creates."""
    _limit(resource.RLIMIT_FSIZE, MAX_FILE_BYTES)


def available_layers() -> tuple[str, ...]:
    """Tries each layer in a child that ends at once."""
    return tuple(layer for layer in LAYERS if libc.LINUX and _works(layer))


def _works(layer: str) -> bool:
    with tempfile.TemporaryDirectory(prefix="kernelgrove-") as folder:
        if child := os.fork():
            return os.waitpid(child, 0)[1] == 0
        try:
            confine(Policy(Path(folder), memory_bytes=1 << 40, readable=(Path("/usr"),)), [layer])
            os._exit(0)
        finally:
            os._exit(1)


def _limit(kind: int, value: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
    resource.setrlimit(kind, (value, value))
