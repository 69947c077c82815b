"""A system call filter: no sockets to the outside, no reaching into other processes, no leaving the group."""

import ctypes
import errno
import platform
import socket
import struct

from workers.sandbox import libc

ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# Numbers on (x86-64, AArch64).
SOCKET, SOCKETPAIR, CONNECT = (41, 198), (53, 199), (42, 203)
REFUSED = {
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    "io_uring_setup": (425, 425),
    "mount": (165, 40),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "setns": (308, 268),
    "bpf": (321, 280),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "open_by_handle_at": (304, 265),
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "kexec_load": (246, 104),
    "reboot": (169, 142),
}
# These report success and do nothing. Build tools call them, and the group is how a runner is paused and ended.
IGNORED = {"setpgid": (109, 154), "setsid": (112, 157)}

LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x50000
NUMBER, ARCHITECTURE, FIRST_ARGUMENT, SECOND_ARGUMENT = 0, 4, 16, 24
X32_CALLS = 0x40000000


def restrict(allow_sockets: bool) -> None:
    column, architecture = ARCHITECTURES[platform.machine()]
    refuse = (RETURN, 0, 0, FAIL | errno.EPERM)
    allow = (RETURN, 0, 0, ALLOW)
    program = [(LOAD, 0, 0, ARCHITECTURE), (IF_EQUAL, 1, 0, architecture), refuse]
    program += [(LOAD, 0, 0, NUMBER), (IF_AT_LEAST, 0, 1, X32_CALLS), refuse]
    for numbers in REFUSED.values():
        program += [(IF_EQUAL, 0, 1, numbers[column]), refuse]
    for numbers in IGNORED.values():
        program += [(IF_EQUAL, 0, 1, numbers[column]), (RETURN, 0, 0, FAIL)]
    program += [allow] if allow_sockets else [(IF_EQUAL, 0, 1, CONNECT[column]), refuse]
    # CUDA makes Unix sockets. Datagram ones are refused, since they reach a peer without connect().
    program += [(IF_EQUAL, 2, 0, SOCKET[column]), (IF_EQUAL, 1, 0, SOCKETPAIR[column]), allow]
    program += [(LOAD, 0, 0, FIRST_ARGUMENT), (IF_EQUAL, 1, 0, socket.AF_UNIX), refuse]
    program += [(LOAD, 0, 0, SECOND_ARGUMENT), (AND, 0, 0, 0xF)]
    program += [(IF_EQUAL, 2, 0, socket.SOCK_STREAM), (IF_EQUAL, 1, 0, socket.SOCK_SEQPACKET), refuse, allow]

    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    libc.prctl(libc.PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)))
