"""Forks confined children and keeps them within their limits. Runs on one thread, so that it may fork."""

import contextlib
import itertools
import os
import resource
import selectors
import shutil
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import psutil

from kernelgrove.record import Record
from workers import sandbox
from workers.sandbox.policy import Policy

PAUSE, RESUME = b"p", b"r"
"""Sent over a child's leash, and acknowledged with an empty line. Closing the leash ends the child."""
MAX_OUTPUT_BYTES = 16 << 20
KEPT_OUTPUT_BYTES = 8000
WATCH_SECONDS = 0.1
MAX_PROCESSES = 128


class Exit(Record):
    """The last line on a leash."""

    code: int
    limit: str
    output: str

    def describe(self) -> str:
        if self.limit:
            return f"was stopped because it {self.limit}"
        if self.code >= 0:
            return f"ended with exit status {self.code}"
        return f"was ended by signal {-self.code} ({signal.strsignal(-self.code)})"


@dataclass
class Child:
    pid: int
    policy: Policy
    leash: socket.socket
    pipe: int
    output: bytes = b""
    output_bytes: int = 0
    limit: str = ""
    paused: bool = False
    ended: Exit | None = None

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def stop_for(self, limit: str) -> None:
        self.limit = self.limit or limit
        self.signal(signal.SIGKILL)


class Supervisor:
    def __init__(self, layers: Collection[str]) -> None:
        self.layers = layers
        self.children: dict[int, Child] = {}
        self._selector = selectors.PollSelector()
        self._watched_at = 0.0

    def fork(self, policy: Policy, main: Callable[[], None], leash: socket.socket, keep: Sequence[int]) -> Child:
        """Run `main` in a confined child that holds no descriptor but those in `keep`."""
        policy.folder.mkdir()
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            self._become(policy, main, writer, keep)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        os.close(writer)
        os.set_blocking(reader, False)
        child = self.children[pid] = Child(pid, policy, leash, reader)
        self.listen(reader, lambda: self._read_output(child))
        self.listen(leash.fileno(), lambda: self._obey(child))
        return child

    def listen(self, descriptor: int, handler: Callable[[], object]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, handler)

    def forget(self, descriptor: int) -> None:
        with contextlib.suppress(KeyError):
            self._selector.unregister(descriptor)

    def step(self) -> None:
        dying = any(child.leash.fileno() not in self._selector.get_map() for child in self.children.values())
        for key, _ in self._selector.select(WATCH_SECONDS / (10 if dying else 1)):
            key.data()
        if time.monotonic() - self._watched_at > WATCH_SECONDS:
            self._watch()
            self._watched_at = time.monotonic()
        for child in list(self.children.values()):
            self._reap(child, os.WNOHANG)

    def end_all(self) -> None:
        for child in self.children.values():
            child.signal(signal.SIGKILL)
        for child in list(self.children.values()):
            self._reap(child, 0)

    def _become(self, policy: Policy, main: Callable[[], None], output: int, keep: Sequence[int]) -> None:
        code = 1
        try:
            os.setpgid(0, 0)
            os.dup2(output, 1)
            os.dup2(output, 2)
            edges = [2, *sorted(keep), resource.getrlimit(resource.RLIMIT_NOFILE)[0]]
            for low, high in itertools.pairwise(edges):
                os.closerange(low + 1, high)
            sandbox.confine(policy, self.layers)
            main()
            code = 0
        except BaseException:
            traceback.print_exc()
        finally:
            with contextlib.suppress(Exception):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(code)

    def _obey(self, child: Child) -> None:
        with contextlib.suppress(ConnectionError):
            if command := child.leash.recv(1):
                child.paused = command == PAUSE
                child.signal(signal.SIGSTOP if child.paused else signal.SIGCONT)
                child.leash.send(b"\n")
                return
        self.forget(child.leash.fileno())
        child.signal(signal.SIGKILL)

    def _read_output(self, child: Child) -> None:
        try:
            data = os.read(child.pipe, 1 << 16)
        except BlockingIOError:
            return
        if not data:
            self.forget(child.pipe)
        child.output = (child.output + data)[-KEPT_OUTPUT_BYTES:]
        child.output_bytes += len(data)
        if child.output_bytes > MAX_OUTPUT_BYTES:
            child.stop_for(f"printed more than {MAX_OUTPUT_BYTES >> 20} MiB")

    def _watch(self) -> None:
        """Resource limits count each process alone, and do not bind root. This counts each child's whole group."""
        groups: dict[int, list[int]] = {}
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                groups.setdefault(os.getpgid(pid), []).append(pid)
        for child in self.children.values():
            members = groups.get(child.pid, [])
            if len(members) > MAX_PROCESSES:
                child.stop_for(f"started more than {MAX_PROCESSES} processes")
                continue
            memory = tasks = 0
            for pid in members:
                with contextlib.suppress(psutil.Error):
                    process = psutil.Process(pid)
                    memory += process.memory_info().rss
                    tasks += process.num_threads()
                    # A process that was forked between a pause and its end inherits the one and misses the other.
                    if not child.paused and process.status() == psutil.STATUS_STOPPED:
                        child.signal(signal.SIGCONT)
            if tasks > sandbox.MAX_TASKS:
                child.stop_for(f"started more than {sandbox.MAX_TASKS} threads")
            elif memory > child.policy.memory_bytes:
                child.stop_for(f"used more than {child.policy.memory_bytes / 2**30:.1f} GiB of the host's memory")

    def _reap(self, child: Child, options: int) -> None:
        pid, status = os.waitpid(child.pid, options)
        if not pid:
            return
        child.signal(signal.SIGKILL)
        del self.children[pid]
        self._read_output(child)
        output = child.output.decode(errors="replace").strip()
        child.ended = Exit(code=os.waitstatus_to_exitcode(status), limit=child.limit, output=output)
        with contextlib.suppress(OSError):
            child.leash.sendall(child.ended.model_dump_json().encode() + b"\n")
        self.forget(child.pipe)
        self.forget(child.leash.fileno())
        os.close(child.pipe)
        child.leash.close()
        shutil.rmtree(child.policy.folder, ignore_errors=True)
