"""The executor that measures on the workers of one hardware class."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from kernelgrove import InputError, Problem, Verdict
from kernelgrove.kernel import Language
from search_service.fleet.dispatcher import Dispatcher
from search_service.fleet.roster import Tenant
from workers.jobs import Baselines, Confirm, Job, JudgeError, MeasureBaselines, Screen, Vet, Vetted

Result = TypeVar("Result")


class FleetExecutor:
    def __init__(self, dispatcher: Dispatcher, tenant: Tenant) -> None:
        self._dispatcher, self._tenant = dispatcher, tenant
        self._vetted: Vetted | None = None

    @property
    def capacity(self) -> int:
        return self._dispatcher.capacity(self._tenant.hardware, self._vetted.runners if self._vetted else 1)

    @property
    def stalled_seconds(self) -> float:
        return self._dispatcher.stalled_seconds(self._tenant)

    async def vet(self) -> Vetted:
        self._vetted = self._vetted or await self._run(Vet(), Vetted)
        return self._vetted

    async def baselines(self, job: MeasureBaselines) -> Baselines:
        return await self._run(job, Baselines)

    async def judge(self, job: Screen | Confirm) -> Verdict:
        try:
            return await self._run(job, Verdict)
        except JudgeError as error:
            return Verdict(status="error", reason=str(error), hardware=self._tenant.hardware)

    async def _run(self, job: Job, kind: type[Result]) -> Result:
        ticket = self._dispatcher.enqueue(self._tenant, job)
        try:
            answer = await asyncio.wrap_future(ticket.answer)
        except asyncio.CancelledError:
            self._dispatcher.withdraw(ticket)
            raise
        if answer.refusal:
            raise InputError(answer.refusal)
        if not isinstance(answer.result, kind):
            raise JudgeError(answer.failure or "a worker answered another job than it was given")
        return answer.result


@dataclass(frozen=True)
class Fleet:
    """The `Site` of a coordinator's searches."""

    dispatcher: Dispatcher

    def classes(self, wanted: str) -> Mapping[str, Sequence[Language]]:
        return self.dispatcher.classes(wanted)

    def absence(self, wanted: str, exact: bool) -> str | None:
        return self.dispatcher.absence(wanted, exact)

    @contextlib.contextmanager
    def executor(self, problem: Problem, hardware: str, priority: int) -> Iterator[FleetExecutor]:
        with self.dispatcher.tenancy(problem, hardware, priority) as tenant:
            yield FleetExecutor(self.dispatcher, tenant)
