"""File access rules. Unlike namespaces, they also work in a default container."""

import os
import struct
from pathlib import Path

from workers.sandbox import libc
from workers.sandbox.policy import Policy

SYS_CREATE_RULESET, SYS_ADD_RULE, SYS_RESTRICT_SELF = 444, 445, 446
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE = 1, 2, 4, 8, 1 << 14
READ = EXECUTE | READ_FILE | READ_DIR
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
SCOPE_SOCKETS_AND_SIGNALS = 3


def restrict(policy: Policy, own_root: bool) -> None:
    """`own_root`: /tmp, /dev/shm and /proc are this process's own, not the host's."""
    version = libc.call("syscall", SYS_CREATE_RULESET, None, 0, 1)
    everything = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
    attributes = struct.pack("3Q", everything, 0, SCOPE_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = libc.call("syscall", SYS_CREATE_RULESET, attributes, len(attributes), 0)

    rules = dict.fromkeys(policy.readable, READ)
    rules |= dict.fromkeys((policy.folder, *policy.writable), everything)
    rules |= dict.fromkeys(policy.devices, READ | WRITE_FILE | TRUNCATE)
    # CUDA names its threads by writing to /proc, and fails with error 304 if it cannot.
    needs_proc = own_root or any(device.name.startswith("nvidia") for device in policy.devices)
    rules[Path("/proc")] = READ | (WRITE_FILE | TRUNCATE if needs_proc else 0)
    if own_root:
        rules |= {Path("/"): READ_DIR, Path("/tmp"): everything, Path("/dev/shm"): everything}
    for path, rights in rules.items():
        if not path.exists():
            continue
        handle = os.open(path, os.O_PATH)
        allowed = rights & everything & (everything if path.is_dir() else FILE_RIGHTS)
        libc.call("syscall", SYS_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, handle), 0)
        os.close(handle)
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    libc.call("syscall", SYS_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
