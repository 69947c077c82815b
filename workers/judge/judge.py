"""Gives each job a runner, and turns what happens into a verdict."""

import contextlib
import threading
from collections.abc import Callable

from kernelgrove import Kernel, Verdict
from kernelgrove.runtime import host
from workers import resources
from workers.jobs import Confirm, Parsed, Screen
from workers.judge import confirming, screening
from workers.judge.baselines import Trusted
from workers.judge.bench import Bench
from workers.judge.contender import Contender
from workers.judge.runners import Allowance
from workers.runner.messages import Fault, Precompile

LOADS_PER_RUNNER = 100
"""A runner keeps each variant's compiled code, so it is replaced in time."""


class Judge:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.trusted = Trusted(bench)
        self._slots = threading.Semaphore(bench.slots)
        # Apart, so that a search that is interrupted does not wait for kernels that hang.
        self._confirming = threading.Semaphore(max(bench.slots // 4, 1))
        self._lock = threading.Lock()
        self._parked: list[tuple[str, Contender]] = []
        """Runners that wait for another variant of their source, oldest first."""
        self._busy = 0
        self._confirmed_below_floor: set[str] = set()
        self._headers: set[str] = set()
        self._precompiling = threading.Lock()

    def screen(self, job: Screen, kernel: Parsed) -> Verdict:
        if kernel.fault:
            return self.bench.verdict(status=kernel.fault[0], reason=kernel.fault[1])
        self.trusted.begin(["idle"])
        self._precompile(job.source)
        with self._slots:
            verdict = self._with_room(lambda: self._screen(kernel, job))
        if verdict.below_floor and kernel.family not in self._confirmed_below_floor:
            verdict = self.confirm(Confirm(source=job.source, timeout=job.timeout, baselines=()))
            if verdict.status == "correct":
                self._confirmed_below_floor.add(kernel.family)
        return verdict

    def _screen(self, kernel: Parsed, job: Screen) -> Verdict:
        # Only a hint: on one queue, work on other streams is timed in full, and a confirmation has all queues.
        one_queue = "stream" not in job.source.lower()
        contender = self._take(kernel.family) or Contender(self.bench, one_queue=one_queue)
        sound = False
        try:
            examined = screening.examine(
                contender, job.source, job.timeout, self.trusted.overhead_ms, job.elite_ms, False
            )
            sound = True
            return screening.correct(self.bench, contender, examined)
        except Fault as fault:
            sound = fault.status == "compile_error"
            return self.bench.verdict(status=fault.status, reason=fault.reason, tolerance=contender.errors)
        finally:
            keep = sound and kernel.tunable and contender.loads < LOADS_PER_RUNNER
            if keep:
                contender.runner.pause()
            else:
                contender.close()
            with self._lock:
                self._busy -= 1
                self._parked += [(kernel.family, contender)] if keep else []

    def _take(self, family: str) -> Contender | None:
        """A parked runner of this source; or none, with room made for a new one."""
        with self._lock:
            self._busy += 1
            for index, (parked_family, _) in enumerate(self._parked):
                if parked_family == family:
                    return self._parked.pop(index)[1]
            evicted = (
                self._parked.pop(0)[1] if self._busy + len(self._parked) > self.bench.slots and self._parked else None
            )
        if evicted:
            evicted.close()
        return None

    def _with_room(self, judge: Callable[[], Verdict]) -> Verdict:
        """If a kernel or a baseline runs out of memory, our own caches and parked runners may have left it none."""
        verdict = judge()
        if not resources.lacked_memory(verdict.reason if verdict.status == "crashed" else "", *verdict.notes):
            return verdict
        with self._lock:
            parked, self._parked = self._parked, []
        for _, contender in parked:
            contender.close()
        self.bench.turn(self.bench.device.trim)
        return judge()

    def confirm(self, job: Confirm) -> Verdict:
        if evident := Kernel(source=job.source).fault:
            return self.bench.verdict(status=evident[0], reason=evident[1])
        self.trusted.begin(["idle"])
        with self._confirming:
            return self._with_room(lambda: self._confirm(job))

    def _confirm(self, job: Confirm) -> Verdict:
        self._take("")
        kernel = Contender(self.bench, self.bench.batch)
        try:
            with contextlib.closing(kernel):
                verdict = confirming.confirm(self.bench, self.trusted, kernel, job)
            return confirming.inspect(self.bench, job.source, verdict) if job.inspect else verdict
        except Fault as fault:
            return self.bench.verdict(status=fault.status, reason=fault.reason, tolerance=kernel.errors)
        finally:
            with self._lock:
                self._busy -= 1

    def _precompile(self, source: str) -> None:
        """A search builds with the same slow header again and again. A runner that runs no kernel prepares it."""
        if self.bench.device.queued or not (header := host.slow_header(source)):
            return
        with self._precompiling:
            if header not in self._headers:
                self._headers.add(header)
                runner = self.bench.runners.spawn("toolchain", self.bench.runner_bytes)
                with contextlib.closing(runner), contextlib.suppress(Fault):  # Then kernels only build more slowly.
                    runner.ask(Precompile(header=header), Allowance(300))
