"""A worker's life: it reports, claims jobs when it is woken, holds their leases, and checks its own device."""

import asyncio
import contextlib
import functools
import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from kernelgrove import InputError, Problem, ServiceError
from kernelgrove.service import WorkerReport, WorkerState
from workers.fleet import protocol
from workers.fleet.health import Ailment, Survey
from workers.fleet.judges import Closable, Judges
from workers.fleet.protocol import Assignment, Claim, Coordinator, Heartbeat
from workers.jobs import Answer, JudgeError

log = logging.getLogger("kernelgrove.worker")
Result = TypeVar("Result")
RECHECK_SECONDS = 30


class Agent:
    def __init__(
        self,
        coordinator: Coordinator,
        examine: Callable[[], tuple[Survey, Ailment | None]],
        open_executor: Callable[[Problem, float], Closable],
        slots: int,
        judges: int,
        control_seconds: float,
        pulse: Path | None = None,
    ) -> None:
        """Examines the device, and raises InputError if there is none. While it can work, it touches `pulse`."""
        self._pulse = pulse
        self._coordinator, self._examine = coordinator, examine
        self._slots, self._most_judges, self._control_seconds = slots, judges, control_seconds
        self.id = secrets.token_hex(8)
        self._survey, self._ailment = examine()
        self._examined_at = time.monotonic()
        self.hardware = self._survey.hardware.name
        self._judges = Judges(self.hardware, open_executor)
        self._loop = asyncio.new_event_loop()
        self._threads = ThreadPoolExecutor(2 * slots)
        self._jobs: dict[str, Future[Answer]] = {}
        self._claiming = threading.Lock()
        self._beating = threading.Lock()
        self._checking = self.draining = self._suspect = False
        self._trouble = ""
        self._stopped = threading.Event()

    def start(self) -> None:
        """Raises ServiceError if the coordinator refuses this worker. One that is only away is waited for."""
        for life in (self._loop.run_forever, self._keep_beating, self._keep_checking):
            threading.Thread(target=life, daemon=True).start()
        self._say_fitness()
        if (error := self._beat()) and not error.passing:
            self._stopped.set()
            raise error

    def wake(self) -> None:
        """Claim the jobs that the coordinator has for this worker."""
        with self._claiming, contextlib.suppress(ServiceError):  # The heartbeat reports it, and the call comes again.
            for assignment in self._coordinator.claim(Claim(worker=self.id)) if self._state() == "ready" else ():
                job = self._on_loop(self._judges.run(assignment, functools.partial(self._fetch, assignment.lease)))
                self._jobs[assignment.lease] = job
                self._threads.submit(self._deliver, assignment, job)

    def begin_draining(self) -> None:
        self.draining = True

    def drain(self) -> None:
        """Claim nothing more, and wait for what it holds."""
        with self._claiming:
            self.draining = True
        log.info("the worker is draining", extra={"jobs": len(self._jobs)})
        self._beat()
        while self._jobs:
            time.sleep(0.05)

    def stop(self) -> None:
        """Jobs that it still holds go back to the queue."""
        with self._claiming:
            self.draining = True
        self._stopped.set()
        for job in list(self._jobs.values()):
            job.cancel()
        self._beat(leaving=True)
        self._threads.shutdown()
        for digest in self._judges.problems:
            self._on_loop(self._judges.close(digest)).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _on_loop(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _state(self) -> WorkerState:
        return "draining" if self.draining else "unfit" if self._ailment else "checking" if self._checking else "ready"

    def _fetch(self, lease: str) -> Problem:
        if (problem := self._patiently(lambda: self._coordinator.problem(lease))) is None:
            raise JudgeError("the worker could not fetch the problem")
        return problem

    def _deliver(self, assignment: Assignment, job: Future[Answer]) -> None:
        try:
            try:
                answer = job.result()
            except CancelledError:
                return
            except Exception as error:
                log.exception("a job failed")
                answer = Answer(id=0, failure=f"the worker failed: {error!r}"[:2000])
            self._suspect |= answer.failure is not None
            if not self._patiently(lambda: self._coordinator.finish(assignment.lease, answer)):
                log.info("an answer did not count: its lease had ended", extra={"job": assignment.job.kind})
        finally:
            del self._jobs[assignment.lease]

    def _patiently(self, call: Callable[[], Result]) -> Result | None:
        """For as long as a lease can outlast a silent coordinator."""
        deadline = time.monotonic() + 2 * protocol.LEASE_SECONDS
        while True:
            try:
                return call()
            except ServiceError as error:
                if not error.passing or time.monotonic() > deadline or self._stopped.wait(0.5):
                    log.warning("gave up on a call to the coordinator", extra={"cause": str(error)})
                    return None

    def _keep_beating(self) -> None:
        while not self._stopped.wait(protocol.HEARTBEAT_SECONDS):
            self._beat()

    def _beat(self, leaving: bool = False) -> ServiceError | None:
        with self._beating:
            if self._stopped.is_set() and not leaving:
                return None
            held = {"leases": tuple(self._jobs), "problems": self._judges.problems}
            beat = Heartbeat(worker=self.id, version=protocol.VERSION, report=self._report(), leaving=leaving, **held)
            try:
                instructions = self._coordinator.heartbeat(beat)
            except ServiceError as error:
                if str(error) != self._trouble:
                    log.warning("no heartbeat gets through; still trying", extra={"cause": str(error)})
                self._trouble = str(error)
                return error
            self._trouble = ""
        if self._pulse and not self._ailment:
            with contextlib.suppress(OSError):
                self._pulse.touch()
        for lease in instructions.drop:
            if job := self._jobs.get(lease):
                job.cancel()
        for digest in () if leaving else instructions.close:
            self._on_loop(self._judges.close(digest))
        return None

    def _report(self) -> WorkerReport:
        survey, ailment = self._survey, self._ailment
        return WorkerReport(
            name=f"{socket.gethostname()}/{survey.hardware.device}",
            **survey.model_dump(exclude={"control_ms"}),
            slots=self._slots,
            judges=self._most_judges,
            state=self._state(),
            cause=ailment.cause if ailment else "",
            remedy=ailment.remedy if ailment else "",
        )

    def _keep_checking(self) -> None:
        """In time, soon after a failure of its judge, and again and again while it is unfit."""
        while not self._stopped.wait(0.2):
            period = (
                min(RECHECK_SECONDS, self._control_seconds) if self._ailment or self._suspect else self._control_seconds
            )
            if time.monotonic() - self._examined_at > period and not self.draining:
                self._check()

    def _check(self) -> None:
        with self._claiming:
            self._checking = True
        self._beat()
        while self._jobs:  # Its own compilers would disturb the control.
            time.sleep(0.05)
        before, self._suspect = self._ailment, False
        try:
            survey, self._ailment = self._examine()
            if survey.hardware.name == self.hardware:
                self._survey = survey
            else:
                self._ailment = Ailment(f"its device is now of the class {survey.hardware.name}", "restart the worker")
        except (InputError, OSError) as error:
            self._ailment = Ailment(f"its device cannot be measured: {error}", "run `kernelgrove doctor` on its host")
        self._examined_at, self._checking = time.monotonic(), False
        if bool(before) != bool(self._ailment):
            self._say_fitness()
        self._beat()

    def _say_fitness(self) -> None:
        if self._ailment:
            log.warning("the worker takes no work", extra={"hardware": self.hardware, **vars(self._ailment)})
        else:
            log.info("the worker is ready", extra={"hardware": self.hardware, "slots": self._slots})
