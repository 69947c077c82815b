"""New user, mount, network, IPC and PID namespaces, around a root that holds only what the policy names."""

import ctypes
import os
import platform
import resource
import signal
import struct
from pathlib import Path
from typing import NoReturn

from workers.sandbox import libc
from workers.sandbox.policy import Policy

NEW_NAMESPACES = 0x10000000 | 0x20000 | 0x40000000 | 0x8000000 | 0x20000000
MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_BIND, MS_REC, MS_PRIVATE = 2, 4, 8, 0x1000, 0x4000, 0x40000
MNT_DETACH = 2
AT_FDCWD, AT_RECURSIVE = -100, 0x8000
SYS_MOUNT_SETATTR = 442
SYS_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
FOLDER_BYTES = 4 << 30


def enter(policy: Policy) -> None:
    """Returns in a child that is process 1 of its namespace: when it ends, all that it started ends."""
    user, group = os.getuid(), os.getgid()
    libc.call("unshare", NEW_NAMESPACES)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    libc.die_with_parent()
    if child := os.fork():
        _end_as(child)
    libc.die_with_parent()
    _change_root(policy)
    _drop_capabilities()


def _end_as(child: int) -> NoReturn:
    """Stay outside, holding no socket open, and pass on how the child ended."""
    os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _change_root(policy: Policy) -> None:
    _mount(None, Path("/"), None, MS_REC | MS_PRIVATE)
    root = policy.folder
    _mount("tmpfs", root, "tmpfs", MS_NOSUID, "size=16m")

    def inside(path: Path) -> Path:
        return root / path.relative_to("/")

    for scratch in (Path("/tmp"), Path("/dev/shm")):
        _empty_folder(inside(scratch), FOLDER_BYTES // 4)
    # Parents first, so that a readable path inside a hidden one shows again.
    shown: dict[Path, bool] = {}
    for path in sorted({*policy.readable, *policy.hidden}):
        visible = next((shown[parent] for parent in path.parents if parent in shown), False)
        shown[path] = path in policy.readable
        if shown[path] and not visible:
            _bind(path, inside(path))
            _make_read_only(inside(path))
        elif visible and not shown[path] and path.is_dir():
            _empty_folder(inside(path), 1 << 20)
    for path in (*policy.writable, *policy.devices):
        _bind(path, inside(path))
    _empty_folder(inside(policy.folder), FOLDER_BYTES)
    inside(Path("/dev/fd")).symlink_to("/proc/self/fd")
    for number, stream in enumerate(("stdin", "stdout", "stderr")):
        inside(Path("/dev", stream)).symlink_to(f"/proc/self/fd/{number}")

    # CUDA needs a writable /proc of this PID namespace. The parts that steer the host stay read-only.
    proc = inside(Path("/proc"))
    proc.mkdir()
    _mount("proc", proc, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    for name in ("sys", "sysrq-trigger", "irq", "bus", "fs", "driver", "acpi", "scsi"):
        if (proc / name).exists():
            _bind(proc / name, proc / name)
            _make_read_only(proc / name)

    os.chdir(root)
    libc.call("syscall", SYS_PIVOT_ROOT[platform.machine()], b".", b".")
    libc.call("umount2", b".", MNT_DETACH)
    os.chdir("/")
    _make_read_only(Path("/"), flags=0)


def _mount(source: str | Path | None, target: Path, kind: str | None, flags: int, options: str | None = None) -> None:
    texts = [None if text is None else os.fsencode(text) for text in (source, target, kind, options)]
    libc.call("mount", *texts[:3], flags, texts[3])


def _empty_folder(target: Path, size: int) -> None:
    target.mkdir(parents=True, exist_ok=True)
    _mount("tmpfs", target, "tmpfs", MS_NOSUID | MS_NODEV, f"size={size},nr_inodes=65536")


def _bind(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    elif not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    _mount(source, target, None, MS_BIND | MS_REC)


def _make_read_only(target: Path, flags: int = AT_RECURSIVE) -> None:
    attributes = struct.pack("4Q", 1, 0, 0, 0)
    libc.call("syscall", SYS_MOUNT_SETATTR, AT_FDCWD, os.fsencode(target), flags, attributes, len(attributes))


def _drop_capabilities() -> None:
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        libc.prctl(libc.PR_CAPBSET_DROP, capability)
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    libc.call("capset", header, bytes(24))
