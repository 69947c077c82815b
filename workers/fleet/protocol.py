"""What a worker and its coordinator say to each other."""

from typing import Protocol

from pydantic import Field

from kernelgrove import Problem
from kernelgrove.record import Record
from kernelgrove.service import WorkerReport
from workers.jobs import Answer, Job

VERSION = 1
"""Of these messages. A coordinator gives no work to a worker that speaks another."""
HEARTBEAT_SECONDS = 2
LEASE_SECONDS = 8


class Heartbeat(Record):
    """It registers the worker too, so a coordinator that has restarted needs nothing else."""

    worker: str = Field(max_length=64)
    version: int
    report: WorkerReport
    leases: tuple[str, ...]
    problems: tuple[str, ...]
    """The digests of those that it has open."""
    leaving: bool = False


class Instructions(Record):
    drop: tuple[str, ...]
    """Leases that have ended or were cancelled."""
    close: tuple[str, ...]


class Claim(Record):
    worker: str


class Assignment(Record):
    lease: str
    """Secret, and new for each attempt."""
    problem: str
    job: Job = Field(discriminator="kind")
    close: str | None = None
    """A problem to close first, to make room."""


class Coordinator(Protocol):
    """Each call may raise ServiceError."""

    def heartbeat(self, beat: Heartbeat) -> Instructions: ...

    def claim(self, claim: Claim) -> list[Assignment]: ...

    def problem(self, lease: str) -> Problem | None: ...

    def finish(self, lease: str, answer: Answer) -> bool:
        """Whether it counted: only the answer under a job's present lease does, and only once."""
