"""The few Linux calls that Python's standard library lacks."""

import ctypes
import os
import signal
import sys

LINUX = sys.platform == "linux"
PR_SET_PDEATHSIG = 1
PR_SET_SECCOMP = 22
PR_CAPBSET_DROP = 24
PR_SET_NO_NEW_PRIVS = 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *args: object) -> int:
    """Call a libc function; integers travel as C longs. Raises OSError where it returns -1."""
    result: int = getattr(_libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def prctl(option: int, first: int, second: object = 0) -> None:
    call("prctl", option, first, second, 0, 0)


def die_with_parent() -> None:
    if LINUX:
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
