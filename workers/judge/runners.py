"""The judge's hold on its runners: starting, asking, pausing and ending them."""

import contextlib
import re
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from workers.runner.messages import Fault, Reply, Role, Spawn
from workers.sandbox.supervisor import PAUSE, RESUME, Exit
from workers.wire import Wire

POLL_SECONDS = 0.05
EXIT_SECONDS = 10


@dataclass
class Allowance:
    """A kernel's time limit. Only the time in which its own runner runs is taken from it."""

    seconds: float
    spent: float = 0


class Runner:
    def __init__(self, fleet: "Runners", wire: Wire, leash: Wire) -> None:
        self._fleet, self._wire, self._leash = fleet, wire, leash
        self._exit: Exit | None = None
        self.running = True
        self.wanted = True
        self.has_turn = False

    def ask(self, order: BaseModel, allowance: Allowance, descriptors: Sequence[int] = ()) -> Reply:
        with self.awake():
            self.send(order, descriptors)
            return self.reply(allowance)

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        """On a CPU a runner stands still between orders, so that no thread of its own works off the clock."""
        self.resume()
        try:
            yield
        finally:
            if self._fleet.share_the_device:
                self.pause()

    def send(self, order: BaseModel, descriptors: Sequence[int] = ()) -> None:
        try:
            self._wire.send(order, descriptors)
        except TimeoutError:
            raise Fault("timeout", "the runner stopped reading its orders") from None
        except OSError:
            raise self._death() from None

    def reply(self, allowance: Allowance, limit: float | None = None) -> Reply:
        """`limit` bounds this one step, for when the runner holds the device."""
        began = allowance.spent
        while (reply := self.poll(POLL_SECONDS, allowance)) is None or reply.queued:
            if allowance.spent > allowance.seconds:
                raise Fault(
                    "timeout", f"the kernel did not finish within {allowance.seconds:g} s: it hangs, or is far too slow"
                )
            if limit is not None and allowance.spent - began > limit:
                raise Fault("timeout", f"one call did not return within {limit:.0f} s, though the first did: it hangs")
        return reply

    def poll(self, seconds: float, allowance: Allowance) -> Reply | None:
        began, was_running = time.monotonic(), self.running
        if self.has_turn and not self._fleet.share_the_device:
            self._wire.spin()
        try:
            line = self._wire.receive(seconds)
        except EOFError:
            raise self._death() from None
        allowance.spent += time.monotonic() - began if was_running else 0
        if line is None:
            return None
        try:
            reply = Reply.model_validate_json(line)
        except ValueError:
            raise Fault("invalid", "the kernel wrote to the runner's own socket") from None
        if reply.status:
            raise Fault(reply.status, reply.reason)
        return reply

    def pause(self) -> None:
        self.wanted = False
        self._fleet.settle(self)

    def resume(self) -> None:
        self.wanted = True
        self._fleet.settle(self)

    def signal(self, run: bool) -> None:
        self.running = run
        with contextlib.suppress(OSError, EOFError):
            self._leash.socket.sendall(RESUME if run else PAUSE)
            self._note(self._leash.line())

    def close(self) -> None:
        self._fleet.forget(self)
        self._wire.close()
        self._leash.close()

    def _note(self, line: bytes | None) -> None:
        self._exit = Exit.model_validate_json(line) if line else self._exit

    def _death(self) -> Fault:
        self.has_turn = True
        self.resume()
        self._fleet.forget(self)
        with contextlib.suppress(EOFError):
            self._note(None if self._exit else self._leash.receive(EXIT_SECONDS))
        if self._exit is None:
            return Fault("invalid", "the kernel closed or flooded the runner's own socket")
        if self._exit.limit:
            return Fault("invalid", f"the kernel {self._exit.describe()}")
        # Of Python's report of a fault, only the kernel's own frames say anything.
        noise = re.compile(r'  File "(?!.*kernel\.py)|Extension modules: |.*\(total: \d+\)$')
        lines = [line for line in self._exit.output.splitlines() if not noise.match(line)]
        output = "; its last output:\n" + "\n".join(lines)[-1500:] if lines else ""
        return Fault("crashed", f"the kernel's process {self._exit.describe()} before it returned a result{output}")


class Runners:
    def __init__(self, fork_server: Wire, share_the_device: bool) -> None:
        self.share_the_device = share_the_device
        """On a CPU, compilers and kernels use the very cores that are being timed."""
        self._fork_server = fork_server
        self._live: set[Runner] = set()
        self._hushed = False
        self._lock = threading.RLock()
        self._spawning = threading.Lock()

    def spawn(self, role: Role, memory_bytes: int, one_queue: bool = False) -> Runner:
        (ours, theirs), (leash, held) = socket.socketpair(), socket.socketpair()
        ours.settimeout(3 * EXIT_SECONDS)
        with self._spawning, theirs, held:
            request = Spawn(role=role, memory_bytes=memory_bytes, one_queue=one_queue)
            self._fork_server.send(request, [theirs.fileno(), held.fileno()])
            self._fork_server.line()
        runner = Runner(self, Wire(ours), Wire(leash))
        with self._lock:
            self._live.add(runner)
            self.settle(runner)
        return runner

    def settle(self, runner: Runner) -> None:
        with self._lock:
            run = runner.wanted and (runner.has_turn or not self._hushed)
            if run != runner.running and runner in self._live:
                runner.signal(run)

    def forget(self, runner: Runner) -> None:
        with self._lock:
            self._live.discard(runner)

    @contextlib.contextmanager
    def hushed(self, timed: Sequence[Runner]) -> Iterator[None]:
        """On a CPU, stop every other runner, in mid-compilation too."""
        self._hush(self.share_the_device, timed)
        try:
            yield
        finally:
            self._hush(False, ())

    def _hush(self, hushed: bool, timed: Sequence[Runner]) -> None:
        with self._lock:
            self._hushed = hushed
            for runner in list(self._live):
                runner.has_turn = runner in timed
                self.settle(runner)
